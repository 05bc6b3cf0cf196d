#include "compiler/quantization/precision_request.h"

#include <cmath>
#include <limits>

#include "base/error.h"
#include "precision/weight_formats.h"

namespace castiron {
namespace {

LayerPrecisions as_given(const CompileOptions& options) {
  return {options.precision.value_or(Precision::kFp32), options.layer_precisions};
}

bool has_8_bit_gemms(const Graph& graph) {
  bool found = false;
  for_each_node(graph, [&](const Graph& owner, const Node& node) {
    found = found || (node.is<op::MatMul, op::Conv>() && is_8_bit(owner.type(node.inputs[0]).dtype));
  });
  return found;
}

}  // namespace

void check_precision_options(const CompileOptions& options, const Targets& targets) {
  const Calibration& calibration = options.calibration;
  if (!(calibration.percentile > 0) || calibration.percentile > 100)
    fail_invalid("the percentile is {}; give one above 0 and at most 100, such as 99.99",
                 calibration.percentile);
  for (const auto& [name, magnitude] : calibration.ranges) {
    if (!(magnitude >= 0) || magnitude > std::numeric_limits<float>::max())
      fail_invalid("the range of '{}' is {}; give its largest magnitude", name, magnitude);
  }
  if (as_given(options).uses(Precision::kInt8) && as_given(options).uses(Precision::kFp8))
    fail_invalid("--precision and --layer-precision ask for both int8 and fp8; a plan has one of them");
  if (!as_given(options).quantized()) {
    if (!calibration.cache.empty() || !calibration.save_cache.empty())
      fail_invalid("a calibration cache is only for INT8 and FP8; add --precision=int8");
    if (!calibration.ranges.empty())
      fail_invalid("--calibration-range is only for INT8 and FP8; add --precision=int8");
    if (options.samples && !options.max_error &&
        !WeightFormats{options.weights, options.layer_weights}.rounds_any())
      fail_invalid("--calibrate has nothing to do; add --precision=int8, --weights or --max-error");
  }
  if (!options.max_error) return;
  if (!(*options.max_error > 0) || std::isinf(*options.max_error))
    fail_invalid("--max-error is {}; give a positive relative error, such as 0.01", *options.max_error);
  if (!options.samples) fail_invalid("--max-error needs inputs to measure on; give them with --calibrate");
  for (const auto& target : targets) {
    if (target->tuning_device() != nullptr) continue;
    fail_invalid(
        "--max-error runs the plan, but this machine has no {} GPU; find the layers on one that has, and "
        "give them here with --layer-precision",
        target->architecture());
  }
}

bool mentions_quantization(const Graph& graph) {
  bool found = false;
  for_each_node(graph, [&](const Graph&, const Node& node) { found = found || is_quantization(node); });
  return found;
}

void note_missing_fp8(const Graph& graph, const Target& target, const CompileOptions& options) {
  if (!options.on_note || target.precision_for(Precision::kFp8) == Precision::kFp8) return;
  bool is_wanted = as_given(options).uses(Precision::kFp8);
  for_each_node(graph, [&](const Graph& owner, const Node& node) {
    is_wanted = is_wanted || (is_gemm(node) && owner.type(node.inputs[0]).dtype == DType::kF8);
  });
  if (!is_wanted) return;
  const Precision wider = target.precision_for(as_given(options).of_floats({}));
  options.on_note(
      fmt::format("warning: {} computes FP8 layers in {}; FP8 takes sm_89 or later, and NVRTC 12.4 or later",
                  target.description(), name_of(wider)));
}

PrecisionRequest resolve_precisions(const Graph& graph, bool was_quantized, const CompileOptions& options) {
  LayerPrecisions precisions = as_given(options);
  const bool has_ranges =
      options.samples || !options.calibration.cache.empty() || !options.calibration.ranges.empty();
  // What a model's own quantization leaves in floats is meant to stay so.
  if (is_8_bit(precisions.base) && (has_8_bit_gemms(graph) || (was_quantized && !has_ranges))) {
    precisions.base = Precision::kFp16;
    if (!precisions.quantized() && !options.calibration.save_cache.empty())
      fail_invalid(
          "the model has its own scales, so there is no calibration to save; drop --save-calibration");
    if (!precisions.quantized() && has_ranges && options.on_note)
      options.on_note("warning: the model has its own scales, so it is not calibrated");
  }
  const bool quantizes = precisions.quantized().has_value();
  if (quantizes && !has_ranges) {
    fail_invalid(
        "{} needs the ranges of the model's tensors; give typical inputs with --calibrate, a cache with "
        "--calibration-cache, or a model with Q/DQ nodes",
        precisions.uses(Precision::kFp8) ? "FP8" : "INT8");
  }
  return {std::move(precisions), quantizes};
}

}  // namespace castiron
