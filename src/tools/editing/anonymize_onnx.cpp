#include <cstring>
#include <set>

#include "base/tensor_ops.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/schedule.h"
#include "frontends/onnx/weights.h"
#include "tools/editing/anonymize.h"
#include "tools/editing/onnx_file.h"

namespace castiron {
namespace {

namespace pb = onnx::pb;
using Key = std::pair<std::string, std::string>;

void drop_unused_functions(pb::Model& model) {
  for (int before = -1; before != model.functions_size();) {
    before = model.functions_size();
    std::set<Key> called;
    onnx::for_each_node(model, [&](pb::Node& node) { called.emplace(node.domain(), node.op_type()); });
    auto& functions = *model.mutable_functions();
    const auto is_unused = [&](const pb::Function& each) {
      return !called.contains({each.domain(), each.name()});
    };
    functions.erase(std::remove_if(functions.begin(), functions.end(), is_unused), functions.end());
  }
}

// The floats that set a shape.
std::set<const pb::Tensor*> find_structure(pb::Model& model) {
  constexpr size_t kMostBytes = 256;
  std::set<std::string> names;
  onnx::for_each_node(model, [&](pb::Node& node) {
    if (node.op_type() == "Range") names.insert(node.inputs().begin(), node.inputs().end());
    if ((node.op_type() == "Resize" || node.op_type() == "Upsample") && !node.inputs().empty())
      names.insert(node.inputs().begin() + 1, node.inputs().end());
  });
  std::set<const pb::Tensor*> tensors;
  const auto consider = [&](const std::string& name, const pb::Tensor& tensor) {
    if (names.contains(name) && tensor.ByteSizeLong() <= kMostBytes + tensor.name().size())
      tensors.insert(&tensor);
  };
  onnx::for_each_graph(model, [&](pb::Graph& graph) {
    for (const pb::Tensor& tensor : graph.initializers()) consider(tensor.name(), tensor);
  });
  onnx::for_each_node(model, [&](pb::Node& node) {
    if (node.op_type() == "Constant" && !node.outputs().empty() && !node.attributes().empty())
      consider(node.outputs(0), node.attributes(0).tensor());
  });
  return tensors;
}

void replace_elements(pb::Tensor& tensor) {
  pb::Tensor result;
  result.set_name(tensor.name());
  result.set_element_type(tensor.element_type());
  *result.mutable_shape() = tensor.shape();
  try {
    if (onnx::element_type(tensor.element_type()).narrow_bits != 0)
      throw Error(Error::Kind::kUnsupported, "narrow");
    const Tensor values = scrambled(onnx::Weights("").load(tensor));
    result.set_raw(values.data(), values.byte_size());
  } catch (const Error&) {
    // A tensor that is packed, damaged or of an unknown type keeps only its size.
    result.mutable_raw()->resize(tensor.raw().size() + tensor.int32s_size());
  }
  tensor.Swap(&result);
}

class Anonymizer {
 public:
  explicit Anonymizer(const pb::Model& model) {
    for (const pb::Function& function : model.functions())
      functions_.emplace(function.domain(), function.name());
  }

  void rename(std::string* text) { *text = renamer_(*text); }
  void rename(google::protobuf::RepeatedPtrField<std::string>* texts) {
    for (std::string& text : *texts) rename(&text);
  }

  void hide(pb::Graph& graph) {
    rename(graph.mutable_name());
    for (auto* list : {graph.mutable_inputs(), graph.mutable_outputs(), graph.mutable_value_infos()}) {
      for (pb::ValueInfo& info : *list) {
        rename(info.mutable_name());
        if (info.has_type()) hide(*info.mutable_type());
      }
    }
    for (pb::SparseTensor& sparse : *graph.mutable_sparse_initializers())
      sparse.mutable_indices()->clear_name();
  }

  void hide(pb::Node& node) {
    const bool calls = functions_.contains({node.domain(), node.op_type()});
    const bool is_constant = node.op_type() == "Constant";
    const bool has_free_text = calls || is_constant || !onnx::is_standard(node.domain(), node.op_type());
    for (std::string* text : {node.mutable_name(), node.mutable_overload()}) rename(text);
    rename(node.mutable_inputs());
    rename(node.mutable_outputs());
    for (pb::Attribute& attribute : *node.mutable_attributes()) {
      if (calls) rename(attribute.mutable_name());
      hide(attribute, has_free_text, is_constant);
    }
    if (!calls) return;
    rename(node.mutable_op_type());
    node.set_domain(kLocalDomain);
  }

  void hide(pb::Function& function) {
    for (std::string* text : {function.mutable_name(), function.mutable_overload()}) rename(text);
    function.set_domain(kLocalDomain);
    for (auto* texts :
         {function.mutable_inputs(), function.mutable_outputs(), function.mutable_attribute_names()})
      rename(texts);
    for (pb::Attribute& attribute : *function.mutable_defaults()) {
      rename(attribute.mutable_name());
      hide(attribute, true, false);
    }
  }

  static constexpr const char* kLocalDomain = "local";

 private:
  void hide(pb::Type& type) {
    if (type.has_optional_value()) hide(*type.mutable_optional_value()->mutable_element());
    if (!type.tensor().has_shape()) return;
    for (pb::Type::Extent& extent : *type.mutable_tensor()->mutable_shape()->mutable_extents()) {
      if (extent.has_name()) rename(extent.mutable_name());
    }
  }

  // A Constant, or an operator of another domain, may keep weights in its attributes.
  void hide(pb::Attribute& attribute, bool has_free_text, bool is_constant) {
    if (attribute.has_reference()) rename(attribute.mutable_reference());
    if (attribute.has_sparse_tensor()) attribute.mutable_sparse_tensor()->mutable_indices()->clear_name();
    if (!has_free_text) return;
    if (attribute.has_text()) rename(attribute.mutable_text());
    rename(attribute.mutable_texts());
    if (is_constant && attribute.has_real())
      attribute.set_real(scrambled(scalar_tensor(attribute.real(), DType::kF32)).values<float>()[0]);
    const auto replace = [](auto& field, DType dtype) {
      const Tensor values = scrambled(Tensor(dtype, {field.size()}, field.mutable_data()));
      std::memmove(field.mutable_data(), values.data(), values.byte_size());
    };
    if (!attribute.reals().empty()) replace(*attribute.mutable_reals(), DType::kF32);
    if (!attribute.integers().empty()) replace(*attribute.mutable_integers(), DType::kI64);
  }

  Renamer renamer_;
  std::set<Key> functions_;
};

}  // namespace

void anonymize(pb::Model& model) {
  // Doc strings, producers and metadata are among the fields that the messages leave out.
  model.DiscardUnknownFields();
  drop_unused_functions(model);
  const std::set<const pb::Tensor*> structure = find_structure(model);
  Anonymizer anonymizer(model);
  onnx::for_each_tensor(model, [&](pb::Tensor& tensor) {
    if (!structure.contains(&tensor)) replace_elements(tensor);
    anonymizer.rename(tensor.mutable_name());
  });
  std::set<std::string> domains;
  onnx::for_each_graph(model, [&](pb::Graph& graph) { anonymizer.hide(graph); });
  onnx::for_each_node(model, [&](pb::Node& node) {
    anonymizer.hide(node);
    domains.insert(node.domain());
  });
  const auto trim = [&](google::protobuf::RepeatedPtrField<pb::Opset>& opsets) {
    const auto is_unused = [&](const pb::Opset& each) {
      return !onnx::is_default_domain(each.domain()) && !domains.contains(each.domain());
    };
    opsets.erase(std::remove_if(opsets.begin(), opsets.end(), is_unused), opsets.end());
    if (model.functions().empty() ||
        std::ranges::count(opsets, Anonymizer::kLocalDomain, &pb::Opset::domain) > 0)
      return;
    pb::Opset& local = *opsets.Add();
    local.set_domain(Anonymizer::kLocalDomain);
    local.set_version(1);
  };
  trim(*model.mutable_opsets());
  for (pb::Function& function : *model.mutable_functions()) {
    anonymizer.hide(function);
    trim(*function.mutable_opsets());
  }
}

}  // namespace castiron
