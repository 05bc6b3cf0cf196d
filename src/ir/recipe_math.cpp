#include "ir/recipe_math.h"

#include <algorithm>
#include <cfloat>
#include <optional>
#include <unordered_map>

#include "base/error.h"
#include "base/hash.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

using Kind = Recipe::Kind;
using Extents = Recipe::Extents;

Recipe make(Recipe::Step step) {
  constexpr int64_t kMostComputedAtOnce = 1 << 16;
  for (Recipe& operand : step.operands) {
    if (operand.depth() < Recipe::kDeepest) continue;
    operand.fix();
    operand = Recipe(operand.evaluate());
  }
  const Recipe result(std::move(step));
  const bool is_literal = result.step().kind != Kind::kView && result.weights().empty();
  return is_literal && result.size() <= kMostComputedAtOnce ? Recipe(result.evaluate()) : result;
}

// The two tables of a Kind::kRearrange.
struct Tables {
  int64_t length = 0;
  std::vector<int32_t> patterns;
  std::vector<int64_t> blocks;

  size_t bytes() const { return patterns.size() * sizeof(int32_t) + blocks.size() * sizeof(int64_t); }
};

// None if they would take `most_bytes` or more.
std::optional<Tables> tables_for(std::span<const uint32_t> places, int64_t length, size_t most_bytes) {
  Tables tables{length};
  std::unordered_map<uint64_t, int64_t> numbers;
  std::vector<int32_t> pattern(length);
  for (size_t first = 0; first < places.size(); first += length) {
    const std::span block = places.subspan(first, std::min<size_t>(length, places.size() - first));
    // A zero wraps around to the largest number.
    uint32_t start = UINT32_MAX;
    for (const uint32_t place : block) start = std::min(start, place - 1);
    std::ranges::fill(pattern, -1);
    std::ranges::transform(block, pattern.begin(), [&](uint32_t place) {
      return place == 0 ? -1 : static_cast<int32_t>(place - 1 - start);
    });
    const auto [entry, is_new] =
        numbers.try_emplace(hash_bytes(std::as_bytes(std::span(pattern))), numbers.size());
    if (is_new) tables.patterns.insert(tables.patterns.end(), pattern.begin(), pattern.end());
    tables.blocks.insert(tables.blocks.end(), {start == UINT32_MAX ? 0 : start, entry->second});
    if (tables.bytes() >= most_bytes) return std::nullopt;
  }
  return tables;
}

// A packed layout repeats a few patterns, if the blocks have the right length.
Tables smallest_tables(std::span<const uint32_t> places) {
  constexpr size_t kPlacesPerByte = 32;
  std::optional<Tables> best;
  for (const int64_t length : {2048, 256, 32, 8}) {
    if (best && best->bytes() * kPlacesPerByte < places.size()) break;
    if (auto tables = tables_for(places, length, best ? best->bytes() : SIZE_MAX)) best = std::move(tables);
  }
  return *std::move(best);
}

template <class T>
Recipe table_of(std::vector<T>& values, DType dtype, int64_t columns) {
  return Recipe(Tensor(dtype, {std::ssize(values) / columns, columns}, values.data()).owned());
}

bool holds(const Recipe& check) try {
  reduce(Fn::kAdd, reshape(check, {check.size()}), 0).evaluate();
  return true;
} catch (const Error& error) {
  if (error.kind() != Error::Kind::kInvalid) throw;
  return false;
}

}  // namespace

Recipe number_like(const Recipe& like, double value) { return Recipe(scalar_tensor(value, like.dtype())); }

Recipe view(const Recipe& x, Extents shape, Extents strides, int64_t offset) {
  if (shape == x.shape() && strides == dense_strides(shape) && offset == 0) return x;
  strides.push_back(offset);
  return make({Kind::kView, x.dtype(), std::move(shape), {x}, std::move(strides)});
}

Recipe reshape(const Recipe& x, const Extents& shape) { return view(x, shape, dense_strides(shape)); }

Recipe transpose(const Recipe& x, std::span<const int> permutation) {
  const Extents own = dense_strides(x.shape());
  Extents shape;
  Extents strides;
  for (const int axis : permutation) {
    shape.push_back(x.shape()[axis]);
    strides.push_back(own[axis]);
  }
  return view(x, std::move(shape), std::move(strides));
}

Recipe broadcast_to(const Recipe& x, const Extents& shape) {
  Extents own = x.shape();
  own.insert(own.begin(), shape.size() - own.size(), 1);
  Extents strides = dense_strides(own);
  for (size_t axis = 0; axis < own.size(); ++axis) strides[axis] *= own[axis] == shape[axis] ? 1 : 0;
  return view(x, shape, std::move(strides));
}

Recipe concatenate(std::vector<Recipe> parts, int axis) {
  if (parts.size() == 1) return parts[0];
  Extents shape = parts[0].shape();
  for (const Recipe& part : std::span(parts).subspan(1)) shape[axis] += part.shape()[axis];
  const DType dtype = parts[0].dtype();
  return make({Kind::kConcat, dtype, std::move(shape), std::move(parts), {axis}});
}

Recipe rearrange(std::span<const Recipe> parts, std::span<const uint32_t> places, Extents shape) {
  std::vector<uint32_t> renumbered(places.begin(), places.end());
  std::vector<Recipe> used;
  uint32_t end = 0;
  for (const Recipe& part : parts) {
    const auto size = static_cast<uint32_t>(part.size());
    if (std::ranges::any_of(renumbered, [&](uint32_t place) { return place > end && place <= end + size; })) {
      used.push_back(reshape(part, {size}));
      end += size;
    } else {
      for (uint32_t& place : renumbered) place -= place > end ? size : 0;
    }
  }
  if (used.empty()) return broadcast_to(number_like(parts[0], 0), shape);
  Tables tables = smallest_tables(renumbered);
  return make({Kind::kRearrange,
               parts[0].dtype(),
               std::move(shape),
               {concatenate(std::move(used), 0), table_of(tables.patterns, DType::kI32, tables.length),
                table_of(tables.blocks, DType::kI64, 2)}});
}

Recipe map(Fn fn, DType dtype, std::vector<Recipe> operands) {
  Extents shape;
  for (const Recipe& operand : operands) {
    const Extents& own = operand.shape();
    if (own.size() > shape.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
    std::transform(own.rbegin(), own.rend(), shape.rbegin(), shape.rbegin(),
                   [](int64_t a, int64_t b) { return a == 1 ? b : a; });
  }
  for (Recipe& operand : operands) operand = broadcast_to(operand, shape);
  return make({Kind::kMap, dtype, std::move(shape), std::move(operands), {}, fn});
}

Recipe cast(const Recipe& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const bool narrows =
      is_float(x.dtype()) && is_float(dtype) && (dtype == DType::kF16 || x.dtype() == DType::kF64);
  return map(Fn::kCast, dtype, {narrows ? keep_within(x, dtype == DType::kF16 ? kLargestHalf : FLT_MAX) : x});
}

Recipe reduce(Fn fn, const Recipe& x, int axis) {
  Extents shape = x.shape();
  shape[axis] = 1;
  return make({Kind::kReduce, x.dtype(), std::move(shape), {x}, {axis}, fn});
}

bool holds_for_all(const Recipe& x, const std::function<bool(double)>& predicate) {
  return std::ranges::all_of(to_doubles(x.evaluate()), predicate);
}

bool stays_equal(const Recipe& x, double value) {
  return !x.varies() && holds_for_all(x, [&](double each) { return each == value; });
}

Recipe keep_within(const Recipe& x, double limit) {
  if (!x.varies()) return x;
  const Recipe check =
      make({.kind = Kind::kWithin, .dtype = x.dtype(), .shape = x.shape(), .operands = {x}, .limit = limit});
  return holds(check) ? check : x;
}

Recipe keep_within(const Recipe& x, const Recipe& condition, double limit) {
  if (!condition.varies()) return x;
  // Both choices are x, so the select only makes the check part of it.
  const Recipe checked = keep_within(condition, limit);
  return map(Fn::kSelect, x.dtype(), {map(Fn::kIsNan, DType::kBool, {checked}), x, x});
}

}  // namespace castiron
