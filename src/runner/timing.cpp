#include "runner/timing.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "base/dtype.h"
#include "base/tensor_ops.h"

namespace castiron::runner {

Tensor sample_input(const castiron_port& input) {
  const auto dtype = static_cast<DType>(input.dtype);
  Tensor tensor(DType::kF32, std::vector(input.opt, input.opt + input.rank));
  std::mt19937 random;
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::ranges::generate(tensor.values<float>(), [&] { return is_float(dtype) ? uniform(random) : 1.0F; });
  return converted(tensor, dtype);
}

std::vector<double> time_runs(Session& session, double seconds, size_t fewest) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> milliseconds;
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  for (auto start = Clock::now(); milliseconds.size() < fewest || start < end; start = Clock::now()) {
    session.run();
    milliseconds.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  return milliseconds;
}

}  // namespace castiron::runner
