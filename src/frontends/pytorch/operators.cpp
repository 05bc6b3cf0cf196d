#include "frontends/pytorch/operators.h"

#include <set>

#include "base/error.h"
#include "base/text.h"

namespace castiron::pytorch {
namespace {

constexpr std::string_view kIntroduction = R"(# PyTorch operators

Castiron imports these {} operators. They are ATen's unless they have a dot. A name stands for its overloads, and for its form that
writes in place, such as `add_`. An argument that the importer does not know is refused. Tensors that are complex, sparse or of 8-bit floats are not
supported. [PyTorch](pytorch.md) says what happens to other operators. A test generates this page from the importers' table.

| Kind | Operators |
|---|---|
)";

const std::vector<std::pair<std::string_view, Operators>>& families() {
  static const std::vector<std::pair<std::string_view, Operators>> kFamilies = {
      {"Elementwise", elementwise_operators()},     {"Activations", activation_operators()},
      {"Reductions", reduction_operators()},        {"Views", view_operators()},
      {"Copies", rearranging_operators()},          {"Indexing", indexing_operators()},
      {"New tensors", generator_operators()},       {"Matrices", matrix_operators()},
      {"Attention", attention_operators()},         {"Convolution and pooling", convolution_operators()},
      {"Normalization", normalization_operators()}, {"Images", image_operators()},
      {"Recurrent layers", recurrent_operators()},  {"Sizes and control flow", control_operators()},
  };
  return kFamilies;
}

const Operator* find_operator(const std::string& name) {
  static const std::map<std::string, const Operator*> kIndex = [] {
    std::map<std::string, const Operator*> index;
    for (const auto& [title, operators] : families()) {
      for (const Operator& each : operators) {
        for (const std::string_view own : split(each.names, ' ')) {
          const std::string full =
              (own.find('.') == std::string_view::npos ? "aten." : "") + std::string(own);
          ensure(index.emplace(full, &each).second, "a PyTorch operator has two importers");
        }
      }
    }
    return index;
  }();
  return kIndex.contains(name) ? kIndex.at(name) : nullptr;
}

}  // namespace

Importer find_importer(const std::string& name) {
  if (const Operator* known = find_operator(name)) return {known};
  if (!name.ends_with('_')) return {};
  // Such as __iand__.
  constexpr std::string_view kAugmented = "aten.__i";
  const Operator* plain =
      find_operator(name.starts_with(kAugmented) ? "aten.__" + name.substr(kAugmented.size())
                                                 : name.substr(0, name.size() - 1));
  // unsqueeze_ and its kin change no element, and later nodes read their result.
  return {plain, plain != nullptr && plain->kind <= Operator::Kind::kGemm};
}

std::string operators_page() {
  const auto listed = [](const auto& names) {
    return join(names, ", ", [](std::string_view name) { return fmt::format("`{}`", name); });
  };
  std::string rows;
  std::string notes = "\n## Notes\n\n| Operators | Note |\n|---|---|\n";
  size_t count = 0;
  for (const auto& [title, operators] : families()) {
    std::set<std::string_view> names;
    for (const Operator& each : operators) {
      const std::vector<std::string_view> own = split(each.names, ' ');
      names.insert(own.begin(), own.end());
      if (!each.note.empty()) notes += fmt::format("| {} | {} |\n", listed(own), each.note);
    }
    count += names.size();
    rows += fmt::format("| {} | {} |\n", title, listed(names));
  }
  return fmt::format(kIntroduction, count) + rows + notes;
}

}  // namespace castiron::pytorch
