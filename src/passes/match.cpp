#include "passes/match.h"

#include <cmath>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/evaluate.h"
#include "ir/recipe_of.h"

namespace castiron {
namespace {

template <class Predicate>
Expr skip_while(Expr x, Predicate skips) {
  for (int step = 0; step < kMostSteps && skips(x); ++step) x = x[0];
  return x;
}

bool is_discontinuous(const op::Map& map) {
  if (map.fn == Fn::kCast) return !is_float(map.dtype);
  const auto fns = {Fn::kFloor, Fn::kCeil, Fn::kRound,     Fn::kSign,   Fn::kRem,
                    Fn::kEqual, Fn::kLess, Fn::kLessEqual, Fn::kBitcast};
  return contains(fns, map.fn);
}

}  // namespace

bool has_map(const Graph& graph, std::initializer_list<Fn> fns) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.is<op::Map>() && contains(fns, node.as<op::Map>()->fn);
  });
}

bool is_float_cast(Expr x) {
  return x.is(Fn::kCast) && is_float(x.dtype()) && is_float(x[0].dtype()) && x[0].dtype() != DType::kF8;
}

Expr skip_broadcasts(Expr x) {
  return skip_while(x, [](Expr each) { return each.is<op::Broadcast>(); });
}

Expr skip_views(Expr x) {
  return skip_while(x, [](Expr each) { return each.node().is_view(); });
}

Expr skip_float_casts(Expr x) { return skip_while(x, is_float_cast); }

std::optional<double> uniform_value(Expr x) {
  const auto* constant = skip_views(x).as<op::Constant>();
  if (constant != nullptr && constant->weight.size() == 1 && constant->weight.is_refittable())
    constant->weight.recipe().fix();
  return fixed_uniform_value(x);
}

std::optional<double> fixed_uniform_value(Expr x) {
  const auto* constant = skip_views(x).as<op::Constant>();
  if (constant == nullptr || !constant->weight.is_uniform()) return std::nullopt;
  double value = 0;
  convert_elements(constant->weight.stored().data(), constant->weight.stored().dtype(), &value, DType::kF64,
                   1);
  return value;
}

bool is_literal(Expr x) {
  const auto is_fixed_view = [](Expr each) {
    const auto* slice = each.as<op::Slice>();
    return (each.is<op::Reshape, op::Transpose>() || (slice != nullptr && static_shape(slice->starts))) &&
           static_shape(each.shape());
  };
  return skip_while(x, is_fixed_view).is<op::Constant>();
}

const Weight& weight_of(Expr x) { return skip_views(x).as<op::Constant>()->weight; }

Recipe recipe_of(Expr x) { return recipe_of(x.graph(), x.id()); }

Tensor literal_of(Expr x) {
  const Recipe recipe = recipe_of(x);
  recipe.fix();
  return recipe.evaluate();
}

double rounded(double value, DType dtype) {
  return visit_dtype(dtype, [&]<class T>(T) { return convert<double>(convert<T>(value)); });
}

std::optional<WithConstant> as_shifted(Expr x) {
  for (int side = 0; side < 2 && x.is(Fn::kAdd); ++side) {
    if (const auto addend = uniform_value(x[side])) return WithConstant{x[1 - side], *addend};
  }
  return std::nullopt;
}

std::optional<WithConstant> as_scaled(Expr x) {
  if (!is_float(x.dtype())) return std::nullopt;
  for (int side = 0; side < 2 && x.is(Fn::kMul); ++side) {
    if (const auto factor = uniform_value(x[side])) return WithConstant{x[1 - side], *factor};
  }
  const auto divisor = x.is(Fn::kDiv) ? uniform_value(x[1]) : std::nullopt;
  return divisor ? std::optional(WithConstant{x[0], 1 / *divisor}) : std::nullopt;
}

Expr reduced_by(Expr x, Fn fn) { return x.is<op::Reduce>() && x.as<op::Reduce>()->fn == fn ? x[0] : Expr(); }

std::vector<bool> find_exact_values(const Graph& graph) {
  std::vector<bool> exact(graph.values.size());
  for (NodeId id = count_of(graph.nodes) - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    // The last bit of a long sum already depends on the kernel.
    if (node.is<op::MatMul, op::Conv, op::Composite>()) continue;
    const bool decides =
        node.is<op::If, op::Loop>() || (node.is<op::Map>() && is_discontinuous(*node.as<op::Map>()));
    if (decides || std::ranges::any_of(node.outputs, [&](ValueId output) { return exact[output]; })) {
      for (const ValueId input : node.inputs) exact[input] = true;
    }
  }
  return exact;
}

std::vector<const Node*> find_sole_users(const Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  std::vector<const Node*> users(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) users[input] = uses[input] == 1 ? &node : nullptr;
  }
  return users;
}

Val reshape_unchecked(Val x, const Shape& shape) {
  return Expr(x).shape() == shape ? x : x.builder().add(op::Reshape{shape}, {x});
}

Val broadcast_unchecked(Val x, const Shape& shape) {
  return Expr(x).shape() == shape ? x : x.builder().add(op::Broadcast{shape}, {x});
}

void add_sources(Builder& builder, const Node& node) {
  constexpr size_t kMostSources = 24;
  if (builder.sources().size() >= kMostSources) return;
  Sources sources = builder.sources();
  merge_sources(sources, node.sources);
  sources.resize(std::min(sources.size(), kMostSources));
  builder.set_sources(std::move(sources));
}

void add_sources(Builder& builder, Expr root, std::span<const Expr> leaves) {
  constexpr size_t kMostVisited = 64;
  std::vector<Expr> visited{root};
  for (size_t i = 0; i < std::min(visited.size(), kMostVisited); ++i) {
    const Expr x = visited[i];
    if (contains(leaves, x) || skip_views(x).node().inputs.empty()) continue;
    add_sources(builder, x.node());
    for (int operand = 0; operand < count_of(x.node().inputs); ++operand) {
      if (!contains(visited, x[operand])) visited.push_back(x[operand]);
    }
  }
}

}  // namespace castiron
