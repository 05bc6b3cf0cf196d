#include "precision/bounds.h"

#include <algorithm>
#include <array>

#include "base/numeric.h"
#include "passes/match.h"

namespace castiron {
namespace {

Bounds hull(Bounds a, Bounds b) { return {std::min(a.lower, b.lower), std::max(a.upper, b.upper)}; }

Bounds times(Bounds a, Bounds b) {
  const auto corner = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [lower, upper] = std::minmax({corner(a.lower, b.lower), corner(a.lower, b.upper),
                                           corner(a.upper, b.lower), corner(a.upper, b.upper)});
  return {lower, upper};
}

Bounds of_map(Fn fn, Bounds a, Bounds b) {
  switch (fn) {
    case Fn::kCast: return a.lower >= 0 ? Bounds{0} : Bounds();
    case Fn::kAdd: return {a.lower + b.lower, a.upper + b.upper};
    case Fn::kSub: return {a.lower - b.upper, a.upper - b.lower};
    case Fn::kMul: return times(a, b);
    case Fn::kDiv: return b.lower >= 0 ? times(a, {1 / b.upper, 1 / std::abs(b.lower)}) : Bounds();
    case Fn::kMin: return {std::min(a.lower, b.lower), std::min(a.upper, b.upper)};
    case Fn::kMax: return {std::max(a.lower, b.lower), std::max(a.upper, b.upper)};
    case Fn::kSigmoid: return {0, 1};
    case Fn::kTanh: return {-1, 1};
    case Fn::kAbs:
    case Fn::kExp:
    case Fn::kSqrt: return {0};
    default: return {};
  }
}

Bounds of_node(const Graph& graph, const Node& node, const std::vector<Bounds>& known) {
  const Expr result(graph, node.outputs[0]);
  if (is_unsigned(result.dtype()) || result.dtype() == DType::kBool) return {0};
  if (node.inputs.empty()) {
    const std::optional<double> value = uniform_value(result);
    return value ? Bounds{*value, *value} : Bounds();
  }
  const Bounds first = known[node.inputs.front()];
  const Bounds last = known[node.inputs.back()];
  if (node.is_view() || node.is<op::Gather>()) return first;
  if (node.is_map(Fn::kSelect)) return hull(known[node.inputs[1]], last);
  if (is_float_cast(result)) return first;
  if (const auto* map = node.as<op::Map>()) return of_map(map->fn, first, last);
  // Max-pooling pads with a value that never wins.
  if (node.is<op::Pad>()) return last.upper == -HUGE_VAL ? first : hull(first, last);
  if (const auto* reduce = node.as<op::Reduce>()) {
    if (reduce->fn == Fn::kMin || reduce->fn == Fn::kMax) return first;
    return first.lower >= 0 ? Bounds{0} : Bounds();
  }
  if (!node.is<op::Concat>()) return {};
  Bounds all = first;
  for (const ValueId part : node.inputs) all = hull(all, known[part]);
  return all;
}

// Intervals lose sight of x * sigmoid(x) and its kin, so functions of one tensor are also tabulated.
class Curves {
 public:
  explicit Curves(const Graph& graph) : graph_(graph), curves_(graph.values.size()) {
    constexpr int kPerOctave = 32;
    for (int i = -8 * kPerOctave; i <= 20 * kPerOctave; ++i) {
      grid_.push_back(std::exp2(static_cast<float>(i) / kPerOctave));
      grid_.push_back(-grid_.back());
    }
  }

  // Takes the nodes in order.
  double lowest(const Node& node) {
    constexpr std::array kSmooth{Fn::kAdd,     Fn::kSub,  Fn::kMul,  Fn::kDiv,     Fn::kMin, Fn::kMax,
                                 Fn::kNeg,     Fn::kAbs,  Fn::kExp,  Fn::kExpm1,   Fn::kErf, Fn::kLog1p,
                                 Fn::kSigmoid, Fn::kTanh, Fn::kGelu, Fn::kGeluTanh};
    const auto* map = node.as<op::Map>();
    if (map == nullptr || !is_float(map->dtype) || !contains(kSmooth, map->fn)) return -HUGE_VAL;
    const Curve a = curve_of(node.inputs.front());
    const Curve b = curve_of(node.inputs.back());
    if ((b.root >= 0 && map->fn == Fn::kDiv) || (a.root >= 0 && b.root >= 0 && a.root != b.root))
      return -HUGE_VAL;
    Curve& curve = curves_[node.outputs[0]] = {std::max(a.root, b.root), grid_};
    apply_elements(map->fn, DType::kF32, a.points.data(), b.points.data(), curve.points.data(),
                   std::ssize(grid_));
    if (std::ranges::any_of(curve.points, [](float y) { return std::isnan(y); })) return -HUGE_VAL;
    // A curve that is still falling at an end of the grid has no bound.
    const float least = std::ranges::min(curve.points);
    return least == std::ranges::min(std::span(curve.points).first(grid_.size() / 2)) ? least : -HUGE_VAL;
  }

 private:
  struct Curve {
    ValueId root = -1;  // The tensor that it is a function of, if any.
    std::vector<float> points;
  };

  Curve curve_of(ValueId value) const {
    if (const std::optional<double> constant = uniform_value({graph_, value}))
      return {-1, std::vector(grid_.size(), static_cast<float>(*constant))};
    return curves_[value].points.empty() ? Curve{value, grid_} : curves_[value];
  }

  const Graph& graph_;
  std::vector<float> grid_;
  std::vector<Curve> curves_;
};

}  // namespace

std::vector<Bounds> find_bounds(const Graph& graph) {
  std::vector<Bounds> bounds(graph.values.size());
  Curves curves(graph);
  for (const Node& node : graph.nodes) {
    if (node.outputs.size() != 1) continue;
    Bounds own = of_node(graph, node, bounds);
    if (std::isnan(own.lower) || std::isnan(own.upper)) own = {};
    own.lower = std::max(own.lower, curves.lowest(node));
    bounds[node.outputs[0]] = own;
  }
  return bounds;
}

}  // namespace castiron
