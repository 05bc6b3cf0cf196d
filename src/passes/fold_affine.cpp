#include <cmath>
#include <unordered_map>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/math.h"
#include "ir/recipe_math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace castiron {
namespace {

// A merged shift cancels against the scaled operand, and loses digits in proportion to its size. A float32
// sum of products has lost those already.
constexpr double kLargestShift = 1 << 8;
constexpr double kLargestShiftOfGemm = 1 << 16;
// Larger weights are not scaled if something else reads them, since they would then be stored twice.
constexpr int64_t kMostDuplicated = 1 << 16;

// x * scale + shift, where the shift is a sum of terms whose sizes add up to `reach`. Each is a float64 for
// all channels, or for each.
struct Affine {
  Recipe scale{scalar_tensor(1, DType::kF64)};
  Recipe shift{scalar_tensor(0, DType::kF64)};
  Recipe reach = shift;

  bool scales() const { return !stays_equal(scale, 1); }
  bool shifts() const { return !stays_equal(shift, 0); }

  // Follows this by `fn` with `constant` as operand number `side`.
  void append(Fn fn, const Recipe& constant, int side) {
    if (fn == Fn::kMul || fn == Fn::kDiv) {
      const Recipe factor = fn == Fn::kMul ? constant : number_like(constant, 1) / constant;
      scale = scale * factor;
      if (!stays_equal(reach, 0)) *this = {scale, shift * factor, reach * map(Fn::kAbs, factor)};
    } else if (fn == Fn::kSub && side == 0) {
      *this = {map(Fn::kNeg, scale), constant - shift, reach + map(Fn::kAbs, constant)};
    } else {
      *this = {scale, fn == Fn::kAdd ? shift + constant : shift - constant, reach + map(Fn::kAbs, constant)};
    }
  }
};

// `end` is `views` of an affine function of `root`.
struct Chain {
  Expr root;
  Expr weights;  // If the root is a GEMM that can take the scale.
  Expr end;
  int axis = -1;  // The root's axis of channels, or -1 while it does not matter.
  Affine function;
  std::vector<Expr> steps;
  std::vector<Expr> views;
};

// Where the view's operand has its axis `axis`, or -1 if it is split or merged.
int axis_after(Expr view, int axis) {
  if (axis < 0) return -1;
  const std::span<const Dim> before = view[0].shape();
  for (int i = 0; i < view.rank(); ++i) {
    if (view.is<op::Transpose>()
            ? view.as<op::Transpose>()->permutation[i] == axis
            : view.shape()[i] == before[axis] &&
                  product(std::span(view.shape()).subspan(i + 1)) == product(before.subspan(axis + 1))) {
      return i;
    }
  }
  return -1;
}

class ChainFinder {
 public:
  explicit ChainFinder(const Graph& graph) : graph_(graph), sole_users_(find_sole_users(graph)) {}

  // The longest chain that begins with `user`, which reads `root`.
  Chain follow(Expr root, const Node* user) const {
    Chain chain{root, weights_of(root, user), root};
    if (chain.weights) chain.axis = root.is<op::Conv>() ? 1 : root.rank() - 1;
    int axis = chain.axis;
    size_t used_views = 0;
    for (Expr x = root; user != nullptr && user->outputs.size() == 1; user = sole_users_[x.id()]) {
      const Expr next(graph_, user->outputs[0]);
      if (chain.weights && next.is<op::Transpose, op::Reshape>() && count_of(chain.views) < kMostSteps) {
        chain.views.push_back(next);
        axis = axis_after(next, axis);
      } else if (append(chain, next, x, axis)) {
        used_views = chain.views.size();
      } else {
        break;
      }
      x = next;
    }
    chain.views.resize(used_views);
    return chain;
  }

 private:
  Expr weights_of(Expr root, const Node* user) const {
    if (!root.is<op::Conv, op::MatMul>() || sole_users_[root.id()] != user) return {};
    const Expr weights = skip_broadcasts(root[1]);
    const int channels = root.is<op::Conv>() ? 0 : root.rank() - 1;
    if (!is_literal(weights) || weights.shape()[channels] != root[1].shape()[channels]) return {};
    if (weight_of(weights).blocks() || weights.dtype() != root.dtype()) return {};
    const bool is_small = product(weights.shape()).value() <= kMostDuplicated;
    for (Expr x = root[1]; !is_small; x = x[0]) {
      if (sole_users_[x.id()] == nullptr) return {};
      if (x.is<op::Constant>()) break;
    }
    return weights;
  }

  // `axis` is where `x` has the chain's channels.
  static bool append(Chain& chain, Expr step, Expr x, int& axis) {
    if (!step.is(Fn::kAdd) && !step.is(Fn::kSub) && !step.is(Fn::kMul) && !step.is(Fn::kDiv)) return false;
    const int side = step[0] == x ? 1 : 0;
    const Expr constant = skip_broadcasts(step[side]);
    if (!is_literal(constant) || (step.is(Fn::kDiv) && side == 0) || contains(constant.shape(), 0))
      return false;
    const Shape& shape = constant.shape();
    if (const Dim size = product(shape); size != 1) {
      const auto along = static_cast<int>(std::ranges::find(shape, size) - shape.begin());
      if (along == constant.rank() || (chain.axis >= 0 && along != axis)) return false;
      if (chain.axis < 0) chain.axis = axis = along;
    }
    const Recipe values = cast(recipe_of(constant), DType::kF64);
    chain.function.append(step.as<op::Map>()->fn, reshape(values, {values.size()}), side);
    chain.steps.push_back(step);
    chain.end = step;
    return true;
  }

  const Graph& graph_;
  std::vector<const Node*> sole_users_;
};

double largest_shift(const Chain& chain) {
  const bool is_integer_sum = chain.root.is(Fn::kCast) && chain.root[0].is<op::Conv, op::MatMul>() &&
                              !is_float(chain.root[0].dtype());
  return (chain.weights || is_integer_sum) && size_of(chain.root.dtype()) >= 4 ? kLargestShiftOfGemm
                                                                               : kLargestShift;
}

bool is_worth_merging(const Chain& chain, bool is_exact) {
  if (chain.steps.empty()) return false;
  const Affine& function = chain.function;
  const int remaining = (function.scales() && !chain.weights ? 1 : 0) + (function.shifts() ? 1 : 0);
  if (count_of(chain.steps) <= remaining && chain.views.empty()) return false;
  if (!chain.weights && (is_exact || size_of(chain.root.dtype()) < 4)) return false;
  return holds_for_all(function.reach, [&](double reach) { return reach <= largest_shift(chain); }) &&
         holds_for_all(function.scale,
                       [](double scale) { return scale == 0 || std::isnormal(static_cast<float>(scale)); });
}

// A part of the chain's function, along `axis` of a tensor of the root's rank.
Recipe per_channel(const Chain& chain, const Recipe& part, int axis, DType dtype) {
  std::vector<int64_t> shape(chain.root.rank(), 1);
  if (part.size() > 1) shape[axis] = part.size();
  return reshape(cast(part, dtype), shape);
}

bool has_overflowed(const Tensor& weights) {
  const auto is_infinite = [](Half each) { return std::isinf(static_cast<float>(each)); };
  return weights.dtype() == DType::kF16 && std::ranges::any_of(weights.values<Half>(), is_infinite);
}

Val scaled_gemm(Rewriter& rewriter, const Chain& chain) {
  Builder& builder = rewriter.builder();
  const Expr root = chain.root;
  const DType wide = register_type(root.dtype());
  const Recipe scale =
      per_channel(chain, chain.function.scale, root.is<op::Conv>() ? 0 : root.rank() - 1, wide);
  const Weight weights(cast(cast(recipe_of(chain.weights), wide) * scale, root.dtype()),
                       weight_of(chain.weights).name());
  if (has_overflowed(weights.current_elements())) return {};
  const Val whole = broadcast_unchecked(builder.constant(weights), root[1].shape());
  return builder.add(root.node().op, {rewriter[root[0].id()], whole});
}

Val merge(Rewriter& rewriter, const Chain& chain) {
  Builder& builder = rewriter.builder();
  const Expr root = chain.root;
  builder.set_sources(chain.weights ? root.node().sources : Sources());
  for (const Expr step : chain.steps) add_sources(builder, step.node());
  const auto constant = [&](const Recipe& part) {
    return broadcast_unchecked(builder.constant(Weight(per_channel(chain, part, chain.axis, root.dtype()))),
                               root.shape());
  };
  const Affine& function = chain.function;
  Val x = rewriter[root.id()];
  if (function.scales()) x = chain.weights ? scaled_gemm(rewriter, chain) : x * constant(function.scale);
  if (!x) return {};
  if (function.shifts()) x = x + constant(keep_within(function.shift, function.reach, largest_shift(chain)));
  for (const Expr view : chain.views) x = builder.add(view.node().op, {x});
  return x;
}

}  // namespace

std::optional<Graph> fold_affine(const Graph& graph) {
  const ChainFinder finder(graph);
  const std::vector<bool> exact = find_exact_values(graph);
  std::vector<bool> is_taken(graph.values.size());
  std::unordered_map<ValueId, Chain> chains;
  for (const Node& node : graph.nodes) {
    if (!node.is<op::Map, op::Transpose, op::Reshape>() || is_taken[node.outputs[0]]) continue;
    const Expr first(graph, node.outputs[0]);
    const Expr root = first[node.inputs.size() == 2 && is_literal(skip_broadcasts(first[0])) ? 1 : 0];
    if (!is_float(root.dtype())) continue;
    Chain chain = finder.follow(root, &node);
    for (const Expr step : chain.steps) is_taken[step.id()] = true;
    if (is_worth_merging(chain, exact[chain.end.id()])) chains.emplace(chain.end.id(), std::move(chain));
  }
  if (chains.empty()) return std::nullopt;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto found = node.is<op::Map>() ? chains.find(node.outputs[0]) : chains.end();
    return found != chains.end() ? merge(rewriter, found->second) : Val();
  });
}

}  // namespace castiron
