// The three tree ensembles of ai.onnx.ml, whose attributes are parallel lists with an entry for each node or
// vote.
#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/forest.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/ml/scores.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

/// For a feature below, at and above the threshold, and for NaN: whether the node's test holds.
struct Comparison {
  std::string_view name;
  std::array<bool, 4> holds;
};

// In the order of TreeEnsemble's numbers, after which comes the test for membership.
constexpr auto kComparisons = std::to_array<Comparison>({
    {"BRANCH_LEQ", {true, true, false, false}},
    {"BRANCH_LT", {true, false, false, false}},
    {"BRANCH_GTE", {false, true, true, false}},
    {"BRANCH_GT", {false, false, true, false}},
    {"BRANCH_EQ", {false, true, false, false}},
    {"BRANCH_NEQ", {true, false, true, true}},
});

struct Sides {
  int64_t if_true, if_false;
  bool missing_is_true;

  std::array<int64_t, 4> next(std::array<bool, 4> holds) const {
    holds[3] = holds[3] || missing_is_true;
    std::array<int64_t, 4> nodes{};
    std::ranges::transform(holds, nodes.begin(), [&](bool is_true) { return is_true ? if_true : if_false; });
    return nodes;
  }
};

TreeNode leaf_at(int64_t position) { return {.next = {position, position, position, position}}; }

template <class T>
std::vector<T> of_length(std::vector<T> values, size_t length, std::string_view name) {
  if (values.size() != length) fail_invalid("it has {} {} where {} are needed", values.size(), name, length);
  return values;
}

std::vector<int64_t> integer_list(const Call& call, const std::string& name, size_t length) {
  return of_length(call.integers(name), length, name);
}

Tensor tensor_attribute(const Call& call, const std::string& name) {
  return call.builder().compute(call.constant(name).tensor);
}

// Doubles are in an attribute of their own.
std::vector<double> real_list(const Call& call, const std::string& name) {
  return call.has(name + "_as_tensor") ? to_doubles(tensor_attribute(call, name + "_as_tensor"))
                                       : call.reals(name);
}

std::vector<int64_t> missing_is_true(const Call& call, size_t length) {
  std::vector<int64_t> flags = call.integers("nodes_missing_value_tracks_true");
  flags.resize(length);
  return flags;
}

// The older two name a node by its tree and its number. `votes` is the prefix of the leaves' attributes.
Forest read_numbered_trees(const Call& call, const std::string& votes, int64_t targets) {
  const std::vector<int64_t> trees = call.integers("nodes_treeids");
  const size_t count = trees.size();
  const std::vector<int64_t> numbers = integer_list(call, "nodes_nodeids", count);
  Forest forest{.targets = targets};
  std::map<std::pair<int64_t, int64_t>, int64_t> positions;
  for (size_t i = 0; i < count; ++i) {
    positions.emplace(std::pair(trees[i], numbers[i]), i);
    if (i == 0 || trees[i] != trees[i - 1]) forest.roots.push_back(static_cast<int64_t>(i));
  }
  const auto position = [&](int64_t tree, int64_t number) {
    const auto found = positions.find({tree, number});
    if (found == positions.end()) fail_invalid("tree {} has no node {}", tree, number);
    return found->second;
  };
  const std::vector<std::string> modes = of_length(call.texts("nodes_modes"), count, "nodes_modes");
  const std::vector<int64_t> features = integer_list(call, "nodes_featureids", count);
  const std::vector<double> thresholds = of_length(real_list(call, "nodes_values"), count, "nodes_values");
  const std::vector<int64_t> if_true = integer_list(call, "nodes_truenodeids", count);
  const std::vector<int64_t> if_false = integer_list(call, "nodes_falsenodeids", count);
  const std::vector<int64_t> missing = missing_is_true(call, count);
  for (size_t i = 0; i < count; ++i) {
    TreeNode& node = forest.nodes.emplace_back(leaf_at(static_cast<int64_t>(i)));
    if (modes[i] == "LEAF") continue;
    const auto* test = std::ranges::find(kComparisons, modes[i], &Comparison::name);
    if (test == kComparisons.end()) fail_invalid("the node mode '{}' is unknown", modes[i]);
    const Sides sides{position(trees[i], if_true[i]), position(trees[i], if_false[i]), missing[i] != 0};
    node = {features[i], thresholds[i], sides.next(test->holds)};
  }
  const std::vector<double> weights = real_list(call, votes + "_weights");
  const std::vector<int64_t> of_trees = integer_list(call, votes + "_treeids", weights.size());
  const std::vector<int64_t> of_nodes = integer_list(call, votes + "_nodeids", weights.size());
  const std::vector<int64_t> of_targets = integer_list(call, votes + "_ids", weights.size());
  for (size_t i = 0; i < weights.size(); ++i)
    forest.votes.push_back({position(of_trees[i], of_nodes[i]), of_targets[i], weights[i]});
  return forest;
}

// The test for membership of a sorted set, as a binary search. It adds the nodes below its own.
TreeNode search_node(Forest& forest, int64_t feature, std::span<const double> members, const Sides& sides) {
  if (members.empty()) return {feature, 0, sides.next({})};
  const size_t middle = members.size() / 2;
  TreeNode node{feature, members[middle], sides.next({false, true, false, false})};
  for (const auto& [outcome, rest] :
       {std::pair(0, members.first(middle)), std::pair(2, members.subspan(middle + 1))}) {
    if (rest.empty()) continue;
    const TreeNode below = search_node(forest, feature, rest, sides);
    node.next.at(outcome) = std::ssize(forest.nodes);
    forest.nodes.push_back(below);
  }
  return node;
}

// TreeEnsemble lists the leaves apart. Here they follow the other nodes.
Forest read_indexed_trees(const Call& call) {
  const std::vector<int64_t> modes = to_ints(tensor_attribute(call, "nodes_modes"));
  const size_t count = modes.size();
  const std::vector<double> weights = to_doubles(tensor_attribute(call, "leaf_weights"));
  const std::vector<int64_t> targets = integer_list(call, "leaf_targetids", weights.size());
  Forest forest{std::vector<TreeNode>(count), call.integers("tree_roots"), {}, call.integer("n_targets")};
  for (size_t i = 0; i < weights.size(); ++i) {
    forest.votes.push_back({std::ssize(forest.nodes), targets[i], weights[i]});
    forest.nodes.push_back(leaf_at(forest.votes.back().leaf));
  }
  const auto children = [&](const std::string& side) {
    std::vector<int64_t> nodes = integer_list(call, "nodes_" + side + "nodeids", count);
    const std::vector<int64_t> are_leaves = integer_list(call, "nodes_" + side + "leafs", count);
    for (size_t i = 0; i < count; ++i) {
      if (nodes[i] < 0 || nodes[i] >= (are_leaves[i] != 0 ? std::ssize(weights) : std::ssize(modes)))
        fail_invalid("its trees refer to a node that they lack");
      if (are_leaves[i] != 0) nodes[i] += std::ssize(modes);
    }
    return nodes;
  };
  const std::vector<int64_t> if_true = children("true");
  const std::vector<int64_t> if_false = children("false");
  const std::vector<int64_t> features = integer_list(call, "nodes_featureids", count);
  const std::vector<double> thresholds =
      of_length(to_doubles(tensor_attribute(call, "nodes_splits")), count, "nodes_splits");
  const std::vector<int64_t> missing = missing_is_true(call, count);
  // The sets follow each other, and each ends in a NaN.
  std::vector<double> sets = call.has("membership_values")
                                 ? to_doubles(tensor_attribute(call, "membership_values"))
                                 : std::vector<double>();
  auto set = sets.begin();
  for (size_t i = 0; i < count; ++i) {
    const Sides sides{if_true[i], if_false[i], missing[i] != 0};
    if (modes[i] < 0 || modes[i] > std::ssize(kComparisons))
      fail_invalid("the node mode {} is unknown", modes[i]);
    if (modes[i] < std::ssize(kComparisons)) {
      forest.nodes[i] = {features[i], thresholds[i], sides.next(kComparisons.at(modes[i]).holds)};
      continue;
    }
    const auto end = std::find_if(set, sets.end(), [](double member) { return std::isnan(member); });
    std::sort(set, end);
    const TreeNode search = search_node(forest, features[i], {set, end}, sides);
    forest.nodes[i] = search;
    set = end == sets.end() ? end : end + 1;
  }
  return forest;
}

/// In the order of TreeEnsemble's numbers.
enum Aggregate : uint8_t { kAverage, kSum, kLeast, kMost };

Val aggregated(const Forest& forest, Val rows, int64_t aggregate) {
  if (aggregate < kAverage || aggregate > kMost)
    fail_invalid("the aggregate_function {} is unknown", aggregate);
  const Val y = predict(forest, rows,
                        aggregate == kLeast  ? Fn::kMin
                        : aggregate == kMost ? Fn::kMax
                                             : Fn::kAdd);
  return aggregate == kAverage ? y / static_cast<double>(forest.roots.size()) : y;
}

Val rows_for_thresholds(const Call& call) {
  return call.has("nodes_values_as_tensor")
             ? cast(read_rows(call), call.constant("nodes_values_as_tensor").tensor.dtype())
             : read_rows(call);
}

Val plus_base(Val scores, const std::vector<double>& base) {
  if (base.empty()) return scores;
  return scores + scores.builder().constant(tensor_of_doubles(base, {std::ssize(base)}, scores.dtype()));
}

Val tree_ensemble(const Call& call) {
  const int64_t transform = call.integer("post_transform", 0);
  if (transform < 0 || transform > static_cast<int64_t>(PostTransform::kProbit))
    fail_invalid("the post_transform {} is unknown", transform);
  const Val y =
      aggregated(read_indexed_trees(call), read_rows(call), call.integer("aggregate_function", kSum));
  return cast(transformed(y, static_cast<PostTransform>(transform)), call[0].dtype());
}

Val tree_regressor(const Call& call) {
  const int chosen = call.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const Val y = aggregated(read_numbered_trees(call, "target", call.integer("n_targets")),
                           rows_for_thresholds(call), std::array{kSum, kAverage, kLeast, kMost}.at(chosen));
  return cast(transformed(plus_base(y, real_list(call, "base_values")), read_post_transform(call)),
              DType::kF32);
}

Items tree_classifier(const Call& call) {
  const Classes classes(call, "classlabels_int64s");
  Forest forest = read_numbered_trees(call, "class", classes.count());
  const PostTransform transform = read_post_transform(call);
  std::vector<double> base = real_list(call, "base_values");
  const auto is_as_first = [&](const Vote& vote) { return vote.target == forest.votes[0].target; };
  if (classes.count() != 2 || !std::ranges::all_of(forest.votes, is_as_first)) {
    const Val scores = plus_base(aggregated(forest, rows_for_thresholds(call), kSum), base);
    return {classes.best(scores), cast(transformed(scores, transform), DType::kF32)};
  }
  // All leaves vote for one column, which is the second class's score: a forest's probability, or a boosted
  // margin.
  forest.targets = 1;
  for (Vote& vote : forest.votes) vote.target = 0;
  base.resize(std::min<size_t>(base.size(), 1));
  const Val score = cast(plus_base(aggregated(forest, rows_for_thresholds(call), kSum), base), DType::kF32);
  const bool is_probability =
      transform == PostTransform::kNone &&
      std::ranges::all_of(forest.votes, [](const Vote& vote) { return vote.weight >= 0; });
  if (is_probability) return {classes.at(less(0.5, score)), concat({1 - score, score}, 1)};
  return {classes.at(less(0, score)), transformed(concat({-score, score}, 1), transform)};
}

}  // namespace

Operators ml_tree_operators() {
  return {
      {"TreeEnsemble", tree_ensemble},
      {"TreeEnsembleClassifier", tree_classifier, "Labels that are strings cannot be an output."},
      {"TreeEnsembleRegressor", tree_regressor},
  };
}

}  // namespace castiron::onnx
