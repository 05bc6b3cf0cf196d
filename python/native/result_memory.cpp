#include "result_memory.h"

namespace castiron::python {

Tensor ResultMemory::take(DType dtype, const std::vector<int64_t>& shape) const {
  constexpr size_t kLeastKept = size_t{64} << 10U;
  const size_t bytes = Tensor(dtype, shape, nullptr).byte_size();
  if (bytes < kLeastKept) return {dtype, shape};
  std::unique_ptr<Tensor> block(slot_->spare.exchange(nullptr));
  if (!block || block->byte_size() < bytes || block->byte_size() / 2 > bytes)
    block = std::make_unique<Tensor>(dtype, shape);
  const std::shared_ptr<Tensor> lent(
      block.release(), [slot = slot_](Tensor* dropped) { delete slot->spare.exchange(dropped); });
  return {dtype, shape, lent->data(), lent};
}

}  // namespace castiron::python
