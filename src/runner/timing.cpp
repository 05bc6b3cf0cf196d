#include "runner/timing.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>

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
  const bool has_state = session.has_state();
  int most_steps = 128;
  for (int step = 0; milliseconds.size() < fewest || Clock::now() < end; step = (step + 1) % most_steps) {
    if (has_state && step == 0) session.reset_state();
    const auto start = Clock::now();
    try {
      session.run();
      milliseconds.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    } catch (const Error& error) {
      // The state is full, or has outgrown a mask.
      if (!has_state || step == 0 || error.kind() != Error::Kind::kInvalid) throw;
      most_steps = std::exchange(step, -1);
    }
  }
  return milliseconds;
}

}  // namespace castiron::runner
