// Exporters order and group GELU's arithmetic in many ways, so it is compared as a polynomial.
#include <array>
#include <cmath>
#include <numbers>
#include <unordered_map>

#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace castiron {
namespace {

// Element i + kGate * j is the coefficient of x^i * gate^j.
constexpr int kGate = 4;
using Polynomial = std::array<double, 2 * kGate>;

// GELU is x / 2 * (1 + sign * gate), where the gate is erf or tanh of an odd polynomial of x.
struct Gate {
  Expr x;
  Expr value;
  double sign = 1;
};

std::optional<WithConstant> as_multiple(Expr x) {
  return x.is(Fn::kNeg) ? WithConstant{x[0], -1} : as_scaled(x);
}

std::optional<Polynomial> multiply(const Polynomial& a, const Polynomial& b) {
  Polynomial result{};
  for (int i = 0; i < 2 * kGate; ++i) {
    for (int j = 0; j < 2 * kGate; ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i % kGate + j % kGate >= kGate || i + j >= 2 * kGate) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

std::optional<Polynomial> expand(Expr root, const Gate& gate, int depth = kMostSteps) {
  if (root == gate.x) return Polynomial{0, 1};
  if (root == gate.value) return Polynomial{0, 0, 0, 0, 1};
  if (const auto constant = uniform_value(root)) return Polynomial{*constant};
  const auto scaled = as_multiple(root);
  if (depth == 0 || !(scaled || root.is(Fn::kAdd) || root.is(Fn::kSub) || root.is(Fn::kMul)))
    return std::nullopt;
  auto a = expand(scaled ? scaled->operand : root[0], gate, depth - 1);
  if (!a) return std::nullopt;
  const auto b = scaled ? Polynomial{scaled->constant} : expand(root[1], gate, depth - 1);
  if (!b) return std::nullopt;
  if (scaled || root.is(Fn::kMul)) return multiply(*a, *b);
  for (int i = 0; i < 2 * kGate; ++i) (*a)[i] += root.is(Fn::kAdd) ? (*b)[i] : -(*b)[i];
  return a;
}

// Whether `actual` is `expected` as a model of `dtype` may spell it.
bool is_near(double actual, double expected, DType dtype) {
  const double tolerance = dtype == DType::kBF16  ? 1.2e-2
                           : dtype == DType::kF16 ? 1.5e-3
                           : dtype == DType::kF32 ? 4e-6
                                                  : 1e-14;
  return std::abs(actual - expected) <= tolerance * std::abs(expected);
}

bool expands_to(Expr root, const Gate& gate, const Polynomial& expected) {
  const std::optional<Polynomial> actual = expand(root, gate);
  return actual && std::ranges::equal(*actual, expected,
                                      [&](double a, double b) { return is_near(a, b, root.dtype()); });
}

std::optional<Gate> match_gate(Expr value) {
  const double linear = value.is(Fn::kErf) ? 1 / std::numbers::sqrt2 : std::sqrt(2 / std::numbers::pi);
  const double cubic = value.is(Fn::kErf) ? 0 : 0.044715 * linear;
  // Every path up from the argument that avoids the constants leads to x.
  Expr x = value[0];
  for (int step = 0; step < kMostSteps && x.is<op::Map>(); ++step) {
    x = x.node().inputs.size() == 2 && uniform_value(x[0]) ? x[1] : x[0];
    for (const double sign : {1, -1}) {
      const Gate gate{x, value, sign};
      // In -x / sqrt(2), it is x that the rest of the formula uses.
      if (expands_to(value[0], gate, {0, sign * linear, 0, sign * cubic})) {
        return x.is(Fn::kNeg) && sign > 0 ? Gate{x[0], value, -1} : gate;
      }
    }
  }
  return std::nullopt;
}

// The gates that `root` is at most `depth` steps of arithmetic away from.
void collect_gates(Expr root, int depth, std::vector<Expr>& gates) {
  if (root.is(Fn::kErf) || root.is(Fn::kTanh)) return gates.push_back(root);
  if (depth == 0 || !(root.is(Fn::kAdd) || root.is(Fn::kSub) || root.is(Fn::kMul) || root.is(Fn::kDiv)))
    return;
  collect_gates(root[0], depth - 1, gates);
  collect_gates(root[1], depth - 1, gates);
}

// `fn` of `x`, which may be negated first, and may multiply the result.
struct Activation {
  Fn fn = Fn::kSigmoid;
  Expr x;
  bool negates = false;
  bool multiplies = false;
};

std::optional<Activation> match_gelu(Expr root) {
  std::vector<Expr> candidates;
  collect_gates(root, 3, candidates);
  for (const Expr candidate : candidates) {
    const std::optional<Gate> gate = match_gate(candidate);
    if (gate && expands_to(root, *gate, {0, 0.5, 0, 0, 0, 0.5 * gate->sign}))
      return Activation{candidate.is(Fn::kErf) ? Fn::kGelu : Fn::kGeluTanh, gate->x};
  }
  return std::nullopt;
}

// 1 / (1 + exp(-x)), or x over the same.
std::optional<Activation> match_sigmoid(Expr root) {
  const auto sum = root.is(Fn::kDiv) ? as_shifted(root[1]) : std::nullopt;
  if (!sum || sum->constant != 1 || !sum->operand.is(Fn::kExp)) return std::nullopt;
  const Expr exponent = sum->operand[0];
  const auto scaled = as_multiple(exponent);
  const bool is_negated = scaled && scaled->constant == -1;
  const Expr x = is_negated ? scaled->operand : exponent;
  if (root[0] != x && uniform_value(root[0]) != 1) return std::nullopt;
  return Activation{Fn::kSigmoid, x, !is_negated, root[0] == x};
}

}  // namespace

std::optional<Graph> recognize_activations(const Graph& graph) {
  std::unordered_map<const Node*, Activation> found;
  for (const Node& node : graph.nodes) {
    if (!node.is<op::Map>() || node.inputs.size() != 2) continue;
    const Expr root(graph, node.outputs[0]);
    if (const auto gelu = match_gelu(root)) found.emplace(&node, *gelu);
    if (const auto sigmoid = match_sigmoid(root)) found.emplace(&node, *sigmoid);
  }
  if (found.empty()) return std::nullopt;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!found.contains(&node)) return Val();
    const Activation& activation = found.at(&node);
    add_sources(rewriter.builder(), {graph, node.outputs[0]}, {&activation.x, 1});
    const Val x = rewriter[activation.x.id()];
    const Val y = map(activation.fn, activation.negates ? -x : x);
    return activation.multiplies ? x * y : y;
  });
}

}  // namespace castiron
