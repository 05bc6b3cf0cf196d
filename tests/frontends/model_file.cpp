#include "frontends/model_file.h"

#include <cctype>
#include <cstdlib>
#include <fstream>

#include "ir/evaluate.h"
#include "ir/infer.h"

namespace castiron::test {

ModelFile::ModelFile() {
  std::string pattern = testing::TempDir() + "castiron-XXXXXX";
  folder_ = mkdtemp(pattern.data());
  model_.set_ir_version(10);
  model_.add_opsets()->set_version(21);
}

ModelFile::~ModelFile() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

void ModelFile::input(const std::string& name, const Strings& extents) {
  onnx::pb::ValueInfo& info = *model_.mutable_graph()->add_inputs();
  info.set_name(name);
  info.mutable_type()->mutable_tensor()->set_element_type(1);
  onnx::pb::Type::Shape& shape = *info.mutable_type()->mutable_tensor()->mutable_shape();
  for (const std::string& extent : extents) {
    if (std::isdigit(extent[0]) != 0) {
      shape.add_extents()->set_value(std::stoll(extent));
    } else {
      shape.add_extents()->set_name(extent);
    }
  }
}

void ModelFile::output(const std::string& name) { model_.mutable_graph()->add_outputs()->set_name(name); }

onnx::pb::Node& ModelFile::node(const std::string& op_type, const Strings& inputs, const Strings& outputs) {
  onnx::pb::Node& added = *model_.mutable_graph()->add_nodes();
  added.set_op_type(op_type);
  added.mutable_inputs()->Assign(inputs.begin(), inputs.end());
  added.mutable_outputs()->Assign(outputs.begin(), outputs.end());
  return added;
}

onnx::pb::Tensor& ModelFile::floats(const std::string& name, const std::vector<float>& values) {
  onnx::pb::Tensor& tensor = *model_.mutable_graph()->add_initializers();
  tensor.set_name(name);
  tensor.set_element_type(1);
  tensor.add_shape(std::ssize(values));
  tensor.set_raw(values.data(), values.size() * sizeof(float));
  return tensor;
}

void ModelFile::integers(const std::string& name, const std::vector<int64_t>& values) {
  onnx::pb::Tensor& tensor = floats(name, {});
  tensor.set_element_type(7);
  tensor.set_shape(0, std::ssize(values));
  tensor.mutable_int64s()->Assign(values.begin(), values.end());
}

void ModelFile::set_integer(onnx::pb::Node& node, const std::string& name, int64_t value) {
  onnx::pb::Attribute& attribute = *node.add_attributes();
  attribute.set_name(name);
  attribute.set_kind(2);
  attribute.set_integer(value);
}

std::filesystem::path ModelFile::write(const std::string& name, const std::string& content) const {
  std::filesystem::path path = folder_ / name;
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << content;
  return path;
}

Graph ModelFile::import() {
  Graph graph = import_model(write("model.onnx", model_.SerializeAsString()), options_);
  verify(graph, "import");
  return graph;
}

testing::AssertionResult ModelFile::refuses(const Strings& parts) {
  return is_refused([&] { import(); }, parts);
}

std::vector<double> ModelFile::run(const std::vector<std::vector<double>>& inputs) {
  std::vector<Tensor> tensors;
  for (const std::vector<double>& values : inputs)
    tensors.push_back(tensor_of_doubles(values, {std::ssize(values)}));
  return to_doubles(evaluate(import(), tensors).at(0));
}

}  // namespace castiron::test
