#include "base/dtype.h"
#include "base/tensor_ops.h"
#include "tools/reports/json.h"
#include "tools/reports/reports.h"

namespace castiron {
namespace {

Json or_null(const std::optional<int64_t>& value) { return value ? Json(*value) : Json(); }

Json axis_json(const Axis& axis) {
  if (axis.max == axis.min) return axis.min;
  return {{"name", axis.name}, {"min", axis.min}, {"opt", axis.opt}, {"max", or_null(axis.max)}};
}

Json tensor_json(const TensorInfo& info) {
  Json json = {
      {"name", info.name}, {"dtype", name_of(info.dtype)}, {"shape", array_of(info.axes, axis_json)}};
  if (info.index_limit) json["index_limit"] = *info.index_limit;
  if (info.is_optional) json["is_optional"] = true;
  if (info.has_default) json["has_default"] = true;
  return json;
}

Json state_json(const StateInfo& state) {
  Json json = tensor_json(state);
  json["length_axis"] = or_null(state.length_axis);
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
          {"least_cuda", variant.least_cuda.empty() ? Json() : Json(variant.least_cuda)},
          {"precision", variant.precision},
          {"inputs", array_of(variant.inputs, tensor_json)},
          {"outputs", array_of(variant.outputs, tensor_json)},
          {"states", array_of(variant.states, state_json)},
          {"weight_bytes", variant.weight_bytes},
          {"weights", array_of(variant.weights,
                               [](const WeightSummary& each) {
                                 return Json{{"name", each.name}, {"bytes", each.bytes}};
                               })},
          {"arena_bytes", variant.arena_bytes},
          {"custom_operators", variant.custom_operators},
          {"libraries", variant.libraries},
          {"steps", array_of(variant.steps, step_json)}};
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

}  // namespace

Json statistics_json(const Statistics& ms) {
  return {{"min", ms.min}, {"median", ms.median}, {"mean", ms.mean}, {"p90", ms.p90},
          {"p95", ms.p95}, {"p99", ms.p99},       {"max", ms.max}};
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

std::string json_report(const ModelSummary& model) {
  const Listing& listing = model.listing;
  const auto listed_json = [](const ListedPort& port) {
    return Json{{"name", port.name}, {"type", port.type}};
  };
  Json json = {{"kind", "model"},
               {"format", listing.format},
               {"opsets", listing.opsets},
               {"builds", model.graph.has_value()},
               {"inputs", array_of(listing.inputs, listed_json)},
               {"outputs", array_of(listing.outputs, listed_json)}};
  if (const std::optional<GraphSummary>& graph = model.graph) {
    json.update({{"inputs", array_of(graph->inputs, tensor_json)},
                 {"outputs", array_of(graph->outputs, tensor_json)},
                 {"states", array_of(graph->states, tensor_json)},
                 {"weight_bytes", graph->weight_bytes},
                 {"primitives", graph->primitives}});
  }
  if (!model.problem.empty()) json["problem"] = model.problem;
  json["unsupported"] = array_of(model.faults, [](const Fault& fault) {
    return Json{{"name", fault.node.name}, {"op_type", fault.node.op_type}, {"reason", fault.reason}};
  });
  json["operators"] = listing.operator_counts();
  json["repeated_names"] = listing.repeated_names();
  json["nodes"] = array_of(listing.nodes, [](const ListedNode& node) {
    return Json{{"name", node.name},
                {"op_type", node.op_type},
                {"inputs", node.inputs},
                {"outputs", node.outputs},
                {"attributes", std::map(node.attributes.begin(), node.attributes.end())}};
  });
  return text_of(json);
}

std::string json_report(const NamedTensors& outputs, bool with_values) {
  return text_of({{"outputs", array_of(outputs, [&](const auto& output) {
                     const auto& [name, tensor] = output;
                     Json json = {
                         {"name", name}, {"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}};
                     if (with_values) json["values"] = values_json(tensor);
                     return json;
                   })}});
}

Json values_json(const Tensor& tensor) {
  return is_float(tensor.dtype()) ? Json(to_doubles(tensor)) : Json(to_ints(tensor));
}

std::string json_report(const BenchReport& report) {
  const BenchmarkResult& result = report.alone;
  Json json = {{"device", result.device},
               {"inputs", result.input_shapes},
               {"iterations", result.iterations},
               {"compute_ms", statistics_json(result.compute_ms)},
               {"per_second", 1000 / result.compute_ms.mean},
               {"loads", array_of(report.loads, load_json)}};
  if (result.state_lengths) json["state_lengths"] = *result.state_lengths;
  if (report.start_ms) json["start_ms"] = *report.start_ms;
  if (report.profile) json["profile"] = profile_json(*report.profile);
  return text_of(json);
}

std::string json_report(const PlanSummary& plan) {
  return text_of({{"kind", "plan"},
                  {"format_version", plan.format_version},
                  {"file_bytes", plan.file_bytes},
                  {"options", array_of(plan.options,
                                       [](const auto& each) {
                                         return Json{{"key", each.first}, {"value", each.second}};
                                       })},
                  {"model_weights", array_of(plan.model_weights,
                                             [](const WeightInfo& each) {
                                               return Json{{"name", each.name},
                                                           {"aliases", each.aliases},
                                                           {"dtype", name_of(each.dtype)},
                                                           {"shape", each.shape},
                                                           {"is_fixed", each.is_fixed},
                                                           {"is_missing", each.is_missing}};
                                             })},
                  {"variants", array_of(plan.variants, variant_json)}});
}

}  // namespace castiron
