// A classifier reads one token of an encoder's result, and a decoder's next token needs only the last. The
// Slice that takes it moves up through everything that treats rows apart, so the other rows are not computed.
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/numeric.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace castiron {
namespace {

// `count` neighbouring positions of one axis.
struct Rows {
  int axis = 0;
  Dim start;
  int64_t count = 0;

  bool operator==(const Rows&) const = default;
};

// For each operand of a node, the rows that it reads, or nothing if it reads all of it.
using Reads = std::vector<std::optional<Rows>>;

bool takes_whole_axis(Expr slice, int axis) {
  const auto& op = *slice.as<op::Slice>();
  return op.starts[axis] == 0 && op.steps[axis] == 1 && op.shape[axis] == slice[0].shape()[axis];
}

// The axis of the first operand whose positions are those of the result's `axis`, each from its own alone.
std::optional<int> axis_behind(Expr x, int axis) {
  if (const auto* transposed = x.as<op::Transpose>()) return transposed->permutation[axis];
  if (x.is<op::Reshape>()) {
    const Dim outer = product(std::span(x.shape()).first(axis));
    const std::span<const Dim> from = x[0].shape();
    for (int each = 0; each < x[0].rank(); ++each) {
      if (from[each] == x.shape()[axis] && product(from.first(each)) == outer) return each;
    }
    return std::nullopt;
  }
  bool is_kept = x.is<op::Map>();
  if (x.is<op::Broadcast>()) is_kept = x[0].shape()[axis] == x.shape()[axis];
  if (x.is<op::Slice>()) is_kept = takes_whole_axis(x, axis);
  if (x.is<op::MatMul>() || x.node().as_composite<op::Attention>() != nullptr) is_kept = axis < x.rank() - 1;
  if (const auto* reduced = x.as<op::Reduce>()) is_kept = !contains(reduced->axes, axis);
  if (const auto* norm = x.node().as_composite<op::Normalize>()) is_kept = !contains(norm->axes, axis);
  return is_kept ? std::optional(axis) : std::nullopt;
}

bool is_matmul_or_attention(const Node& node) {
  return node.is<op::MatMul>() || node.as_composite<op::Attention>() != nullptr;
}

// What `rows` of `x` are made from, if they can be made alone.
std::optional<Reads> reads_for(Expr x, const Rows& rows) {
  const std::optional<int> axis = axis_behind(x, rows.axis);
  if (!axis) return std::nullopt;
  Reads reads(x.node().inputs.size(), Rows{*axis, rows.start, rows.count});
  if (is_matmul_or_attention(x.node()) && *axis == x.rank() - 2) {
    // Each row meets the whole right-hand matrix, or all keys and values.
    reads[1].reset();
    if (reads.size() > 2) reads[2].reset();
  }
  return reads;
}

Val add_narrowed(Rewriter& rewriter, const Node& node, const Rows& rows, const std::vector<Val>& operands) {
  if (const auto* norm = node.as_composite<op::Normalize>()) return normalize(operands[0], *norm);
  if (const auto* attributes = node.as_composite<op::Attention>()) {
    return attention(operands[0], operands[1], operands[2], operands.size() > 3 ? operands[3] : Val(),
                     *attributes);
  }
  Op op = node.op;
  std::visit(
      [&]<class T>(T& each) {
        if constexpr (std::is_same_v<T, op::Reshape> || std::is_same_v<T, op::Broadcast> ||
                      std::is_same_v<T, op::Slice>)
          each.shape[rows.axis] = rows.count;
      },
      op);
  return rewriter.builder().add(std::move(op), operands);
}

class Narrower {
 public:
  explicit Narrower(const Graph& graph) : graph_(graph), rows_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (const Dim& symbol : node.defined_symbols()) late_symbols_.insert(symbol.symbol()->id);
    }
    find_rows_that_are_read();
    keep_those_behind_a_gemm();
  }

  bool has_work() const {
    return std::ranges::any_of(rows_, [](const auto& rows) { return rows.has_value(); });
  }

  // The whole value is copied too, and dropped as dead.
  Val visit(Rewriter& rewriter, const Node& node) {
    if (node.outputs.size() != 1) return {};
    const Expr x(graph_, node.outputs[0]);
    const std::optional<Rows>& rows = rows_[x.id()];
    if (!rows) {
      if (!x.is<op::Slice>() || !rows_[x[0].id()]) return {};
      return reshape_unchecked(narrowed_.at(x[0].id()), x.shape());
    }
    if (narrowed_.empty()) check_shapes_first(rewriter);
    const Reads reads = *reads_for(x, *rows);
    std::vector<Val> operands = rewriter.operands(node);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (rows_[node.inputs[i]]) {
        operands[i] = narrowed_.at(node.inputs[i]);
      } else if (const std::optional<Rows>& read = reads[i]) {
        operands[i] = slice(operands[i], read->axis, read->start, read->count);
      }
    }
    narrowed_[x.id()] = add_narrowed(rewriter, node, *rows, operands);
    return {};
  }

 private:
  bool is_known_at_start(const Dim& dim) const {
    return std::ranges::none_of(dim.symbols(),
                                [&](const Dim& each) { return late_symbols_.contains(each.symbol()->id); });
  }

  // The rows of a Slice that cuts one axis to one row, or half at most. More would not pay for the strided
  // operands.
  std::optional<Rows> rows_taken_by(Expr x) const {
    if (!x.is<op::Slice>()) return std::nullopt;
    std::vector<int> cut = axis_range(0, x.rank());
    std::erase_if(cut, [&](int axis) { return takes_whole_axis(x, axis); });
    if (cut.size() != 1) return std::nullopt;
    const int axis = cut[0];
    const Dim& start = x.as<op::Slice>()->starts[axis];
    const Dim& count = x.shape()[axis];
    const Dim& extent = x[0].shape()[axis];
    if (!count.is_constant() || x.as<op::Slice>()->steps[axis] != 1) return std::nullopt;
    if (count.value() < 1 || count.value() > std::max<int64_t>(extent.opt() / 2, 1)) return std::nullopt;
    if (!is_known_at_start(start) || !is_known_at_start(extent)) return std::nullopt;
    return Rows{axis, start, count.value()};
  }

  // Gives a value rows if it can be made from rows, and all its readers take the same ones.
  void find_rows_that_are_read() {
    std::vector<bool> is_read_whole(graph_.values.size());
    for (const Output& output : graph_.outputs) is_read_whole[output.value] = true;
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      std::optional<Reads> reads;
      for (const ValueId value : node.outputs) {
        const Expr x(graph_, value);
        if (rows_[value] && !is_read_whole[value]) reads = reads_for(x, *rows_[value]);
        if (reads) continue;
        rows_[value].reset();
        if (const std::optional<Rows> taken = rows_taken_by(x)) reads = Reads{taken};
      }
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const ValueId input = node.inputs[i];
        const std::optional<Rows> read = reads ? (*reads)[i] : std::nullopt;
        if (!read || (rows_[input] && rows_[input] != read)) is_read_whole[input] = true;
        rows_[input] = read;
      }
    }
  }

  // Before the first GEMM nothing is gained: a fused loop computes only what is read, and an epilogue is
  // free.
  void keep_those_behind_a_gemm() {
    for (const Node& node : graph_.nodes) {
      if (is_matmul_or_attention(node) ||
          std::ranges::any_of(node.inputs, [&](ValueId x) { return rows_[x].has_value(); }))
        continue;
      for (const ValueId value : node.outputs) rows_[value].reset();
    }
  }

  // Among these are the checks that keep the rows inside their axis, which the new Slices must follow.
  void check_shapes_first(Rewriter& rewriter) const {
    Builder& builder = rewriter.builder();
    const Sources sources = builder.sources();
    for (const Node& node : graph_.nodes) {
      const auto* check = node.as<op::Require>();
      if (check == nullptr || !is_known_at_start(check->condition)) continue;
      if (!std::ranges::all_of(check->shown, [&](const Dim& dim) { return is_known_at_start(dim); }))
        continue;
      builder.set_sources(node.sources);
      rewriter.copy(node);
    }
    builder.set_sources(sources);
  }

  const Graph& graph_;
  std::unordered_set<int> late_symbols_;
  std::vector<std::optional<Rows>> rows_;
  std::unordered_map<ValueId, Val> narrowed_;
};

}  // namespace

std::optional<Graph> narrow_rows(const Graph& graph) {
  if (!has_node<op::Slice>(graph)) return std::nullopt;
  Narrower narrower(graph);
  if (!narrower.has_work()) return std::nullopt;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) { return narrower.visit(rewriter, node); });
}

}  // namespace castiron
