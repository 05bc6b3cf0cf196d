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
  return {{"kind", step.kind},           {"device", step.device}, {"tactic", step.tactic},
          {"precision", step.precision}, {"size", step.size},     {"sources", step.sources},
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
          {"libraries", variant.libraries},
          {"steps", array_of(variant.steps, step_json)}};
}

Json statistics_json(const Statistics& ms) {
  return {{"min", ms.min}, {"median", ms.median}, {"mean", ms.mean}, {"p90", ms.p90},
          {"p95", ms.p95}, {"p99", ms.p99},       {"max", ms.max}};
}

Json load_json(const LoadResult& load) {
  const auto phase = [&](Period Query::* which) {
    return statistics_json(statistics_of(load.lengths(which)));
  };
  return {{"streams", load.options.streams},
          {"transfers", load.options.transfers},
          {"iterations", load.queries.size()},
          {"per_second", load.per_second()},
          {"latency_ms", statistics_json(statistics_of(load.latencies()))},
          {"enqueue_ms", phase(&Query::enqueue)},
          {"upload_ms", phase(&Query::upload)},
          {"compute_ms", phase(&Query::compute)},
          {"download_ms", phase(&Query::download)}};
}

Json kernel_json(const KernelProfile& kernel) {
  Json json = step_json(kernel.step);
  json.update({{"calls", kernel.calls},
               {"ms", kernel.ms.median},
               {"operations", kernel.operations},
               {"bytes", kernel.bytes},
               {"roofline_ms", kernel.roofline_ms()},
               {"bound", kernel.bound()},
               {"producers", kernel.producers},
               {"live_bytes", kernel.live_bytes}});
  return json;
}

Json profile_json(const Profile& profile) {
  Json peaks = Json::object();
  for (const auto& [device, each] : profile.peaks) {
    peaks[device] = {{"bytes_per_second", each.bytes_per_second},
                     {"operations_per_second", each.operations_per_second}};
  }
  return {{"runs", profile.runs},
          {"ms", profile.whole_ms},
          {"roofline_ms", profile.roofline_ms()},
          {"arithmetic_ms", profile.arithmetic_ms()},
          {"operations", profile.operations()},
          {"bytes", profile.bytes()},
          {"event_overhead_ms", profile.overhead_ms},
          {"peaks", peaks},
          {"kernels", array_of(profile.kernels, kernel_json)}};
}

/// A model's names need not be valid UTF-8, but JSON must be.
std::string text_of(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string json_report(const BenchReport& report) {
  const BenchmarkResult& result = report.alone;
  Json json = {{"device", result.device},
               {"inputs", result.input_shapes},
               {"iterations", result.iterations},
               {"compute_ms", statistics_json(result.compute_ms)},
               {"per_second", 1000 / result.compute_ms.mean},
               {"loads", array_of(report.loads, load_json)}};
  if (report.start_ms) json["start_ms"] = *report.start_ms;
  if (report.profile) json["profile"] = profile_json(*report.profile);
  return text_of(json);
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
