// The walk over the graph: its inputs, constants and outputs, the batch, and the user's cuts.
#include "frontends/tvm/import_tvm.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/text.h"
#include "frontends/in_node.h"
#include "frontends/lowerings/inputs.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tvm/operators.h"
#include "frontends/tvm/params.h"

namespace castiron::tvm {
namespace {

using enum JsonNode::Kind;
using Params = std::map<std::string, Tensor>;

// Every kernel repeats the graph's settings.
int64_t setting(const JsonGraph& graph, const std::string& name) {
  const auto node = std::ranges::find(graph.nodes, kKernel, &JsonNode::kind);
  if (node == graph.nodes.end()) return 0;
  return in_node(node->source, [&] { return node->attributes.integer(name, 0); });
}

/// One result of a node, and its part in this import.
struct Slot {
  std::string name;
  bool is_input = false;
  bool is_needed = false;
  std::optional<std::string> fixed_value;  ///< From --constant.
  Val value;
};

class Importer {
 public:
  Importer(const JsonGraph& graph, const Params& params, const ImportOptions& options)
      : graph_(graph), params_(params), options_(options) {
    name_slots();
    for (const std::string& name : options.inputs) slot(find(name, "--input")).is_input = true;
    for (const auto& [name, text] : options.constants) {
      Slot& fixed = slot(find(name, "--constant"));
      fixed.is_input = true;
      fixed.fixed_value = text;
    }
    choose_outputs();
    mark_needed();
  }

  Graph import(const KnownExtents& known_extents = {}) {
    import_inputs(known_extents);
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (!must_run(i)) continue;
      const JsonNode& node = graph_.nodes[i];
      builder_.set_sources(node.kind == kKernel ? Sources{std::make_shared<const Source>(node.source)}
                                                : Sources());
      in_node(node.source, [&] { import_node(node, slots_[i]); });
    }
    for (const auto& [name, entry] : outputs_) builder_.add_output(name, slot(entry).value);
    return builder_.finish();
  }

 private:
  Slot& slot(Entry entry) { return slots_[entry.node][entry.index]; }
  const StatedType& stated(Entry entry) const { return graph_.nodes[entry.node].results[entry.index]; }

  // Relax may give several parameters one name.
  void name_slots() {
    for (const JsonNode& node : graph_.nodes) {
      const size_t number = slots_.size();
      std::vector<Slot>& slots = slots_.emplace_back();
      for (size_t i = 0; i < node.results.size(); ++i) {
        std::string name = node.source.name + (node.results.size() > 1 ? fmt::format(":{}", i) : "");
        while (!entries_.emplace(name, Entry{number, i}).second) name += fmt::format("_{}", number);
        slots.push_back({name, node.kind == kInput});
      }
    }
  }

  Entry find(const std::string& name, std::string_view flag) const {
    if (entries_.contains(name)) return entries_.at(name);
    for (size_t i = 0; i < graph_.heads.size(); ++i) {
      if (name == head_name(i)) return graph_.heads[i];
    }
    fail_invalid("{} '{}' names no tensor of the graph; a kernel's result goes by the node's number",
                 spelled(flag), name);
  }

  static std::string head_name(size_t index) { return fmt::format("output_{}", index); }

  void choose_outputs() {
    for (const std::string& name : options_.outputs) {
      if (std::ranges::count(outputs_, name, &NamedEntry::first) == 0)
        outputs_.emplace_back(name, find(name, "--output"));
    }
    for (size_t i = 0; options_.outputs.empty() && i < graph_.heads.size(); ++i)
      outputs_.emplace_back(head_name(i), graph_.heads[i]);
    if (outputs_.empty()) fail_invalid("the graph has no heads; name its outputs with --output");
  }

  bool must_run(size_t node) const {
    return std::ranges::any_of(slots_[node],
                               [](const Slot& each) { return each.is_needed && !each.is_input; });
  }

  void mark_needed() {
    for (const auto& [name, entry] : outputs_) slot(entry).is_needed = true;
    for (const std::string& name : options_.inputs) slot(find(name, "--input")).is_needed = true;
    std::set<std::string> unknown;
    for (size_t i = graph_.nodes.size(); i-- > 0;) {
      const JsonNode& node = graph_.nodes[i];
      if (!must_run(i) || node.kind != kKernel) continue;
      for (const Entry input : node.inputs) slot(input).is_needed = true;
      if (find_operator(node.name) == nullptr) unknown.insert(node.source.to_string());
    }
    if (!unknown.empty()) {
      fail_unsupported(
          "the operators of these nodes are not supported: {}; partition the module for TensorRT",
          join(std::vector(unknown.begin(), unknown.end()), ", "));
    }
  }

  // The file's batch stands, unless it is implicit and a range gives another.
  bool is_batch_changed() const {
    return std::ranges::any_of(options_.shapes, [&](const ShapeRange& range) {
      if (!entries_.contains(range.input) || range.min.empty() || range.max.empty()) return false;
      const std::vector<int64_t>& shape = stated(entries_.at(range.input)).shape;
      return !shape.empty() && shape[0] >= 0 && (range.min[0] != shape[0] || range.max[0] != shape[0]);
    });
  }

  void import_inputs(const KnownExtents& known_extents) {
    const bool is_cut = !options_.inputs.empty() || !options_.outputs.empty();
    const bool is_implicit = setting(graph_, "use_implicit_batch") != 0;
    const bool changes_batch = is_implicit && is_batch_changed();
    std::vector<ShapeRange> shapes = options_.shapes;
    std::vector<DeclaredInput> inputs;
    for (size_t node = 0; node < slots_.size(); ++node) {
      for (size_t i = 0; i < slots_[node].size(); ++i) {
        Slot& each = slots_[node][i];
        if (each.fixed_value) {
          each.value =
              fixed_input(builder_, declared(each.name, stated({node, i}), false, false), *each.fixed_value);
        } else if (each.is_input && (each.is_needed || !is_cut)) {
          inputs.push_back(declared(each.name, stated({node, i}), is_implicit, changes_batch));
        } else if (each.is_input) {
          std::erase_if(shapes, [&](const ShapeRange& range) { return range.input == each.name; });
        }
      }
    }
    const std::vector<Val> values = add_inputs(builder_, inputs, shapes, known_extents);
    for (size_t i = 0; i < inputs.size(); ++i) {
      slot(entries_.at(inputs[i].name)).value = values[i];
      if (changes_batch && values[i].rank() > 0) batched_.insert(values[i].id());
    }
  }

  static DeclaredInput declared(const std::string& name, const StatedType& type, bool is_implicit,
                                bool changes_batch) {
    std::vector<DeclaredAxis> axes;
    for (const int64_t extent : type.shape) axes.push_back({extent});
    if (is_implicit && !axes.empty()) axes[0] = {changes_batch ? -1 : axes[0].extent, "batch"};
    return {name, type.dtype, std::move(axes)};
  }

  void import_node(const JsonNode& node, std::vector<Slot>& slots) {
    std::vector<Val> operands;
    std::optional<Dim> batch;
    for (const Entry input : node.inputs) {
      const Val operand = operands.emplace_back(slot(input).value);
      if (!batch && batched_.contains(operand.id())) batch = operand.dim(0);
    }
    const std::vector<Val> results = node.kind == kKernel ? apply(node, operands, batch) : constant(node);
    if (results.size() != slots.size())
      fail_invalid("it gives {} results, but the graph states {}", results.size(), slots.size());
    for (size_t i = 0; i < slots.size(); ++i) {
      if (slots[i].is_input) continue;
      slots[i].value = as_stated(results[i], node.results[i], batch);
      builder_.name(slots[i].value, slots[i].name);
      if (batch) batched_.insert(slots[i].value.id());
    }
  }

  std::vector<Val> apply(const JsonNode& node, const std::vector<Val>& operands,
                         const std::optional<Dim>& batch) const {
    const Operator& known = *find_operator(node.name);
    if (operands.empty() || operands.size() > known.most_operands)
      fail_invalid("it cannot take {} inputs", operands.size());
    const Results results =
        known.import({node.attributes, operands, stated(node.inputs[0]).shape, node.results, batch});
    node.attributes.check_all_read(node.name, harmless_attributes());
    return results.values;
  }

  std::vector<Val> constant(const JsonNode& node) {
    if (!params_.contains(node.name))
      fail_invalid("the params file has no tensor of that name; export the graph and its constants together");
    return {builder_.constant(options_.named(Weight(params_.at(node.name)), node.name))};
  }

  // A result that differs from what the file states would mean that the two sides read the node differently.
  static Val as_stated(Val result, const StatedType& type, const std::optional<Dim>& batch) {
    if (result.dtype() != type.dtype)
      fail_invalid("it gives {}, but the graph states {}", name_of(result.dtype()), name_of(type.dtype));
    Shape shape = to_shape(type.shape);
    if (count_of(shape) != result.rank())
      fail_invalid("it gives the shape {}, but the graph states {}", to_string(result.shape()),
                   to_string(shape));
    for (int axis = 0; axis < result.rank(); ++axis) {
      if (type.shape[axis] < 0) shape[axis] = result.dim(axis);
    }
    if (batch) {
      if (shape.empty() || is_equal(result.dim(0), *batch) == 0)
        fail_invalid(
            "it does not keep the implicit batch as its first axis; use the batch that the graph states");
      shape[0] = *batch;
    }
    return expect_shape(result, shape, "by the graph, its result");
  }

  using NamedEntry = std::pair<std::string, Entry>;

  const JsonGraph& graph_;
  const Params& params_;
  const ImportOptions& options_;
  std::vector<std::vector<Slot>> slots_;
  std::map<std::string, Entry> entries_;
  std::vector<NamedEntry> outputs_;
  Builder builder_;
  /// The values whose first axis is an implicit batch other than the file's.
  std::set<ValueId> batched_;
};

Params read_constants(const JsonGraph& graph, std::filesystem::path path) {
  const auto constant = std::ranges::find(graph.nodes, kConstant, &JsonNode::kind);
  if (constant == graph.nodes.end()) return {};
  if (path.empty())
    fail_invalid("{}: its value is in a params file; name the graph's file, which lies beside that",
                 constant->source.to_string());
  std::error_code unreadable;
  if (!std::filesystem::exists(path.replace_extension(".params"), unreadable)) {
    fail_invalid("{}: its value should be in '{}', which does not exist; put the graph's params file there",
                 constant->source.to_string(), path.string());
  }
  return read_params(path);
}

void warn_of_doubts(const JsonGraph& graph, const ImportOptions& options) {
  if (!options.on_note) return;
  if (setting(graph, "use_uint8") != 0) options.on_note("warning: the graph's use_uint8 is ignored");
  const auto is_doubtful = [&](const JsonNode& node) {
    return (node.name == "subtract" || node.name == "divide" || node.name == "power") &&
           node.inputs.size() == 2 && graph.nodes[node.inputs[1].node].kind == kConstant;
  };
  const auto node = std::ranges::find_if(graph.nodes, is_doubtful);
  if (!graph.has_string_encoding || node == graph.nodes.end()) return;
  options.on_note(fmt::format(
      "warning: {} takes its constant second, as listed; older TVM may list a constant last even where it "
      "is the first operand, so check such nodes",
      node->source.to_string()));
}

}  // namespace

Graph import_tvm(std::string_view content, const std::filesystem::path& path, const ImportOptions& options) {
  const JsonGraph source = parse_graph(content, path);
  const Params params = read_constants(source, options.content ? "" : options.beside_weights(path));
  Graph graph = Importer(source, params, options).import();
  const KnownExtents known_extents = find_known_extents(graph);
  if (!known_extents.empty()) graph = Importer(source, params, options).import(known_extents);
  warn_of_doubts(source, options);
  return graph;
}

CompileOptions with_graph_defaults(std::string_view content, const std::filesystem::path& path,
                                   CompileOptions options) {
  const JsonGraph graph = parse_graph(content, path);
  if (!options.precision && setting(graph, "use_fp16") != 0) {
    options.precision = Precision::kFp16;
    if (options.on_note) options.on_note("the graph asks for FP16 with use_fp16");
  }
  const int64_t workspace = setting(graph, "max_workspace_size");
  if (!options.workspace && workspace > 0) options.workspace = workspace;
  return options;
}

}  // namespace castiron::tvm
