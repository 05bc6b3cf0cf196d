#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/statistics.h"
#include "tools/files/sample_inputs.h"

namespace castiron {

struct BenchmarkOptions {
  double warm_up_seconds = 0.2;
  double duration_seconds = 3;
};

struct BenchmarkResult {
  std::string device;
  std::map<std::string, std::vector<int64_t>> input_shapes;
  size_t iterations = 0;
  Statistics compute_ms;  ///< One whole inference, with inputs and outputs on the engine's device.
  /// See Stepper::lengths().
  std::optional<std::pair<int64_t, int64_t>> state_lengths;
};

/// Milliseconds from opening a plan file to the first results on the host, with a new engine and context.
double time_start(const std::function<Plan()>& open_plan, const EngineOptions& options,
                  const NamedTensors& inputs);

/// Times inferences, one after another: by CUDA events on a GPU, and by a steady clock on the CPU. With
/// state, that clock times each step on both, since the next one needs its results. `inputs` may hold states.
BenchmarkResult benchmark(const Engine& engine, const NamedTensors& inputs, const BenchmarkOptions& options);

}  // namespace castiron
