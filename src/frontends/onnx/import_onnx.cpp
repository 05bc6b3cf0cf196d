// Imports a model as often as it takes to learn how its inputs are best declared.
#include "frontends/onnx/import_onnx.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "frontends/onnx/main_graph.h"
#include "frontends/onnx/overridable.h"

namespace castiron::onnx {
namespace {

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

void report_properties(const pb::Model& model, const ImportOptions& options) {
  std::string fields;
  pb::Properties properties;
  if (!model.unknown_fields().SerializeToString(&fields) || !properties.ParseFromString(fields)) return;
  const auto report = [&](const std::string& key, const std::string& value) {
    if (!value.empty()) options.on_property(key, value);
  };
  report("producer_name", properties.producer());
  report("graph_name", model.graph().name());
  report("domain", properties.domain());
  report("description", properties.description());
  report("version", properties.has_version() ? std::to_string(properties.version()) : "");
  for (const pb::Tensor::Entry& entry : properties.metadata())
    options.on_property("metadata." + entry.key(), entry.value());
}

// For each symbol that is on several axes of the inputs: those axes.
std::vector<std::vector<InputAxis>> axes_named_alike(const Graph& graph) {
  std::map<int, std::vector<InputAxis>> by_symbol;
  for (const ValueId value : graph.inputs) {
    const op::Input& input = *graph.producer(value).as<op::Input>();
    const std::span shape = std::span(input.type.shape).subspan(input.is_optional ? 1 : 0);
    for (int axis = 0; axis < count_of(shape); ++axis) {
      if (!shape[axis].is_constant()) by_symbol[shape[axis].symbol()->id].emplace_back(input.name, axis);
    }
  }
  std::vector<std::vector<InputAxis>> lists;
  for (auto& [symbol, axes] : by_symbol) {
    if (axes.size() > 1) lists.push_back(std::move(axes));
  }
  return lists;
}

class Importer {
 public:
  Importer(Model& model, Cuts cuts) : model_(model), cuts_(std::move(cuts)) {}

  Graph import() {
    auto [graph, has_faults] = first_import();
    if (has_faults) return std::move(graph);
    findings_.known_extents = find_known_extents(graph);
    std::map<InputAxis, int> groups;
    for (const auto& axes : axes_named_alike(graph)) add_free_axes(axes, groups);
    findings_.groups = std::move(groups);
    if (findings_.known_extents.empty() && findings_.groups.empty()) return std::move(graph);
    return import_main_graph(model_, cuts_, findings_).graph;
  }

 private:
  // A default may be one that a plan needs when it is built, such as the axes of a reduction.
  Imported first_import() {
    findings_.has_defaults = has_overridable_inputs(model_.message()) && model_.options().on_fault == nullptr;
    try {
      if (findings_.has_defaults) return import_main_graph(model_, cuts_, findings_);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::kUnsupported) throw;
      findings_.has_defaults = false;
    }
    Imported imported = import_main_graph(model_, cuts_, findings_);
    if (const Names names = inputs_with_defaults(model_.message()); !names.empty()) {
      model_.note(
          fmt::format("{} input(s) with an initializer, such as '{}', are constants in the plan; to feed "
                      "one, name it with {}",
                      names.size(), names[0], spelled("--input")));
    }
    return imported;
  }

  void add_free_axes(const std::vector<InputAxis>& axes, std::map<InputAxis, int>& groups) const {
    // Many free axes of one name are a cache for each layer, which do not differ.
    constexpr size_t kMostGroups = 4;
    try {
      const std::vector<int> found = find_ties(model_, cuts_, findings_, axes);
      if (std::set(found.begin(), found.end()).size() > kMostGroups) return;
      for (size_t i = 0; i < axes.size(); ++i) {
        if (found[i] != 0) groups[axes[i]] = found[i];
      }
    } catch (const Error& error) {
      // The model imports only with these axes tied.
      if (error.kind() != Error::Kind::kInvalid && error.kind() != Error::Kind::kUnsupported) throw;
    }
  }

  Model& model_;
  Cuts cuts_;
  Findings findings_;
};

}  // namespace

Graph import_onnx(std::shared_ptr<const MappedFile> file, const std::filesystem::path& path,
                  const ImportOptions& options) {
  Model model(*file, path, options);
  file.reset();
  if (options.on_property) report_properties(model.message(), options);
  require_cuts_exist(model.graph(), options);
  Names outputs(options.outputs.begin(), options.outputs.end());
  if (outputs.empty()) outputs = names_of(model.graph().outputs());
  if (outputs.empty()) fail_invalid("the model '{}' has no outputs; name some with --output", path.string());
  return Importer(model, {{options.inputs.begin(), options.inputs.end()}, outputs}).import();
}

}  // namespace castiron::onnx
