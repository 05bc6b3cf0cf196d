#include "tools/inspection/listing.h"

#include <fmt/format.h>

#include "base/text.h"
#include "frontends/onnx/model.h"
#include "frontends/onnx/operators.h"
#include "frontends/pytorch/archive.h"
#include "frontends/tensorflow/inputs_and_outputs.h"
#include "frontends/tvm/json_graph.h"

namespace castiron {
namespace {

template <class Range>
std::string list_text(const Range& items) {
  constexpr int kMostShown = 16;
  return std::ssize(items) > kMostShown ? fmt::format("[{} values]", items.size())
                                        : fmt::format("[{}]", fmt::join(items, ", "));
}

std::string text_of(const onnx::pb::Attribute& attribute) {
  if (attribute.has_reference()) return "@" + attribute.reference();
  if (attribute.has_graph()) return fmt::format("graph of {} nodes", attribute.graph().nodes_size());
  if (attribute.has_tensor()) return "tensor " + list_text(attribute.tensor().shape());
  if (attribute.has_text()) return attribute.text();
  if (attribute.has_real()) return fmt::format("{}", attribute.real());
  if (attribute.has_integer()) return std::to_string(attribute.integer());
  if (!attribute.reals().empty()) return list_text(attribute.reals());
  return attribute.texts().empty() ? list_text(attribute.integers()) : list_text(attribute.texts());
}

ListedPort port_of(const onnx::pb::ValueInfo& info) try {
  const onnx::pb::Type::Dense& type = info.type().tensor();
  const auto extent_text = [](const onnx::pb::Type::Extent& extent) {
    return extent.has_value() ? std::to_string(extent.value()) : extent.has_name() ? extent.name() : "?";
  };
  return {info.name(),
          fmt::format("{}[{}]", name_of(onnx::element_type(type.element_type()).dtype),
                      type.has_shape() ? join(type.shape().extents(), ", ", extent_text) : "...")};
} catch (const Error&) {
  return {info.name(), "no plain tensor"};
}

void add_nodes(const onnx::Nodes& nodes, Listing& listing) {
  for (const onnx::pb::Node& node : nodes) {
    ListedNode& listed = listing.nodes.emplace_back(
        ListedNode{node.name(),
                   (onnx::is_default_domain(node.domain()) ? "" : node.domain() + "::") + node.op_type(),
                   {node.inputs().begin(), node.inputs().end()},
                   {node.outputs().begin(), node.outputs().end()}});
    for (const onnx::pb::Attribute& attribute : node.attributes())
      listed.attributes.emplace_back(attribute.name(), text_of(attribute));
    for (const onnx::pb::Attribute& attribute : node.attributes())
      add_nodes(attribute.graph().nodes(), listing);
  }
}

Listing list_onnx(const std::filesystem::path& path) {
  const onnx::pb::Model model = onnx::parse_model(*MappedFile::open(path, "model"), path);
  Listing listing{"ONNX"};
  for (const onnx::pb::Opset& opset : model.opsets())
    listing.opsets[opset.domain().empty() ? "ai.onnx" : opset.domain()] = opset.version();
  std::set<std::string_view> weights;
  for (const onnx::pb::Tensor& tensor : model.graph().initializers()) weights.insert(tensor.name());
  for (const onnx::pb::ValueInfo& input : model.graph().inputs()) {
    if (!weights.contains(input.name())) listing.inputs.push_back(port_of(input));
  }
  for (const onnx::pb::ValueInfo& output : model.graph().outputs())
    listing.outputs.push_back(port_of(output));
  add_nodes(model.graph().nodes(), listing);
  for (const onnx::pb::Function& function : model.functions()) add_nodes(function.nodes(), listing);
  return listing;
}

std::string text_of(const tensorflow::pb::Value& value) {
  using Value = tensorflow::pb::Value;
  switch (value.value_case()) {
    case Value::kS: return value.s();
    case Value::kI: return std::to_string(value.i());
    case Value::kF: return fmt::format("{}", value.f());
    case Value::kB: return value.b() ? "true" : "false";
    case Value::kType: return tensorflow::pb::Type_Name(value.type());
    case Value::kShape: return list_text(tensorflow::extents_of(value.shape()));
    case Value::kTensor: return "tensor " + list_text(tensorflow::extents_of(value.tensor().tensor_shape()));
    case Value::kFunc: return value.func().name();
    default: return value.list().i().empty() ? value.list().ShortDebugString() : list_text(value.list().i());
  }
}

void add_nodes(const tensorflow::Nodes& nodes, Listing& listing) {
  for (const tensorflow::pb::Node& node : nodes) {
    ListedNode& listed = listing.nodes.emplace_back(
        ListedNode{node.name(), node.op(), {node.input().begin(), node.input().end()}});
    for (const auto& attribute : node.attr()) {
      if (!attribute.key().starts_with('_'))
        listed.attributes.emplace_back(attribute.key(), text_of(attribute.value()));
    }
  }
}

Listing list_tensorflow(const std::filesystem::path& path, const ImportOptions& options) {
  const tensorflow::Model model(path, options);
  Listing listing{"TensorFlow", {{"producer", model.graph().versions().producer()}}};
  for (const std::string& name : find_sources(model)) {
    const std::optional<DType> dtype =
        tensorflow::find_dtype(stated_type(model, tensorflow::TensorName(name)));
    const auto axes = stated_axes(model, tensorflow::TensorName(name));
    const auto extent_text = [](const DeclaredAxis& axis) {
      return axis.extent < 0 ? "?" : std::to_string(axis.extent);
    };
    listing.inputs.push_back(
        {name, dtype ? fmt::format("{}[{}]", name_of(*dtype), axes ? join(*axes, ", ", extent_text) : "...")
                     : "no plain tensor"});
  }
  add_nodes(model.graph().node(), listing);
  for (const tensorflow::pb::Function& function : model.graph().library().function()) {
    const size_t first = listing.nodes.size();
    add_nodes(function.node_def(), listing);
    for (ListedNode& node : std::span(listing.nodes).subspan(first))
      node.name.insert(0, function.signature().name() + "/");
  }
  return listing;
}

Listing list_tvm(const std::filesystem::path& path) {
  const tvm::JsonGraph graph = tvm::parse_graph(MappedFile::open(path, "model")->text(), path);
  Listing listing{"TVM JSON"};
  for (const tvm::JsonNode& node : graph.nodes) {
    if (node.kind != tvm::JsonNode::Kind::kKernel) continue;
    ListedNode& listed = listing.nodes.emplace_back(ListedNode{node.source.name, node.name});
    for (const tvm::Entry& entry : node.inputs) {
      const tvm::JsonNode& producer = graph.nodes[entry.node];
      listed.inputs.push_back(producer.kind == tvm::JsonNode::Kind::kKernel ? producer.source.name
                                                                            : producer.name);
    }
    for (const auto& [name, items] : node.attributes.all())
      listed.attributes.emplace_back(name, list_text(items));
  }
  return listing;
}

// NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth.
std::string argument_text(const pytorch::Argument& argument) {
  switch (argument.kind) {
    using enum pytorch::Argument::Kind;
    case kNone: return "None";
    case kBool: return argument.integer != 0 ? "True" : "False";
    case kInteger: return std::to_string(argument.integer);
    case kReal: return fmt::format("{}", argument.real);
    case kList: return "[" + join(argument.items, ", ", argument_text) + "]";
    case kGraph: return "a graph";
    default: return argument.text;
  }
}

// NOLINTNEXTLINE(misc-no-recursion)
void add_nodes(const pytorch::FxGraph& graph, Listing& listing) {
  for (const pytorch::FxNode& node : graph.nodes) {
    ListedNode listed{node.source.name, node.source.op_type, names_in(node.inputs), names_in(node.outputs)};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (pytorch::names_in({node.inputs[i]}).empty())
        listed.attributes.emplace_back(node.keywords[i], argument_text(node.inputs[i]));
    }
    listing.nodes.push_back(std::move(listed));
    for (const pytorch::Argument& input : node.inputs) {
      if (input.graph) add_nodes(*input.graph, listing);
    }
  }
}

Listing list_pytorch(const std::filesystem::path& path) {
  const pytorch::Archive archive(MappedFile::open(path, "model"), path);
  Listing listing{"PyTorch"};
  add_nodes(archive.program().graph, listing);
  return listing;
}

}  // namespace

std::map<std::string, int64_t> Listing::operator_counts() const {
  std::map<std::string, int64_t> counts;
  for (const ListedNode& node : nodes) ++counts[node.op_type];
  return counts;
}

std::map<std::string, int64_t> Listing::repeated_names() const {
  std::map<std::string, int64_t> counts;
  for (const ListedNode& node : nodes) ++counts[node.name];
  std::erase_if(counts, [](const auto& entry) { return entry.first.empty() || entry.second == 1; });
  return counts;
}

Listing list_model(const std::filesystem::path& path, const ImportOptions& options) {
  const ModelFormat format = format_of_model(path);
  return format == ModelFormat::kOnnx      ? list_onnx(path)
         : format == ModelFormat::kTvm     ? list_tvm(path)
         : format == ModelFormat::kPytorch ? list_pytorch(path)
                                           : list_tensorflow(path, options);
}

}  // namespace castiron
