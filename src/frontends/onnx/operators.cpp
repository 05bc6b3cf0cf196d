#include "frontends/onnx/operators.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "base/text.h"

namespace castiron::onnx {
namespace {

constexpr std::string_view kMl = "ai.onnx.ml";
constexpr std::string_view kMicrosoft = "com.microsoft";
// TensorRT finds a plugin by its name alone, so exporters write any domain.
constexpr std::string_view kAnyDomain = "*";

struct Family {
  std::string_view title;
  Operators operators;
  /// None for the standard's own operators.
  std::optional<std::string_view> domain;
};

const std::vector<Family>& families() {
  static const std::vector<Family> kFamilies = {
      {"Elementwise", elementwise_operators()},
      {"Activations", activation_operators()},
      {"Shapes", shape_operators()},
      {"Indexing", indexing_operators()},
      {"Generators", generator_operators()},
      {"Reductions", reduction_operators()},
      {"Matrices", matrix_operators()},
      {"Convolution and pooling", convolution_operators()},
      {"Normalization", normalization_operators()},
      {"Attention", attention_operators()},
      {"Recurrent layers", recurrent_operators()},
      {"Layers with a state", state_space_operators()},
      {"Images and detection", image_operators()},
      {"Signals and tokens", signal_operators()},
      {"Quantization", quantization_operators()},
      {"Packed weights", packing_operators()},
      {"Losses", loss_operators()},
      {"Control flow", control_flow_operators()},
      {"Sequences and optionals", sequence_operators()},
      {"Features", ml_feature_operators(), kMl},
      {"Linear models", ml_model_operators(), kMl},
      {"Trees", ml_tree_operators(), kMl},
      {"ONNX Runtime: attention", ort_attention_operators(), kMicrosoft},
      {"ONNX Runtime: fused layers", ort_fused_operators(), kMicrosoft},
      {"ONNX Runtime: 8-bit layers", ort_quantized_operators(), kMicrosoft},
      {"ONNX Runtime: weights in blocks", ort_block_operators(), kMicrosoft},
      {"ONNX Runtime: experts", ort_expert_operators(), kMicrosoft},
      {"ONNX Runtime: default domain", ort_unprefixed_operators(), ""},
      {"TensorRT's plugins", tensorrt_operators(), kAnyDomain},
  };
  return kFamilies;
}

/// An empty `op_type` stands for the whole domain.
struct Refusal {
  std::string_view domain, op_type, reason;
};

constexpr std::string_view kOnStrings = "works on strings";
constexpr std::string_view kOnMaps = "takes a map; cut the graph behind it";
constexpr std::string_view kKernelMachine = "a kernel method; a linear SVM exports as a linear model";
constexpr std::string_view kForOneMachine =
    "a layout for one processor; save the model from ONNX Runtime at the level ORT_ENABLE_EXTENDED";

constexpr std::array kRefusals = {
    Refusal{"", "ImageDecoder", "decodes image files"},
    Refusal{"", "RegexFullMatch", kOnStrings},
    Refusal{"", "StringConcat", kOnStrings},
    Refusal{"", "StringNormalizer", kOnStrings},
    Refusal{"", "StringSplit", kOnStrings},
    Refusal{kMl, "CastMap", kOnMaps},
    Refusal{kMl, "CategoryMapper", kOnStrings},
    Refusal{kMl, "DictVectorizer", kOnMaps},
    Refusal{kMl, "SVMClassifier", kKernelMachine},
    Refusal{kMl, "SVMRegressor", kKernelMachine},
    Refusal{kMicrosoft, "EPContext", "holds another compiler's code; give the model from before that"},
    Refusal{"com.microsoft.nchwc", "", kForOneMachine},
    Refusal{"com.ms.internal.nhwc", "", kForOneMachine},
    Refusal{"ai.onnx.preview", "", "not yet part of the standard"},
    Refusal{"ai.onnx.preview.training", "", "for training"},
    Refusal{"ai.onnx.training", "", "for training"},
};

constexpr auto kHarmless = std::to_array<HarmlessAttributes>({
    // OptShape, and the private notes of tools.
    {"*", "consumed_inputs __*"},
    {"GRU LSTM RNN", "output_sequence"},
    {"*_TRT MMCV*", "plugin_version plugin_namespace"},
    // Hints about speed.
    {"LinearAttention", "chunk_size"},
    {"MMCVMultiScaleDeformableAttention", "im2col_step"},
    {"BatchedNMS*", "scoreBits"},
    {"TreeEnsemble*", "nodes_hitrates*"},
    // The operands' types and shapes say the same.
    {"Attention RotaryEmbedding", "*num_heads"},
    {"BatchNormalization", "spatial"},
    {"BatchedNMS*", "numClasses shareLocation"},
    {"EmbedLayerNormalization", "mask_index_type"},
    {"LinearClassifier", "multi_class"},
    {"DeformConv", "kernel_shape"},
    {"Gemm", "broadcast"},
    {"Optional", "type"},
    {"SequenceEmpty", "dtype"},
    // The result suits every value: it is sorted, or computed in at least float32.
    {"TopK", "sorted"},
    {"*Normalization Range", "stash_type"},
    {"MatMulNBits QMoE", "accuracy_level"},
    // Only for training, which later opsets ask for in other ways.
    {"BatchNormalization", "is_test momentum"},
    {"Dropout", "is_test ratio seed"},
    {"MatMulBnb4", "training_mode"},
    // Read wherever they have an effect.
    {"Cast CastLike QuantizeLinear", "saturate round_mode"},
    {"*Conv* *Pool", "pads"},
    {"*Pool", "ceil_mode"},
    {"Attention", "rotary_embedding_dim"},
    {"*Attention", "mask_filter_value"},
    {"BatchedNMS*", "caffeSemantics"},
    {"GroupQueryAttention", "rotary_interleaved *norm_epsilon kv_cache_bit_width"},
    {"Imputer", "replaced_value_*"},
    {"LabelEncoder", "default_*"},
    {"*MoE", "activation_alpha activation_beta swiglu_* fc3_expert_weight_bits"},
    {"GatherBlockQuantized", "bits"},
    {"TreeEnsemble", "membership_values"},
    {"If", "then_branch else_branch"},
    {"MaxPool", "storage_order"},
    {"Pad", "value"},
    {"Reduce*", "noop_with_empty_axes"},
    {"Resize", "keep_aspect_ratio_policy"},
    {"Scan", "scan_output_axes scan_output_directions"},
    {"SequenceMap", "body"},
    {"SplitToSequence", "keepdims"},
    {"TfIdfVectorizer", "min_gram_length max_gram_length max_skip_count"},
});

constexpr std::string_view kIntroduction = R"(# ONNX operators

<!-- Generated from the importer's tables: CASTIRON_UPDATE_DOCS=1 build/tests/frontends_tests -->

Castiron imports the {} operators below. Those of the default domain have the meaning of the model's own
opset, from {} to {}. Any other opset gets a warning and is read as the nearest of these.
Model-local functions are inlined. Any other operator needs a plugin (`--plugin`), or a cut (`--input`,
`--output`) that leaves it out. Outside the standard's default domain, a function or a plugin of the same name
comes before the operator listed here.

- Ranks are fixed in a plan. So axes and the length of a shape operand must be known at build
  time. Shapes, pads, slices, `k` and scales may be fed or computed at run time.
- A dynamic axis without `--shape` is unbounded. It may be empty, unless the model could not run so.
  [ONNX models](onnx.md) describes axes that share a name, optional inputs, and ranks that depend on a shape.
- A plan's inputs and outputs are tensors of bool, 8- to 64-bit integers, float16, bfloat16, float32 or
  float64. Inside a model, 2- and 4-bit integers and 4- and 8-bit floats are held exactly in a wider type.
- A node with an attribute, an input or an output that Castiron does not know is refused, since it may change
  the result.
- Strings, complex numbers and maps are refused.
)";

struct Entry {
  const Family* family = nullptr;
  const Operator* known = nullptr;
};

Entry find_entry(std::string_view domain, std::string_view op_type) {
  static const auto kByName = [] {
    std::map<std::pair<std::string_view, std::string_view>, Entry> by_name;
    for (const Family& family : families()) {
      for (const Operator& each : family.operators) {
        ensure(
            by_name.emplace(std::pair(family.domain.value_or(""), each.name), Entry{&family, &each}).second,
            "an operator has two importers");
      }
    }
    return by_name;
  }();
  for (const std::string_view tried : {is_default_domain(domain) ? "" : domain, kAnyDomain}) {
    if (const auto found = kByName.find({tried, op_type}); found != kByName.end()) return found->second;
  }
  return {};
}

}  // namespace

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

const Operator* find_operator(std::string_view domain, std::string_view op_type) {
  return find_entry(domain, op_type).known;
}

bool is_standard(std::string_view domain, std::string_view op_type) {
  const Entry entry = find_entry(domain, op_type);
  return entry.known != nullptr && !entry.family->domain;
}

std::string_view refusal_reason(std::string_view domain, std::string_view op_type) {
  for (const Refusal& refusal : kRefusals) {
    if (refusal.op_type.empty() ? refusal.domain == domain : refusal.op_type == op_type)
      return refusal.reason;
  }
  return {};
}

std::span<const HarmlessAttributes> harmless_attributes() { return kHarmless; }

std::string operators_page() {
  std::string table = "\n## Supported\n\n| Family | Domain | Operators |\n|---|---|---|\n";
  std::string notes = "\n## Notes\n\n| Operator | Note |\n|---|---|\n";
  size_t count = 0;
  for (Family family : families()) {
    std::ranges::sort(family.operators, {}, &Operator::name);
    count += family.operators.size();
    const std::string_view domain = family.domain.value_or("");
    const std::string prefix = domain == kMicrosoft ? fmt::format("{}::", domain) : "";
    table += fmt::format("| {} | {} | {} |\n", family.title, domain == kAnyDomain ? "any" : domain,
                         join(family.operators, ", ", [](const Operator& each) { return each.name; }));
    for (const Operator& each : family.operators) {
      if (!each.note.empty()) notes += fmt::format("| {}{} | {} |\n", prefix, each.name, each.note);
    }
  }
  std::string refused = "\n## Refused\n\n| Operator | Why |\n|---|---|\n";
  for (const Refusal& refusal : kRefusals) {
    refused += fmt::format(
        "| {} | {} |\n",
        refusal.op_type.empty() ? fmt::format("All of `{}`", refusal.domain) : std::string(refusal.op_type),
        refusal.reason);
  }
  return fmt::format(kIntroduction, count, kOldestOpset, kNewestOpset) + table + notes + refused;
}

}  // namespace castiron::onnx
