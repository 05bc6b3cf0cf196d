#include "compiler/placement.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace castiron {
namespace {

bool is_kernel(const Step& step) {
  return std::holds_alternative<Region>(step.work) || std::holds_alternative<CustomStep>(step.work);
}

std::string list_some(const std::vector<std::pair<std::string, std::string>>& reasons) {
  constexpr size_t kMostListed = 10;
  const size_t listed = std::min(reasons.size(), kMostListed);
  const std::string text = join(std::span(reasons).first(listed), "",
                                [](const auto& entry) { return "\n  " + entry.first + ": " + entry.second; });
  return listed == reasons.size() ? text : fmt::format("{}\n  and {} more", text, reasons.size() - listed);
}

}  // namespace

Placement::Placement(const Graph& graph, const CompileOptions& options) {
  std::vector<bool> pattern_used(options.pin_to_cpu.size());
  add_reasons(graph, options, pattern_used);
  for (size_t i = 0; i < pattern_used.size(); ++i) {
    if (!pattern_used[i]) {
      fail_invalid(
          "no node that the plan runs is named '{}', so it cannot be pinned; 'castiron inspect' lists the "
          "names",
          options.pin_to_cpu[i]);
    }
  }
  if (!empty() && !options.allow_fallback) {
    fail_invalid(
        "--no-fallback was given, but these nodes would run on the CPU; drop that, or give them GPU "
        "code:{}",
        list_some(reasons_));
  }
}

void Placement::add(const std::shared_ptr<const Source>& source, const std::string& reason) {
  if (sources_.insert(source.get()).second) reasons_.emplace_back(source->to_string(), reason);
}

void Placement::add_reasons(const Graph& graph, const CompileOptions& options,
                            std::vector<bool>& pattern_used) {
  for (const Node& node : graph.nodes) {
    const auto* custom = node.as<op::Custom>();
    for (const auto& source : node.sources) {
      if (custom != nullptr && !custom->runs_on_cuda) add(source, "its plugin has no GPU code");
      for (size_t i = 0; i < pattern_used.size(); ++i) {
        if (!matches_wildcard(options.pin_to_cpu[i], source->name)) continue;
        pattern_used[i] = true;
        add(source, "pinned");
      }
    }
    for (const Graph* inner : subgraphs(node.op)) add_reasons(*inner, options, pattern_used);
  }
}

bool Placement::falls_back(const Node& node) const {
  return std::ranges::any_of(node.sources,
                             [&](const auto& source) { return sources_.contains(source.get()); });
}

bool Placement::absorb_islands(const Block& block, int min_size) {
  const size_t before = reasons_.size();
  std::optional<std::vector<const Step*>> island;
  for_each_step(block, [&](const Step& step) {
    if (!is_kernel(step)) return;
    if (step.device == 0) {
      if (island) island->push_back(&step);
      return;
    }
    // A GEMM is worth its copies however short its segment is.
    const auto is_light = [](const Step* each) {
      const auto* region = std::get_if<Region>(&each->work);
      return region != nullptr && !std::holds_alternative<MatMulRegion>(region->work) &&
             !std::holds_alternative<ConvRegion>(region->work) &&
             !std::holds_alternative<AttentionRegion>(region->work) &&
             !std::holds_alternative<RecurrenceRegion>(region->work);
    };
    if (island && std::ssize(*island) < min_size && std::ranges::all_of(*island, is_light)) {
      for (const Step* each : *island) {
        for (const auto& source : each->sources) add(source, "too little work between two CPU steps");
      }
    }
    island.emplace();
  });
  return reasons_.size() > before;
}

std::string Placement::summary(const Schedule& schedule, const std::string& device) const {
  int total = 0;
  int on_cpu = 0;
  for_each_step(schedule.main, [&](const Step& step) {
    total += is_kernel(step) ? 1 : 0;
    on_cpu += is_kernel(step) && step.device != 0 ? 1 : 0;
  });
  if (on_cpu == 0) return fmt::format("{} kernel{}, all on {}", total, total == 1 ? "" : "s", device);
  return fmt::format("{} of {} kernels on {}, and {} on the CPU:{}", total - on_cpu, total, device, on_cpu,
                     list_some(reasons_));
}

}  // namespace castiron
