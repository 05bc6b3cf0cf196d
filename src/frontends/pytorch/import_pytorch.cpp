// The program's main graph: its inputs, weights, state and outputs.
#include "frontends/pytorch/import_pytorch.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/text.h"
#include "frontends/lowerings/inputs.h"
#include "frontends/pytorch/archive.h"
#include "frontends/pytorch/cuts.h"
#include "frontends/pytorch/scope.h"

namespace castiron::pytorch {
namespace {

// As torch.export makes the name of a placeholder from a parameter's, or from a key.
std::string as_placeholder(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return lowercase(std::move(name));
}

Argument reference_to(const std::string& name) { return {Argument::Kind::kName, name}; }

/// A value of the graph that the user feeds.
struct Fed {
  std::string name;   ///< The user's.
  std::string value;  ///< The graph's.
};

class MainGraph {
 public:
  /// `states` are the weights that the program is known to write, by their names in the graph.
  MainGraph(Archive& archive, const ImportOptions& options, std::set<std::string> states)
      : archive_(archive),
        program_(archive.program()),
        graph_(program_.graph),
        options_(options),
        states_(std::move(states)),
        is_cut_(!options.inputs.empty() || !options.outputs.empty()),
        scope_(graph_, builder_, program_, options) {}

  Graph import(const KnownExtents& known_extents, Aliases* aliases) {
    sort_inputs();
    choose_outputs();
    const std::vector<const FxNode*> nodes = choose_nodes();
    if (!options_.on_fault) require_supported(nodes);
    define_inputs(known_extents);
    for (const std::string& name : states_) define_state(name);
    if (!is_cut_) {
      for (const std::string& guard : program_.guards)
        require_guard(builder_, guard, [&](const std::vector<std::string>& path) { return input_at(path); });
    }
    for (const FxNode* node : nodes) import_node(*node);
    builder_.set_sources({});
    // A state_dict has those that nothing reads too.
    for (const auto& [name, target] : options_.on_weight ? weights_ : decltype(weights_)()) weight(name);
    if (!has_faults_) add_outputs();
    for (const auto& [name, value] : fed_) {
      if (aliases != nullptr && name != value) aliases->inputs[name] = {value};
    }
    return builder_.finish();
  }

  /// After the import.
  const std::set<std::string>& written_weights() const { return written_weights_; }

 private:
  void sort_inputs() {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      const std::string& name = graph_.inputs[i].text;
      const Role& role = program_.inputs[i];
      if (graph_.inputs[i].kind != Argument::Kind::kName) continue;
      if (role.kind == Role::Kind::kUser) fed_.push_back({parameter_of(name), name});
      if (role.kind != Role::Kind::kWeight) continue;
      weights_[name] = role.target;
      scope_.define_later(name, [this, name]() -> Item { return builder_.constant(weight(name)); });
    }
    for (const std::string& name : options_.inputs) {
      const std::string value = find_value(name, "--input");
      if (!contains(cuts_, value)) cuts_.push_back(value);
      if (std::ranges::count(fed_, value, &Fed::value) == 0) fed_.push_back({name, value});
      weights_.erase(value);
    }
  }

  // Placeholders are in lower case, and get a number if Python has the name.
  std::string parameter_of(const std::string& placeholder) const {
    for (const std::string& parameter : program_.parameters) {
      const std::string plain = as_placeholder(parameter);
      const bool is_numbered = placeholder == plain + "_1" && !graph_.tensors.contains(plain + "_0");
      if (!graph_.tensors.contains(parameter) && (placeholder == plain || is_numbered)) return parameter;
    }
    return placeholder;
  }

  Weight weight(const std::string& name) {
    const Weight stored(archive_.weight(weights_.at(name)), weights_.at(name));
    if (stored.dtype() != Scope::own_dtype(scope_.stated(name)))
      fail_invalid("the weight '{}' is not of the type that the graph states; export it again",
                   stored.name());
    const Weight own = options_.named(stored, stored.name(), true);
    return own.dtype() == scope_.held_dtype(scope_.stated(name)) ? own : own.widened();
  }

  std::string find_value(const std::string& name, std::string_view flag) const {
    if (const auto input = std::ranges::find(fed_, name, &Fed::name); input != fed_.end())
      return input->value;
    for (const auto& [value, weight_name] : weights_) {
      if (weight_name == name) return value;
    }
    const auto node =
        std::ranges::find(graph_.nodes, name, [](const FxNode& each) { return each.source.name; });
    const std::vector<std::string> results =
        node != graph_.nodes.end() ? names_in(node->outputs) : std::vector{name};
    if (results.size() != 1 || !graph_.tensors.contains(results[0]))
      fail_invalid("{} '{}' names no tensor of the program; see the names with inspect --list", spelled(flag),
                   name);
    return results[0];
  }

  void choose_outputs() {
    std::vector<std::pair<std::string, Argument>> own;
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      if (program_.outputs[i].kind == Role::Kind::kUser && program_.outputs[i].target.empty())
        own.emplace_back(fmt::format("output{}", own.size()), graph_.outputs[i]);
    }
    std::erase_if(own, [](const auto& each) {
      return each.second.kind == Argument::Kind::kNone || each.second.kind == Argument::Kind::kText;
    });
    if (options_.outputs.empty()) outputs_ = own;
    for (const std::string& name : options_.outputs) {
      const auto is_named = [&](const auto& each) { return each.first == name; };
      if (std::ranges::any_of(outputs_, is_named)) continue;
      const auto found = std::ranges::find_if(own, is_named);
      outputs_.emplace_back(name,
                            found != own.end() ? found->second : reference_to(find_value(name, "--output")));
      if (found == own.end()) inner_outputs_[outputs_.back().second.text] = {};
    }
    if (outputs_.empty()) fail_invalid("the program gives no tensor; return one from forward()");
  }

  std::vector<const FxNode*> choose_nodes() {
    std::vector<const FxNode*> nodes;
    if (!is_cut_) {
      for (const FxNode& node : graph_.nodes) nodes.push_back(&node);
      return nodes;
    }
    std::vector<std::string> wanted;
    std::vector<Argument> results;
    for (const auto& [name, value] : outputs_) {
      if (inner_outputs_.contains(value.text)) wanted.push_back(value.text);
      if (!inner_outputs_.contains(value.text)) results.push_back(value);
    }
    const Needed needed = find_needed(graph_, wanted, names_in(results), cuts_);
    std::erase_if(fed_, [&](const Fed& each) {
      return !needed.names.contains(each.value) && !contains(cuts_, each.value);
    });
    return needed.nodes;
  }

  // All at once, so that the user need not find them one by one.
  void require_supported(const std::vector<const FxNode*>& nodes) const {
    std::map<std::string, std::string> unknown;
    for (const FxNode* node : nodes) {
      if (!is_supported(*node, options_)) unknown.emplace(node->source.op_type, node->source.to_string());
    }
    if (unknown.empty()) return;
    fail_unsupported(
        "the operators of these nodes are not supported: {}; call run_decompositions() on the "
        "program before you save it, or give a plugin with --plugin",
        join(unknown, ", ", [](const auto& each) { return each.second; }));
  }

  DeclaredInput declared(const Fed& input) {
    if (graph_.numbers.contains(input.value)) {
      const Argument::Kind kind = graph_.numbers.at(input.value);
      return {input.name,
              kind == Argument::Kind::kInteger ? DType::kI64
              : kind == Argument::Kind::kBool  ? DType::kBool
                                               : DType::kF64,
              std::vector<DeclaredAxis>()};
    }
    const StatedTensor& tensor = scope_.stated(input.value);
    if (!tensor.dtype)
      fail_unsupported("input '{}' is {}, which a plan cannot take", input.name, tensor.type_name);
    DeclaredInput found{input.name, *tensor.dtype, std::vector<DeclaredAxis>()};
    for (const Size& size : tensor.sizes) {
      const Interval range = scope_.symbols().range_of(size.formula);
      if (range.min > range.max) fail_invalid("an axis of input '{}' has an empty range", input.name);
      found.axes->push_back(
          size.formula.empty()
              ? DeclaredAxis{size.example}
              : DeclaredAxis{.name = symbol_in(size.formula), .range = range, .example = size.example});
    }
    return found;
  }

  void define_inputs(const KnownExtents& known_extents) {
    std::vector<DeclaredInput> inputs;
    std::vector<Val> values(fed_.size());
    for (const auto& [name, text] : options_.constants) {
      const auto input = std::ranges::find(fed_, find_value(name, "--constant"), &Fed::value);
      if (input == fed_.end())
        fail_invalid("--constant '{}' names no input of the program; name it with --input too", name);
      values[input - fed_.begin()] = fixed_input(builder_, declared(*input), text);
    }
    for (size_t i = 0; i < fed_.size(); ++i) {
      if (!values[i]) inputs.push_back(declared(fed_[i]));
    }
    const std::vector<Val> added = add_inputs(builder_, inputs, options_.shapes, known_extents);
    auto next = added.begin();
    for (Val& value : values) value = value ? value : *next++;
    // A symbol is learnt where it stands alone, if anywhere, and not from a multiple of it.
    for (const bool are_plain : {true, false}) {
      for (size_t i = 0; i < fed_.size(); ++i) relate_extents(fed_[i], values[i], are_plain);
    }
    for (size_t i = 0; i < fed_.size(); ++i) scope_.define(fed_[i].value, as_item(fed_[i], values[i]));
  }

  void relate_extents(const Fed& input, Val value, bool are_plain) {
    for (int axis = 0; axis < value.rank(); ++axis) {
      const Size& size = scope_.stated(input.value).sizes[axis];
      if (symbol_in(size.formula).empty() == are_plain) continue;
      scope_.symbols().learn(size, value.dim(axis));
      const Dim expected = scope_.symbols().find(size).value();
      builder_.require(
          is_equal(value.dim(axis), expected),
          fmt::format("as the program was exported, axis {} of input '{}' cannot be {{}} here, but "
                      "could be {{}}",
                      axis, input.name),
          {value.dim(axis), expected});
    }
  }

  Item as_item(const Fed& input, Val value) {
    if (!graph_.numbers.contains(input.value))
      return cast(value, scope_.held_dtype(scope_.stated(input.value)));
    if (is_float(value.dtype())) return Item::computed_real(value);
    if (value.dtype() == DType::kBool) return Item::truth(is_less(0, Item(value).dim()));
    const Size& size = graph_.integers.at(input.value);
    const auto [least, most] = scope_.symbols().range_of(size.formula);
    const Dim read = builder_.read_dims(
        value, {0, input.name, least, most, std::clamp(size.example, least, std::max(least, most))})[0];
    scope_.symbols().learn(size, read);
    return read;
  }

  void define_state(const std::string& name) {
    const Tensor first = weight(name).values();
    scope_.define(name, builder_.input({.name = weights_.at(name),
                                        .type = {first.dtype(), to_shape(first.shape())},
                                        .fallback = first,
                                        .is_state = true}));
  }

  Item input_at(const std::vector<std::string>& path) {
    const std::string name = as_placeholder(join(path, "_"));
    // A keyword of **kwargs is named without that.
    for (const std::string& wanted : {name, path.size() > 1 ? name.substr(path[0].size() + 1) : name}) {
      for (const Fed& input : fed_) {
        if (input.value == wanted || as_placeholder(input.name) == wanted)
          return scope_.evaluate(reference_to(input.value));
      }
    }
    // Strict tracing numbers the arguments.
    size_t number = 0;
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      if (program_.inputs[i].kind == Role::Kind::kUser && name == fmt::format("flat_args_{}", number++))
        return scope_.evaluate(graph_.inputs[i]);
    }
    fail_unsupported("no input is called '{}'", name);
  }

  void import_node(const FxNode& node) {
    const std::vector<std::string> results = names_in(node.outputs);
    std::map<std::string, Item> given;
    for (const std::string& name : results) {
      if (contains(cuts_, name)) given[name] = scope_.evaluate(reference_to(name));
    }
    try {
      scope_.import_node(node);
    } catch (const Error& error) {
      if (!options_.on_fault || error.kind() == Error::Kind::kCancelled)
        throw Error(error.kind(), node.source.to_string() + ": " + error.what());
      has_faults_ = true;
      options_.on_fault(node.source, error.what());
      for (const std::string& name : results) scope_.stand_in_for(name);
      return;
    }
    for (const auto& [name, item] : given) scope_.define(name, item);
    for (const std::string& name : results) {
      if (inner_outputs_.contains(name))
        inner_outputs_[name] = scope_.evaluate(reference_to(name)).tensor(builder_);
    }
  }

  // A functional program gives the new values of what it would write as outputs.
  void apply_mutations() {
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const auto& [kind, target] = program_.outputs[i];
      if (target.empty() || (is_cut_ && scope_.find(graph_.outputs[i].text) == nullptr)) continue;
      const auto found = std::ranges::find(weights_, target, [](const auto& each) { return each.second; });
      const Item written = scope_.evaluate(
          reference_to(kind == Role::Kind::kWeight && found != weights_.end() ? found->first : target));
      if (!written.variable) fail_invalid("the program writes to '{}', which is no tensor", target);
      written.variable->write(scope_.evaluate(graph_.outputs[i]).tensor(builder_));
    }
  }

  void add_outputs() {
    const auto add = [&](const std::string& name, const Item& item, Val value) {
      builder_.add_output(name, item.stated != nullptr ? cast(value, Scope::own_dtype(*item.stated)) : value);
    };
    for (const auto& [name, argument] : outputs_) {
      const Item item = scope_.evaluate(argument);
      const auto early = inner_outputs_.find(argument.text);
      add(name, item, early != inner_outputs_.end() && early->second ? early->second : item.tensor(builder_));
    }
    apply_mutations();
    const auto written = [&](const std::string& name) {
      const Item* item = scope_.find(name);
      return item != nullptr && item->variable && item->variable->was_written() ? item : nullptr;
    };
    for (const auto& [name, value] : fed_) {
      if (const Item* item = written(value); item != nullptr && !is_cut_)
        add("next_" + name, *item, item->tensor(builder_));
    }
    for (const std::string& name : states_)
      builder_.add_output(weights_.at(name) + "/next", scope_.find(name)->tensor(builder_), {}, true);
    for (const auto& [name, weight_name] : weights_) {
      if (written(name) != nullptr) written_weights_.insert(name);
    }
  }

  Archive& archive_;
  const Program& program_;
  const FxGraph& graph_;
  const ImportOptions& options_;
  std::set<std::string> states_, written_weights_;
  bool is_cut_;
  bool has_faults_ = false;
  Builder builder_;
  Scope scope_;
  std::vector<Fed> fed_;
  std::vector<std::string> cuts_;
  /// The module's name for each weight of the graph.
  std::map<std::string, std::string> weights_;
  std::vector<std::pair<std::string, Argument>> outputs_;
  /// The tensors that --output names, as their nodes gave them.
  std::map<std::string, Val> inner_outputs_;
};

}  // namespace

Graph import_pytorch(std::shared_ptr<const MappedFile> file, const std::filesystem::path& path,
                     const ImportOptions& options, Aliases* aliases) {
  Archive archive(std::move(file), path);
  MainGraph first(archive, options, {});
  Graph graph = first.import({}, aliases);
  const KnownExtents known_extents = find_known_extents(graph);
  if (graph.outputs.empty() || (known_extents.empty() && first.written_weights().empty())) return graph;
  return MainGraph(archive, options, first.written_weights()).import(known_extents, aliases);
}

CompileOptions with_program_defaults(std::shared_ptr<const MappedFile> file,
                                     const std::filesystem::path& path, CompileOptions options) {
  if (options.precision) return options;
  if (const std::optional<DType> dtype = gemm_dtype(Archive(std::move(file), path).program().graph))
    options.precision = dtype == DType::kF16 ? Precision::kFp16 : Precision::kBf16;
  return options;
}

}  // namespace castiron::pytorch
