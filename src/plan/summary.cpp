#include "plan/summary.h"

#include <map>
#include <set>

#include "base/numeric.h"
#include "base/text.h"
#include "plan/refitting.h"

namespace castiron {
namespace {

std::string device_name(fb::Place place) { return place == fb::Place::Device ? "cuda" : "cpu"; }

fb::Place place_of(const fb::VariantT& variant, const fb::ActionUnion& action) {
  if (const auto* copy = action.AsCopy()) {
    const auto place = [&](int buffer) {
      return variant.allocations[variant.buffers[buffer].allocation()].place();
    };
    return std::min(place(copy->source), place(copy->target));
  }
  if (const auto* custom = action.AsCustom()) return custom->place;
  return action.AsLaunch() != nullptr ? fb::Place::Device : fb::Place::Host;
}

std::string library_of(const fb::ActionUnion& action) {
  if (const auto* launch = action.AsLaunch()) return launch->library;
  return action.AsCpuKernel() != nullptr ? action.AsCpuKernel()->library : "";
}

// Steps without a kind are bookkeeping.
void list_steps(const fb::VariantT& variant, int block, int depth, VariantSummary& summary) {
  for (const auto& step : variant.blocks[block]->steps) {
    if (step->kind.empty()) continue;
    summary.steps.push_back(summarize(variant, *step, depth));
    if (const std::string library = library_of(step->action);
        !library.empty() && !contains(summary.libraries, library))
      summary.libraries.push_back(library);
    if (const auto* branch = step->action.AsIf()) {
      list_steps(variant, branch->then_block, depth + 1, summary);
      list_steps(variant, branch->else_block, depth + 1, summary);
    } else if (const auto* loop = step->action.AsWhile()) {
      list_steps(variant, loop->body, depth + 1, summary);
    } else if (const auto* custom = step->action.AsCustom();
               custom != nullptr && !contains(summary.custom_operators, custom->name)) {
      summary.custom_operators.push_back(custom->name);
    }
  }
}

template <class T>
std::optional<T> unless_negative(T value) {
  return value < 0 ? std::nullopt : std::optional(value);
}

TensorInfo describe(const fb::PortT& port) {
  TensorInfo info{
      port.name, static_cast<DType>(port.dtype), {}, unless_negative(port.index_limit), port.aliases};
  info.has_default = port.default_value >= 0;
  info.is_optional = port.is_optional || info.has_default;
  for (const auto& axis : std::span(port.axes).subspan(port.is_optional ? 1 : 0))
    info.axes.push_back({axis->name, axis->min, axis->opt, unless_negative(axis->max)});
  return info;
}

}  // namespace

void widen(std::vector<Axis>& axes, const std::vector<Axis>& others) {
  for (size_t i = 0; i < std::min(axes.size(), others.size()); ++i) {
    Axis& axis = axes[i];
    axis.min = std::min(axis.min, others[i].min);
    axis.max = axis.max && others[i].max ? std::max(axis.max, others[i].max) : std::nullopt;
    if (axis.name.empty()) axis.name = others[i].name;
  }
}

std::vector<TensorInfo> describe_ports(const std::vector<std::unique_ptr<fb::PortT>>& ports) {
  std::vector<TensorInfo> infos;
  for (const auto& port : ports) infos.push_back(describe(*port));
  return infos;
}

std::vector<StateInfo> describe_states(const fb::VariantT& variant) {
  std::vector<StateInfo> infos;
  for (const auto& state : variant.states) {
    infos.push_back({describe(*state->port), unless_negative(state->length_axis)});
    infos.back().is_optional = false;
  }
  return infos;
}

StepSummary summarize(const fb::VariantT& variant, const fb::StepT& step, int depth) {
  StepSummary summary{step.kind, device_name(place_of(variant, step.action)), step.tactic, {}, depth};
  for (const int source : step.sources) summary.sources.push_back(variant.sources[source]);
  if (step.work) {
    summary.precision = step.work->precision;
    summary.size = step.work->size;
  }
  return summary;
}

VariantSummary summarize(const Plan& plan, const fb::VariantT& variant) {
  VariantSummary summary{device_name(variant.place), variant.architecture, variant.precision,
                         describe_ports(variant.inputs), describe_ports(variant.outputs)};
  summary.arena_bytes = variant.arena_bytes;
  summary.states = describe_states(variant);
  if (variant.place == fb::Place::Device) summary.least_cuda = cuda_version_text(variant.least_cuda);
  std::set<int> sections;
  for (const fb::Allocation& allocation : variant.allocations) {
    if (allocation.storage() == fb::Storage::Weight && sections.insert(allocation.index()).second)
      summary.weight_bytes += section_bytes(plan.data(), allocation.index());
  }
  std::map<std::string, size_t> places;
  for (const auto& weight : variant.weights) {
    const auto [entry, is_new] = places.try_emplace(weight->name, summary.weights.size());
    if (is_new) summary.weights.push_back({weight->name});
    summary.weights[entry->second].bytes +=
        section_bytes(plan.data(), variant.allocations[weight->allocation].index());
  }
  list_steps(variant, 0, 0, summary);
  return summary;
}

PlanSummary summarize(const Plan& plan) {
  const detail::PlanData& data = plan.data();
  PlanSummary summary{static_cast<int>(data.format_version),
                      static_cast<int64_t>(plan.byte_size()),
                      {},
                      plan.options(),
                      plan.weights()};
  for (const auto& variant : data.metadata.variants) summary.variants.push_back(summarize(plan, *variant));
  return summary;
}

}  // namespace castiron
