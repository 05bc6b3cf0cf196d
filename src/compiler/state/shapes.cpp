#include "compiler/state/shapes.h"

#include <algorithm>

#include "base/numeric.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "plan/plan_data.h"

namespace castiron {
namespace {

class ShapeFinder {
 public:
  explicit ShapeFinder(const Graph& graph) {
    for (const ValueId input : graph.inputs) {
      const op::Input& declared = graph.declaration(input);
      if (declared.is_state) continue;
      const auto shape = std::span(declared.type.shape).subspan(declared.is_optional ? 1 : 0);
      if (!batch_ && !shape.empty()) batch_ = shape[0];
      std::ranges::remove_copy_if(shape, std::back_inserter(fed_), &Dim::is_constant);
    }
    for (const Node& node : graph.nodes) {
      if (const auto* check = node.as<op::Require>()) conditions_.push_back(check->condition);
    }
  }

  StateShape find(const op::Input& input, const Shape& next) const {
    StateShape found;
    std::vector<int> row_axes;
    for (int axis = 0; axis < input.type.rank(); ++axis) {
      const Dim& extent = input.type.shape[axis];
      const bool is_open = !extent.is_constant() && !contains(fed_, extent);
      const std::optional<Dim> tied = is_open ? find_tie(extent, next[axis]) : extent;
      found.start.push_back(input.fallback ? Dim(input.fallback->shape()[axis]) : tied.value_or(0));
      if (!tied && next[axis] != extent && !found.length_axis) found.length_axis = axis;
      if (tied && tied == batch_) row_axes.push_back(axis);
    }
    // If no axis is known to be the batch, one that is open may still be.
    const bool is_unclear = row_axes.empty() ? input.type.rank() > 1 : row_axes.size() > 1;
    found.row_axis = is_unclear ? kUnknownRowAxis : row_axes.empty() ? -1 : row_axes[0];
    return found;
  }

 private:
  // The extent that the model's checks ask of an axis which does not grow, such as a batch with no name.
  std::optional<Dim> find_tie(const Dim& extent, const Dim& next) const {
    const int id = extent.symbol()->id;
    const bool is_broadcast = next.atom() != nullptr && next.atom()->kind == Atom::Kind::kBroadcast;
    if (next != extent && next.depends_on(id) && !is_broadcast) return std::nullopt;
    Shape candidates = fed_;
    candidates.insert(candidates.end(), {next.is_constant() ? next : Dim(extent.opt()), Dim(1)});
    for (const Dim& candidate : candidates) {
      const auto is_met = [&](const Dim& condition) {
        return condition.depends_on(id) && condition.substitute(extent, candidate) == 1 &&
               condition.substitute(extent, 0) != 1;
      };
      if (std::ranges::any_of(conditions_, is_met)) return candidate;
    }
    return std::nullopt;
  }

  Shape fed_, conditions_;
  std::optional<Dim> batch_;
};

}  // namespace

std::vector<StateShape> find_state_shapes(const Graph& graph) {
  const ShapeFinder finder(graph);
  std::vector<StateShape> shapes;
  for (int i = graph.state_count(); i > 0; --i)
    shapes.push_back(finder.find(graph.declaration(graph.inputs.end()[-i]),
                                 graph.type(graph.outputs.end()[-i].value).shape));
  return shapes;
}

Graph pads_as_appends(const Graph& graph) {
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto* padding = node.as<op::Pad>();
    const auto* input = padding != nullptr ? skip_views({graph, node.inputs[0]}).as<op::Input>() : nullptr;
    if (input == nullptr || !input->is_state) return Val();
    const Shape& after = padding->after;
    const auto added = std::ranges::find_if(after, [](const Dim& amount) { return amount != 0; });
    if (padding->before != Shape(after.size(), 0) ||
        std::ranges::count(after, Dim(0)) + 1 != std::ssize(after))
      return Val();
    const auto axis = static_cast<int>(added - after.begin());
    Shape shape = graph.type(node.inputs[0]).shape;
    if (!surely_at_most(shape[axis], shape[axis] + *added)) return Val();
    shape[axis] = *added;
    return concat({rewriter[node.inputs[0]], broadcast_to(rewriter[node.inputs[1]], shape)}, axis);
  });
}

}  // namespace castiron
