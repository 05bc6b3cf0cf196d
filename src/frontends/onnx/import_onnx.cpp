// The main graph: its inputs, its outputs, and the user's cuts.
#include "frontends/onnx/import_onnx.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/text.h"
#include "frontends/lowerings/inputs.h"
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
  MainGraph(Model& model, Names cuts, Names outputs, std::vector<ShapeRange> shapes)
      : model_(model),
        graph_(model.graph()),
        cuts_(std::move(cuts)),
        outputs_(std::move(outputs)),
        shapes_(std::move(shapes)),
        frame_{model.opset()},
        scope_(model, builder_, frame_) {}

  Graph import(const LeastExtents& least_extents = {}) {
    scope_.declare_initializers(graph_);
    const std::vector<const pb::Node*> nodes = schedule(graph_.nodes(), outputs_, cuts_);
    const bool goes_on = model_.options().on_fault != nullptr;
    if (!goes_on) model_.require_supported(nodes);
    std::vector<DeclaredInput> inputs = find_inputs(nodes);
    for (const auto& [name, text] : model_.options().constants) {
      const auto input = std::ranges::find(inputs, name, &DeclaredInput::name);
      if (input == inputs.end()) continue;
      scope_.define(name, fixed_input(builder_, *input, text));
      report(name);
      inputs.erase(input);
    }
    const std::vector<Val> values = add_inputs(builder_, inputs, shapes_, least_extents);
    for (size_t i = 0; i < inputs.size(); ++i) scope_.define(inputs[i].name, values[i]);
    for (const DeclaredInput& input : inputs) report(input.name);
    if (!goes_on) scope_.import_nodes(nodes);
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
  void report(const std::string& name) {
    if (!model_.options().on_tensor || name.empty() || lost_.contains(name)) return;
    const Item item = scope_.find(name);
    if (item.tensor && item.element().narrow_bits == 0) model_.options().on_tensor(name, item.tensor);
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
      scope_.import_nodes({&alone, 1});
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
        scope_.define(name, add_inputs(builder_, std::vector{declared_input(*stated)}, {}, {}).at(0));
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
    std::vector<DeclaredInput> inputs;
    NameSet added;
    for (const pb::ValueInfo& info : graph_.inputs()) {
      const std::string& name = info.name();
      const auto& constants = model_.options().constants;
      const bool fixed = std::ranges::any_of(constants, [&](const auto& each) { return each.first == name; });
      if (!contains(cuts_, name) && !fixed && scope_.is_initializer(name)) continue;
      if (contains(cuts_, name) || read.contains(name) || !is_cut) {
        if (added.insert(name).second) inputs.push_back(declared_input(info));
      } else {
        std::erase_if(shapes_, [&](const ShapeRange& range) { return range.input == name; });
      }
    }
    for (const std::string_view name : cuts_) {
      if (added.insert(name).second) inputs.push_back(cut_input(name));
    }
    return inputs;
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
      if (!item.tensor) fail_unsupported("it is no tensor; name tensors with --output");
      require_plain(item.element());
      builder_.add_output(std::string(name), item.tensor);
    } catch (const Error& error) {
      throw Error(error.kind(), fmt::format("output '{}': {}", name, error.what()));
    }
  }

  Model& model_;
  const pb::Graph& graph_;
  Names cuts_, outputs_;
  std::vector<ShapeRange> shapes_;
  Builder builder_;
  Frame frame_;
  Scope scope_;
  /// The tensors that could not be imported.
  NameSet lost_;
  bool has_faults_ = false;
};

void require_cuts_exist(const pb::Graph& graph, const ImportOptions& options) {
  for (const auto& [name, text] : options.constants) {
    if (!contains(names_of(graph.inputs()), name) && !contains(options.inputs, name))
      fail_invalid(
          "--constant '{}' names no input of the model; to fix another tensor, name it with --input too",
          name);
  }
  if (options.inputs.empty() && options.outputs.empty()) return;
  Names known = names_of(graph.inputs());
  for (const pb::Tensor& tensor : graph.initializers()) known.emplace_back(tensor.name());
  for (const pb::SparseTensor& tensor : graph.sparse_initializers())
    known.emplace_back(tensor.values().name());
  for (const pb::Node& node : graph.nodes())
    known.insert(known.end(), node.outputs().begin(), node.outputs().end());
  const auto check = [&](std::string_view flag, const std::string& name) {
    if (!name.empty() && contains(known, name)) return;
    const auto node = std::ranges::find(graph.nodes(), name, &pb::Node::name);
    if (!name.empty() && node != graph.nodes().end() && !node->outputs().empty())
      fail_invalid("{} '{}' names a node; name its tensor, '{}'", spelled(flag), name, node->outputs(0));
    fail_invalid("{} '{}' names no tensor of the model; check the spelling", spelled(flag), name);
  };
  for (const std::string& name : options.inputs) check("--input", name);
  for (const std::string& name : options.outputs) check("--output", name);
}

}  // namespace

Graph import_onnx(std::shared_ptr<const MappedFile> file, const std::filesystem::path& path,
                  const ImportOptions& options) {
  Model model(*file, path, options);
  file.reset();
  require_cuts_exist(model.graph(), options);
  Names outputs(options.outputs.begin(), options.outputs.end());
  if (outputs.empty()) outputs = names_of(model.graph().outputs());
  if (outputs.empty()) fail_invalid("the model '{}' has no outputs; name some with --output", path.string());
  const Names cuts(options.inputs.begin(), options.inputs.end());
  MainGraph main(model, cuts, outputs, options.shapes);
  Graph graph = main.import();
  if (main.has_faults()) return graph;
  const LeastExtents least_extents = find_least_extents(graph);
  if (!least_extents.empty()) graph = MainGraph(model, cuts, outputs, options.shapes).import(least_extents);
  return graph;
}

}  // namespace castiron::onnx
