#include "hosts/onnxruntime/to_model.h"

#include <set>

#include "base/error.h"
#include "castiron_onnx.pb.h"

// NOLINTBEGIN(misc-no-recursion): ONNX Runtime has bounded the nesting of subgraphs.
namespace castiron::onnxruntime {
namespace {

namespace pb = onnx::pb;

void describe_value(const Ort::ConstValueInfo& value, pb::ValueInfo& message) {
  message.set_name(value.GetName());
  const OrtTypeInfo* stated = nullptr;
  const Ort::Status status(Ort::GetApi().GetValueInfoTypeInfo(value, &stated));
  if (stated == nullptr || value.TypeInfo().GetONNXType() != ONNX_TYPE_TENSOR) return;
  const auto tensor = value.TypeInfo().GetTensorTypeAndShapeInfo();
  pb::Type::Dense& dense = *message.mutable_type()->mutable_tensor();
  dense.set_element_type(tensor.GetElementType());
  if (!tensor.HasShape()) return;
  pb::Type::Shape& shape = *dense.mutable_shape();
  const std::vector<int64_t> extents = tensor.GetShape();
  const std::vector<const char*> names = tensor.GetSymbolicDimensions();
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    pb::Type::Extent& extent = *shape.add_extents();
    extents[axis] >= 0 ? extent.set_value(extents[axis]) : extent.set_name(names[axis]);
  }
}

// Gives its elements. Strings have none, and the importer refuses them by their type.
template <class Value>
std::span<const std::byte> describe_tensor(const Value& value, pb::Tensor& message) {
  const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
  message.set_element_type(type.GetElementType());
  for (const int64_t extent : type.GetShape()) message.add_shape(extent);
  if (type.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) return {};
  return {static_cast<const std::byte*>(value.GetTensorRawData()), value.GetTensorSizeInBytes()};
}

void set_elements(pb::Tensor& message, std::span<const std::byte> bytes) {
  message.set_raw(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

void expect_ok(const Ort::Status& status) {
  if (!status.IsOK()) fail_unsupported("{}", status.GetErrorMessage());
}

template <class T>
T attribute_value(const Ort::ConstOpAttr& attribute) {
  T value{};
  expect_ok(attribute.GetValue(value));
  return value;
}

template <class T, class Field>
void add_attribute_values(const Ort::ConstOpAttr& attribute, Field& field) {
  std::vector<T> values;
  expect_ok(attribute.GetValueArray(values));
  field.Add(values.begin(), values.end());
}

class ModelWriter {
 public:
  explicit ModelWriter(std::map<std::string, std::shared_ptr<const MappedFile>>& weights)
      : weights_(weights) {}

  void add_initializer(const Ort::ConstValueInfo& value, pb::Graph& graph) {
    constexpr size_t kMostCopied = 4096;
    Ort::ConstValue stored{nullptr};
    expect_ok(value.GetInitializer(stored));
    if (!stored) fail_unsupported("ONNX Runtime does not give the initializer '{}'", value.GetName());
    pb::Tensor& message = *graph.add_initializers();
    message.set_name(value.GetName());
    const std::span<const std::byte> bytes = describe_tensor(stored, message);
    if (bytes.size() <= kMostCopied) return set_elements(message, bytes);
    message.set_is_external(true);
    pb::Tensor::Entry& location = *message.add_external();
    location.set_key("location");
    location.set_value(std::to_string(weights_.size()));
    weights_[location.value()] = MappedFile::borrow(bytes);
  }

  void add_node(const Ort::ConstNode& node, pb::Graph& graph) {
    pb::Node& message = *graph.add_nodes();
    message.set_op_type(node.GetOperatorType());
    message.set_domain(node.GetDomain());
    std::string name = node.GetName();
    while (name.empty() || !node_names_.insert(name).second) name += fmt::format("#{}", node.GetId());
    message.set_name(name);
    for (const Ort::ConstValueInfo& value : node.GetInputs())
      message.add_inputs(value ? value.GetName() : "");
    for (const Ort::ConstValueInfo& value : node.GetOutputs())
      message.add_outputs(value ? value.GetName() : "");
    for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) add_attribute(attribute, message);
    for (const auto& [attribute_name, subgraph] : node.GetSubgraphs()) {
      pb::Attribute& attribute = *message.add_attributes();
      attribute.set_name(attribute_name);
      write_subgraph(subgraph, *attribute.mutable_graph());
    }
  }

 private:
  static void add_attribute(const Ort::ConstOpAttr& attribute, pb::Node& node) {
    // The kinds of ONNX's own, for lists that may be empty.
    enum Kind : uint8_t { kFloats = 6, kInts, kStrings };
    if (attribute.GetType() == ORT_OP_ATTR_GRAPH) return;
    pb::Attribute& message = *node.add_attributes();
    message.set_name(attribute.GetName());
    switch (attribute.GetType()) {
      case ORT_OP_ATTR_INT: return message.set_integer(attribute_value<int64_t>(attribute));
      case ORT_OP_ATTR_FLOAT: return message.set_real(attribute_value<float>(attribute));
      case ORT_OP_ATTR_STRING: return message.set_text(attribute_value<std::string>(attribute));
      case ORT_OP_ATTR_INTS:
        message.set_kind(kInts);
        return add_attribute_values<int64_t>(attribute, *message.mutable_integers());
      case ORT_OP_ATTR_FLOATS:
        message.set_kind(kFloats);
        return add_attribute_values<float>(attribute, *message.mutable_reals());
      case ORT_OP_ATTR_STRINGS:
        message.set_kind(kStrings);
        return add_attribute_values<std::string>(attribute, *message.mutable_texts());
      default:
        Ort::Value value;
        expect_ok(attribute.GetTensorAttributeAsOrtValue(value));
        set_elements(*message.mutable_tensor(), describe_tensor(value, *message.mutable_tensor()));
    }
  }

  void write_subgraph(const Ort::ConstGraph& graph, pb::Graph& message) {
    for (const Ort::ConstValueInfo& value : graph.GetInputs()) describe_value(value, *message.add_inputs());
    for (const Ort::ConstValueInfo& value : graph.GetOutputs()) describe_value(value, *message.add_outputs());
    for (const Ort::ConstValueInfo& value : graph.GetInitializers()) {
      if (!value.IsFromOuterScope()) add_initializer(value, message);
    }
    for (const Ort::ConstNode& node : graph.GetNodes()) add_node(node, message);
  }

  std::map<std::string, std::shared_ptr<const MappedFile>>& weights_;
  std::set<std::string> node_names_;
};

std::vector<Ort::ConstValueInfo> without_absent(std::vector<Ort::ConstValueInfo> values) {
  std::erase_if(values, [](const Ort::ConstValueInfo& each) { return !each; });
  return values;
}

}  // namespace

std::vector<Ort::ConstValueInfo> values_read(const Ort::ConstNode& node) {
  std::vector<Ort::ConstValueInfo> values = node.GetInputs();
  for (const Ort::ConstValueInfo& value : node.GetImplicitInputs()) values.push_back(value);
  return without_absent(std::move(values));
}

std::vector<Ort::ConstValueInfo> values_given(const Ort::ConstNode& node) {
  return without_absent(node.GetOutputs());
}

PartModel::PartModel(const Ort::ConstGraph& graph, const Subgraph& part) {
  pb::Model model;
  model.set_ir_version(graph.GetOnnxIRVersion());
  for (const auto& [domain, version] : graph.GetOperatorSets()) {
    pb::Opset& opset = *model.add_opsets();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  pb::Graph& message = *model.mutable_graph();
  for (const Ort::ConstValueInfo& value : part.inputs) describe_value(value, *message.add_inputs());
  for (const Ort::ConstValueInfo& value : part.outputs) describe_value(value, *message.add_outputs());
  ModelWriter writer(weights_);
  std::set<std::string> constants;
  for (const Ort::ConstNode& node : part.nodes) {
    for (const Ort::ConstValueInfo& value : values_read(node)) {
      if (value.IsConstantInitializer() && constants.insert(value.GetName()).second)
        writer.add_initializer(value, message);
    }
    for (const Ort::ConstValueInfo& value : values_given(node))
      describe_value(value, *message.add_value_infos());
    writer.add_node(node, message);
    node_names_.push_back(message.nodes().rbegin()->name());
  }
  message_ = model.SerializeAsString();
}

Graph PartModel::import(ImportOptions options, Aliases* aliases) const {
  options.content = MappedFile::borrow(std::as_bytes(std::span(message_)));
  options.external_contents = weights_;
  return import_model(kModelInMemory, options, aliases);
}

}  // namespace castiron::onnxruntime
// NOLINTEND(misc-no-recursion)
