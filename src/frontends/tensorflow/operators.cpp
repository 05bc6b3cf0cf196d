#include "frontends/tensorflow/operators.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace castiron::tensorflow {
namespace {

using Families = std::vector<std::pair<std::string_view, Operators>>;

const Families& families() {
  static const Families kFamilies = {
      {"Elementwise", elementwise_operators()},
      {"Shapes and constants", shape_operators()},
      {"Indexing", indexing_operators()},
      {"Reductions and segments", reduction_operators()},
      {"Matrices", matrix_operators()},
      {"Convolution and pooling", convolution_operators()},
      {"Layers and losses", layer_operators()},
      {"Recurrent cells", recurrent_operators()},
      {"Images", image_operators()},
      {"Detection", detection_operators()},
      {"Signals and complex numbers", signal_operators()},
      {"Lookup tables", table_operators()},
      {"Random numbers", random_operators()},
      {"Control flow, calls and variables", control_flow_operators()},
      {"Lists", list_operators()},
  };
  return kFamilies;
}

constexpr std::string_view kUpdate =
    "it changes a variable. Assignments and scatters of a saved variable become state; no other update does";

// Patterns with `*`, for each reason.
const std::vector<std::pair<std::string_view, Operator::Names>>& refusals() {
  static const std::vector<std::pair<std::string_view, Operator::Names>> kRefusals = {
      {kUpdate,
       {"Assign*", "*Apply*", "*CountUpTo", "LookupTableImport*", "LookupTableInsert*", "LookupTableRemove*",
        "ResourceScatter*", "RngSkip", "Scatter*Add", "ScatterDiv", "Scatter*Max", "Scatter*Min",
        "ScatterMul", "Scatter*Sub", "Scatter*Update", "*StridedSliceAssign"}},
      {"it draws random numbers in a way that is not supported",
       {"*Binomial", "*RandomGamma*", "*ParameterizedTruncatedNormal", "*Poisson*", "RandomCrop",
        "StatelessShuffle"}},
      {"a matrix decomposition",
       {"Cholesky", "Eig", "LogMatrixDeterminant", "Lu", "MatrixInverse", "Matrix*Solve*", "Qr",
        "SelfAdjointEig*", "Svd"}},
      {"a special function", {"Bessel*", "Betainc", "Digamma", "Igamma*", "Lgamma", "Polygamma", "Zeta"}},
      {"it works on strings or files", {"Decode*", "Encode*", "Parse*", "ReadFile", "String*"}},
      {"it runs Python", {"*PyFunc*"}},
      {"it holds a TensorRT engine; give the graph from before that conversion", {"TRTEngineOp"}},
  };
  return kRefusals;
}

constexpr auto kHarmless = std::to_array<HarmlessAttributes>({
    // The runtime's own notes, and hints about speed, placement, gradients and printing.
    {"*", "_* use_cudnn_on_gpu parallel_iterations"},
    {"*MatMul*", "grad_*"},
    {"SparseSegment*", "sparse_gradient"},
    {"*PartitionedCall", "config config_proto executor_type"},
    {"Var*", "container shared_name debug_name allowed_devices"},
    {"*HashTable*", "container shared_name use_node_name_sharing value_shape *_dtype"},
    {"TensorArrayV3", "tensor_array_name clear_after_read identical_element_shapes"},
    {"PreventGradient Print", "message first_n summarize"},
    // The types, counts and shapes of the operands and the functions say the same.
    {"*", "T* N"},
    {"Cast", "SrcT"},
    {"Fill", "index_type"},
    {"*Slice", "Index"},
    {"FusedBatchNorm* Print", "U"},
    {"SplitV", "num_split"},
    {"*Const ReadVariableOp ResourceGather* StatelessRandomUniformInt* TensorArray*", "dtype"},
    {"FakeParam PlaceholderWithDefault Var*", "dtype shape"},
    {"AccumulateNV2 ParallelConcat", "shape"},
    {"*TensorList*", "element_dtype shape_type num_elements"},
    {"TensorArrayConcatV3", "element_shape_except0"},
    {"*Case *If *While", "output_shapes"},
    // Body reads these.
    {"*Enter", "frame_name is_constant"},
    // The result suits every value, or else the run fails.
    {"TopK*", "sorted"},
    {"*Gather SparseToDense", "validate_indices"},
    {"Equal NotEqual", "incompatible_shape_error"},
    // Read wherever they have an effect.
    {"*Conv* MaxPool", "explicit_paddings"},
    {"*If", "then_branch else_branch"},
    {"FusedBatchNorm*", "exponential_avg_factor"},
    {"Matrix*Diag*V3", "align"},
    {"Resize*", "half_pixel_centers"},
});

constexpr std::string_view kIntroduction = R"(# TensorFlow operators

<!-- Generated from the importer's tables: CASTIRON_UPDATE_DOCS=1 build/tests/frontends_tests -->

Castiron imports these {} operators. [TensorFlow models](tensorflow.md) describes the formats, and how to leave
other operators out. A node with an attribute, an input or an output that Castiron does not know is refused, since
it may change the result.

| Family | Operators |
|---|---|
)";

}  // namespace

const Operator* find_operator(std::string_view op) {
  static const auto kIndex = [] {
    std::map<std::string_view, const Operator*> index;
    for (const auto& [title, operators] : families()) {
      for (const Operator& each : operators) {
        for (const std::string_view name : each.names)
          ensure(index.emplace(name, &each).second, "a TensorFlow operator has two importers");
      }
    }
    return index;
  }();
  return kIndex.contains(op) ? kIndex.at(op) : nullptr;
}

std::string_view refusal_reason(std::string_view op) {
  for (const auto& [reason, patterns] : refusals()) {
    if (std::ranges::any_of(patterns, [&](std::string_view each) { return matches_wildcard(each, op); }))
      return reason;
  }
  return {};
}

bool updates_variable(std::string_view op) {
  return op == "RngReadAndSkip" || (find_operator(op) == nullptr && refusal_reason(op) == kUpdate);
}

bool draws_from_seed(std::string_view op) {
  return op.starts_with("Stateless") && !op.starts_with("StatelessRandomGet");
}

std::span<const HarmlessAttributes> harmless_attributes() { return kHarmless; }

std::string operators_page() {
  std::string rows;
  std::string notes = "\n## Notes\n\n| Operators | Note |\n|---|---|\n";
  size_t count = 0;
  for (const auto& [title, operators] : families()) {
    std::set<std::string_view> names;
    for (const Operator& each : operators) {
      names.insert(each.names.begin(), each.names.end());
      if (!each.note.empty())
        notes += fmt::format("| {} | {} |\n", join(each.names, ", ", std::identity()), each.note);
    }
    count += names.size();
    rows += fmt::format("| {} | {} |\n", title, join(names, ", ", std::identity()));
  }
  notes += "\n## Refused\n\n| Operators | Why |\n|---|---|\n";
  for (const auto& [reason, patterns] : refusals())
    notes += fmt::format("| `{}` | {} |\n", join(patterns, "`, `", std::identity()), reason);
  return fmt::format(kIntroduction, count) + rows + notes;
}

}  // namespace castiron::tensorflow
