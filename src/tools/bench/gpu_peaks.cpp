#include "base/error.h"
#include "runtime/cuda/device.h"
#include "tools/bench/peaks.h"

namespace castiron {
namespace {

// Of one multiprocessor in one clock, on 16-bit operands with float32 sums.
double tensor_operations(const cuda::DeviceInfo& device) {
  if (device.capability == 80) return 2048;
  if (device.capability == 90) return 4096;
  if (device.capability / 10 == 10) return 8192;
  return 1024;
}

}  // namespace

Peaks gpu_peaks(int ordinal) {
  std::string why_not;
  const std::optional<cuda::DeviceInfo> device = cuda::find_device(ordinal, why_not);
  ensure(device.has_value(), why_not);
  const cuda::DeviceRates rates = cuda::rates_of(ordinal);
  const double clocks = rates.clock_hertz * device->multiprocessors;
  const double tensor = clocks * tensor_operations(*device);
  // GeForce cards sum in float32 at half the rate.
  const double floats = device->name.find("GeForce") == std::string::npos ? tensor : tensor / 2;
  return {rates.bytes_per_second,
          {{"fp32", clocks * (device->capability == 80 ? 128 : 256)},
           {"tf32", floats / 2},
           {"fp16", floats},
           {"bf16", floats},
           {"int8", tensor * 2}}};
}

}  // namespace castiron
