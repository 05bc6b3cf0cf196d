// A small ONNX model, put together in a test and saved in a folder of its own.
#pragma once

#include <filesystem>

#include "castiron_onnx.pb.h"
#include "frontends/import.h"
#include "support/data.h"

namespace castiron::test {

class ModelFile : public testing::Test {
 protected:
  using Strings = std::vector<std::string>;

  ModelFile();
  ~ModelFile() override;

  /// A float32 input. An extent is a number or a name.
  void input(const std::string& name, const Strings& extents);
  void output(const std::string& name);
  /// The node has no name unless the caller gives it one.
  onnx::pb::Node& node(const std::string& op_type, const Strings& inputs, const Strings& outputs);
  onnx::pb::Tensor& floats(const std::string& name, const std::vector<float>& values);
  void integers(const std::string& name, const std::vector<int64_t>& values);
  static void set_integer(onnx::pb::Node& node, const std::string& name, int64_t value);

  std::filesystem::path write(const std::string& name, const std::string& content) const;
  Graph import();
  testing::AssertionResult refuses(const Strings& parts);
  /// The first output for vectors as inputs.
  std::vector<double> run(const std::vector<std::vector<double>>& inputs);

  onnx::pb::Model model_;
  ImportOptions options_;
  std::filesystem::path folder_;
};

}  // namespace castiron::test
