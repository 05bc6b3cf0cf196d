// Evaluates a recipe a tile at a time, so that only the result and what is read out of order take memory.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>
#include <unordered_map>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/numeric.h"
#include "base/recipe.h"
#include "base/tensor_ops.h"
#include "base/text.h"

namespace castiron {
namespace {

using Kind = Recipe::Kind;
using Step = Recipe::Step;
using Extents = Recipe::Extents;

constexpr int64_t kTile = 4096;

// The part lasts as long as the tensor's elements do.
Tensor part_of(const Tensor& tensor, int64_t first, int64_t count) {
  return {tensor.dtype(), {count}, const_cast<std::byte*>(tensor.data()) + first * size_of(tensor.dtype())};
}

void put(Tensor& target, int64_t place, const Tensor& part) {
  std::memcpy(target.data() + place * size_of(target.dtype()), part.data(), part.byte_size());
}

int64_t count_from(const Extents& shape, int64_t axis) {
  return element_count(std::span(shape).subspan(axis));
}

// A view's axes, fastest first, with those that continue one another merged.
struct Walk {
  Extents extents{1}, strides{1};
  int64_t offset;

  explicit Walk(const Step& view) : offset(view.numbers.back()) {
    for (size_t axis = view.shape.size(); axis-- > 0;) {
      if (view.shape[axis] == 1) continue;
      if (extents.back() == 1) strides.back() = view.numbers[axis];
      if (view.numbers[axis] != strides.back() * extents.back()) {
        extents.push_back(1);
        strides.push_back(view.numbers[axis]);
      }
      extents.back() *= view.shape[axis];
    }
  }

  bool is_dense() const { return extents.size() == 1 && strides[0] == 1; }

  int64_t place_of(int64_t index) const {
    int64_t place = offset;
    for (size_t axis = 0; axis < extents.size(); index /= extents[axis++])
      place += index % extents[axis] * strides[axis];
    return place;
  }
};

// Calls `visit` with a value of an integer type as wide as `dtype`.
template <class Visit>
void visit_width(DType dtype, Visit visit) {
  const size_t width = size_of(dtype);
  width == 1   ? visit(uint8_t{})
  : width == 2 ? visit(uint16_t{})
  : width == 4 ? visit(uint32_t{})
               : visit(uint64_t{});
}

template <class T>
std::optional<double> first_beyond(const Tensor& tile, double limit) {
  const auto is_beyond = [most = static_cast<T>(limit)](T x) {
    return static_cast<int>(std::abs(x) > most) &
           static_cast<int>(std::abs(x) <= std::numeric_limits<T>::max());
  };
  // With no early exit, this loop vectorizes.
  int has_any = 0;
  for (const T x : tile.values<T>()) has_any |= is_beyond(x);
  return has_any != 0 ? std::optional<double>(*std::ranges::find_if(tile.values<T>(), is_beyond))
                      : std::nullopt;
}

class Evaluator {
 public:
  explicit Evaluator(const Recipe& root) { count_readers(root); }

  const Tensor& whole(const Recipe& recipe) {
    const Step& step = recipe.step();
    if (step.kind == Kind::kValues) return step.values;
    if (const auto found = wholes_.find(&step); found != wholes_.end()) return found->second;
    if (step.kind == Kind::kView && recipe.size() == step.operands[0].size() && Walk(step).is_dense()) {
      Tensor same = whole(step.operands[0]).reshaped(step.shape);
      return wholes_[&step] = std::move(same);
    }
    Tensor result(step.dtype, step.shape);
    for (int64_t first = 0; first < result.size(); first += kTile) {
      check_interrupt();
      put(result, first, compute(recipe, first, std::min(kTile, result.size() - first)));
    }
    return wholes_[&step] = std::move(result);
  }

 private:
  void count_readers(const Recipe& recipe) {
    if (readers_[&recipe.step()]++ > 0) return;
    for (const Recipe& operand : recipe.step().operands) count_readers(operand);
  }

  // Some consecutive elements.
  Tensor read(const Recipe& recipe, int64_t first, int64_t count) {
    const bool is_kept = recipe.step().kind == Kind::kValues || readers_.at(&recipe.step()) > 1;
    return is_kept ? part_of(whole(recipe), first, count) : compute(recipe, first, count);
  }

  Tensor compute(const Recipe& recipe, int64_t first, int64_t count) {
    const Step& step = recipe.step();
    switch (step.kind) {
      case Kind::kView: return view(step, first, count);
      case Kind::kConcat: return concat(step, first, count);
      case Kind::kReduce: return reduce(step, first, count);
      case Kind::kRearrange: return rearrange(step, first, count);
      case Kind::kWithin: return within(recipe, read(step.operands[0], first, count));
      default: break;
    }
    std::vector<Tensor> operands;
    for (const Recipe& operand : step.operands) operands.push_back(read(operand, first, count));
    return mapped(step.fn, step.dtype, operands);
  }

  Tensor view(const Step& step, int64_t first, int64_t count) {
    constexpr int64_t kShortestRun = 64;
    const Walk walk(step);
    const Recipe& operand = step.operands[0];
    if (walk.is_dense()) return read(operand, walk.offset + first, count);
    const int64_t stride = walk.strides[0];
    const bool is_in_order = stride == 1 && walk.extents[0] >= kShortestRun && !contains(walk.strides, 0);
    Tensor tile(step.dtype, {count});
    for (int64_t done = 0, run = 0; done < count; done += run) {
      run = std::min(count - done, walk.extents[0] - (first + done) % walk.extents[0]);
      const int64_t place = walk.place_of(first + done);
      if (is_in_order) {
        put(tile, done, read(operand, place, run));
        continue;
      }
      visit_width(step.dtype, [&]<class T>(T) {
        const T* from = whole(operand).values<T>().data() + place;
        T* to = tile.values<T>().data() + done;
        for (int64_t i = 0; i < run; ++i) to[i] = from[i * stride];
      });
    }
    return tile;
  }

  Tensor concat(const Step& step, int64_t first, int64_t count) {
    const int64_t axis = step.numbers[0];
    const int64_t row = count_from(step.shape, axis);
    Tensor tile(step.dtype, {count});
    for (int64_t done = 0, run = 0; done < count; done += run) {
      int64_t place = (first + done) % row;
      const Recipe* part = step.operands.data();
      for (; place >= count_from(part->shape(), axis); ++part) place -= count_from(part->shape(), axis);
      const int64_t own_row = count_from(part->shape(), axis);
      run = std::min(count - done, own_row - place);
      put(tile, done, read(*part, (first + done) / row * own_row + place, run));
    }
    return tile;
  }

  Tensor reduce(const Step& step, int64_t first, int64_t count) {
    const Recipe& operand = step.operands[0];
    const int64_t extent = operand.shape()[step.numbers[0]];
    const int64_t inner = count_from(step.shape, step.numbers[0]);
    const auto read_wide = [&](int64_t place, int64_t length) {
      return converted(read(operand, place, length), DType::kF64);
    };
    Tensor totals = strided_copy(identity_of(step.fn, DType::kF64), {count}, Extents{0});
    for (int64_t done = 0, run = 0; done < count; done += run) {
      run = std::min(count - done, inner - (first + done) % inner);
      const int64_t start = (first + done) / inner * extent * inner + (first + done) % inner;
      double* total = totals.values<double>().data() + done;
      for (int64_t i = 0; i < extent && inner > 1; ++i)
        apply_elements(step.fn, DType::kF64, total, read_wide(start + i * inner, run).data(), total, run);
      for (int64_t i = 0; i < extent && inner == 1; i += kTile)
        *total = combined(step.fn, *total, read_wide(start + i, std::min(kTile, extent - i)));
    }
    return converted(totals, step.dtype);
  }

  static double combined(Fn fn, double total, const Tensor& terms) {
    const std::span<const double> values = terms.values<double>();
    if (fn == Fn::kAdd) return std::accumulate(values.begin(), values.end(), total);
    for (const double& each : values) apply_elements(fn, DType::kF64, &total, &each, &total, 1);
    return total;
  }

  Tensor rearrange(const Step& step, int64_t first, int64_t count) {
    const Tensor& data = whole(step.operands[0]);
    const Tensor& patterns = step.operands[1].step().values;
    const int64_t length = patterns.shape()[1];
    Tensor tile(step.dtype, {count});
    for (int64_t done = 0, run = 0; done < count; done += run) {
      const int64_t place = (first + done) % length;
      run = std::min(count - done, length - place);
      const int64_t* block =
          step.operands[2].step().values.values<int64_t>().data() + (first + done) / length * 2;
      const int32_t* offsets = patterns.values<int32_t>().data() + block[1] * length + place;
      visit_width(step.dtype, [&]<class T>(T) {
        const T* from = data.values<T>().data() + block[0];
        T* to = tile.values<T>().data() + done;
        for (int64_t i = 0; i < run; ++i) to[i] = offsets[i] < 0 ? T{} : from[offsets[i]];
      });
    }
    return tile;
  }

  static Tensor within(const Recipe& recipe, Tensor tile) {
    const double limit = recipe.step().limit;
    const std::optional<double> beyond = tile.dtype() == DType::kF64
                                             ? first_beyond<double>(tile, limit)
                                             : first_beyond<float>(converted(tile, DType::kF32), limit);
    if (!beyond) return tile;
    fail_invalid(
        "the weight {} gives the value {:g}, but the plan's precision holds only {:g} there; check the "
        "weights, or build a plan from them",
        join(recipe.weights(), " with ", [](const NamedWeight* each) { return "'" + each->name + "'"; }),
        *beyond, limit);
  }

  std::unordered_map<const Step*, int> readers_;
  std::unordered_map<const Step*, Tensor> wholes_;
};

}  // namespace

Tensor Recipe::evaluate() const { return Evaluator(*this).whole(*this); }

}  // namespace castiron
