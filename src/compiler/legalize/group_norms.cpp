#include "compiler/legalize/group_norms.h"

#include <algorithm>
#include <array>

#include "base/numeric.h"
#include "fusion/layout.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"

namespace castiron {
namespace {

// The operand of a norm, with the order of its axes in memory and those that the statistics span.
struct Normalized {
  Val x;
  Order order;
  std::vector<int> axes;
};

// Exporters merge a group's channels with the pixels, which no channels-last tensor can do in place. This
// gives the tensor under that Reshape as [n, groups, channels of a group, pixels...].
std::optional<Normalized> with_pixels_apart(const Normalized& merged, const Order& source_order) {
  const Val source = merged.x.operand(0);
  if (source.rank() < 3 || merged.x.rank() < 3 || merged.axes != axis_range(2, merged.x.rank()) ||
      source.dim(0) != merged.x.dim(0) || !source.dim(1).is_constant() || !merged.x.dim(1).is_constant() ||
      floor_mod(source.dim(1), merged.x.dim(1)) != 0 || merged.x.dim(1) == 0)
    return std::nullopt;
  Shape shape = source.shape();
  shape[1] = floor_div(shape[1], merged.x.dim(1));
  shape.insert(shape.begin() + 1, merged.x.dim(1));
  Order order;
  for (const int axis : source_order) {
    if (axis == 1) order.push_back(1);
    order.push_back(axis == 0 ? 0 : axis + 1);
  }
  return Normalized{reshape_unchecked(source, shape), order, axis_range(2, count_of(shape))};
}

// The extents [images, pixels, groups, channels of a group] in memory order, if the axes form such runs.
std::optional<std::array<Dim, 4>> runs_of(const Normalized& norm) {
  // A contiguous row of this length is too long for one block's registers.
  constexpr int64_t kLongRow = 32768;
  constexpr int64_t kRowChannels = 64;
  constexpr int64_t kFewestPixels = 16;
  std::array<Dim, 4> runs{1, 1, 1, 1};
  int run = 0;
  for (const int axis : norm.order) {
    if (norm.x.dim(axis) == 1) continue;
    if (contains(norm.axes, axis) != (run % 2 == 1)) ++run;
    if (run == count_of(runs)) return std::nullopt;
    runs.at(run) = runs.at(run) * norm.x.dim(axis);
  }
  auto& [images, pixels, groups, members] = runs;
  if (run == 1 && pixels.opt() >= kLongRow && surely_multiple(pixels, kRowChannels)) {
    pixels = floor_div(pixels, kRowChannels);
    members = kRowChannels;
  }
  const Dim channels = groups * members;
  const bool suits = channels.is_constant() && channels.value() > 1 && pixels.range().max >= kFewestPixels;
  return suits ? std::optional(runs) : std::nullopt;
}

Val split_norm(Rewriter& rewriter, const Node& node, const std::vector<Order>& orders) {
  const auto* attributes = node.as_composite<op::Normalize>();
  if (attributes == nullptr || !attributes->centered) return {};
  const Val x = rewriter[node.inputs[0]];
  if (register_type(x.dtype()) != DType::kF32) return {};
  Normalized norm{x, orders[node.inputs[0]], attributes->axes};
  const Node& producer = rewriter.source().producer(node.inputs[0]);
  if (producer.is<op::Reshape>() && !std::ranges::is_sorted(orders[producer.inputs[0]]))
    norm = with_pixels_apart(norm, orders[producer.inputs[0]]).value_or(norm);
  const std::optional<std::array<Dim, 4>> runs = runs_of(norm);
  if (!runs) return {};

  const auto& [images, pixels, groups, members] = *runs;
  const Val in_order = transpose(norm.x, norm.order);
  const Val rows = cast(reshape_unchecked(in_order, {images, pixels, groups * members}), DType::kF32);
  const Val statistics = moments(rows, {groups.value(), attributes->epsilon});
  const auto statistic = [&](int which) { return squeeze(slice(statistics, 0, which, 1), 0); };
  const Val y = cast((rows - statistic(0)) * statistic(1), x.dtype());
  Order back(norm.order.size());
  for (int place = 0; place < count_of(back); ++place) back[norm.order[place]] = place;
  return reshape_unchecked(transpose(reshape_unchecked(y, in_order.shape()), back), x.shape());
}

}  // namespace

std::optional<Graph> split_group_norms(const Graph& graph) {
  const auto is_norm = [](const Node& node) { return node.as_composite<op::Normalize>() != nullptr; };
  if (std::ranges::none_of(graph.nodes, is_norm)) return std::nullopt;
  const std::vector<Order> orders = assign_layouts(graph);
  bool changed = false;
  Graph result = rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const Val split = split_norm(rewriter, node, orders);
    changed = changed || split;
    return split;
  });
  return changed ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace castiron
