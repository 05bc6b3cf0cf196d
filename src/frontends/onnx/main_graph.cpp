#include "frontends/onnx/main_graph.h"

#include <algorithm>
#include <deque>
#include <unordered_set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"
#include "frontends/lowerings/axis_ties.h"
#include "frontends/onnx/overridable.h"
#include "frontends/onnx/scope.h"

namespace castiron::onnx {
namespace {

using NameSet = std::unordered_set<std::string_view>;

void require_plain(const ElementType& type) {
  if (type.narrow_bits != 0)
    fail_unsupported("it is {}, which a plan cannot take or give; cast it in the model", type.name);
}

DeclaredInput declared_input(const pb::ValueInfo& info) {
  const pb::Type& type =
      info.type().has_optional_value() ? info.type().optional_value().element() : info.type();
  try {
    if (!type.has_tensor()) fail_unsupported("it is no tensor; cut the graph after it with --input");
    const ElementType& element = element_type(type.tensor().element_type());
    require_plain(element);
    DeclaredInput input{info.name(), element.dtype};
    input.is_optional = info.type().has_optional_value();
    if (type.tensor().has_shape()) input.axes.emplace();
    for (const pb::Type::Extent& extent : type.tensor().shape().extents())
      input.axes->push_back({extent.has_value() ? extent.value() : -1, extent.name()});
    return input;
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("input '{}': {}", info.name(), error.what()));
  }
}

class MainGraph {
 public:
  MainGraph(Model& model, Names cuts, Names outputs, std::vector<ShapeRange> shapes, Findings findings = {})
      : model_(model),
        graph_(model.graph()),
        cuts_(std::move(cuts)),
        outputs_(std::move(outputs)),
        shapes_(std::move(shapes)),
        findings_(std::move(findings)),
        frame_{model.opset()},
        scope_(model, builder_, frame_) {}

  std::vector<int> find_ties(const std::vector<InputAxis>& axes) {
    for (int i = 0; i < count_of(axes); ++i) findings_.groups[axes[i]] = i;
    const std::vector<const pb::Node*> nodes = begin(true);
    Shape symbols;
    for (const auto& [input, axis] : axes)
      symbols.push_back(scope_.find(input).tensor.dim(axis + (scope_.find(input).is_optional ? 1 : 0)));
    AxisTies ties(symbols);
    const auto is_done = [&] {
      ties.add_checks(builder_.graph());
      return ties.are_all_tied();
    };
    scope_.import_nodes(nodes, outputs_, is_done);
    is_done();
    return ties.groups();
  }

  Graph import() {
    const std::vector<const pb::Node*> nodes = begin(false);
    const bool goes_on = model_.options().on_fault != nullptr;
    for (const std::string_view name : given_) report(std::string(name));
    if (!goes_on) scope_.import_nodes(nodes, outputs_);
    for (const pb::Node* node : nodes) {
      if (goes_on && !try_import(*node)) stand_in_for(*node);
      for (const std::string& name : node->outputs()) report(name);
    }
    NameSet added;
    for (const std::string_view name : outputs_) {
      if (added.insert(name).second && !lost_.contains(name)) add_output(name);
    }
    return builder_.finish();
  }

  bool has_faults() const { return has_faults_; }

 private:
  // Defines the inputs, and gives the nodes to import.
  std::vector<const pb::Node*> begin(bool is_trial) {
    scope_.declare_initializers(graph_);
    std::vector<const pb::Node*> nodes = schedule(graph_.nodes(), outputs_, cuts_);
    if (model_.options().on_fault == nullptr) model_.require_supported(nodes);
    std::vector<DeclaredInput> inputs = find_inputs(nodes);
    model_.restart(is_trial);
    for (const auto& [name, text] : model_.options().constants) {
      const auto input = std::ranges::find(inputs, name, &DeclaredInput::name);
      if (input == inputs.end()) continue;
      scope_.define(given_.emplace_back(name), fixed_input(builder_, *input, text));
      inputs.erase(input);
    }
    // Inputs with defaults come last, and neither a pattern nor an axis of --shape applies to them.
    const auto defaults =
        std::ranges::stable_partition(inputs, [](const DeclaredInput& each) { return !each.fallback; });
    const auto for_defaults = std::ranges::stable_partition(shapes_, [&](const ShapeRange& range) {
      return std::ranges::count(defaults, range.input, &DeclaredInput::name) == 0;
    });
    define_inputs({inputs.begin(), defaults.begin()}, {shapes_.begin(), for_defaults.begin()});
    define_inputs(defaults, for_defaults);
    return nodes;
  }

  void define_inputs(std::span<DeclaredInput> inputs, std::span<const ShapeRange> ranges) {
    for (DeclaredInput& input : inputs) {
      for (int axis = 0; input.axes && axis < count_of(*input.axes); ++axis)
        (*input.axes)[axis].group = findings_.groups[{input.name, axis}];
    }
    const std::vector<Val> values = add_inputs(builder_, inputs, ranges, findings_.known_extents);
    for (size_t i = 0; i < inputs.size(); ++i) {
      Item item = values[i];
      item.is_optional = inputs[i].is_optional;
      scope_.define(given_.emplace_back(inputs[i].name), item);
    }
  }

  void report(const std::string& name) {
    if (!model_.options().on_tensor || name.empty() || lost_.contains(name) || !scope_.knows(name)) return;
    const Item item = scope_.find(name);
    if (item.tensor && !item.is_optional && item.element().narrow_bits == 0)
      model_.options().on_tensor(name, item.tensor);
  }

  bool try_import(const pb::Node& node) {
    const Source source = source_of(node);
    const pb::Node* const alone = &node;
    try {
      if (const std::optional<std::string> refusal = model_.refusal_of(node))
        fail_unsupported("{}", *refusal);
      model_.require_supported({&alone, 1});
      if (std::ranges::any_of(names_read(node), [&](std::string_view name) { return lost_.contains(name); }))
        return false;
      scope_.import_nodes({&alone, 1}, Names(node.outputs().begin(), node.outputs().end()));
      return true;
    } catch (const Error& error) {
      has_faults_ = true;
      const std::string reason = error.what();
      const std::string prefix = source.to_string() + ": ";
      model_.options().on_fault(source, reason.substr(reason.starts_with(prefix) ? prefix.size() : 0));
      return false;
    }
  }

  void stand_in_for(const pb::Node& node) {
    for (const std::string& name : node.outputs()) {
      const auto stated = std::ranges::find(graph_.value_infos(), name, &pb::ValueInfo::name);
      try {
        if (stated == graph_.value_infos().end()) fail_unsupported("its type is not stated");
        DeclaredInput input = declared_input(*stated);
        define_inputs({&input, 1}, {});
      } catch (const Error&) {
        if (!name.empty()) lost_.insert(name);
      }
    }
  }

  std::vector<DeclaredInput> find_inputs(std::span<const pb::Node* const> nodes) {
    NameSet read(outputs_.begin(), outputs_.end());
    for (const pb::Node* node : nodes) {
      for (const std::string_view name : names_read(*node)) read.insert(name);
    }
    const bool is_cut = !cuts_.empty() || outputs_ != names_of(graph_.outputs());
    const Names with_defaults = findings_.has_defaults ? inputs_with_defaults(model_.message()) : Names();
    std::vector<DeclaredInput> inputs;
    NameSet added;
    for (const pb::ValueInfo& info : graph_.inputs()) {
      const std::string& name = info.name();
      const auto& constants = model_.options().constants;
      const bool fixed = std::ranges::any_of(constants, [&](const auto& each) { return each.first == name; });
      const bool has_initializer = !contains(cuts_, name) && !fixed && scope_.is_initializer(name);
      if (has_initializer && !contains(with_defaults, name)) continue;
      if (contains(cuts_, name) || read.contains(name) || !is_cut) {
        if (added.insert(name).second)
          inputs.push_back(has_initializer ? with_default(info) : declared_input(info));
      } else {
        std::erase_if(shapes_, [&](const ShapeRange& range) { return range.input == name; });
      }
    }
    for (const std::string_view name : cuts_) {
      if (added.insert(name).second) inputs.push_back(cut_input(name));
    }
    return inputs;
  }

  DeclaredInput with_default(const pb::ValueInfo& info) const {
    DeclaredInput input = declared_input(info);
    const Tensor& value = input.fallback.emplace(scope_.initializer(info.name()));
    if (!input.axes) {
      input.axes.emplace();
      for (const int64_t extent : value.shape()) input.axes->push_back({extent});
    }
    const auto fits = [](const DeclaredAxis& axis, int64_t extent) {
      return axis.extent < 0 || axis.extent == extent;
    };
    if (value.dtype() != input.dtype || input.is_optional ||
        !std::ranges::equal(*input.axes, value.shape(), fits))
      fail_unsupported("the initializer '{}' is not of its input's type", input.name);
    return input;
  }

  // The type that the model states, or else the one that its nodes give the tensor.
  DeclaredInput cut_input(std::string_view name) {
    const bool has_range = std::ranges::any_of(
        shapes_, [&](const ShapeRange& range) { return matches_wildcard(range.input, name); });
    const auto stated = std::ranges::find(graph_.value_infos(), name, &pb::ValueInfo::name);
    DeclaredInput input;
    if (stated != graph_.value_infos().end() && stated->type().tensor().element_type() != 0 &&
        (has_range || stated->type().tensor().has_shape())) {
      input = declared_input(*stated);
    } else {
      input = inferred_input(name);
    }
    if (has_range) input.axes.reset();
    return input;
  }

  DeclaredInput inferred_input(std::string_view name) {
    Names other_cuts;
    for (const std::string_view input : names_of(graph_.inputs())) {
      if (contains(cuts_, input)) other_cuts.push_back(input);
    }
    std::vector<ShapeRange> shapes = model_.options().shapes;
    std::erase_if(shapes, [&](const ShapeRange& range) {
      const auto matches = [&](std::string_view cut) { return matches_wildcard(range.input, cut); };
      return std::ranges::any_of(cuts_, matches) && std::ranges::none_of(other_cuts, matches);
    });
    try {
      const Graph before = MainGraph(model_, other_cuts, {name}, shapes).import();
      if (before.outputs.empty()) fail_unsupported("a node before it cannot be imported");
      const TensorType& type = before.type(before.outputs[0].value);
      DeclaredInput input{std::string(name), type.dtype, std::vector<DeclaredAxis>()};
      for (const Dim& dim : type.shape) input.axes->push_back({dim.is_constant() ? dim.value() : -1});
      return input;
    } catch (const Error& error) {
      throw Error(error.kind(),
                  fmt::format("the model does not state the type of '{}' (add it to value_info), "
                              "and it cannot be inferred: {}",
                              name, error.what()));
    }
  }

  void add_output(std::string_view name) {
    try {
      const Item item = scope_.find(name);
      if (!item.refusal.empty()) fail_unsupported("{}", item.refusal);
      if (!item.tensor) fail_unsupported("it is no tensor; name tensors with --output");
      require_plain(item.element());
      builder_.add_output(std::string(name), item.value(), item.vanishing);
    } catch (const Error& error) {
      throw Error(error.kind(), fmt::format("output '{}': {}", name, error.what()));
    }
  }

  Model& model_;
  const pb::Graph& graph_;
  Names cuts_, outputs_;
  std::vector<ShapeRange> shapes_;
  Findings findings_;
  /// The names of the inputs and of what stands in for them, which the scope refers to.
  std::deque<std::string> given_;
  Builder builder_;
  Frame frame_;
  Scope scope_;
  /// The tensors that could not be imported.
  NameSet lost_;
  bool has_faults_ = false;
};

}  // namespace

Imported import_main_graph(Model& model, const Cuts& cuts, const Findings& findings) {
  MainGraph main(model, cuts.inputs, cuts.outputs, model.options().shapes, findings);
  return {main.import(), main.has_faults()};
}

std::vector<int> find_ties(Model& model, const Cuts& cuts, const Findings& findings,
                           const std::vector<InputAxis>& axes) {
  return MainGraph(model, cuts.inputs, cuts.outputs, model.options().shapes, findings).find_ties(axes);
}

}  // namespace castiron::onnx
