#include "tools/checks/verify.h"

#include <array>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "compiler/compile_graph.h"
#include "compiler/io_formats.h"
#include "ir/evaluate.h"
#include "precision/accuracy.h"
#include "precision/layers.h"
#include "tools/checks/comparison.h"
#include "tools/files/fed_states.h"

namespace castiron {
namespace {

double usual_tolerance(const CompileOptions& options) {
  // In the order of Precision.
  constexpr std::array kTolerances = {1e-4, 1e-2, 1e-2, 5e-2, 1e-1, 3e-1};
  double tolerance = kTolerances.at(static_cast<size_t>(options.precision.value_or(Precision::kFp32)));
  for (const LayerPrecision& layer : options.layer_precisions)
    tolerance = std::max(tolerance, kTolerances.at(static_cast<size_t>(layer.precision)));
  // In the order of WeightFormat.
  constexpr std::array kWeightTolerances = {0.0, 5e-2, 1e-1, 3e-1};
  // An output in 16 bits may round the other way.
  for (const IoFormat& format : options.io_formats) {
    const Precision precision = format.dtype == DType::kF16    ? Precision::kFp16
                                : format.dtype == DType::kBF16 ? Precision::kBf16
                                                               : Precision::kFp32;
    tolerance = std::max(tolerance, kTolerances.at(static_cast<size_t>(precision)));
  }
  for (const LayerWeights& layer : options.layer_weights)
    tolerance = std::max(tolerance, kWeightTolerances.at(static_cast<size_t>(layer.format)));
  return std::max(tolerance, kWeightTolerances.at(static_cast<size_t>(options.weights)));
}

TensorCheck compare(const std::string& name, const Tensor& got, const Tensor& expected) {
  TensorCheck check{name, relative_error(got, expected)};
  if (got.shape() != expected.shape()) {
    check.remark =
        fmt::format("its shape is {}, not {}", shape_text(got.shape()), shape_text(expected.shape()));
  } else if (std::isinf(check.error)) {
    check.remark = "only one of the two is finite, or is not zero";
  }
  return check;
}

// The evaluator shares no code with kernels, but is slow, knows no plugins, and draws the random numbers of
// seed 0 only.
bool suits_evaluator(const Graph& graph, uint64_t seed) {
  constexpr double kMostMultiplications = 6e9;
  double work = 0;
  for_each_node(graph, [&](const Graph& owner, const Node& node) {
    if (node.is<op::Custom>() || (seed != 0 && node.is<op::RandomState>())) work = HUGE_VAL;
    if (!node.is<op::MatMul, op::Conv>()) return;
    const Shape& right = owner.type(node.inputs[1]).shape;
    const Dim depth = node.is<op::Conv>() ? product(std::span(right).subspan(1)) : right.end()[-2];
    work += static_cast<double>(product(owner.type(node.outputs[0]).shape).opt()) *
            static_cast<double>(depth.opt());
  });
  return work <= kMostMultiplications;
}

// Computes any tensor of a model, as the reference does or as a plan would. States are plain inputs and
// outputs here.
class Prober {
 public:
  Prober(const NamedTensors& inputs, const VerifyOptions& options)
      : inputs_(inputs), options_(options.compile), seed_(options.seed) {
    options_.on_note = nullptr;
    options_.graph_folder.clear();
    // Of several ranges, the one in use is at least as wide as the inputs' own shapes.
    std::set<std::string> ranged;
    if (!std::ranges::all_of(options_.shapes,
                             [&](const ShapeRange& range) { return ranged.insert(range.input).second; })) {
      options_.shapes.clear();
      for (const auto& [name, tensor] : inputs) add_fed_shape(options_, name, tensor.shape());
    }
    Aliases aliases;
    Graph imported = import_model(options.model, import_options(options_), &aliases);
    graph_ = with_io_formats(std::move(imported), options_, aliases);
    options_.states.clear();
    for (const ValueId input : graph_.inputs)
      std::get<op::Input>(graph_.nodes[graph_.values[input].producer].op).is_state = false;
    for (Output& output : graph_.outputs) output.is_state = false;
    evaluates_ = suits_evaluator(graph_, seed_);
    for (const ValueId input : graph_.inputs) {
      const op::Input& declared = *graph_.producer(input).as<op::Input>();
      const std::string& name = declared.name;
      if (declared.fallback && !inputs.contains(name)) {
        ordered_.push_back(*declared.fallback);
        continue;
      }
      if (!inputs.contains(name))
        fail_invalid(
            "the plan has no input '{}', so it is not from '{}'; give the model and the cuts that it was "
            "built with",
            name, options.model.string());
      std::vector<int64_t> shape = inputs.at(name).shape();
      if (declared.is_optional) shape.insert(shape.begin(), 1);
      ordered_.push_back(inputs.at(name).reshaped(shape));
    }
  }

  const Graph& graph() const { return graph_; }
  std::string reference_name() const {
    return evaluates_ ? "the reference evaluator" : "an unoptimized FP32 plan on the CPU";
  }

  NamedTensors reference(const std::vector<Output>& outputs) const {
    Graph part = part_for(outputs);
    if (!evaluates_)
      return run(std::move(part), {.device = "cpu",
                                   .threads = options_.threads,
                                   .effort = 0,
                                   .plugins = options_.plugins,
                                   .disabled_passes = {"all"}});
    const std::vector<Tensor> results = evaluate(part, ordered_);
    NamedTensors named;
    for (size_t i = 0; i < results.size(); ++i) {
      std::vector<int64_t> shape = results[i].shape();
      drop_unit_axes(shape, outputs[i].vanishing);
      named[outputs[i].name] = results[i].reshaped(shape);
    }
    return named;
  }

  Tensor as_planned(const Output& output) const {
    Graph part = part_for({output});
    CompileOptions options = for_part(options_, part);
    options.max_error.reset();
    options.calibration.save_cache.clear();
    if (!LayerPrecisions{options.precision.value_or(Precision::kFp32), options.layer_precisions}
             .quantized() &&
        options.weights == WeightFormat::kFloat) {
      options.samples = nullptr;
      options.calibration = {};
    }
    return run(std::move(part), options).at(output.name);
  }

 private:
  Graph part_for(std::vector<Output> outputs) const {
    Graph part = graph_;
    part.outputs = std::move(outputs);
    return remove_dead_nodes(std::move(part));
  }

  NamedTensors run(Graph part, const CompileOptions& options) const {
    return Context(Engine(compile_graph(std::move(part), options), engine_options(options, seed_)))
        .run(inputs_);
  }

  const NamedTensors& inputs_;
  CompileOptions options_;
  uint64_t seed_;
  Graph graph_;
  std::vector<Tensor> ordered_;
  bool evaluates_ = true;
};

// Whether each value is needed for `value`, which itself is.
std::vector<bool> ancestors_of(const Graph& graph, ValueId value) {
  std::vector<bool> is_needed(graph.values.size());
  is_needed[value] = true;
  for (ValueId each = value; each >= 0; --each) {
    for (const ValueId input : graph.producer(each).inputs)
      is_needed[input] = is_needed[input] || is_needed[each];
  }
  return is_needed;
}

// Bisects the tensors before a wrong one. Each is the only output of its plan, so what precedes it is fused
// as usual. What a right tensor needs is taken to be right.
Divergence find_first(const Prober& prober, Output wrong, TensorCheck result, const NamedTensors& saved,
                      double tolerance) {
  const Graph& graph = prober.graph();
  std::vector<ValueId> suspects;
  for (ValueId value = 0; value < count_of(graph.values); ++value) {
    const std::string& name = graph.values[value].name;
    if (!name.empty() && !graph.producer(value).inputs.empty() && (saved.empty() || saved.contains(name)))
      suspects.push_back(value);
  }
  const auto narrow = [&](ValueId value, bool keeps_ancestors) {
    const std::vector<bool> is_needed = ancestors_of(graph, value);
    std::erase_if(suspects,
                  [&](ValueId each) { return each == value || is_needed[each] != keeps_ancestors; });
  };
  for (narrow(wrong.value, true); !suspects.empty();) {
    const ValueId value = suspects[suspects.size() / 2];
    const Output middle{graph.values[value].name, value};
    const TensorCheck check =
        compare(middle.name, prober.as_planned(middle),
                saved.empty() ? prober.reference({middle}).at(middle.name) : saved.at(middle.name));
    if (check.error > tolerance) std::tie(wrong, result) = std::pair(middle, check);
    narrow(value, check.error > tolerance);
  }
  const Sources& sources = graph.producer(wrong.value).sources;
  return {sources.empty() ? Source{"Input", wrong.name} : *sources[0], result};
}

NamedTensors read_saved(const Engine& engine, const std::optional<Prober>& prober,
                        const VerifyOptions& options) {
  const Feeds files(options.expected);
  std::vector<TensorInfo> ports = engine.outputs();
  CompileOptions named;
  files.add_shapes(named);
  for (const ShapeRange& each : named.shapes) {
    const bool is_inner = prober && std::ranges::count(prober->graph().values, each.input, &Value::name) > 0;
    if (is_inner && find_port(ports, each.input) == nullptr) ports.push_back({each.input});
  }
  return files.for_ports(ports, "output");
}

const std::string& output_name(const StateInfo& state) {
  return state.aliases.empty() ? state.name : state.aliases[0];
}

// Adds the first values of the states to `tensors`. The new ones are results, under the names of their
// outputs.
NamedTensors run_with_states(const Engine& engine, NamedTensors& tensors) {
  Context context(engine);
  const NamedTensors inputs = write_states(context, engine, tensors);
  for (const StateInfo& state : engine.states())
    tensors.try_emplace(state.name, context.read_state(state.name));
  NamedTensors results = context.run(inputs);
  for (const StateInfo& state : engine.states()) {
    const Tensor& after = results[output_name(state)] = context.read_state(state.name);
    // The inputs have decided the shape of its zeros.
    Tensor& before = tensors.at(state.name);
    std::vector<int64_t> shape = after.shape();
    if (state.length_axis) shape[*state.length_axis] = 0;
    if (before.byte_size() == 0) before = Tensor(after.dtype(), shape);
  }
  return results;
}

void explain(Verdict& verdict, const Prober& prober, const NamedTensors& expected, const NamedTensors& saved,
             const NamedTensors& got) {
  const std::string& name = std::ranges::max_element(verdict.outputs, {}, &TensorCheck::error)->name;
  const auto output = std::ranges::find(prober.graph().outputs, name, &Output::name);
  if (output == prober.graph().outputs.end()) return;
  const bool has_inner = saved.size() > verdict.outputs.size();
  const Tensor wanted = saved.empty() || has_inner ? expected.at(name) : prober.reference({*output}).at(name);
  const TensorCheck again = compare(name, prober.as_planned(*output), wanted);
  if (relative_error(got.at(name), wanted) <= verdict.tolerance) {
    verdict.remark = "the plan agrees with " + prober.reference_name() +
                     "; check that the saved outputs are for these inputs, or save inner tensors too";
  } else if (again.error <= verdict.tolerance) {
    verdict.remark = "a new plan for '" + name +
                     "' alone is right, so no node can be named; check that the plan is from this model";
  } else {
    verdict.first = find_first(prober, *output, again, has_inner ? saved : NamedTensors(), verdict.tolerance);
  }
}

}  // namespace

CompileOptions for_part(CompileOptions options, const Graph& graph) {
  const auto is_unused = [&](const std::string& pattern) {
    bool matches = false;
    for_each_node(graph, [&](const Graph&, const Node& node) {
      for (const auto& source : node.sources) matches = matches || matches_wildcard(pattern, source->name);
    });
    return !matches;
  };
  std::erase_if(options.pin_to_cpu, is_unused);
  std::erase_if(options.layer_precisions,
                [&](const LayerPrecision& layer) { return is_unused(layer.pattern); });
  std::erase_if(options.layer_weights, [&](const LayerWeights& layer) { return is_unused(layer.pattern); });
  std::erase_if(options.states, [&](const StatePair& pair) {
    const auto is_output = [&](const Output& output) { return matches_wildcard(pair.output, output.name); };
    const auto is_input = [&](ValueId input) {
      return matches_wildcard(pair.input, graph.declaration(input).name);
    };
    return std::ranges::count_if(graph.outputs, is_output) == 0 ||
           std::ranges::count_if(graph.outputs, is_output) != std::ranges::count_if(graph.inputs, is_input);
  });
  return options;
}

Verdict verify_engine(const Engine& engine, const NamedTensors& fed, const VerifyOptions& options) {
  if (options.model.empty() && options.expected.empty())
    fail_invalid("a plan does not hold its model; give that with --model, or saved outputs with --expect");
  NamedTensors inputs = fed;
  const NamedTensors got = run_with_states(engine, inputs);
  std::optional<Prober> prober;
  if (!options.model.empty()) prober.emplace(inputs, options);
  const NamedTensors saved = read_saved(engine, prober, options);
  const NamedTensors expected = saved.empty() ? prober.value().reference(prober->graph().outputs) : saved;
  Verdict verdict{saved.empty() ? prober->reference_name() : "the saved outputs",
                  options.tolerance.value_or(usual_tolerance(options.compile))};
  std::vector<std::string> names;
  for (const TensorInfo& output : engine.outputs()) names.push_back(output.name);
  for (const StateInfo& state : engine.states()) names.push_back(output_name(state));
  for (const std::string& name : names) {
    if (expected.contains(name)) verdict.outputs.push_back(compare(name, got.at(name), expected.at(name)));
  }
  if (verdict.outputs.empty())
    fail_invalid("there is nothing to compare the output '{}' with; check --model and --expect",
                 engine.outputs().at(0).name);
  if (verdict.passes()) return verdict;
  if (!prober) {
    verdict.remark = "give --model to find the node where it begins";
    return verdict;
  }
  try {
    explain(verdict, *prober, expected, saved, got);
  } catch (const Error& error) {
    // The verdict stands, whatever becomes of the search for its cause.
    verdict.remark = fmt::format("no node can be named, because a part of the model does not build alone: {}",
                                 error.what());
  }
  return verdict;
}

}  // namespace castiron
