#include "base/error.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/generations.h"
#include "tools/bench/peaks.h"

namespace castiron {

Peaks gpu_peaks(int ordinal) {
  std::string why_not;
  const std::optional<cuda::DeviceInfo> device = cuda::find_device(ordinal, why_not);
  ensure(device.has_value(), why_not);
  const cuda::DeviceRates rates = cuda::rates_of(ordinal);
  const cuda::Generation generation = cuda::generation_of(device->capability);
  // A multiply-add counts as two operations.
  const double operations_per_mac = 2 * rates.clock_hertz * device->sm_count;
  const double tensor = operations_per_mac * generation.tensor_macs;
  // GeForce cards sum in float32 at half the rate.
  const double floats = device->name.find("GeForce") == std::string::npos ? tensor : tensor / 2;
  const double plain = operations_per_mac * generation.fp32_macs;
  const auto peak = [&](DType dtype, double on_tensor_cores) {
    return generation.multiplies(dtype) ? on_tensor_cores : plain;
  };
  return {rates.bytes_per_second,
          {{"fp32", plain},
           {"tf32", peak(DType::kF32, floats / 2)},
           {"fp16", peak(DType::kF16, floats)},
           {"bf16", peak(DType::kBF16, floats)},
           {"int8", peak(DType::kI8, tensor * 2)},
           {"fp8", peak(DType::kF8, floats * 2)}}};
}

}  // namespace castiron
