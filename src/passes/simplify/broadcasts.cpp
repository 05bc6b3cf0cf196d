#include "base/numeric.h"
#include "passes/simplify/rules.h"

namespace castiron {
namespace {

// The axis along which the node mixes elements, or -1.
int worked_axis(const Op& op) {
  if (const auto* scan = std::get_if<op::Scan>(&op)) return scan->axis;
  if (const auto* concat = std::get_if<op::Concat>(&op)) return concat->axis;
  return -1;
}

// The least extent to which all operands can be brought before their Broadcasts.
Dim least_extent(std::span<const Val> operands, int axis) {
  Dim least = 1;
  for (const Val operand : operands) {
    const Dim& own = skip_broadcasts(operand).shape()[axis];
    if (own == 1 || own == least) continue;
    if (least != 1) return operand.dim(axis);
    least = own;
  }
  return least;
}

}  // namespace

Val sink_broadcasts(const Op& op, std::span<const Val> operands) {
  if (!std::ranges::all_of(operands, [](Val x) { return x.node().is<op::Broadcast>(); })) return {};
  Builder& builder = operands[0].builder();
  const int worked = worked_axis(op);
  Shape whole = operands[0].shape();
  Shape least = whole;
  for (int axis = 0; axis < count_of(whole); ++axis) {
    if (axis != worked) least[axis] = least_extent(operands, axis);
  }
  if (least == whole) return {};

  std::vector<Val> smaller;
  for (const Val operand : operands) {
    if (worked >= 0) least[worked] = operand.dim(worked);
    smaller.push_back(broadcast_unchecked(Val(builder, skip_broadcasts(operand).id()), least));
  }
  const Val result = add_simplified(op, smaller);
  if (worked >= 0) whole[worked] = result.dim(worked);
  return add_simplified(op::Broadcast{whole}, {result});
}

}  // namespace castiron
