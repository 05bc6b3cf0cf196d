#include "compiler/tuning/made_up.h"

#include <algorithm>
#include <random>

#include "base/dtype.h"
#include "base/tensor_ops.h"

namespace castiron {

std::shared_ptr<std::byte> made_up(const TuningDevice& device, DType dtype, int64_t size, int integer) {
  constexpr int64_t kPeriod = 8191;
  std::minstd_rand random(size);
  std::uniform_real_distribution<double> uniform(-1, 1);
  std::vector<double> values(std::min(size, kPeriod), dtype == DType::kBool ? 1 : integer);
  if (is_float(dtype)) std::ranges::generate(values, [&] { return uniform(random); });
  if (is_8_bit_integer(dtype)) std::ranges::generate(values, [&] { return random() % 64; });
  const Tensor period = tensor_of_doubles(values, {std::ssize(values)}, dtype);
  const size_t bytes = size * size_of(dtype);
  std::shared_ptr<std::byte> memory = device.allocate(bytes);
  device.copy(memory.get(), period.data(), period.byte_size());
  for (size_t done = period.byte_size(); done < bytes; done *= 2)
    device.copy(memory.get() + done, memory.get(), std::min(done, bytes - done));
  return memory;
}

}  // namespace castiron
