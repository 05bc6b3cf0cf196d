// The operators. Each file of operators/ holds one family of the default domain and its table. The folders
// ml/, onnxruntime/ and tensorrt/ hold those of ai.onnx.ml, ONNX Runtime's own, and TensorRT's plugins.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "frontends/onnx/call.h"

namespace castiron::onnx {

constexpr int kOldestOpset = 6;
constexpr int kNewestOpset = 29;

struct Operator {
  Operator(std::string_view op_type, Val (*import)(const Call&), std::string_view remark = {})
      : name(op_type), import_one(import), note(remark) {}
  Operator(std::string_view op_type, Items (*import)(const Call&), std::string_view remark = {})
      : name(op_type), import_many(import), note(remark) {}

  Items import(const Call& call) const {
    return import_one != nullptr ? Items{import_one(call)} : import_many(call);
  }

  std::string_view name;
  Val (*import_one)(const Call&) = nullptr;
  Items (*import_many)(const Call&) = nullptr;
  std::string_view note;  ///< Its limits, for the manual.
};

using Operators = std::vector<Operator>;

Operators activation_operators();
Operators attention_operators();
Operators control_flow_operators();
Operators convolution_operators();
Operators elementwise_operators();
Operators generator_operators();
Operators image_operators();
Operators indexing_operators();
Operators loss_operators();
Operators matrix_operators();
Operators normalization_operators();
Operators packing_operators();
Operators quantization_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();
Operators state_space_operators();

Operators ml_feature_operators();
Operators ml_model_operators();
Operators ml_tree_operators();

Operators ort_attention_operators();
Operators ort_block_operators();
Operators ort_expert_operators();
Operators ort_fused_operators();
Operators ort_quantized_operators();
/// Those that ONNX Runtime has in the default domain.
Operators ort_unprefixed_operators();

Operators tensorrt_operators();

bool is_default_domain(std::string_view domain);

/// Null if there is no importer.
const Operator* find_operator(std::string_view domain, std::string_view op_type);

/// Whether ONNX defines the operator in its default domain. A function or a plugin may replace any other.
bool is_standard(std::string_view domain, std::string_view op_type);

/// Why an operator without an importer is refused on purpose, or nothing.
std::string_view refusal_reason(std::string_view domain, std::string_view op_type);

/// The attributes that an importer may leave unread.
std::span<const HarmlessAttributes> harmless_attributes();

/// The text of docs/operators.md.
std::string operators_page();

}  // namespace castiron::onnx
