// The operators whose results may share the memory of their operand.
#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/pytorch/operators.h"
#include "frontends/size_limits.h"

namespace castiron::pytorch {
namespace {

Val view(const Call& call) {
  if (call.has("size")) return reshape_with_markers(call.self(), call.dims("size"), false);
  const std::optional<DType> from =
      call.first().stated != nullptr ? call.first().stated->dtype : std::nullopt;
  const std::optional<DType> to = call.stated().dtype;
  if (!from || !to || size_of(*from) != size_of(*to) ||
      (from != to && (from == DType::kBool || to == DType::kBool)))
    fail_unsupported("only a number of the same width can be viewed as another type");
  return from == to ? call.self() : bitcast(cast(call.self(), *from), *to);
}

Val flatten_axes(const Call& call) {
  const Val x = call.self().rank() == 0 ? flatten(call.self()) : call.self();
  return merge_axes(x, normalize_axis(call.integer("start_dim", 0), x.rank()),
                    normalize_axis(call.integer("end_dim", -1), x.rank()) + 1);
}

Val unflatten(const Call& call) {
  const Val x = call.self();
  Shape sizes = call.dims("sizes");
  if (const auto open = std::ranges::find(sizes, Dim(-1)); open != sizes.end())
    *open = floor_div(x.dim(call.axis()), -product(sizes));
  return split_axis(x, call.axis(), sizes);
}

// A dynamic axis was not 1 when the program was traced, so it stays.
Val squeeze_axes(const Call& call) {
  std::vector<int> axes = call.axes();
  const StatedTensor* stated = call.first().stated;
  if (call.has("dim") && call.dims("dim").empty()) axes.clear();
  std::erase_if(axes, [&](int axis) { return stated == nullptr || stated->sizes.at(axis).example != 1; });
  return drop_axes(call.self(), axes);
}

Val permute(const Call& call) {
  std::vector<int> order;
  for (const int64_t axis : call.integers("dims")) order.push_back(normalize_axis(axis, call.self().rank()));
  return transpose(call.self(), order);
}

Val swap_named(const Call& call, std::string_view first, std::string_view second) {
  const int64_t a = call.integer(first);
  const int64_t b = call.integer(second);
  return call.self().rank() == 0 ? call.self() : swap_axes(call.self(), a, b);
}

Val reverse_axes(const Call& call) {
  std::vector<int> order = axis_range(0, call.self().rank());
  std::ranges::reverse(order);
  return transpose(call.self(), order);
}

Val move_axes(const Call& call) {
  const int rank = call.self().rank();
  const std::vector<int64_t> sources = call.integers("source");
  const std::vector<int64_t> places = call.integers("destination", count_of(sources), 0);
  std::vector<int> order(rank, -1);
  for (size_t i = 0; i < sources.size(); ++i)
    order[normalize_axis(places[i], rank)] = normalize_axis(sources[i], rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (!contains(order, axis) && contains(order, -1)) *std::ranges::find(order, -1) = axis;
  }
  return transpose(call.self(), order);
}

Val expand(const Call& call) {
  Shape shape = call.dims("size");
  for (int i = 0; i < count_of(shape); ++i) {
    if (shape[i] == -1) shape[i] = call.self().dim(i - count_of(shape));
  }
  return broadcast_to(call.self(), shape);
}

Val slice_axis(const Call& call) {
  const int axis = call.axis("dim", 0);
  return python_slice(call.self(), axis, call.dim("start", 0), call.dim("end", call.self().dim(axis)),
                      call.dim("step", 1));
}

Val narrow(const Call& call) {
  const Dim extent = call.self().dim(call.axis());
  const Dim start = call.dim("start") + is_less(call.dim("start"), 0) * extent;
  const Dim length = call.dim("length");
  call.builder().require(is_less(-1, min(start, length)) * is_less(start + length, extent + 1),
                         "{} elements from {} on do not fit an axis of {}", {length, start, extent});
  return slice(call.self(), call.axis(), start, length);
}

// As many parts as the program has results. The last takes the rest.
std::vector<Val> parts_of_size(const Call& call, const Dim& size) {
  const int axis = call.axis("dim", 0);
  Shape sizes(std::max<size_t>(call.result_count(), 1) - 1, size);
  sizes.push_back(call.self().dim(axis) - size * std::ssize(sizes));
  call.builder().require(is_less(-1, sizes.back()) * is_less(sizes.back(), size + 1),
                         "an axis of {} does not give as many parts as when the program was exported",
                         {call.self().dim(axis)});
  return split(call.self(), axis, sizes);
}

std::vector<Val> import_split(const Call& call) {
  if (call.has("split_size") && call.item("split_size").kind != Item::Kind::kList)
    return parts_of_size(call, call.dim("split_size"));
  const Shape sizes = joined({call.dims("split_size"), call.dims("split_sizes")});
  for (const Dim& size : sizes)
    call.builder().require(is_less(-1, size), "a part cannot have {} elements", {size});
  return split(call.self(), call.axis("dim", 0), sizes);
}

std::vector<Val> chunk(const Call& call) {
  return parts_of_size(call, ceil_div(call.self().dim(call.axis("dim", 0)), max(call.dim("chunks"), 1)));
}

std::vector<Val> tensor_split(const Call& call) {
  const int axis = call.axis("dim", 0);
  const Dim extent = call.self().dim(axis);
  Shape edges = joined({{0}, call.dims("indices")});
  const int64_t sections = checked_parts(call.integer("sections", 1));
  for (int64_t i = 1; i < sections; ++i)
    edges.push_back(floor_div(extent, sections) * i + min(floor_mod(extent, sections), i));
  edges.push_back(extent);
  std::vector<Val> parts;
  for (size_t i = 1; i < edges.size(); ++i)
    parts.push_back(python_slice(call.self(), axis, edges[i - 1], edges[i], 1));
  return parts;
}

std::vector<Val> unbind(const Call& call) {
  std::vector<Val> parts = split(call.self(), call.axis("dim", 0), Shape(call.result_count(), 1));
  for (Val& part : parts) part = squeeze(part, call.axis("dim", 0));
  return parts;
}

Val diagonal(const Call& call) {
  const int first = call.axis("dim1", 0);
  const int second = call.axis("dim2", 1);
  if (first == second) fail_invalid("it needs two different axes");
  const Val x = move_axis(move_axis(call.self(), first, -1), second - (first < second ? 1 : 0), -1);
  return diagonal_of(x, call.integer("offset", 0));
}

// Strides count in the memory of the operand, so that must be dense.
Val as_strided(const Call& call) {
  const StatedTensor* stated = call.first().stated;
  const Val x = call.self();
  if (stated == nullptr || stated->offset.example != 0)
    fail_unsupported("its operand must start its own memory");
  std::vector<int> order = axis_range(0, x.rank());
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return stated->strides.at(axis).example; });
  double expected = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const auto size = static_cast<double>(stated->sizes[*axis].example);
    if (size != 1 && static_cast<double>(stated->strides[*axis].example) != expected)
      fail_unsupported("its operand has gaps in memory; call contiguous() on that");
    expected *= size;
  }
  const Shape sizes = call.dims("size");
  const Shape strides = call.dims("stride");
  if (sizes.size() != strides.size())
    fail_invalid("it has {} sizes and {} strides", sizes.size(), strides.size());
  Val places = call.builder().dim_value(call.dim("storage_offset", 0));
  for (int axis = 0; axis < count_of(sizes); ++axis)
    places =
        places + iota(call.builder(), sizes[axis], axis, count_of(sizes)) * dim_like(places, strides[axis]);
  return gather(flatten(transpose(x, order)), {places}, 0, false);
}

template <int kRank>
Val at_least(const Call& call) {
  const Val x = call.self();
  if (x.rank() >= kRank) return x;
  return kRank == 1 ? flatten(x) : reshape(x, {1, product(x.shape())});
}

// type_as() and to() may name a tensor whose type they take.
Val convert(const Call& call) {
  call.item("other");
  return call.self();
}

}  // namespace

Operators view_operators() {
  using enum Operator::Kind;
  return {
      {"alias detach lift_fresh positive resolve_conj resolve_neg", [](const Call& c) { return c.self(); },
       kView},
      {"as_strided", as_strided, kView, "Only of a dense tensor."},
      {"atleast_1d", at_least<1>, kView},
      {"atleast_2d", at_least<2>, kView},
      {"chunk unsafe_chunk", chunk, kView},
      {"diagonal", diagonal, kView},
      {"expand broadcast_to", expand, kView},
      {"expand_as", [](const Call& c) { return broadcast_to(c.self(), c["other"].shape()); }, kView},
      {"flatten ravel", flatten_axes, kReshape},
      {"movedim moveaxis", move_axes, kView},
      {"mT mH", [](const Call& c) { return swap_axes(c.self(), -2, -1); }, kView},
      {"narrow", narrow, kView},
      {"permute", permute, kView},
      {"reshape", [](const Call& c) { return reshape_with_markers(c.self(), c.dims("shape"), false); },
       kReshape},
      {"reshape_as view_as", [](const Call& c) { return reshape(c.self(), c["other"].shape()); }, kReshape},
      {"select", [](const Call& c) { return take(c.self(), c.axis(), c.dim("index")); }, kView},
      {"slice", slice_axis, kView},
      {"split split_with_sizes unsafe_split", import_split, kView},
      {"squeeze", squeeze_axes, kView},
      {"swapaxes", [](const Call& c) { return swap_named(c, "axis0", "axis1"); }, kView},
      {"t numpy_T", reverse_axes, kView},
      {"tensor_split", tensor_split, kView},
      {"to type_as contiguous", convert, kConversion},
      {"transpose swapdims", [](const Call& c) { return swap_named(c, "dim0", "dim1"); }, kView},
      {"unbind", unbind, kView},
      {"unflatten", unflatten, kView},
      {"unfold",
       [](const Call& c) {
         return window(c.self(), {{c.axis("dimension"), c.dim("size"), c.integer("step")}});
       },
       kView},
      {"unsqueeze", [](const Call& c) { return unsqueeze(c.self(), c.integer("dim")); }, kView},
      {"view _unsafe_view", view, kView, "As another type, only between numbers of one width."},
  };
}

}  // namespace castiron::pytorch
