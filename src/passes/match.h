// What passes use to look at a graph.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "ir/builder.h"

namespace castiron {

/// No search follows a chain further than this, which keeps passes linear.
constexpr int kMostSteps = 8;

/// A value with its producer, or nothing. References into a Builder's graph last until a node is added.
class Expr {
 public:
  Expr() = default;
  Expr(const Graph& graph, ValueId id) : graph_(&graph), id_(id) {}
  Expr(Val value) : Expr(value.builder().graph(), value.id()) {}  // NOLINT(google-explicit-constructor)

  explicit operator bool() const { return graph_ != nullptr; }
  bool operator==(const Expr&) const = default;

  const Graph& graph() const { return *graph_; }
  ValueId id() const { return id_; }
  DType dtype() const { return graph_->type(id_).dtype; }
  const Shape& shape() const { return graph_->type(id_).shape; }
  int rank() const { return graph_->type(id_).rank(); }
  const Node& node() const { return graph_->producer(id_); }
  Expr operator[](int operand) const { return {*graph_, node().inputs.at(operand)}; }

  bool is(Fn fn) const { return node().is_map(fn); }
  template <class... T>
  bool is() const {
    return node().is<T...>();
  }
  template <class T>
  const T* as() const {
    return node().as<T>();
  }

 private:
  const Graph* graph_ = nullptr;
  ValueId id_ = 0;
};

template <class T>
bool has_node(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, &Node::is<T>);
}
bool has_map(const Graph& graph, std::initializer_list<Fn> fns);

/// One from float8 counts as dequantization instead.
bool is_float_cast(Expr x);
Expr skip_broadcasts(Expr x);
Expr skip_views(Expr x);
Expr skip_float_casts(Expr x);

/// The value of every element of `x`, if it is a view of a constant whose elements are equal.
/// Exporters store the numbers of a formula as weights, so this fixes a refittable weight of one element.
std::optional<double> uniform_value(Expr x);
/// The same for a rewrite that is not worth that. It gives none for any refittable weight.
std::optional<double> fixed_uniform_value(Expr x);

/// Whether `x` is a constant, or a view of one that has a static shape and repeats nothing.
bool is_literal(Expr x);
/// The elements of an `x` that is_literal().
Tensor literal_of(Expr x);
/// The same, for a pass that keeps weights refittable.
Recipe recipe_of(Expr x);
/// The weight that such an `x` is a view of.
const Weight& weight_of(Expr x);

/// `value` as a tensor of `dtype` holds it.
double rounded(double value, DType dtype);

/// An expression as a function of one operand and a uniform constant.
struct WithConstant {
  Expr operand;
  double constant = 0;
};
/// `x` as `operand + constant`.
std::optional<WithConstant> as_shifted(Expr x);
/// A float `x` as `operand * constant`, from a product or a quotient.
std::optional<WithConstant> as_scaled(Expr x);

/// The operand of `x` if that is a Reduce by `fn`, else nothing.
Expr reduced_by(Expr x, Fn fn);

/// For each value, whether its last bit may decide a rounding, a comparison or an index further on.
std::vector<bool> find_exact_values(const Graph& graph);

/// For each value, the node that reads it if that is its only use, else null.
std::vector<const Node*> find_sole_users(const Graph& graph);

/// Reshapes or broadcasts where the shapes are already known to fit, so that the run checks nothing more.
Val reshape_unchecked(Val x, const Shape& shape);
Val broadcast_unchecked(Val x, const Shape& shape);

/// Makes the nodes added from now on come from `node`'s sources as well, up to a limit.
void add_sources(Builder& builder, const Node& node);
/// The same for the nodes that compute `root` from `leaves`.
void add_sources(Builder& builder, Expr root, std::span<const Expr> leaves);

}  // namespace castiron
