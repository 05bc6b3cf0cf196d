#include "frontends/tensorflow/operators.h"

#include <algorithm>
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
      {"Control flow, calls and variables", control_flow_operators()},
      {"Lists", list_operators()},
  };
  return kFamilies;
}

constexpr std::string_view kUpdate = "it changes a variable, but a plan keeps no state";

// Patterns with `*`, for each reason.
const std::vector<std::pair<std::string_view, Operator::Names>>& refusals() {
  static const std::vector<std::pair<std::string_view, Operator::Names>> kRefusals = {
      {kUpdate,
       {"Assign*", "*Apply*", "ResourceScatter*", "ScatterUpdate", "ScatterAdd", "ScatterSub",
        "ScatterNdUpdate"}},
      {"it draws random numbers, as dropout does in training",
       {"Random*", "Stateless*Random*", "TruncatedNormal", "Multinomial"}},
      {"a matrix decomposition",
       {"Cholesky", "Eig", "LogMatrixDeterminant", "Lu", "MatrixInverse", "Matrix*Solve*", "Qr",
        "SelfAdjointEig*", "Svd"}},
      {"a special function", {"Bessel*", "Betainc", "Digamma", "Igamma*", "Lgamma", "Polygamma", "Zeta"}},
      {"it works on strings or files",
       {"Decode*", "Encode*", "*HashTable*", "LookupTable*", "Parse*", "ReadFile", "String*"}},
      {"it works on complex numbers", {"Complex*", "*FFT*"}},
      {"it runs Python", {"*PyFunc*"}},
      {"it holds a TensorRT engine; give the graph from before that conversion", {"TRTEngineOp"}},
  };
  return kRefusals;
}

constexpr std::string_view kIntroduction = R"(# TensorFlow operators

<!-- Generated from the importer's tables: CASTIRON_UPDATE_DOCS=1 build/tests/frontends_tests -->

Castiron imports these {} operators. [TensorFlow models](tensorflow.md) describes the formats, and how to leave
other operators out.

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

bool updates_variable(std::string_view op) { return refusal_reason(op) == kUpdate; }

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
