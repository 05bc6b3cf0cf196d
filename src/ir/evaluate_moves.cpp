// The reference for the primitives that move elements.
#include <cstring>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/evaluate.h"

namespace castiron {
namespace {

using Extents = std::vector<int64_t>;

int64_t count_between(const Extents& shape, int first, int end) {
  return element_count(std::span(shape).subspan(first, end - first));
}

class Mover {
 public:
  Mover(std::span<const Tensor> operands, const Extents& shape, const SymbolValues& symbols)
      : operands_(operands),
        x_(operands[0]),
        shape_(shape),
        symbols_(symbols),
        strides_(dense_strides(x_.shape())),
        width_(static_cast<int64_t>(size_of(x_.dtype()))) {}

  Tensor operator()(const op::Reshape&) const { return x_.reshaped(shape_); }

  Tensor operator()(const op::Transpose& op) const {
    Extents strides;
    for (const int axis : op.permutation) strides.push_back(strides_[axis]);
    return strided_copy(x_, shape_, strides);
  }

  Tensor operator()(const op::Broadcast&) const {
    Extents strides = strides_;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      ensure(x_.shape()[axis] == 1 || x_.shape()[axis] == shape_[axis], "a broadcast was not checked");
      if (x_.shape()[axis] == 1) strides[axis] = 0;
    }
    return strided_copy(x_, shape_, strides);
  }

  Tensor operator()(const op::Slice& op) const {
    Extents strides = strides_;
    int64_t offset = 0;
    if (element_count(shape_) == 0) return {x_.dtype(), shape_};
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      const int64_t first = symbols_(op.starts[axis]);
      const int64_t last = first + (shape_[axis] - 1) * op.steps[axis];
      ensure(std::min(first, last) >= 0 && std::max(first, last) < x_.shape()[axis],
             "a slice leaves its operand");
      offset += first * strides[axis];
      strides[axis] *= shape_[axis] > 1 ? op.steps[axis] : 0;
    }
    return strided_copy(x_, shape_, strides, offset);
  }

  Tensor operator()(const op::Window& op) const {
    Extents strides = strides_;
    for (const op::Window::Axis& window : op.axes) {
      strides.push_back(strides_[window.axis] * window.dilation);
      strides[window.axis] *= window.stride;
    }
    return strided_copy(x_, shape_, strides);
  }

  Tensor operator()(const op::Pad& op) const {
    Tensor result(x_.dtype(), shape_);
    const Extents before = symbols_(op.before);
    for (int64_t i = 0; i < result.size(); ++i) {
      int64_t source = 0;
      bool inside = true;
      int64_t rest = i;
      for (int axis = count_of(shape_) - 1; axis >= 0; rest /= shape_[axis--]) {
        const int64_t position = rest % shape_[axis] - before[axis];
        inside = inside && position >= 0 && position < x_.shape()[axis];
        source += position * strides_[axis];
      }
      copy(result, i, inside ? x_ : operands_[1], inside ? source : 0, 1);
    }
    return result;
  }

  Tensor operator()(const op::Concat& op) const {
    Tensor result(x_.dtype(), shape_);
    int64_t written = 0;
    for (int64_t outer = 0; outer < count_between(shape_, 0, op.axis); ++outer) {
      for (const Tensor& part : operands_) {
        const int64_t run = count_between(part.shape(), op.axis, count_of(shape_));
        copy(result, written, part, outer * run, run);
        written += run;
      }
    }
    return result;
  }

  Tensor operator()(const op::Gather& op) const {
    Tensor result(x_.dtype(), shape_);
    for_each_run(op.axis, operands_.subspan(1), op.wraps, [&](int64_t place, int64_t position, int64_t run) {
      copy(result, position, x_, place, run);
    });
    return result;
  }

  Tensor operator()(const op::Scatter& op) const {
    const DType wide = op.combine ? register_type(x_.dtype()) : x_.dtype();
    Tensor result = converted(strided_copy(x_, shape_, strides_), wide);
    const Tensor updates = converted(operands_[1], wide);
    for_each_run(op.axis, operands_.subspan(2), true, [&](int64_t place, int64_t position, int64_t run) {
      if (!op.combine) return copy(result, place, updates, position, run);
      std::byte* target = result.data() + place * size_of(wide);
      apply_elements(*op.combine, wide, target, updates.data() + position * size_of(wide), target, run);
    });
    return converted(result, x_.dtype());
  }

  template <class Other>
  Tensor operator()(const Other&) const {
    fail_internal("the primitive does not move elements");
  }

 private:
  void copy(Tensor& to, int64_t to_index, const Tensor& from, int64_t from_index, int64_t count) const {
    if (count > 0)
      std::memcpy(to.data() + to_index * width_, from.data() + from_index * width_, count * width_);
  }

  // Visits (offset in the data, offset in the gathered tensor, length) for each indexed run.
  template <class Visitor>
  void for_each_run(int axis, std::span<const Tensor> indices, bool wraps, Visitor visit) const {
    const int rank = count_of(x_.shape());
    const int64_t run = count_between(x_.shape(), axis + count_of(indices), rank);
    int64_t position = 0;
    for (int64_t outer = 0; outer < count_between(x_.shape(), 0, axis); ++outer) {
      for (int64_t i = 0; i < indices[0].size(); ++i, position += run) {
        int64_t place = outer * count_between(x_.shape(), axis, rank);
        for (int k = 0; k < count_of(indices); ++k) {
          const int64_t extent = x_.shape()[axis + k];
          const int64_t index = indices[k].values<int64_t>()[i];
          if (index >= extent || index < (wraps ? -extent : 0)) {
            fail_invalid("index {} is out of range for an axis of {} elements", index, extent);
          }
          place += (index < 0 ? index + extent : index) * strides_[axis + k];
        }
        visit(place, position, run);
      }
    }
  }

  std::span<const Tensor> operands_;
  const Tensor& x_;
  const Extents& shape_;
  const SymbolValues& symbols_;
  Extents strides_;
  int64_t width_;
};

}  // namespace

Tensor move_elements(const Op& op, std::span<const Tensor> operands, const Extents& shape,
                     const SymbolValues& symbols) {
  return std::visit(Mover(operands, shape, symbols), op);
}

}  // namespace castiron
