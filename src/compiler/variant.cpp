#include "compiler/variant.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/numeric.h"
#include "compiler/legalize/legalize.h"
#include "compiler/placement.h"
#include "compiler/random_state.h"
#include "compiler/tuning/tuner.h"
#include "ir/infer.h"
#include "ir/print.h"
#include "precision/sensitive.h"

namespace castiron {
namespace {

// The smallest extent that each input indexes, directly or through views and casts.
std::map<ValueId, int64_t> find_index_limits(const Graph& graph) {
  std::map<ValueId, int64_t> limits;
  for (const Node& node : graph.nodes) {
    if (!node.is<op::Gather, op::Scatter>()) continue;
    const int first = node.is<op::Gather>() ? 1 : 2;
    const int axis = node.is<op::Gather>() ? node.as<op::Gather>()->axis : node.as<op::Scatter>()->axis;
    for (int i = first; i < count_of(node.inputs); ++i) {
      ValueId origin = node.inputs[i];
      while (graph.producer(origin).is_view() || graph.producer(origin).is_map(Fn::kCast))
        origin = graph.producer(origin).inputs[0];
      const int64_t extent = graph.type(node.inputs[0]).shape[axis + i - first].opt();
      int64_t& limit = limits.try_emplace(origin, extent).first->second;
      limit = std::min(limit, extent);
    }
  }
  return limits;
}

void allow_bf16(Schedule& schedule, const LayerPrecisions& precisions) {
  for_each_step_to_edit(schedule.main, [&](Step& step) {
    if (auto* region = std::get_if<Region>(&step.work))
      region->may_round =
          precisions.of({.sources = region->sources, .keeps_fp32 = region->keeps_fp32}) == Precision::kBf16;
  });
}

// FP32 GEMMs use no tensor cores, so the user should know why a plan of lower precision has some.
void note_layers_in_fp32(const Schedule& schedule, const CompileOptions& options) {
  if (!options.on_note || options.precision.value_or(Precision::kFp32) == Precision::kFp32) return;
  std::vector<std::string> names;
  for_each_step(schedule.main, [&](const Step& step) {
    const auto* region = std::get_if<Region>(&step.work);
    if (region != nullptr && region->keeps_fp32 && region->precision == Precision::kFp32 &&
        !step.sources.empty())
      names.push_back(step.sources[0]->name);
  });
  if (names.empty()) return;
  options.on_note(fmt::format(
      "layers that the model has in FP32, or that handle positions, angles or coordinates, keep FP32: {}",
      some_names(names)));
}

VariantSpec with_ports(VariantSpec spec, const Graph& graph) {
  const std::map<ValueId, int64_t> limits = find_index_limits(graph);
  for (const ValueId input : graph.inputs) {
    const auto limit = limits.find(input);
    spec.inputs.push_back({graph.producer(input).as<op::Input>()->name,
                           limit != limits.end() ? std::optional(limit->second) : std::nullopt});
  }
  for (const Output& output : graph.outputs) spec.outputs.push_back({output.name});
  return spec;
}

}  // namespace

PassObserver graph_observer(const CompileOptions& options) {
  return [&options](std::string_view pass, const Graph& graph) {
    if (options.on_graph) options.on_graph(std::string(pass), to_string(graph));
  };
}

std::unique_ptr<fb::VariantT> compile_variant(Graph graph, const Backend& backend,
                                              const LayerPrecisions& precisions,
                                              const CompileOptions& options, Sections& sections) {
  graph = mark_sensitive_nodes(trim(std::move(graph), options.disabled_passes, graph_observer(options)));
  const bool on_gpu = backend.spec.place == fb::Place::Device;
  VariantSpec spec = with_ports(backend.spec, graph);
  if (std::optional<Graph> threaded = thread_random_state(graph)) {
    graph = *std::move(threaded);
    spec.has_random_state = true;
  }
  Placement placement = on_gpu ? Placement(graph, options) : Placement();
  const Backend fallback = placement.empty() ? Backend() : make_cpu_backend(options);

  FusionOptions fusion{.falls_back = [&](const Node& node) { return placement.falls_back(node); }};
  if (on_gpu) fusion.precision = [&](const Node& node) { return precisions.of_floats(node); };

  const auto schedule_of = [&](Graph source) {
    source = legalize(std::move(source), [&](const Node& node) -> Site {
      return {placement.falls_back(node) ? *fallback.target : *backend.target, fusion.precision_of(node)};
    });
    verify(source, "legalize");
    return fuse(source, fusion);
  };
  if (!placement.empty()) placement.absorb_islands(schedule_of(graph).main, options.min_segment_size);
  Schedule schedule = schedule_of(std::move(graph));

  // An accuracy budget is searched on untuned plans, which call no library.
  if (!on_gpu && !options.max_error && contains(options.tactic_libraries, "onednn"))
    allow_bf16(schedule, precisions);

  if (on_gpu) note_layers_in_fp32(schedule, options);

  ChosenKernels kernels;
  choose_kernels(list_jobs(schedule, false, on_gpu && options.effort > 0), *backend.target, backend.testbed,
                 options, kernels);
  if (!placement.empty())
    choose_kernels(list_jobs(schedule, true, false), *fallback.target, fallback.testbed, options, kernels);
  if (options.on_note)
    options.on_note(placement.summary(schedule, on_gpu ? "the GPU (" + spec.architecture + ")" : "the CPU"));
  return assemble(schedule, kernels, spec, sections);
}

}  // namespace castiron
