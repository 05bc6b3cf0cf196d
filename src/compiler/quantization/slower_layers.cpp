#include "compiler/quantization/slower_layers.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/hash.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/tensor_ops.h"
#include "compiler/quantization/temporary_engines.h"
#include "compiler/tuning/made_up.h"
#include "compiler/tuning/timings.h"
#include "compiler/variant.h"
#include "ir/print.h"
#include "precision/int8_layout.h"

namespace castiron {
namespace {

using NodeSet = std::vector<bool>;

// One choice of layers, compiled and loaded.
struct Contender {
  NodeSet is_slower;
  TuningRecord record;
  std::optional<Engine> engine;
  /// The mean over the tuned shapes of the logarithm of its time.
  double score = 0;
};

class Contest {
 public:
  Contest(const FloatModel& model, const Target& target, const LayerPrecisions& precisions,
          const NodeSet& is_open)
      : model_(model),
        target_(target),
        device_(*target.tuning_device()),
        precisions_(precisions),
        options_(silent(model.options)),
        is_open_(is_open) {
    for (NodeId id = 0; id < count_of(is_open); ++id) {
      if (is_open[id] && !model.graph.nodes[id].sources.empty())
        by_name_.emplace(model.graph.nodes[id].sources[0]->name, id);
    }
  }

  /// The layers that the winner leaves in floats, beyond `known`.
  NodeSet run(const NodeSet& known) {
    // A lower precision must earn its error.
    constexpr double kLeastGain = 0.99;
    std::vector<Contender> contenders;
    const auto enter = [&](const auto& is_slower) {
      NodeSet chosen = known;
      for (size_t id = 0; id < chosen.size(); ++id)
        chosen[id] = chosen[id] || (is_open_[id] && is_slower(id));
      if (std::ranges::count(contenders, chosen, &Contender::is_slower) == 0)
        contenders.push_back(load(std::move(chosen)));
    };
    enter([](size_t) { return true; });
    // On made-up inputs it might never end.
    if (contenders[0].record.has_open_loop) return known;
    enter([](size_t) { return false; });
    const std::vector<double> wide = times_of_layers(contenders[0]);
    const std::vector<double> narrow = times_of_layers(contenders[1]);
    enter([&](size_t id) { return narrow[id] > wide[id]; });
    const std::vector<InputShapes>& tuned = contenders[0].record.shapes;
    for (const InputShapes& shapes : tuned) {
      const std::vector<double> times = time_in_turns(contenders, shapes);
      for (size_t i = 0; i < times.size(); ++i)
        contenders[i].score += std::log(times[i]) / static_cast<double>(tuned.size());
    }
    contenders[0].score += std::log(kLeastGain);
    return std::ranges::min_element(contenders, {}, &Contender::score)->is_slower;
  }

 private:
  Contender load(NodeSet is_slower) {
    model_.quantizer->set_slower(is_slower);
    Contender contender{std::move(is_slower)};
    std::vector<Tensor> contents;
    Sections sections(contents);
    const auto variant = compile_variant(model_.with(precisions_, {options_.weights, options_.layer_weights}),
                                         target_, precisions_, options_, sections, &contender.record);
    // Made-up inputs may overflow, or be bad indices.
    std::ranges::fill(variant->messages, "");
    contender.engine = load_variant(*variant, std::move(contents), target_, options_);
    return contender;
  }

  // Clocks drift, so each has several turns.
  std::vector<double> time_in_turns(const std::vector<Contender>& contenders,
                                    const InputShapes& shapes) const {
    constexpr int kRounds = 3;
    constexpr double kMillisecondsPerMean = 5;
    std::vector<std::shared_ptr<std::byte>> memory;
    std::vector<Context> contexts;
    for (const Contender& each : contenders) contexts.emplace_back(each.engine.value());
    for (const TensorInfo& input : contenders[0].engine.value().inputs()) {
      const std::vector<int64_t>& shape = shapes.at(input.name);
      // An integer may be a mask, which should hide nothing.
      memory.push_back(made_up(device_, input.dtype, element_count(shape), 1));
      for (Context& context : contexts)
        context.set_input(input.name, {input.dtype, shape, memory.back().get(), device_.memory()});
    }
    std::vector<double> times(contexts.size(), HUGE_VAL);
    for (int round = 0; round < kRounds; ++round) {
      for (size_t i = 0; i < times.size(); ++i) {
        const auto runs = static_cast<int>(std::clamp(kMillisecondsPerMean / times[i], 1.0, 100.0));
        times[i] = std::min(times[i], device_.time(contexts[i], runs));
      }
    }
    return times;
  }

  // The layers of a kernel share its time, and that of the kernels since the last layer, which prepare their
  // input.
  std::vector<double> times_of_layers(const Contender& contender) const {
    std::vector<double> times(is_open_.size());
    double pending = 0;
    for (const KernelTime& kernel : contender.record.kernels) {
      pending += kernel.milliseconds;
      std::vector<NodeId> layers;
      for (const auto& source : kernel.sources) {
        for (auto [each, end] = by_name_.equal_range(source->name); each != end; ++each)
          layers.push_back(each->second);
      }
      if (layers.empty() || kernel.is_loop) continue;
      for (const NodeId id : layers) times[id] += pending / static_cast<double>(layers.size());
      pending = 0;
    }
    return times;
  }

  const FloatModel& model_;
  const Target& target_;
  const TuningDevice& device_;
  const LayerPrecisions& precisions_;
  const CompileOptions options_;
  const NodeSet& is_open_;
  std::multimap<std::string, NodeId> by_name_;
};

std::string key_of(const FloatModel& model, const Target& target, const LayerPrecisions& precisions,
                   const std::vector<TensorInfo>& inputs) {
  const CompileOptions& options = model.options;
  std::string text = fmt::format("{} {} {} {}\n", target.identity(), options.effort,
                                 name_of(options.sparsity), name_of(options.weights));
  for (const TensorInfo& input : inputs) {
    for (const Axis& axis : input.axes)
      text += fmt::format("{} {} {}\n", axis.min, axis.opt, axis.max.value_or(-1));
  }
  for (const LayerPrecision& layer : precisions.overrides)
    text += fmt::format("{} {}\n", layer.pattern, name_of(layer.precision));
  return content_key(text + model.quantizer->describe(precisions) + to_string(model.graph));
}

// For each open layer, 1 if it is slower in 8 bits and else 0. Empty if made-up inputs fail the model's
// checks.
std::map<std::string, double> measure(const FloatModel& model, const Target& target,
                                      const LayerPrecisions& precisions, const NodeSet& is_open,
                                      const NodeSet& known) {
  std::map<std::string, double> found;
  try {
    const NodeSet is_slower = Contest(model, target, precisions, is_open).run(known);
    for (NodeId id = 0; id < count_of(is_open); ++id) {
      if (is_open[id]) found[std::to_string(id)] = is_slower[id] ? 1 : 0;
    }
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::kInternal || error.kind() == Error::Kind::kCancelled) throw;
  }
  return found;
}

}  // namespace

void leave_slower_layers(const FloatModel& model, const Target& target, const LayerPrecisions& precisions,
                         const std::vector<TensorInfo>& inputs) {
  const Graph& graph = model.graph;
  const CompileOptions& options = model.options;
  Quantizer& quantizer = *model.quantizer;
  NodeSet is_slower;
  for (const Node& node : graph.nodes)
    is_slower.push_back(is_depthwise(graph, node) &&
                        (target.place() == fb::Place::Host ||
                         graph.type(node.inputs[1]).shape[0] != node.as<op::Conv>()->groups));
  quantizer.set_slower(is_slower);
  // The kernels for a step of a few tokens are not timed.
  if (target.place() == fb::Place::Host || options.effort == 0 || !options.force_tactic.empty() ||
      graph.state_count() > 0)
    return;
  NodeSet is_open = quantizer.quantized_gemms(precisions);
  for (NodeId id = 0; id < count_of(is_open); ++id)
    is_open[id] = is_open[id] && precisions.override_of(graph.nodes[id]) == nullptr;
  const auto open = std::ranges::count(is_open, true);
  if (open == 0) return;

  const DiskCache cache("timings");
  const std::string key = key_of(model, target, precisions, inputs);
  const std::string label = "the layers that are slower in 8 bits\n";
  std::map<std::string, double> found = cached_timings(cache, key, label);
  if (found.empty() && target.tuning_device() != nullptr) {
    found = measure(model, target, precisions, is_open, is_slower);
    if (!found.empty()) cache.put(key, print_timings(found) + "# " + label);
  }
  std::vector<std::string> names;
  for (NodeId id = 0; id < count_of(is_open); ++id) {
    if (!is_open[id] || found[std::to_string(id)] == 0) continue;
    is_slower[id] = true;
    const Node& node = graph.nodes[id];
    names.push_back(node.sources.empty() ? node.describe() : node.sources[0]->name);
  }
  quantizer.set_slower(std::move(is_slower));
  if (names.empty() || !options.on_note) return;
  options.on_note(fmt::format("{} of {} layers are faster in FP16, and stay so unless {} names them: {}",
                              names.size(), open, spelled("--layer-precision"), some_names(names)));
}

}  // namespace castiron
