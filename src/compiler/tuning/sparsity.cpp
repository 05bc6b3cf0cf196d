#include "compiler/tuning/sparsity.h"

#include "base/interrupt.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

// K is the view's last axis.
bool has_pattern(const Weight& weight, const View& view) {
  const std::vector<int64_t> shape = static_shape(view.shape).value();
  const std::vector<int64_t> strides = static_shape(view.strides).value();
  if (shape[3] % 4 != 0 || element_count(shape) == 0) return false;
  const Tensor floats = converted(weight.elements(), DType::kF32);
  const float* const first = floats.values<float>().data() + view.offset.value();
  for (int64_t line = 0; line < shape[0] * shape[1] * shape[2]; ++line) {
    const float* values = first + line / shape[2] / shape[1] * strides[0] +
                          line / shape[2] % shape[1] * strides[1] + line % shape[2] * strides[2];
    for (int64_t k = 0; k < shape[3]; k += 4) {
      int count = 0;
      for (int i = 0; i < 4; ++i) count += values[(k + i) * strides[3]] != 0 ? 1 : 0;
      if (count > 2) return false;
    }
  }
  return true;
}

std::optional<View> weights_of(const Region& region) {
  if (const auto* conv = std::get_if<ConvRegion>(&region.work))
    return conv->attributes.groups == 1 ? std::optional(conv->weights) : std::nullopt;
  const auto* matmul = std::get_if<MatMulRegion>(&region.work);
  if (matmul == nullptr) return std::nullopt;
  View b = matmul->b;
  std::swap(b.shape[2], b.shape[3]);
  std::swap(b.strides[2], b.strides[3]);
  return b;
}

}  // namespace

void mark_sparse_regions(Schedule& schedule) {
  for_each_step_to_edit(schedule.main, [](Step& step) {
    check_interrupt();
    auto* region = std::get_if<Region>(&step.work);
    const std::optional<View> view =
        region != nullptr && !region->streams ? weights_of(*region) : std::nullopt;
    if (!view || region->operands[view->operand].buffer >= 0) return;
    const Weight& weight = *region->operands[view->operand].constant;
    region->is_sparse = !weight.is_refittable() && !weight.blocks() && has_pattern(weight, *view);
  });
}

}  // namespace castiron
