#include "frontends/lowerings/forest.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/limits.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

void check_node(const Forest& forest, int64_t node) {
  if (node < 0 || node >= std::ssize(forest.nodes)) fail_invalid("its trees refer to a node that they lack");
}

// The most decisions on the way to a leaf. A node is visited once all that lead to it have been.
int64_t depth_of(const Forest& forest) {
  std::vector<int64_t> awaited(forest.nodes.size());
  const auto for_each_child = [&](int64_t node, const auto& visit) {
    const std::array<int64_t, 4>& next = forest.nodes[node].next;
    if (std::ranges::count(next, node) < std::ssize(next)) std::ranges::for_each(next, visit);
  };
  std::vector<int64_t> level;
  for (int64_t node = 0; node < std::ssize(awaited); ++node) {
    for_each_child(node, [&](int64_t child) {
      check_node(forest, child);
      ++awaited[child];
    });
  }
  for (int64_t node = 0; node < std::ssize(awaited); ++node) {
    if (awaited[node] == 0) level.push_back(node);
  }
  int64_t levels = 0;
  for (; !level.empty(); ++levels) {
    for (const int64_t node : std::exchange(level, {})) {
      for_each_child(node, [&](int64_t child) {
        if (--awaited[child] == 0) level.push_back(child);
      });
    }
  }
  if (std::ranges::any_of(awaited, [](int64_t count) { return count > 0; }))
    fail_invalid("a tree has a cycle");
  return std::max<int64_t>(levels - 1, 0);
}

// [rows, trees]. All rows go down all trees at once, a level in each iteration.
Val find_leaves(const Forest& forest, Val x) {
  Builder& builder = x.builder();
  std::vector<int64_t> features;
  std::vector<double> thresholds;
  std::vector<int64_t> next;
  for (const TreeNode& node : forest.nodes) {
    features.push_back(node.feature);
    thresholds.push_back(node.threshold);
    next.insert(next.end(), node.next.begin(), node.next.end());
  }
  for (const int64_t feature : {std::ranges::min(features), std::ranges::max(features)}) {
    builder.require(is_less(-1, feature) * is_less(feature, x.dim(1)),
                    "its trees read feature {}, but a row has {}", {feature, x.dim(1)});
  }
  for (const int64_t root : forest.roots) check_node(forest, root);
  const int64_t count = std::ssize(forest.nodes);
  const Val roots = builder.constant(tensor_of_ints(forest.roots, {std::ssize(forest.roots)}, DType::kI32));

  LoopBuilder loop(builder, builder.dim_value(depth_of(forest)), {});
  Builder& body = loop.body().builder();
  const Val node = loop.carry(broadcast_to(roots, {x.dim(0), roots.dim(0)}));
  const Val feature = gather(body.constant(tensor_of_ints(features, {count}, DType::kI32)), {node}, 0, false);
  const Val value = gather(loop.body().capture(x), {iota(body, x.dim(0), 0, 2), feature}, 0, false);
  const Val threshold =
      gather(body.constant(tensor_of_doubles(thresholds, {count}, x.dtype())), {node}, 0, false);
  const Val outcome =
      select(map(Fn::kIsNan, value), 3,
             cast(less_equal(threshold, value), DType::kI32) + cast(less(threshold, value), DType::kI32));
  const Val child =
      gather(body.constant(tensor_of_ints(next, {count, 4}, DType::kI32)), {node, outcome}, 0, false);
  return loop.finish({}, {child}, {}).carried[0];
}

}  // namespace

Val predict(const Forest& forest, Val x, Fn combine) {
  const int64_t count = std::ssize(forest.nodes);
  if (count == 0 || forest.targets < 1 || forest.targets > limits::kParts)
    fail_invalid("it has {} nodes for {} targets", count, forest.targets);
  if (static_cast<double>(count * forest.targets) > limits::kFoldedProducts)
    fail_unsupported("{} nodes for {} targets are too many; train fewer or smaller trees", count,
                     forest.targets);
  const double no_vote = to_doubles(identity_of(combine, DType::kF64))[0];
  std::vector<double> table(count * forest.targets, no_vote);
  for (const Vote& vote : forest.votes) {
    check_node(forest, vote.leaf);
    if (vote.target < 0 || vote.target >= forest.targets)
      fail_invalid("a leaf votes for target {} of {}", vote.target, forest.targets);
    double& entry = table[vote.leaf * forest.targets + vote.target];
    apply_elements(combine, DType::kF64, &entry, &vote.weight, &entry, 1);
  }
  const Val votes = x.builder().constant(tensor_of_doubles(table, {count, forest.targets}, x.dtype()));
  const Val combined = squeeze(reduce(combine, gather(votes, {find_leaves(forest, x)}, 0, false), {1}), 1);
  return combine == Fn::kAdd ? combined : select(equal(combined, no_vote), 0, combined);
}

}  // namespace castiron
