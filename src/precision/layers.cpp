#include "precision/layers.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/options/spelling.h"
#include "base/text.h"
#include "fusion/region.h"

namespace castiron {

const LayerPrecision* LayerPrecisions::override_of(const Node& node) const {
  const auto found = std::find_if(overrides.rbegin(), overrides.rend(), [&](const LayerPrecision& layer) {
    return has_source(node, layer.pattern);
  });
  return found != overrides.rend() ? &*found : nullptr;
}

Precision LayerPrecisions::of(const Node& node) const {
  const LayerPrecision* own = override_of(node);
  if (own != nullptr) return own->precision;
  return node.keeps_fp32 ? Precision::kFp32 : base;
}

Precision LayerPrecisions::of_floats(const Node& node) const {
  if (const Precision own = of(node); !is_8_bit(own)) return own;
  return is_8_bit(base) ? Precision::kFp16 : base;
}

bool LayerPrecisions::uses(Precision precision) const {
  return base == precision || std::ranges::count(overrides, precision, &LayerPrecision::precision) > 0;
}

std::optional<Precision> LayerPrecisions::quantized() const {
  if (uses(Precision::kFp8)) return Precision::kFp8;
  return uses(Precision::kInt8) ? std::optional(Precision::kInt8) : std::nullopt;
}

bool is_quantization(const Node& node) {
  return node.quantizes || node.as_composite<op::Quantize>() != nullptr ||
         node.as_composite<op::Dequantize>() != nullptr;
}

void for_each_node(const Graph& graph, const std::function<void(const Graph&, const Node&)>& visit) {
  for (const Node& node : graph.nodes) {
    visit(graph, node);
    for (const Graph* inner : subgraphs(node.op)) for_each_node(*inner, visit);
  }
}

bool has_source(const Node& node, std::string_view pattern) {
  return std::ranges::any_of(node.sources,
                             [&](const auto& source) { return matches_wildcard(pattern, source->name); });
}

void check_overrides(const Graph& graph, const CompileOptions& options) {
  const auto check = [&](std::string_view flag, const std::string& pattern) {
    bool is_used = false;
    std::vector<std::string> gemms;
    for_each_node(graph, [&](const Graph&, const Node& node) {
      is_used = is_used || has_source(node, pattern);
      if (node.is<op::MatMul, op::Conv>() && !node.sources.empty()) gemms.push_back(node.sources[0]->name);
    });
    if (is_used) return;
    fail_invalid("{} '{}' matches no node of the model; give a node's whole name, or use *{}", spelled(flag),
                 pattern, gemms.empty() ? "" : ". Its layers are " + some_names(gemms));
  };
  for (const LayerPrecision& layer : options.layer_precisions) check("--layer-precision", layer.pattern);
  for (const LayerWeights& layer : options.layer_weights) check("--layer-weights", layer.pattern);
}

std::string some_names(std::span<const std::string> names) {
  constexpr size_t kMostShown = 3;
  const std::span shown = names.first(std::min(names.size(), kMostShown));
  const std::string text = join(shown, ", ", [](const std::string& name) { return "'" + name + "'"; });
  return shown.size() == names.size() ? text
                                      : fmt::format("{} and {} more", text, names.size() - shown.size());
}

}  // namespace castiron
