#include "compiler/custom_operators.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"

namespace castiron {
namespace {

// Shows a plugin each dynamic extent as a negative number of its own. They are far apart, so that one which
// the plugin has computed with does not pass for another.
class ExtentTokens {
 public:
  int64_t encode(const Dim& extent) {
    if (extent.is_constant()) return extent.value();
    if (!contains(extents_, extent)) extents_.push_back(extent);
    return token(std::ranges::find(extents_, extent) - extents_.begin());
  }

  std::optional<Dim> decode(int64_t number) const {
    if (number >= 0) return number;
    for (int i = 0; i < count_of(extents_); ++i) {
      if (token(i) == number) return extents_[i];
    }
    return std::nullopt;
  }

 private:
  static int64_t token(int64_t index) { return -1000003 - 10007 * index; }

  std::vector<Dim> extents_;
};

std::vector<Val> add_custom(Builder& builder, const CustomNode& node, const castiron_operator& code) {
  ExtentTokens tokens;
  std::vector<castiron_attribute> attributes;
  for (const auto& [name, value] : node.attributes)
    attributes.push_back({name.c_str(), to_plugin_tensor(value.dtype(), value.shape(), value.data())});
  std::vector<castiron_tensor> inputs;
  for (const Val input : node.inputs) {
    if (!input) fail_unsupported("a custom operator cannot leave an input out; give it a value");
    std::vector<int64_t> shape;
    for (const Dim& extent : input.shape()) shape.push_back(tokens.encode(extent));
    inputs.push_back(to_plugin_tensor(input.dtype(), shape, nullptr));
  }
  std::vector<castiron_tensor> outputs(node.output_count, castiron_tensor{-1, -1, {}, nullptr});
  const castiron_call call{attributes.data(),    inputs.data(),    outputs.data(),
                           count_of(attributes), count_of(inputs), count_of(outputs)};
  if (const char* error = code.infer(&call)) fail_invalid("{}", error);

  op::Custom custom{
      custom_operator_name(node.domain, node.op_type), node.attributes, {}, {}, code.run_cuda != nullptr};
  for (const castiron_tensor& output : outputs) {
    if (output.dtype < 0 || output.dtype >= kDTypeCount || output.rank < 0 ||
        output.rank > CASTIRON_MAX_RANK) {
      fail_invalid("the plugin's infer function gave output {} no valid type and rank",
                   custom.results.size());
    }
    TensorType& type = custom.results.emplace_back(TensorType{static_cast<DType>(output.dtype), {}});
    for (const int64_t number : std::span(output.shape).first(output.rank)) {
      const std::optional<Dim> known = tokens.decode(number);
      if (!known) custom.symbols.push_back(builder.symbols().add({.name = node.op_type + "_extent"}));
      type.shape.push_back(known ? *known : custom.symbols.back());
    }
  }
  return builder.add_multi(std::move(custom), node.inputs);
}

}  // namespace

CustomOperators offer_to_importers(const PluginOperators& operators) {
  return {[operators](const std::string& domain, const std::string& op_type) {
            return operators.contains(custom_operator_name(domain, op_type));
          },
          [operators](Builder& builder, const CustomNode& node) {
            return add_custom(builder, node, *operators.at(custom_operator_name(node.domain, node.op_type)));
          }};
}

}  // namespace castiron
