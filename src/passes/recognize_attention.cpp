#include <cmath>

#include "base/numeric.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/view.h"

namespace castiron {
namespace {

// Adding any real score to this leaves it unchanged, so it masks equally as a bias and as a fill.
constexpr double kAbsorbingFill = -1e30;
// The mildest fill that is taken to mean "no weight".
constexpr double kMildestFill = -1e4;

// A node between the GEMM of queries and keys and the softmax, and its operand that holds the scores.
struct Step {
  Expr node;
  int scores = 0;

  bool is_mask() const { return node.is(Fn::kAdd) || node.is(Fn::kSub) || node.is(Fn::kSelect); }
  double fill() const { return uniform_value(node[3 - scores]).value_or(0); }
};

struct Match {
  Expr gemm;
  Expr scores;              // As the softmax takes them.
  std::vector<Step> steps;  // In the order of execution.
  bool zero_if_masked = false;
};

bool changes_only_batch(Expr x) {
  return x.is<op::Reshape, op::Broadcast>() && x.rank() >= 2 && x[0].rank() >= 2 &&
         std::equal(x.shape().end() - 2, x.shape().end(), x[0].shape().end() - 2);
}

std::optional<WithConstant> as_positive_scale(Expr x) {
  const std::optional<WithConstant> scaled = as_scaled(x);
  return scaled && scaled->constant > 0 && std::isfinite(scaled->constant) ? scaled : std::nullopt;
}

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : uses_(graph.use_counts()) {}

  std::optional<Match> match(Expr weights) const {
    Match found;
    std::vector<Step> later;
    Expr x = skip_passive(weights, later);
    int uses = 1;
    if (x.is(Fn::kSelect) && uses_[x.id()] == 1 && x[0].is(Fn::kIsNan) && x[0][0] == x[2] &&
        uniform_value(x[1]) == 0) {
      found.zero_if_masked = true;
      x = x[2];
      uses = 2;
    }
    // Weights that something else reads must be stored anyway.
    if (uses_[x.id()] != uses) return std::nullopt;
    found.scores = softmax_operand(is_float_cast(x) && uses_[x[0].id()] == 1 ? x[0] : x);
    if (!found.scores || !trace(found.scores, found, kMostSteps + 4) || !has_exact_fills(found.steps) ||
        !caps_before_masks(found.steps))
      return std::nullopt;
    // Weights that are repeated over the batch of the values are those of repeated scores.
    if (std::ranges::any_of(later, [](const Step& step) { return step.node.is<op::Broadcast>(); }))
      found.steps.insert(found.steps.end(), later.rbegin(), later.rend());
    return found;
  }

 private:
  Expr skip_passive(Expr x, std::vector<Step>& views) const {
    for (int step = 0; step < kMostSteps && uses_[x.id()] == 1; ++step, x = x[0]) {
      if (is_float_cast(x)) continue;
      if (!changes_only_batch(x)) break;
      views.push_back({x});
    }
    return x;
  }

  static Expr softmax_operand(Expr x) {
    const auto of_last_axis = [](Expr statistic, Fn fn) {
      const Expr reduced = skip_broadcasts(statistic);
      return reduced_by(reduced, fn) && reduced.as<op::Reduce>()->axes == std::vector{reduced.rank() - 1}
                 ? reduced[0]
                 : Expr();
    };
    if (!x.is(Fn::kDiv) || !x[0].is(Fn::kExp) || of_last_axis(x[1], Fn::kAdd) != x[0]) return {};
    const Expr shifted = x[0][0];
    return shifted.is(Fn::kSub) && of_last_axis(shifted[1], Fn::kMax) == shifted[0] ? shifted[0] : Expr();
  }

  static bool can_carry_scores(Expr x, int operand) {
    if (x.is(Fn::kAdd)) return true;
    if (x.is(Fn::kSelect)) return operand > 0 && Step{x, operand}.fill() <= rounded(kMildestFill, x.dtype());
    if (const auto scaled = as_positive_scale(x)) return scaled->operand == x[operand];
    return operand == 0 && (x.is(Fn::kSub) || x.is(Fn::kTanh) || x.is<op::Broadcast>() || is_float_cast(x) ||
                            changes_only_batch(x));
  }

  bool trace(Expr x, Match& found, int depth) const {
    if (x.is<op::MatMul>()) {
      found.gemm = x;
      return true;
    }
    for (int operand = 0; operand < count_of(x.node().inputs) && depth > 0; ++operand) {
      if (uses_[x[operand].id()] == 1 && can_carry_scores(x, operand) &&
          trace(x[operand], found, depth - 1)) {
        found.steps.push_back({x, operand});
        return true;
      }
    }
    return false;
  }

  static bool caps_before_masks(const std::vector<Step>& steps) {
    const auto is_cap = [](const Step& step) { return step.node.is(Fn::kTanh); };
    const auto first =
        std::ranges::find_if(steps, [&](const Step& step) { return is_cap(step) || step.is_mask(); });
    return first == steps.end() || std::none_of(first + 1, steps.end(), is_cap);
  }

  // A mild fill competes with other masks. A later scale could make any fill milder, and a later cast to
  // float16 could make it infinite.
  static bool has_exact_fills(const std::vector<Step>& steps) {
    const bool is_alone = std::ranges::count_if(steps, &Step::is_mask) == 1;
    double later_scale = 1;
    bool narrows_later = false;
    for (int i = count_of(steps) - 1; i >= 0; --i) {
      const Expr node = steps[i].node;
      if (const auto scaled = as_scaled(node)) later_scale *= scaled->constant;
      narrows_later = narrows_later || (node.is(Fn::kCast) && node.dtype() == DType::kF16);
      if (!node.is(Fn::kSelect)) continue;
      const double mildest = is_alone ? rounded(kMildestFill, node.dtype()) : kAbsorbingFill;
      if (narrows_later || steps[i].fill() * later_scale > mildest) return false;
    }
    return true;
  }

  std::vector<int> uses_;
};

// `x` with other extents in front of its last two.
Val with_batch(Val x, std::span<const Dim> batch) {
  Shape shape(batch.begin(), batch.end());
  shape.insert(shape.end(), {x.dim(-2), x.dim(-1)});
  return reshape_unchecked(x, shape);
}

std::span<const Dim> batch_of(Expr x) { return std::span(x.shape()).first(x.rank() - 2); }

// Replays a match on the queries, the keys and the bias, without forming the scores.
class Emitter {
 public:
  Emitter(Rewriter& rewriter, Expr root, const Match& match) : rewriter_(rewriter), root_(root) {
    attributes_.zero_if_masked = match.zero_if_masked;
    q_ = without_scale(match.gemm[0], kMostSteps);
    k_ = swap_axes(without_scale(match.gemm[1], kMostSteps), -1, -2);
    for (const Step& step : match.steps) apply(step);
  }

  Val emit() {
    const Val v = rewriter_[root_[1].id()];
    const DType dtype = common_type(v.dtype());
    const Shape batch = batch_and_heads();
    const auto prepared = [&](Val x) { return x ? with_batch(cast(x, dtype), batch) : x; };
    const Val q = prepared(q_);
    const Val k = prepared(k_);
    const Val values = prepared(v);
    const Val result = attention(q, k, values, prepared(bias_), attributes_);
    return reshape_unchecked(cast(result, root_.dtype()), root_.shape());
  }

 private:
  // Also drops a widening of the values' type, which the composite does itself.
  Val without_scale(Expr x, int depth) {
    const Val same = rewriter_[x.id()];
    if (depth == 0) return same;
    if (const auto scaled = as_positive_scale(x)) {
      attributes_.scale *= scaled->constant;
      add_sources(rewriter_.builder(), x.node());
      return without_scale(scaled->operand, depth - 1);
    }
    if (is_float_cast(x) && x[0].dtype() == root_.dtype() && x.dtype() == register_type(root_.dtype()))
      return without_scale(x[0], depth - 1);
    if (!x.node().is_view()) return same;
    const Val operand = without_scale(x[0], depth - 1);
    return operand == rewriter_[x[0].id()] ? same : rewriter_.builder().add(x.node().op, {operand});
  }

  void apply(const Step& step) {
    const Expr x = step.node;
    add_sources(rewriter_.builder(), x.node());
    if (x.is<op::Reshape, op::Broadcast>()) {
      apply_view(x);
    } else if (x.is(Fn::kSelect)) {
      apply_fill(step);
    } else if (step.is_mask()) {
      const Val mask = rewriter_[x[1 - step.scores].id()];
      const Val addend = x.is(Fn::kSub) ? -mask : mask;
      bias_ = bias_ ? cast(bias_, x.dtype()) + addend : addend;
    } else if (x.is(Fn::kTanh)) {
      attributes_.soft_cap = 1;
    } else if (const auto scaled = as_scaled(x)) {
      (attributes_.soft_cap ? *attributes_.soft_cap : attributes_.scale) *= scaled->constant;
      if (attributes_.fill_limit) *attributes_.fill_limit *= scaled->constant;
      if (bias_) bias_ = cast(bias_, register_type(x.dtype())) * scaled->constant;
      if (bias_) bias_ = cast(bias_, x.dtype());
    } else if (bias_ && size_of(x.dtype()) <= size_of(bias_.dtype())) {
      bias_ = cast(bias_, x.dtype());
    }
  }

  void apply_view(Expr x) {
    if (bias_) bias_ = rewriter_.builder().add(x.node().op, {bias_});
    for (const auto& [operand, rows] :
         {std::pair(&q_, x.shape().end()[-2]), std::pair(&k_, x.shape().back())}) {
      Shape shape(batch_of(x).begin(), batch_of(x).end());
      shape.insert(shape.end(), {rows, operand->dim(-1)});
      *operand =
          x.is<op::Reshape>() ? reshape_unchecked(*operand, shape) : broadcast_unchecked(*operand, shape);
    }
  }

  // The limit lies halfway to the fill, so that rounding and later masks leave each bias on its own side.
  void apply_fill(const Step& step) {
    const Val condition = rewriter_[step.node[0].id()];
    const DType dtype = step.node.dtype();
    Builder& builder = rewriter_.builder();
    bias_ = select(step.scores == 1 ? condition : ~condition,
                   bias_ ? cast(bias_, dtype) : builder.scalar(0, dtype), builder.scalar(step.fill(), dtype));
    attributes_.fill_limit = std::max(attributes_.fill_limit.value_or(step.fill()), step.fill() / 2);
  }

  DType common_type(DType dtype) const {
    for (const Val x : {q_, k_, bias_}) {
      if (x && x.dtype() != dtype) dtype = std::max(register_type(dtype), register_type(x.dtype()));
    }
    return dtype;
  }

  Shape batch_and_heads() const {
    const Shape shape = q_.shape();
    const std::span batch = std::span(shape).first(shape.size() - 2);
    if (batch.size() >= 2) return {batch[0], product(batch.subspan(1))};
    // Where batch and heads were merged, parting them again leaves strided views.
    for (const Val x : {bias_, q_}) {
      if (Shape runs = x && batch.size() == 1 ? AxisView(x).runs(0) : Shape(); runs.size() == 2) return runs;
    }
    return {product(batch), 1};
  }

  Rewriter& rewriter_;
  Expr root_;
  Val q_, k_, bias_;
  op::Attention attributes_;
};

}  // namespace

std::optional<Graph> recognize_attention(const Graph& graph) {
  if (!has_node<op::MatMul>(graph) || !has_map(graph, {Fn::kExp})) return std::nullopt;
  const Matcher matcher(graph);
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!node.is<op::MatMul>()) return Val();
    const Expr root(graph, node.outputs[0]);
    const std::optional<Match> match = matcher.match(root[0]);
    if (!match) return Val();
    add_sources(rewriter.builder(), root[0], {&match->scores, 1});
    add_sources(rewriter.builder(), match->gemm.node());
    return Emitter(rewriter, root, *match).emit();
  });
}

}  // namespace castiron
