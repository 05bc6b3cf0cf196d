#include "tools/checks/comparison.h"

#include <chrono>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "fusion/region.h"
#include "plan/summary.h"
#include "precision/accuracy.h"
#include "tools/files/fed_states.h"
#include "tools/files/labels.h"

namespace castiron {

std::string_view name_of(const Mode& mode) { return mode ? name_of(*mode) : "unoptimized"; }

void calibrate_for_timing(CompileOptions& options,
                          std::function<NamedTensors(const std::vector<TensorInfo>&)> inputs) {
  if (options.samples || !options.calibration.cache.empty()) return;
  const auto has_warned = std::make_shared<bool>(false);
  options.samples = [inputs = std::move(inputs), on_note = options.on_note, has_warned](
                        size_t index, const std::vector<TensorInfo>& ports) -> std::optional<SampleBatch> {
    if (on_note && !std::exchange(*has_warned, true))
      on_note(
          "warning: INT8 has no calibration data, so it is calibrated on the timed batch; this engine is for "
          "timing only");
    if (index > 0) return std::nullopt;
    return SampleBatch{inputs(ports), "the timed batch", 1};
  };
}

CompileOptions options_for(const Mode& mode, CompileOptions options, const NamedTensors& inputs) {
  options.precision = mode.value_or(Precision::kFp32);
  if (is_8_bit(*options.precision)) {
    calibrate_for_timing(options, [inputs](const std::vector<TensorInfo>&) { return inputs; });
    return options;
  }
  options.calibration = {};
  if (!options.max_error || options.precision == Precision::kFp32) {
    options.samples = nullptr;
    options.max_error.reset();
    if (options.precision == Precision::kFp32) options.layer_precisions.clear();
  }
  if (!mode) {
    options.disabled_passes = {"all"};
    options.effort = 0;
  }
  return options;
}

EngineOptions engine_options(const CompileOptions& options, std::optional<uint64_t> seed) {
  return {options.device.substr(0, options.device.find(',')), options.threads, options.plugins, seed};
}

std::vector<Prediction> top_predictions(const Tensor& scores, std::span<const std::string> listed,
                                        size_t count) {
  std::vector<double> values = to_doubles(scores);
  if (scores.shape().size() > 1 && !values.empty()) values.resize(values.size() / scores.shape()[0]);
  const std::vector<std::string> labels = labels_for(listed, values.size());
  const bool has_background = values.size() == labels.size() + 1;
  if (!labels.empty() && labels.size() != values.size() && !has_background)
    fail_invalid(
        "there are {} labels, but the first output has {} scores for a sample; give a label for each",
        labels.size(), values.size());
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t i) { return std::isnan(values[i]) ? -HUGE_VAL : values[i]; });
  std::vector<Prediction> predictions;
  for (const int64_t i : std::span(order).first(std::min(count, order.size()))) {
    const int64_t label = has_background ? i - 1 : i;
    predictions.push_back({i, values[i], labels.empty() ? "" : label < 0 ? "background" : labels[label]});
  }
  return predictions;
}

std::vector<Candidate> compare_precisions(const std::filesystem::path& model,
                                          const ComparisonOptions& options) {
  std::vector<Candidate> candidates;
  NamedTensors inputs;
  NamedTensors exact;
  for (const Mode& mode : {Mode(), Mode(Precision::kFp32), Mode(Precision::kFp16), Mode(Precision::kInt8)}) {
    const auto start = std::chrono::steady_clock::now();
    const Plan plan = compile(model, options_for(mode, options.compile, inputs));
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    const Engine engine(plan, engine_options(options.compile, options.seed));
    if (!mode) inputs = options.inputs(engine);
    const NamedTensors outputs = run_once(engine, inputs);
    if (!mode) exact = outputs;
    Candidate candidate{mode, engine.device_name(), summarize(plan).variants.at(0).precision, taken.count()};
    if (options.predictions > 0)
      candidate.predictions =
          top_predictions(outputs.at(engine.outputs().at(0).name), options.labels, options.predictions);
    for (const auto& [name, output] : outputs)
      candidate.error = std::max(candidate.error, relative_error(output, exact.at(name)));
    candidate.compute_ms = benchmark(engine, inputs, options.timing).compute_ms;
    candidates.push_back(std::move(candidate));
  }
  return candidates;
}

}  // namespace castiron
