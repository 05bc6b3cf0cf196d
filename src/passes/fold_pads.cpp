#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace castiron {
namespace {

Val fold_pad(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Conv>()) return {};
  // Channels-last models pad before they transpose.
  const Expr images(rewriter.source(), node.inputs[0]);
  const auto* moved = images.as<op::Transpose>();
  const std::vector<int> permutation = moved != nullptr ? moved->permutation : axis_range(0, images.rank());
  const Expr padded = moved != nullptr ? images[0] : images;
  const auto* pad = padded.as<op::Pad>();
  if (pad == nullptr || uniform_value(padded[1]) != 0) return {};

  op::Conv conv = *node.as<op::Conv>();
  for (int axis = 0; axis < images.rank(); ++axis) {
    const Dim& before = pad->before[permutation[axis]];
    const Dim& after = pad->after[permutation[axis]];
    if (before == 0 && after == 0) continue;
    // What a crop removes must not come back in place of the Conv's own zeros.
    if (axis < 2 || before.range().min < 0 || after.range().min < 0) return {};
    conv.before[axis - 2] = conv.before[axis - 2] + before;
    conv.after[axis - 2] = conv.after[axis - 2] + after;
  }
  const Val unpadded = transpose(rewriter[padded[0].id()], permutation);
  add_sources(rewriter.builder(), padded.node());
  return rewriter.builder().add(std::move(conv), {unpadded, rewriter[node.inputs[1]]});
}

}  // namespace

std::optional<Graph> fold_pads(const Graph& graph) {
  if (!has_node<op::Pad>(graph) || !has_node<op::Conv>(graph)) return std::nullopt;
  return rewrite(graph, fold_pad);
}

}  // namespace castiron
