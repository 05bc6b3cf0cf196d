#include "targets/cpu/onednn_tactics.h"

#include <cstring>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "targets/cpu/lower_epilogue.h"

namespace castiron::cpu {
namespace {

castiron::Kernel build(const Region& region, const ConvRegion& work, DType dtype,
                       const format::Blocking& blocking) {
  CallBuilder call(region);
  call.add_image(work);
  const std::vector<int64_t> shape = static_shape(work.weights.shape).value();
  const Tensor dense =
      converted(strided_copy(region.operands[work.weights.operand].constant->current_elements(), shape,
                             static_shape(work.weights.strides).value(), work.weights.offset.value()),
                dtype);
  Tensor blocks(dtype, {round_up(shape[0], blocking.columns()), dense.size() / shape[0]});
  std::memcpy(blocks.data(), dense.data(), dense.byte_size());
  call.add_buffer(std::move(blocks));
  format::OneDnnT conv;
  conv.down = window_of(work, 0);
  conv.across = window_of(work, 1);
  conv.channels = shape[3];
  conv.filters = shape[0];
  conv.dtype = static_cast<uint8_t>(dtype);
  conv.blocking = std::make_unique<format::Blocking>(blocking);
  conv.epilogue = lower_epilogue(work.epilogue, call);
  castiron::Kernel kernel = call.finish(std::move(conv));
  call_of(kernel).library = "onednn";
  kernel.precision.reset();
  return kernel;
}

}  // namespace

std::vector<Tactic> onednn_tactics(const Region& region, const ConvRegion& work) {
  if (work.attributes.groups != 1 || region.precision == Precision::kInt8) return {};
  const bool rounds = region.precision == Precision::kBf16;
  const DType dtype = rounds ? DType::kBF16 : DType::kF32;
  std::vector<Tactic> tactics;
  for (const auto& [rows, columns] : {std::pair{256, 64}, {1024, 64}, {256, 256}}) {
    if (columns > round_up(work.weights.shape[0].value(), 64)) continue;
    const format::Blocking blocking(rows, columns, 1);
    tactics.push_back({fmt::format("onednn_{}_{}x{}", rounds ? "bf16" : "fp32", rows, columns),
                       [&region, work, dtype, blocking] { return build(region, work, dtype, blocking); },
                       "onednn"});
  }
  return tactics;
}

}  // namespace castiron::cpu
