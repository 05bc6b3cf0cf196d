#include "frontends/lowerings/known_extents.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace castiron {
namespace {

// Each of `positive` must be above 0 in a run.
KnownExtent extent_allowed_by(const Shape& positive, const Dim& extent) {
  constexpr int64_t kLargestLeast = 1 << 20;
  const auto fails_within = [&](const Dim& dim, int64_t first, int64_t last) {
    const Symbol part{extent.symbol()->id, extent.symbol()->name, first, last, first};
    return dim.substitute(extent, Dim(part)).range().max <= 0;
  };
  KnownExtent known;
  for (const Dim& dim : positive) {
    if (!dim.depends_on(extent.symbol()->id) || !fails_within(dim, 0, 0)) continue;
    const auto extents = std::views::iota(int64_t{1}, kLargestLeast + 1);
    const auto fails_up_to = [&](int64_t last) { return last < kLargestLeast && fails_within(dim, 0, last); };
    const int64_t first = *std::ranges::partition_point(extents, fails_up_to);
    if (first == kLargestLeast) continue;
    // A check that large extents fail too, such as one for equality, is left to give its own message.
    known.least = std::max(known.least, fails_within(dim, kLargestLeast, kUnbounded) ? 1 : first);
    if (fails_within(dim, first + 1, kUnbounded)) known.only = first;
  }
  return known;
}

}  // namespace

KnownExtents find_known_extents(const Graph& graph) {
  Shape positive;
  for (const Node& node : graph.nodes) {
    if (const auto* check = node.as<op::Require>()) positive.push_back(check->condition);
    if (!node.is<op::Conv>()) continue;
    const Shape& image = graph.type(node.inputs[0]).shape;
    positive.insert(positive.end(), image.begin() + 2, image.end());
  }
  // A model repeats the same few checks in each layer.
  std::ranges::sort(positive, {}, &Dim::hash);
  positive.erase(std::ranges::unique(positive).begin(), positive.end());
  KnownExtents known;
  std::set<int> seen;
  for (const ValueId input : graph.inputs) {
    for (const Dim& extent : graph.type(input).shape) {
      if (extent.range().min > 0 || extent.range().max < kUnbounded ||
          !seen.insert(extent.symbol()->id).second)
        continue;
      const KnownExtent own = extent_allowed_by(positive, extent);
      KnownExtent& of_name = known.emplace(extent.symbol()->name, own).first->second;
      of_name = {std::min(of_name.least, own.least), std::min(of_name.only, own.only)};
    }
  }
  std::erase_if(known, [](const auto& entry) { return entry.second.least == 0; });
  return known;
}

}  // namespace castiron
