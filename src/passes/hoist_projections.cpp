// TensorFlow's recurrent cells multiply each step's input inside the loop, alone or concatenated with the
// state. One GEMM of the whole sequence is faster, and leaves the loop in the form that fusion makes one
// kernel of.
#include <algorithm>
#include <map>

#include "base/numeric.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace castiron {
namespace {

// A MatMul of the body whose first `depth` columns of A are row `step` of `sequence`.
struct Projection {
  Expr sequence;
  Dim step;
  Dim depth;
};

std::optional<Projection> as_projection(const Graph& body, const Node& node, size_t carried_count) {
  if (!node.is<op::MatMul>()) return std::nullopt;
  Expr part(body, node.inputs[0]);
  if (part.rank() != 2 || !is_float(part.dtype()) || is_8_bit(part.dtype()) ||
      !Expr(body, node.inputs[1]).is<op::Constant>())
    return std::nullopt;
  if (const auto* concat = part.as<op::Concat>(); concat != nullptr && concat->axis == 1) part = part[0];
  const Expr row = part.is<op::Reshape>() ? part[0] : part;
  const auto* slice = row.as<op::Slice>();
  if (slice == nullptr || row.shape() != Shape{1, part.shape()[0], part.shape()[1]}) return std::nullopt;
  const Expr sequence = row[0];
  const bool is_invariant =
      sequence.is<op::Constant>() || contains(std::span(body.inputs).subspan(carried_count), sequence.id());
  const bool is_whole_row = std::ranges::equal(std::span(sequence.shape()).subspan(1), part.shape()) &&
                            slice->steps[1] == 1 && slice->steps[2] == 1;
  if (!is_invariant || !is_whole_row) return std::nullopt;
  return Projection{sequence, slice->starts[0], part.shape()[1]};
}

void hoist(Rewriter& outer, const Node& node, const std::map<const Node*, Projection>& projections) {
  const op::Loop& loop = *node.as<op::Loop>();
  const Graph& body = *loop.body;
  std::vector<Val> operands = outer.operands(node);
  Builder inner(body.symbols);
  Rewriter copier(body, inner);
  for (const ValueId input : body.inputs) copier.set(input, inner.input("", body.type(input)));
  for (const Node& each : body.nodes) {
    if (each.is<op::Input>()) continue;
    inner.inherit(each);
    const auto found = projections.find(&each);
    if (found == projections.end()) {
      copier.copy(each);
      continue;
    }
    const auto& [sequence, step, depth] = found->second;
    Builder& builder = outer.builder();
    builder.inherit(each);
    const Val whole =
        sequence.is<op::Constant>()
            ? builder.add(sequence.node().op)
            : operands[1 + (std::ranges::find(body.inputs, sequence.id()) - body.inputs.begin())];
    const Val weights = slice(builder.add(body.producer(each.inputs[1]).op), 0, 0, depth);
    operands.push_back(matmul(whole, weights));
    const Val products = inner.input("", builder.graph().type(operands.back().id()));
    Val product = squeeze(slice(products, 0, step, 1), 0);
    const Val a = copier[each.inputs[0]];
    if (a.dim(1) != depth) {
      std::vector<Val> rest = copier.operands(body.producer(each.inputs[0]));
      rest.erase(rest.begin());
      product = product + matmul(concat(rest, 1), slice(copier[each.inputs[1]], 0, depth, a.dim(1) - depth));
    }
    copier.set(each.outputs[0], product);
  }
  for (const Output& output : body.outputs) inner.add_output("", copier[output.value]);
  outer.builder().inherit(node);
  const std::vector<Val> results = outer.builder().add_multi(
      op::Loop{std::make_shared<const Graph>(inner.finish()), loop.symbols}, operands);
  for (size_t i = 0; i < results.size(); ++i) outer.set(node.outputs[i], results[i]);
}

}  // namespace

std::optional<Graph> hoist_projections(const Graph& graph) {
  if (!has_node<op::Loop>(graph)) return std::nullopt;
  bool has_changed = false;
  const Graph hoisted = rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto* loop = node.as<op::Loop>();
    // A loop that ends on its data may take far fewer steps than the sequence has.
    if (loop == nullptr || node.outputs.empty() ||
        !Expr(*loop->body, loop->body->outputs[0].value).is<op::DimValue>())
      return Val();
    std::map<const Node*, Projection> projections;
    for (const Node& each : loop->body->nodes) {
      if (auto found = as_projection(*loop->body, each, node.outputs.size()))
        projections.emplace(&each, *found);
    }
    if (!projections.empty()) hoist(rewriter, node, projections);
    has_changed = has_changed || !projections.empty();
    return Val();
  });
  // That drops the sequences which the loops no longer read.
  return has_changed ? simplify_loops(hoisted) : std::nullopt;
}

}  // namespace castiron
