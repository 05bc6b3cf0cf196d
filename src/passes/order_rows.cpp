// PyTorch's MultiheadAttention turns [batch, sequence] to [sequence, batch] before its first GEMM and back
// after its last. That would cost a copy of the first's operand, and keep the residual out of the last's
// epilogue.
#include <unordered_map>

#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/linear.h"
#include "passes/passes.h"

namespace castiron {
namespace {

bool moves_only_rows(Expr x) {
  return x.is<op::Transpose>() && x.rank() > 2 && x.as<op::Transpose>()->permutation.back() == x.rank() - 1;
}

// A GEMM whose operand or result is transposed, and the value that the rewrite replaces.
struct Move {
  Linear linear;
  Expr transposed;
  bool sinks = false;
};

class Planner {
 public:
  explicit Planner(const Graph& graph)
      : graph_(graph), sole_users_(find_sole_users(graph)), is_only_viewed_(graph.values.size(), true) {
    for (const Node& node : graph.nodes) {
      for (const ValueId input : node.inputs)
        is_only_viewed_[input] = is_only_viewed_[input] && node.is_view();
    }
    for (const Output& output : graph.outputs) is_only_viewed_[output.value] = false;
  }

  std::optional<Move> plan(const Node& node) const {
    const std::optional<Linear> linear = as_linear(graph_, node, sole_users_);
    if (!linear) return std::nullopt;
    const Expr rows = linear->gemm[0];
    if (!(rows.is<op::Reshape>() ? rows[0] : rows).is<op::Transpose>()) return std::nullopt;

    Expr next = sole_user(linear->result);
    if (next && next.is<op::Reshape>() && next.rank() > 0 &&
        next.shape().back() == linear->result.shape().back())
      next = sole_user(next);
    if (next && moves_only_rows(next) && !is_only_viewed_[next.id()]) return Move{*linear, next, false};
    if (moves_only_rows(rows) && is_only_viewed_[linear->result.id()]) return Move{*linear, rows, true};
    return std::nullopt;
  }

 private:
  Expr sole_user(Expr x) const {
    const Node* user = sole_users_[x.id()];
    return user != nullptr && user->is_view() ? Expr(graph_, user->outputs[0]) : Expr();
  }

  const Graph& graph_;
  std::vector<const Node*> sole_users_;
  std::vector<bool> is_only_viewed_;
};

Val apply(Rewriter& rewriter, const Move& move) {
  const Linear& linear = move.linear;
  const std::vector<int>& permutation = move.transposed.as<op::Transpose>()->permutation;
  Val rows = rewriter[(move.sinks ? move.transposed : linear.gemm)[0].id()];
  if (!move.sinks) {
    Shape shape = move.transposed[0].shape();
    shape.back() = rows.dim(-1);
    rows = transpose(reshape_unchecked(rows, shape), permutation);
  }
  rewriter.builder().set_sources(linear.gemm.node().sources);
  add_sources(rewriter.builder(), linear.result.node());
  const Val result =
      add_linear(rows, rewriter[linear.weights.id()], linear.bias ? rewriter[linear.bias.id()] : Val());
  return move.sinks ? transpose(result, permutation) : result;
}

}  // namespace

std::optional<Graph> order_rows(const Graph& graph) {
  const Planner planner(graph);
  std::unordered_map<ValueId, Move> moves;
  for (const Node& node : graph.nodes) {
    if (const std::optional<Move> move = planner.plan(node))
      moves.emplace((move->sinks ? move->linear.result : move->transposed).id(), *move);
  }
  if (moves.empty()) return std::nullopt;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto found = node.outputs.empty() ? moves.end() : moves.find(node.outputs[0]);
    return found != moves.end() ? apply(rewriter, found->second) : Val();
  });
}

}  // namespace castiron
