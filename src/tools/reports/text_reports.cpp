#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/options/table.h"
#include "base/text.h"
#include "tools/reports/reports.h"

namespace castiron {
namespace {

std::string axis_text(const Axis& axis) {
  if (axis.max == axis.min) return std::to_string(axis.min);
  const std::string name = axis.name.empty() ? "?" : axis.name;
  return axis.max ? fmt::format("{}={}..{}", name, axis.min, *axis.max) : name;
}

std::string type_text(const TensorInfo& info) {
  return fmt::format("{}[{}]", name_of(info.dtype), join(info.axes, ", ", axis_text));
}

std::string tuning_text(const TensorInfo& input) {
  if (std::ranges::all_of(input.axes, [](const Axis& axis) { return axis.max == axis.min; })) return "";
  return ", tuned for " + join(input.axes, "x", [](const Axis& axis) { return std::to_string(axis.opt); });
}

std::string ports_text(std::span<const TensorInfo> inputs, std::span<const TensorInfo> outputs, bool tuned) {
  std::string text;
  for (const TensorInfo& input : inputs) {
    text += fmt::format("input    {}: {}{}", input.name, type_text(input), tuned ? tuning_text(input) : "");
    if (input.is_optional) text += input.has_default ? ", with a default" : ", optional";
    text += input.index_limit ? fmt::format(", indices below {}\n", *input.index_limit) : "\n";
  }
  for (const TensorInfo& output : outputs) {
    text += fmt::format("output   {}: {}\n", output.name, type_text(output));
  }
  return text;
}

template <class States>
std::string states_text(const States& states) {
  return join(states, "", [](const TensorInfo& state) {
    return fmt::format("state    {}: {}{}\n", state.name, type_text(state),
                       state.has_default ? ", with a saved value" : "");
  });
}

/// The total, and then a line for each name with the most frequent first.
std::string counts_text(const std::map<std::string, int64_t>& counts) {
  std::vector<std::pair<std::string, int64_t>> rows(counts.begin(), counts.end());
  std::ranges::stable_sort(rows, [](const auto& a, const auto& b) { return a.second > b.second; });
  std::string text;
  int64_t total = 0;
  for (const auto& [name, count] : rows) {
    text += fmt::format("{:>7}  {}\n", count, name);
    total += count;
  }
  return fmt::format("{}\n{}", total, text);
}

std::string node_text(const ListedNode& node) {
  std::string text = fmt::format("{}{}{}({})", join(node.outputs, ", "), node.outputs.empty() ? "" : " = ",
                                 node.op_type, join(node.inputs, ", "));
  for (const auto& [name, value] : node.attributes) text += fmt::format(" {}={}", name, value);
  return text + (node.name.empty() ? "\n" : "  # " + node.name + "\n");
}

/// A line for each operator and reason, in the order of their first nodes.
std::string faults_text(std::span<const Fault> faults) {
  std::vector<std::pair<const Fault*, int>> groups;
  std::map<std::pair<std::string, std::string>, size_t> places;
  for (const Fault& fault : faults) {
    const auto [entry, is_new] = places.try_emplace({fault.node.op_type, fault.reason}, groups.size());
    if (is_new) groups.emplace_back(&fault, 0);
    ++groups[entry->second].second;
  }
  return join(groups, "", [](const auto& group) {
    const auto& [first, count] = group;
    return fmt::format("  {} (node '{}'{}): {}\n", first->node.op_type, first->node.name,
                       count > 1 ? fmt::format(" and {} more", count - 1) : "", first->reason);
  });
}

/// As flags. There is a range for nearly every layer, so those are only counted.
std::string options_text(std::span<const std::pair<std::string, std::string>> options) {
  std::string text;
  int ranges = 0;
  for (const auto& [key, value] : options) {
    const Option* option = find_option(key);
    if (key == "calibration-range") {
      ++ranges;
    } else {
      text +=
          fmt::format("option   --{}{}\n", key, option != nullptr && option->is_switch() ? "" : " " + value);
    }
  }
  return ranges > 0 ? text + fmt::format("option   --calibration-range for {} tensors\n", ranges) : text;
}

std::string steps_text(std::span<const StepSummary> steps, bool each) {
  std::map<std::string, int64_t> counts;
  std::string lines;
  for (const StepSummary& step : steps) {
    const std::string what = fmt::format("{} on {}", step.kind, step.device);
    ++counts[what];
    lines += fmt::format("  {}{:<17} {:<4} {}{}{}{}\n", std::string(4 * step.depth, ' '), what,
                         step.precision, step.tactic, step.size.empty() ? "" : " (" + step.size + ")",
                         step.sources.empty() ? "" : "  # ", join(step.sources, ", "));
  }
  return each ? fmt::format("{}\n{}", steps.size(), lines) : counts_text(counts);
}

std::string refit_text(const std::vector<WeightInfo>& weights, bool with_names) {
  if (weights.empty()) return "";
  std::string text = fmt::format("refit    {} weights, of which {} are fixed and {} stripped\n",
                                 weights.size(), std::ranges::count(weights, true, &WeightInfo::is_fixed),
                                 std::ranges::count(weights, true, &WeightInfo::is_missing));
  for (const WeightInfo& weight : with_names ? weights : std::vector<WeightInfo>()) {
    text += fmt::format("{:9}{}: {} {}{}\n", weight.is_fixed ? "fixed" : "refit", weight.name,
                        name_of(weight.dtype), shape_text(weight.shape),
                        weight.aliases.empty() ? "" : ", also " + join(weight.aliases, ", "));
  }
  return text;
}

}  // namespace

std::string text_report(const ModelSummary& model, bool with_nodes) {
  const Listing& listing = model.listing;
  std::string text = "format   " + listing.format;
  for (const auto& [domain, version] : listing.opsets) text += fmt::format(", {} {}", domain, version);
  text += "\n";
  if (model.graph) {
    text += ports_text(model.graph->inputs, model.graph->outputs, false) + states_text(model.graph->states) +
            fmt::format("weights  {}\n", bytes_text(model.graph->weight_bytes));
  } else {
    for (const ListedPort& input : listing.inputs)
      text += fmt::format("input    {}: {}\n", input.name, input.type);
    for (const ListedPort& output : listing.outputs)
      text += fmt::format("output   {}: {}\n", output.name, output.type);
  }
  text += "nodes    " + counts_text(listing.operator_counts());
  for (const auto& [name, count] : listing.repeated_names())
    text += fmt::format("repeated '{}' names {} nodes\n", name, count);
  if (with_nodes) text += "\n" + join(listing.nodes, "", node_text);
  if (!model.graph)
    text += "\nThe model does not build:\n" + (model.problem.empty() ? "" : "  " + model.problem + "\n");
  return text + faults_text(model.faults);
}

std::string text_report(const PlanSummary& plan, bool with_steps) {
  std::string text =
      fmt::format("plan     format {}, {}\n", plan.format_version, bytes_text(plan.file_bytes)) +
      options_text(plan.options) + refit_text(plan.model_weights, with_steps);
  for (const VariantSummary& variant : plan.variants) {
    text += fmt::format("\nvariant  {} {}, {}{}\n", variant.device, variant.architecture, variant.precision,
                        variant.least_cuda.empty() ? "" : ", for drivers from CUDA " + variant.least_cuda);
    text += ports_text(variant.inputs, variant.outputs, true) + states_text(variant.states);
    text += fmt::format("weights  {}\narena    {}\n", bytes_text(variant.weight_bytes),
                        bytes_text(variant.arena_bytes));
    for (const std::string& name : variant.custom_operators) text += fmt::format("custom   {}\n", name);
    for (const std::string& name : variant.libraries) text += fmt::format("library  {}\n", name);
    text += "steps    " + steps_text(variant.steps, with_steps);
    if (!with_steps) continue;
    for (const WeightSummary& weight : variant.weights)
      text += fmt::format("weight   {}: {}\n", weight.name, bytes_text(weight.bytes));
  }
  return text;
}

}  // namespace castiron
