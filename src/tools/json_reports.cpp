#include <nlohmann/json.hpp>

#include "tools/reports.h"

namespace castiron {
namespace {

using Json = nlohmann::ordered_json;

template <class T, class ToJson>
Json array_of(const std::vector<T>& items, ToJson to_json) {
  Json array = Json::array();
  for (const T& item : items) array.push_back(to_json(item));
  return array;
}

Json or_null(const std::optional<int64_t>& value) { return value ? Json(*value) : Json(); }

Json axis_json(const Axis& axis) {
  if (axis.max == axis.min) return axis.min;
  return {{"name", axis.name}, {"min", axis.min}, {"opt", axis.opt}, {"max", or_null(axis.max)}};
}

Json tensor_json(const TensorInfo& info) {
  Json json = {
      {"name", info.name}, {"dtype", name_of(info.dtype)}, {"shape", array_of(info.axes, axis_json)}};
  if (info.index_limit) json["index_limit"] = *info.index_limit;
  return json;
}

Json step_json(const StepSummary& step) {
  return {{"kind", step.kind},
          {"device", step.device},
          {"tactic", step.tactic},
          {"sources", step.sources},
          {"depth", step.depth}};
}

Json variant_json(const VariantSummary& variant) {
  return {{"device", variant.device},
          {"architecture", variant.architecture},
          {"precision", variant.precision},
          {"inputs", array_of(variant.inputs, tensor_json)},
          {"outputs", array_of(variant.outputs, tensor_json)},
          {"weight_bytes", variant.weight_bytes},
          {"arena_bytes", variant.arena_bytes},
          {"custom_operators", variant.custom_operators},
          {"steps", array_of(variant.steps, step_json)}};
}

/// A model's names need not be valid UTF-8, but JSON must be.
std::string text_of(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string json_report(const BenchmarkResult& result) {
  const Statistics& ms = result.compute_ms;
  return text_of({{"device", result.device},
                  {"inputs", result.input_shapes},
                  {"iterations", result.iterations},
                  {"compute_ms",
                   {{"min", ms.min},
                    {"median", ms.median},
                    {"mean", ms.mean},
                    {"p90", ms.p90},
                    {"p95", ms.p95},
                    {"p99", ms.p99},
                    {"max", ms.max}}}});
}

std::string json_report(const ModelSummary& model) {
  return text_of({{"kind", "model"},
                  {"inputs", array_of(model.inputs, tensor_json)},
                  {"outputs", array_of(model.outputs, tensor_json)},
                  {"weight_bytes", model.weight_bytes},
                  {"primitives", model.primitives}});
}

std::string json_report(const PlanSummary& plan) {
  return text_of({{"kind", "plan"},
                  {"format_version", plan.format_version},
                  {"file_bytes", plan.file_bytes},
                  {"variants", array_of(plan.variants, variant_json)}});
}

}  // namespace castiron
