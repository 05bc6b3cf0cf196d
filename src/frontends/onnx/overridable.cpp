#include "frontends/onnx/overridable.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/numeric.h"

namespace castiron::onnx {
namespace {

/// The input of an operator that is nearly always a constant.
struct WeightInput {
  std::string_view op_type;
  int input;
};

constexpr auto kWeightInputs = std::to_array<WeightInput>({
    {"BatchNormalization", 1},
    {"Conv", 1},
    {"ConvInteger", 1},
    {"ConvTranspose", 1},
    {"DequantizeLinear", 0},
    {"FusedConv", 1},
    {"GRU", 1},
    {"Gather", 0},
    {"Gemm", 1},
    {"LSTM", 1},
    {"MatMul", 1},
    {"MatMulInteger", 1},
    {"QLinearConv", 3},
    {"QuantizeLinear", 0},
    {"RNN", 1},
    {"Reshape", 1},
    {"Transpose", 0},
});

}  // namespace

Names inputs_with_defaults(const pb::Model& model) {
  constexpr int64_t kFirstWithDefaults = 4;
  if (model.ir_version() < kFirstWithDefaults) return {};
  const pb::Graph& graph = model.graph();
  std::unordered_set<std::string_view> initializers;
  for (const pb::Tensor& tensor : graph.initializers()) initializers.insert(tensor.name());
  Names names = names_of(graph.inputs());
  std::erase_if(names, [&](std::string_view name) { return !initializers.contains(name); });
  return names;
}

bool has_overridable_inputs(const pb::Model& model) {
  const Names names = inputs_with_defaults(model);
  std::unordered_set<std::string_view> listed(names.begin(), names.end());
  // An adapter's empty default is no weight.
  for (const pb::Tensor& tensor : model.graph().initializers()) {
    if (contains(tensor.shape(), 0)) listed.erase(tensor.name());
  }
  const auto reads_listed_weight = [&](const pb::Node& node) {
    const auto* role = std::ranges::find(kWeightInputs, node.op_type(), &WeightInput::op_type);
    return role != kWeightInputs.end() && role->input < node.inputs_size() &&
           listed.contains(node.inputs(role->input));
  };
  return !names.empty() && std::ranges::none_of(model.graph().nodes(), reads_listed_weight);
}

}  // namespace castiron::onnx
