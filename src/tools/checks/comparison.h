// One model in several precisions, on the same inputs.
#pragma once

#include "castiron/compiler.h"
#include "tools/bench/benchmark.h"
#include "tools/files/tensor_files.h"

namespace castiron {

/// None for the unoptimized graph in FP32.
using Mode = std::optional<Precision>;

/// "unoptimized", "fp32", ...
std::string_view name_of(const Mode& mode);

/// Gives `inputs` as the samples to calibrate on, with a warning, unless the options have ranges or samples.
void calibrate_for_timing(CompileOptions& options,
                          std::function<NamedTensors(const std::vector<TensorInfo>&)> inputs);

/// The options for one mode. INT8 with no data is calibrated on `inputs`.
CompileOptions options_for(const Mode& mode, CompileOptions options, const NamedTensors& inputs);

/// For a plan that was built with these options, on the first of their devices.
EngineOptions engine_options(const CompileOptions& options, std::optional<uint64_t> seed = std::nullopt);

struct Prediction {
  int64_t index = 0;
  double score = 0;
  std::string label;  ///< Empty without labels.
};

/// The highest scores of the first sample. If there is one label fewer than scores, class 0 is the
/// background.
std::vector<Prediction> top_predictions(const Tensor& scores, std::span<const std::string> labels,
                                        size_t count);

struct Candidate {
  Mode mode;
  std::string device, precision;  ///< What it really computes on and in.
  double build_seconds = 0;
  Statistics compute_ms;
  double error = 0;  ///< The largest of any output, against the first candidate.
  std::vector<Prediction> predictions;
};

struct ComparisonOptions {
  CompileOptions compile;
  BenchmarkOptions timing;
  std::function<NamedTensors(const Engine&)> inputs;
  std::vector<std::string> labels;
  size_t predictions = 0;
  /// All engines get it, so that their random operators draw the same numbers.
  uint64_t seed = 0;
};

/// Unoptimized, FP32, FP16 and INT8.
std::vector<Candidate> compare_precisions(const std::filesystem::path& model,
                                          const ComparisonOptions& options);

}  // namespace castiron
