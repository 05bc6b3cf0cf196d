#include <array>
#include <set>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/tensorflow/body.h"
#include "tools/editing/anonymize.h"

namespace castiron {
namespace {

namespace pb = tensorflow::pb;

void replace_elements(pb::Tensor& tensor) {
  pb::Tensor result;
  result.set_dtype(tensor.dtype());
  *result.mutable_tensor_shape() = tensor.tensor_shape();
  try {
    Builder builder;
    const Tensor values = scrambled(builder.compute(tensorflow::add_constant(builder, tensor, nullptr)));
    result.set_tensor_content(values.data(), values.byte_size());
  } catch (const Error&) {
    // A tensor that is text, damaged or of an unknown type keeps only its size.
    result.mutable_tensor_content()->resize(tensor.tensor_content().size());
  }
  tensor.Swap(&result);
}

class Anonymizer {
 public:
  explicit Anonymizer(const pb::Graph& graph) {
    for (const pb::Function& function : graph.library().function())
      functions_.insert(function.signature().name());
  }

  void hide(tensorflow::Nodes& nodes) {
    callers_.clear();
    for (const pb::Node& node : nodes) {
      if (functions_.contains(node.op())) callers_.insert(node.name());
    }
    for (pb::Node& node : nodes) {
      rename(node.mutable_name());
      if (functions_.contains(node.op())) rename(node.mutable_op());
      for (std::string& input : *node.mutable_input()) rename_tensor(input);
      auto& attributes = *node.mutable_attr();
      const auto is_private = [](const pb::Node::Attribute& each) { return each.key().starts_with('_'); };
      attributes.erase(std::remove_if(attributes.begin(), attributes.end(), is_private), attributes.end());
      for (pb::Node::Attribute& attribute : attributes) hide(attribute.key(), *attribute.mutable_value());
    }
  }

  void hide(pb::Function& function) {
    hide(*function.mutable_node_def());
    pb::Function::Header& header = *function.mutable_signature();
    rename(header.mutable_name());
    for (auto* list : {header.mutable_input_arg(), header.mutable_output_arg()}) {
      for (pb::Function::Argument& argument : *list) rename(argument.mutable_name());
    }
    for (pb::Function::Result& result : *function.mutable_ret()) {
      rename(result.mutable_key());
      rename_tensor(*result.mutable_value());
    }
  }

 private:
  void rename(std::string* text) { *text = renamer_(*text); }

  // In "node:output:0", the middle is the operator's own word, unless the node calls a function.
  void rename_tensor(std::string& text) {
    const tensorflow::TensorName name(text);
    const std::string node(name.node);
    const std::string output(name.output);
    const std::string middle =
        output.empty() ? "" : ":" + (callers_.contains(node) ? renamer_(output) : output);
    text = (name.is_control ? "^" : "") + renamer_(node) + middle +
           (name.index > 0 || !output.empty() ? ":" + std::to_string(name.index) : "");
  }

  void hide(std::string_view key, pb::Value& value) {
    constexpr std::array kModes = {"padding",   "data_format", "mode",        "method",
                                   "equation",  "round_mode",  "kernel_type", "activation_mode",
                                   "fused_ops", "src_format",  "dst_format"};
    if (value.has_tensor()) replace_elements(*value.mutable_tensor());
    if (value.has_func()) rename(value.mutable_func()->mutable_name());
    if (value.has_placeholder()) rename(value.mutable_placeholder());
    if (contains(kModes, key)) return;
    if (value.has_s()) rename(value.mutable_s());
    if (!value.has_list()) return;
    for (std::string& text : *value.mutable_list()->mutable_s()) rename(&text);
    for (pb::Value::Callee& callee : *value.mutable_list()->mutable_func()) rename(callee.mutable_name());
  }

  Renamer renamer_;
  std::set<std::string> functions_, callers_;
};

}  // namespace

void anonymize(pb::Graph& graph) {
  // Devices and debug information are among the fields that the messages leave out.
  graph.DiscardUnknownFields();
  Anonymizer anonymizer(graph);
  anonymizer.hide(*graph.mutable_node());
  if (!graph.has_library()) return;
  for (pb::Function& function : *graph.mutable_library()->mutable_function()) anonymizer.hide(function);
}

}  // namespace castiron
