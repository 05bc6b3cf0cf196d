// The main graph: its inputs, its outputs, and the user's cuts.
#include "frontends/tensorflow/import_tensorflow.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/text.h"
#include "frontends/tensorflow/inputs_and_outputs.h"
#include "frontends/tensorflow/scope.h"
#include "frontends/tensorflow/states.h"
#include "frontends/tensorflow/writes.h"

namespace castiron::tensorflow {
namespace {

using Names = std::vector<std::string>;
using Entries = google::protobuf::RepeatedPtrField<pb::Signature::Entry>;

/// The user's options, with every tensor under its shortest name in the graph.
struct Request {
  Names cuts, outputs;
  std::vector<ShapeRange> shapes;
  std::map<std::string, std::string> constants;
  /// Whether inputs that nothing uses are left out.
  bool is_cut = false;
  /// Whether the signature's inputs are ignored, as they are to infer the type of one.
  bool only_sources = false;
};

void add_once(Names& names, const std::string& name) {
  if (!contains(names, name)) names.push_back(name);
}

const Entries& entries_of(const Model& model, bool inputs) {
  const pb::Signature& signature =
      model.signature() != nullptr ? *model.signature() : pb::Signature::default_instance();
  return inputs ? signature.inputs() : signature.outputs();
}

std::string tensor_of(const pb::Signature::Entry& entry) {
  if (entry.value().name().empty())
    fail_unsupported("'{}' of the signature is sparse or ragged; export it as dense tensors", entry.key());
  return TensorName(entry.value().name()).to_string();
}

// Signature keys come first, since they are what the plan shows.
std::string find_tensor(const Model& model, const std::string& name, std::string_view flag) {
  const Entries& entries = entries_of(model, flag != "--output");
  const auto entry = std::ranges::find(entries, name, &pb::Signature::Entry::key);
  std::string tensor = entry != entries.end() ? tensor_of(*entry) : TensorName(name).to_string();
  if (model.node(TensorName(tensor).node) != nullptr) return tensor;
  Names alike;
  for (const pb::Node& node : model.graph().node()) {
    if (node.name().ends_with(fmt::format("/{}", TensorName(tensor).node)))
      alike.push_back("'" + node.name() + "'");
  }
  if (!alike.empty()) {
    constexpr size_t kMostListed = 10;
    alike.resize(std::min(alike.size(), kMostListed));
    fail_invalid("{} '{}' is only the end of a name; give one such as {}", spelled(flag), name,
                 join(alike, ", "));
  }
  fail_invalid("{} '{}' names no tensor of the model outside its loops and branches; check the spelling",
               spelled(flag), name);
}

// All the names of an input or an output. The first is the one that the plan shows.
Names names_of(const Model& model, const std::string& tensor, bool is_input) {
  Names names;
  for (const pb::Signature::Entry& entry : entries_of(model, is_input)) {
    if (TensorName(entry.value().name()).to_string() == tensor) names.push_back(entry.key());
  }
  std::ranges::sort(names);
  const Entries& entries = entries_of(model, is_input);
  if (std::ranges::count(entries, tensor, &pb::Signature::Entry::key) == 0) names.push_back(tensor);
  if (TensorName(tensor).index == 0) names.push_back(tensor + ":0");
  if (names.empty())
    fail_invalid("the signature gives the name of '{}' to another tensor; choose another key", tensor);
  return names;
}

// No node of TensorFlow can have such a name.
bool is_pattern_or_axis(const std::string& name) { return name.find_first_of("*?[") != std::string::npos; }

Request understand(const Model& model, const ImportOptions& options) {
  Request request{.shapes = options.shapes};
  for (const std::string& name : options.inputs) add_once(request.cuts, find_tensor(model, name, "--input"));
  for (const std::string& name : options.outputs)
    add_once(request.outputs, find_tensor(model, name, "--output"));
  for (const auto& [name, text] : options.constants)
    request.constants[find_tensor(model, name, "--constant")] = text;
  request.is_cut = !request.cuts.empty() || !request.outputs.empty() || !request.constants.empty();
  for (ShapeRange& range : request.shapes) {
    if (is_pattern_or_axis(range.input)) continue;
    range.input = find_tensor(model, range.input, "--shape");
    if (model.node(TensorName(range.input).node)->op() == "PlaceholderWithDefault")
      add_once(request.cuts, range.input);
  }
  if (!request.outputs.empty()) return request;
  for (const pb::Signature::Entry& entry : entries_of(model, false))
    add_once(request.outputs, find_tensor(model, entry.key(), "--output"));
  std::ranges::sort(request.outputs);
  if (request.outputs.empty()) request.outputs = find_sinks(model);
  return request;
}

class MainGraph {
 public:
  MainGraph(Model& model, Request request)
      : model_(model), request_(std::move(request)), given_(request_.cuts) {
    for (const pb::Signature::Entry& entry : entries_of(model, true)) {
      signed_.push_back(find_tensor(model, entry.key(), "--input"));
    }
    std::ranges::sort(signed_);
    for (const std::string& name : signed_) {
      if (!request_.only_sources) add_once(given_, name);
    }
    for (const std::string& name : find_sources(model)) add_once(given_, name);
    for (const auto& [name, text] : request_.constants) add_once(given_, name);
    for (const std::string& name : given_) inputs_.push_back(declare(name));
  }

  Graph import() {
    const size_t updates = model_.updates().size();
    std::optional<Graph> graph;
    try {
      graph = attempt({});
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::kUnsupported || model_.updates().empty() || has_chosen_states_) throw;
    }
    // A variable may have been read before its update came to light.
    if (model_.updates().size() > updates) return import();
    if (!graph) {
      states_ = needed_states(attempt({}, true));
      has_chosen_states_ = true;
      return import();
    }
    const KnownExtents known_extents = find_known_extents(*graph);
    return drop_unused() || !known_extents.empty() ? attempt(known_extents) : *std::move(graph);
  }

  Aliases aliases() const {
    Aliases all;
    const auto add = [&](const std::string& tensor, bool is_input) {
      const Names names = names_of(model_, tensor, is_input);
      (is_input ? all.inputs : all.outputs)[names[0]].assign(names.begin() + 1, names.end());
    };
    for (const std::string& tensor : given_) add(tensor, true);
    for (const std::string& tensor : request_.outputs) add(tensor, false);
    return all;
  }

 private:
  struct Input {
    DeclaredInput declared;
    /// Why it cannot be an input of the plan. That matters only if something uses it.
    std::optional<Error> fault;
    bool is_used = false;
  };

  bool has_range(const std::string& name) const {
    const std::string shown = names_of(model_, name, true)[0];
    return std::ranges::any_of(request_.shapes, [&](const ShapeRange& range) {
      return is_pattern_or_axis(range.input) ? matches_wildcard(range.input, shown) : range.input == name;
    });
  }

  Input declare(const std::string& name) {
    const TensorName tensor(name);
    const bool is_cut = contains(request_.cuts, name);
    Input input{{names_of(model_, name, true)[0], DType::kF32, stated_axes(model_, tensor)}};
    try {
      const int type = stated_type(model_, tensor);
      if (type == 0) infer(name, input.declared);
      if (type != 0) input.declared.dtype = dtype_of(type);
      const bool is_source = type != 0 && model_.node(tensor.node)->op() != "Const";
      if (has_range(name) && !is_source) input.declared.axes.reset();
      if (!input.declared.axes && !has_range(name) && !request_.constants.contains(name))
        fail_invalid("the model does not state its shape; give it with --shape");
    } catch (const Error& error) {
      input.fault.emplace(error.kind(), fmt::format("input '{}': {}", input.declared.name, error.what()));
      if (is_cut || has_range(name) || request_.constants.contains(name)) throw Error(*input.fault);
    }
    return input;
  }

  // The type that the nodes before a cut give it. Where they cannot be imported, the attributes may tell.
  void infer(const std::string& name, DeclaredInput& input) {
    const Names sources = find_sources(model_);
    if (contains(sources, name)) fail_invalid("the model does not state its type; export it again");
    Request before{{}, {name}, request_.shapes, {}, true, true};
    std::erase_if(before.shapes, [&](const ShapeRange& range) { return !contains(sources, range.input); });
    try {
      const Graph graph = MainGraph(model_, before).attempt({});
      const TensorType& type = graph.type(graph.outputs[0].value);
      input = {input.name, type.dtype, std::vector<DeclaredAxis>()};
      for (const Dim& dim : type.shape) input.axes->push_back({dim.is_constant() ? dim.value() : -1});
    } catch (const Error& error) {
      const pb::Node& node = *model_.node(TensorName(name).node);
      for (const std::string_view attribute :
           {"DstT", "out_type", "dtype", "element_dtype", "Tout", "Tparams", "T"}) {
        const std::optional<DType> dtype = find_dtype(attribute_or_empty(node, attribute).type());
        if (!dtype) continue;
        input.dtype = node.op().starts_with("ResizeBi") ? DType::kF32 : *dtype;
        return;
      }
      throw Error(error.kind(), fmt::format("its type cannot be inferred: {}", error.what()));
    }
  }

  Items add_given(Builder& builder, const KnownExtents& known_extents) const {
    std::vector<DeclaredInput> fed;
    for (size_t i = 0; i < given_.size(); ++i) {
      if (!inputs_[i].fault && !request_.constants.contains(given_[i])) fed.push_back(inputs_[i].declared);
    }
    std::vector<ShapeRange> shapes = request_.shapes;
    for (ShapeRange& range : shapes) {
      if (!is_pattern_or_axis(range.input)) range.input = names_of(model_, range.input, true)[0];
    }
    const std::vector<Val> values = add_inputs(builder, fed, shapes, known_extents);
    auto next = values.begin();
    Items items;
    for (size_t i = 0; i < given_.size(); ++i) {
      if (inputs_[i].fault) {
        items.emplace_back(*inputs_[i].fault);
      } else if (const auto fixed = request_.constants.find(given_[i]); fixed != request_.constants.end()) {
        items.emplace_back(fixed_input(builder, inputs_[i].declared, fixed->second));
      } else {
        items.emplace_back(*next++);
      }
      // A cut may have made an input of a variable.
      items.back().variable = given_[i];
    }
    return items;
  }

  Graph attempt(const KnownExtents& known_extents, bool tries_all_states = false) {
    Builder builder;
    const Body body(model_, model_.graph().node(), given_, request_.outputs, false);
    const Items given = add_given(builder, known_extents);
    model_.settled().clear();
    find_settled_variables(model_, body, [&](Builder& trial) { return add_given(trial, known_extents); });
    const VariableStates states(model_, body, builder, tries_all_states ? nullptr : &states_);
    Scope scope(model_, body, builder, given);
    scope.note_updates();
    for (size_t i = 0; i < request_.outputs.size(); ++i) {
      const std::string name = names_of(model_, request_.outputs[i], false)[0];
      const Item item = scope.find(body.results()[i]);
      if (item.list) fail_unsupported("output '{}' is a list of tensors; name tensors with --output", name);
      if (item.is_complex && item.fault == nullptr)
        fail_unsupported("output '{}' is complex; give its real and imaginary parts as outputs", name);
      builder.add_output(name, item.value());
    }
    states.add_outputs(scope);
    for (int i = 0; i < count_of(given_); ++i) inputs_[i].is_used = scope.has_read(i);
    // A check alone makes no tensor an input of the plan.
    scope.add_effects();
    return builder.finish();
  }

  // Gives whether the graph must be imported again.
  bool drop_unused() {
    bool changed = false;
    for (size_t i = 0; i < given_.size(); ++i) {
      const std::string& name = given_[i];
      const bool is_declared = model_.signature() != nullptr
                                   ? contains(signed_, name)
                                   : is_declared_input(*model_.node(TensorName(name).node));
      const bool is_named =
          contains(request_.cuts, name) || has_range(name) || request_.constants.contains(name);
      if (inputs_[i].is_used || inputs_[i].fault || is_named || (is_declared && !request_.is_cut)) continue;
      inputs_[i].fault.emplace(
          Error::Kind::kUnsupported,
          fmt::format(fmt::runtime(spelled("'{}' is no input of the plan; name it with --input")), name));
      changed = true;
    }
    return changed;
  }

  Model& model_;
  Request request_;
  Names given_, signed_;
  std::vector<Input> inputs_;
  std::set<std::string> states_;
  bool has_chosen_states_ = false;
};

}  // namespace

Graph import_tensorflow(const std::filesystem::path& path, const ImportOptions& options, Aliases* aliases) {
  Model model(path, options);
  MainGraph main(model, understand(model, options));
  if (aliases != nullptr) *aliases = main.aliases();
  return main.import();
}

}  // namespace castiron::tensorflow
