#include "frontends/onnx/operators.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"

namespace castiron::onnx {
namespace {

struct Family {
  std::string_view title;
  Operators operators;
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
      {"Images and detection", image_operators()},
      {"Signals and tokens", signal_operators()},
      {"Quantization", quantization_operators()},
      {"Losses", loss_operators()},
      {"Control flow", control_flow_operators()},
      {"Sequences and optionals", sequence_operators()},
  };
  return kFamilies;
}

/// An empty `op_type` stands for the whole domain.
struct Refusal {
  std::string_view domain, op_type, reason;
};

constexpr std::string_view kTooNew = "new since opset 25; export the model for that opset";

constexpr std::array kRefusals = {
    Refusal{"", "BitCast", kTooNew},
    Refusal{"", "CausalConvWithState", kTooNew},
    Refusal{"", "CumProd", kTooNew},
    Refusal{"", "DequantizePacked", kTooNew},
    Refusal{"", "GeGLU", kTooNew},
    Refusal{"", "GroupedMatMul", kTooNew},
    Refusal{"", "LinearAttention", kTooNew},
    Refusal{"", "LogCumSumExp", kTooNew},
    Refusal{"", "Pack", kTooNew},
    Refusal{"", "SwiGLU", kTooNew},
    Refusal{"", "Unpack", kTooNew},
    Refusal{"", "ImageDecoder", "decodes image files"},
    Refusal{"", "RegexFullMatch", "works on strings"},
    Refusal{"", "StringConcat", "works on strings"},
    Refusal{"", "StringNormalizer", "works on strings"},
    Refusal{"", "StringSplit", "works on strings"},
    Refusal{"ai.onnx.ml", "", "classical machine learning, with maps and strings"},
    Refusal{"ai.onnx.preview", "", "not yet part of the standard"},
    Refusal{"ai.onnx.preview.training", "", "for training"},
    Refusal{"ai.onnx.training", "", "for training"},
};

constexpr auto kHarmless = std::to_array<HarmlessAttributes>({
    // OptShape, and the private notes of tools.
    {"*", "consumed_inputs __*"},
    {"GRU LSTM RNN", "output_sequence"},
    // The operands' types and shapes say the same.
    {"Attention RotaryEmbedding", "*num_heads"},
    {"BatchNormalization", "spatial"},
    {"DeformConv", "kernel_shape"},
    {"Gemm", "broadcast"},
    {"Optional", "type"},
    {"SequenceEmpty", "dtype"},
    // The result suits every value: it is sorted, or computed in at least float32.
    {"TopK", "sorted"},
    {"*Normalization Range", "stash_type"},
    // Only for training, which later opsets ask for in other ways.
    {"BatchNormalization", "is_test momentum"},
    {"Dropout", "is_test ratio seed"},
    // Read wherever they have an effect.
    {"Cast CastLike QuantizeLinear", "saturate round_mode"},
    {"*Conv* *Pool", "pads"},
    {"*Pool", "ceil_mode"},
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

Castiron imports the {} operators below, of the default domain, from opset {} to {}, each with the meaning
of the model's own opset. Any other opset gets a warning and is read as the nearest of these.
Model-local functions are inlined. Any other operator needs a plugin (`--plugin`), or a cut (`--input`,
`--output`) that leaves it out.

- Ranks are fixed in a plan. So axes and the length of a shape operand must be known at build
  time. Shapes, pads, slices, `k` and scales may be fed or computed at run time.
- A dynamic axis without `--shape` is unbounded. It may be empty, unless the model could not run so. Axes
  that the model names alike must be equal, unless `--shape` gives them different ranges.
- A plan's inputs and outputs are tensors of bool, 8- to 64-bit integers, float16, bfloat16, float32 or
  float64. Inside a model, 2- and 4-bit integers and 4- and 8-bit floats are held exactly in a wider type.
- A node with an attribute, an input or an output that Castiron does not know is refused, since it may change
  the result.
- Strings, complex numbers and maps are refused.
)";

}  // namespace

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

const Operator* find_operator(std::string_view domain, std::string_view op_type) {
  static const auto kByName = [] {
    std::unordered_map<std::string_view, const Operator*> by_name;
    for (const Family& family : families()) {
      for (const Operator& each : family.operators)
        ensure(by_name.emplace(each.name, &each).second, "an operator has two importers");
    }
    return by_name;
  }();
  const auto found = kByName.find(op_type);
  return is_default_domain(domain) && found != kByName.end() ? found->second : nullptr;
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
  std::string table = "\n## Supported\n\n| Family | Operators |\n|---|---|\n";
  std::string notes = "\n## Notes\n\n| Operator | Note |\n|---|---|\n";
  size_t count = 0;
  for (Family family : families()) {
    std::ranges::sort(family.operators, {}, &Operator::name);
    count += family.operators.size();
    table += fmt::format("| {} | {} |\n", family.title,
                         join(family.operators, ", ", [](const Operator& each) { return each.name; }));
    for (const Operator& each : family.operators) {
      if (!each.note.empty()) notes += fmt::format("| {} | {} |\n", each.name, each.note);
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
