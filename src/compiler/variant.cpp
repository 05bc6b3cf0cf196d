#include "compiler/variant.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/text.h"
#include "compiler/legalize/legalize.h"
#include "compiler/placement.h"
#include "compiler/random_state.h"
#include "compiler/state/exact_weights.h"
#include "compiler/tuning/tuner.h"
#include "compiler/tuning/tuning_jobs.h"
#include "ir/infer.h"
#include "ir/print.h"
#include "precision/fp8_attention.h"
#include "precision/sensitive.h"
#include "targets/choose.h"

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

// FP32 GEMMs take several times as long, so the user should know why a plan of lower precision has some.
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
  options.on_note(
      fmt::format("layers that the model has in FP32, whose weights FP16 cannot hold, or that handle "
                  "positions, angles or coordinates, keep FP32: {}",
                  some_names(names)));
}

// An optional input has a leading axis that tells whether it is given.
std::span<const Dim> own_axes(const Schedule& schedule, const VariantSpec& spec, size_t input) {
  return std::span(schedule.inputs[input].type.shape).subspan(spec.inputs[input].is_optional ? 1 : 0);
}

std::vector<InputShapes> find_tuned_shapes(Schedule& schedule, const VariantSpec& spec, const Target& target,
                                           const CompileOptions& options) {
  std::vector<OptShape> shapes{{}};
  for (const TuningJob& job : list_jobs(schedule, 0, tunes_across_range(target, options))) {
    if (job.shapes.size() > shapes.size()) shapes = job.shapes;
  }
  std::vector<InputShapes> tuned;
  for (const OptShape& opt_shape : shapes) {
    InputShapes& inputs = tuned.emplace_back();
    for (size_t i = 0; i < spec.inputs.size(); ++i) {
      std::vector<int64_t>& extents = inputs[spec.inputs[i].name];
      for (const Dim& extent : own_axes(schedule, spec, i))
        extents.push_back(with_opt_shape(extent, opt_shape).opt());
    }
  }
  return tuned;
}

// Inputs of fixed shapes need no word.
void note_tuned_shapes(const Schedule& schedule, const VariantSpec& spec,
                       const std::vector<InputShapes>& tuned, const CompileOptions& options) {
  std::vector<std::string> inputs;
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    if (static_shape(own_axes(schedule, spec, i))) continue;
    const auto text_at = [&](const InputShapes& shapes) {
      return join(shapes.at(spec.inputs[i].name), "x", [](int64_t extent) { return std::to_string(extent); });
    };
    inputs.push_back(fmt::format("'{}' at {}", spec.inputs[i].name, join(tuned, ", ", text_at)));
  }
  if (!inputs.empty()) options.on_note("tuned for " + join(inputs, "; "));
}

bool has_open_loop(const Block& block) {
  bool found = false;
  for_each_step(block, [&](const Step& step) {
    const auto* loop = std::get_if<LoopStep>(&step.work);
    found = found || (loop != nullptr && !std::holds_alternative<Dim>(loop->body.proceed));
  });
  return found;
}

std::vector<KernelTime> list_times(const Block& block, RegionTimes& timed) {
  std::vector<KernelTime> times;
  for (const Step& step : block.steps) {
    if (const auto* region = std::get_if<Region>(&step.work))
      times.push_back({step.sources, std::holds_alternative<LoopProgram>(region->work), timed[region]});
  }
  return times;
}

VariantSpec with_ports(VariantSpec spec, const Graph& graph) {
  const std::map<ValueId, int64_t> limits = find_index_limits(graph);
  const auto label_of = [&](ValueId input) -> PortLabel {
    const auto limit = limits.find(input);
    const op::Input& declared = graph.declaration(input);
    return {declared.name, limit != limits.end() ? std::optional(limit->second) : std::nullopt,
            declared.fallback, declared.is_optional};
  };
  const std::vector<StateShape> states = find_state_shapes(graph);
  for (const ValueId input : std::span(graph.inputs).first(graph.inputs.size() - states.size()))
    spec.inputs.push_back(label_of(input));
  for (const Output& output : std::span(graph.outputs).first(graph.outputs.size() - states.size()))
    spec.outputs.push_back({.name = output.name, .vanishing = output.vanishing});
  for (size_t i = 0; i < states.size(); ++i) {
    spec.states.push_back({label_of(graph.inputs[spec.inputs.size() + i]),
                           graph.outputs[spec.outputs.size() + i].name, states[i]});
  }
  return spec;
}

void note_states(const Schedule& schedule, const VariantSpec& spec, const CompileOptions& options) {
  std::vector<std::string> copied;
  std::vector<std::string> empty;
  for (size_t i = 0; i < spec.states.size(); ++i) {
    const StateLabel& state = spec.states[i];
    const StateLayout::Update update = schedule.states[i].update;
    if (state.shape.length_axis && update == StateLayout::Update::kReplaced)
      copied.push_back(state.input.name);
    if (!state.shape.length_axis && contains(state.shape.start, Dim(0))) empty.push_back(state.input.name);
  }
  if (!copied.empty()) {
    options.on_note(
        fmt::format("slow path for state {}: each run writes all of it anew, since the model does not just "
                    "append to it, or "
                    "some nodes run on the CPU",
                    some_names(copied)));
  }
  if (!empty.empty()) {
    options.on_note(
        fmt::format("state {} starts empty, and no run lengthens it; write it before the first run, or fix "
                    "its shape with {}",
                    some_names(empty), spelled("--shape")));
  }
}

}  // namespace

PassObserver graph_observer(const CompileOptions& options) {
  return [&options](std::string_view pass, const Graph& graph) {
    if (options.on_graph) options.on_graph(std::string(pass), to_string(graph));
  };
}

std::unique_ptr<fb::VariantT> compile_variant(Graph graph, const Target& target,
                                              const LayerPrecisions& precisions,
                                              const CompileOptions& options, Sections& sections,
                                              TuningRecord* record) {
  const bool has_fp16 = target.precision_for(Precision::kFp16) == Precision::kFp16 &&
                        (precisions.uses(Precision::kFp16) || is_8_bit(precisions.base));
  graph = mark_sensitive_nodes(trim(std::move(graph), options.disabled_passes, graph_observer(options)),
                               has_fp16);
  const Precision asked = options.precision.value_or(Precision::kFp32);
  VariantSpec spec = with_ports({target.place(), target.architecture(),
                                 std::string(name_of(target.precision_for(asked))), target.least_cuda()},
                                graph);
  if ((asked == Precision::kFp8 || precisions.uses(Precision::kFp8)) &&
      target.precision_for(Precision::kFp8) == Precision::kFp8) {
    graph = with_fp8_attention(graph, [&](const Node& node) {
      const LayerPrecision* own = precisions.override_of(node);
      return (own != nullptr ? own->precision : asked) == Precision::kFp8;
    });
  }
  if (!spec.states.empty()) graph = pads_as_appends(graph);
  if (!spec.states.empty() && target.place() == fb::Place::Host &&
      target.precision_for(asked) == Precision::kFp32)
    graph = narrow_exact_weights(graph);
  if (std::optional<Graph> threaded = thread_random_state(graph)) {
    graph = *std::move(threaded);
    spec.has_random_state = true;
  }
  Placement placement = target.place() == fb::Place::Host ? Placement() : Placement(graph, options);
  const std::unique_ptr<Target> fallback = placement.empty() ? nullptr : host_target(options);
  // By Site::device.
  const std::array<const Target*, 2> targets{&target, fallback.get()};
  const SiteOf site_of = [&](const Node& node) -> Site {
    if (placement.falls_back(node)) return {.device = 1};
    return target.site_for(precisions.of_floats(node));
  };
  SlowPaths slow_paths;
  const auto schedule_of = [&](Graph source) {
    source = legalize(std::move(source), targets, site_of, slow_paths);
    verify(source, "legalize");
    return fuse(source, site_of);
  };
  if (fallback) placement.absorb_islands(schedule_of(graph).main, options.min_segment_size);
  Schedule schedule = schedule_of(std::move(graph));

  if (target.precision_for(Precision::kFp16) == Precision::kFp16) note_layers_in_fp32(schedule, options);

  ChosenKernels kernels;
  RegionTimes timed = choose_kernels(schedule, 0, target, options, kernels);
  if (fallback) timed.merge(choose_kernels(schedule, 1, *fallback, options, kernels));
  const std::vector<InputShapes> tuned = find_tuned_shapes(schedule, spec, target, options);
  if (record != nullptr) *record = {list_times(schedule.main, timed), tuned, has_open_loop(schedule.main)};
  if (options.on_note) {
    slow_paths.add(schedule, target, target.precision_for(asked));
    for (const std::string& note : slow_paths.notes()) options.on_note(note);
    note_states(schedule, spec, options);
    note_tuned_shapes(schedule, spec, tuned, options);
    options.on_note(placement.summary(schedule, target.description()));
  }
  return assemble(schedule, kernels, spec, sections);
}

}  // namespace castiron
