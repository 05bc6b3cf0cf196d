#include "ir/evaluate_math.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/interrupt.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

using Extents = std::vector<int64_t>;

DType accumulator_type(DType dtype) { return is_float(dtype) ? DType::kF64 : register_type(dtype); }

// Unsigned arithmetic gives the wrapped result for every integer type.
DType product_type(DType dtype) { return is_float(dtype) ? DType::kF64 : DType::kU64; }

Tensor permuted(const Tensor& x, const std::vector<int>& permutation) {
  Extents shape;
  for (const int axis : permutation) shape.push_back(x.shape()[axis]);
  return move_elements(op::Transpose{permutation}, {&x, 1}, shape, {});
}

struct AxisSplit {
  int64_t outer, extent, inner;

  AxisSplit(const Extents& shape, int axis)
      : outer(element_count(std::span(shape).first(axis))),
        extent(shape[axis]),
        inner(element_count(std::span(shape).subspan(axis + 1))) {}
};

template <class T>
void multiply(const T* a, const T* b, T* c, int64_t rows, int64_t depth, int64_t columns) {
  for (int64_t i = 0; i < rows; ++i) {
    check_interrupt();
    for (int64_t k = 0; k < depth; ++k) {
      const T factor = a[i * depth + k];
      for (int64_t j = 0; j < columns; ++j) c[i * columns + j] += factor * b[k * columns + j];
    }
  }
}

float intersection_over_union(const float* a, const float* b) {
  float shared = 1;
  float area_a = 1;
  float area_b = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [a_low, a_high] = std::minmax(a[axis], a[axis + 2]);
    const auto [b_low, b_high] = std::minmax(b[axis], b[axis + 2]);
    shared *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
    area_a *= a_high - a_low;
    area_b *= b_high - b_low;
  }
  return shared > 0 ? shared / (area_a + area_b - shared) : 0;
}

}  // namespace

Tensor evaluate_reduce(const op::Reduce& op, const Tensor& x, const Extents& shape) {
  std::vector<int> reduced_first = op.axes;
  for (int axis = 0; axis < count_of(shape); ++axis) {
    if (!contains(op.axes, axis)) reduced_first.push_back(axis);
  }
  const DType wide = accumulator_type(x.dtype());
  const Tensor slices = converted(permuted(x, reduced_first), wide);
  Tensor result = strided_copy(converted(identity_of(op.fn, x.dtype()), wide), shape, Extents(shape.size()));
  for (size_t offset = 0; offset < slices.byte_size(); offset += result.byte_size()) {
    apply_elements(op.fn, wide, result.data(), slices.data() + offset, result.data(), result.size());
  }
  return converted(result, x.dtype());
}

Tensor evaluate_scan(const op::Scan& op, const Tensor& x) {
  const DType wide = accumulator_type(x.dtype());
  Tensor result = converted(strided_copy(x, x.shape(), dense_strides(x.shape())), wide);
  const AxisSplit split(x.shape(), op.axis);
  const size_t step = split.inner * size_of(wide);
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (int64_t i = 1; i < split.extent; ++i) {
      std::byte* slice = result.data() + (outer * split.extent + i) * step;
      apply_elements(op.fn, wide, slice - step, slice, slice, split.inner);
    }
  }
  return converted(result, x.dtype());
}

std::vector<Tensor> evaluate_top_k(const op::TopK& op, const Tensor& x, const Extents& shape) {
  const Tensor keys = converted(x, register_type(x.dtype()));
  Tensor values(keys.dtype(), shape);
  Tensor indices(DType::kI64, shape);
  const AxisSplit split(x.shape(), op.axis);
  const int64_t k = shape[op.axis];
  ensure(k <= split.extent, "k was not checked");
  visit_register_type(keys.dtype(), [&]<class T>(T) {
    const auto less = [](T a, T b) {
      return a < b || (std::isnan(static_cast<double>(b)) && !std::isnan(static_cast<double>(a)));
    };
    for (int64_t line = 0; line < split.outer * split.inner; ++line) {
      check_interrupt();
      const int64_t outer = line / split.inner;
      const int64_t inner = line % split.inner;
      const auto key = [&](int64_t i) {
        return keys.values<T>()[(outer * split.extent + i) * split.inner + inner];
      };
      Extents order(split.extent);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
        return op.largest ? less(key(b), key(a)) : less(key(a), key(b));
      });
      for (int64_t i = 0; i < k; ++i) {
        values.values<T>()[(outer * k + i) * split.inner + inner] = key(order[i]);
        indices.values<int64_t>()[(outer * k + i) * split.inner + inner] = order[i];
      }
    }
  });
  return {converted(values, x.dtype()), indices};
}

Tensor evaluate_matmul(const Tensor& a, const Tensor& b, const Extents& shape) {
  const DType wide = product_type(a.dtype());
  const Tensor left = converted(a, wide);
  const Tensor right = converted(b, wide);
  Tensor result(wide, shape);
  const int64_t rows = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  const int64_t depth = a.shape().back();
  const auto run = [&]<class T>(T) {
    for (int64_t batch = 0; batch * rows * columns < result.size(); ++batch) {
      multiply(left.values<T>().data() + batch * rows * depth,
               right.values<T>().data() + batch * depth * columns,
               result.values<T>().data() + batch * rows * columns, rows, depth, columns);
    }
  };
  wide == DType::kF64 ? run(double{}) : run(uint64_t{});
  return converted(result, sum_type(a.dtype()));
}

Tensor evaluate_conv(const op::Conv& op, const Tensor& x, const Tensor& w, const Extents& shape,
                     const SymbolValues& symbols) {
  const int spatial = count_of(op.strides);
  op::Pad pad{{0, 0}, {0, 0}};
  op::Window window;
  Extents padded_shape = x.shape();
  Extents windows_shape = shape;
  windows_shape[1] = x.shape()[1];
  std::vector<int> taps_first{0, 1};
  for (int i = 0; i < spatial; ++i) {
    pad.before.push_back(op.before[i]);
    padded_shape[i + 2] += symbols(op.before[i]) + symbols(op.after[i]);
    window.axes.push_back({i + 2, w.shape()[i + 2], op.strides[i], op.dilations[i]});
    windows_shape.push_back(w.shape()[i + 2]);
    taps_first.push_back(spatial + 2 + i);
  }
  for (int i = 0; i < spatial; ++i) taps_first.push_back(2 + i);
  const Tensor padded = move_elements(pad, std::vector{x, Tensor(x.dtype(), {})}, padded_shape, symbols);
  Tensor columns = permuted(move_elements(window, {&padded, 1}, windows_shape, symbols), taps_first);
  const int64_t batch = shape[0];
  const int64_t filters = shape[1] / op.groups;
  const int64_t depth = element_count(std::span(w.shape()).subspan(1));
  const int64_t pixels = element_count(std::span(shape).subspan(2));
  const size_t line_bytes = pixels * size_of(x.dtype());
  for (int64_t line = 0; !op.ignored.empty() && line < batch * op.groups * depth; ++line) {
    if (op.ignored[line % depth]) std::fill_n(columns.data() + line * line_bytes, line_bytes, std::byte{0});
  }
  const Tensor weights =
      strided_copy(w, {batch, op.groups, filters, depth}, Extents{0, filters * depth, depth, 1});
  return evaluate_matmul(weights, columns.reshaped({batch, op.groups, depth, pixels}),
                         {batch, op.groups, filters, pixels})
      .reshaped(shape);
}

Tensor evaluate_nms(std::span<const Tensor> operands) {
  const Extents& shape = operands[1].shape();
  const int64_t count = shape[2];
  const float threshold = operands[3].values<float>()[0];
  Tensor result(DType::kBool, shape);
  for (int64_t line = 0; line < shape[0] * shape[1]; ++line) {
    const float* boxes = operands[0].values<float>().data() + line / shape[1] * count * 4;
    std::vector<const float*> kept;
    for (int64_t place = line * count; place < (line + 1) * count; ++place) {
      check_interrupt();
      const float* box = boxes + operands[1].values<int64_t>()[place] * 4;
      const auto overlaps = [&](const float* other) {
        return intersection_over_union(box, other) > threshold;
      };
      if (!operands[2].values<bool>()[place] || std::ranges::any_of(kept, overlaps)) continue;
      kept.push_back(box);
      result.values<bool>()[place] = true;
    }
  }
  return result;
}

}  // namespace castiron
