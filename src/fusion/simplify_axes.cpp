#include "fusion/simplify_axes.h"

#include <algorithm>

#include "base/numeric.h"

namespace castiron {
namespace {

using Axes = std::vector<loop::Axis>;

std::vector<Dim*> formulas_of(LoopProgram& program) {
  std::vector<Dim*> formulas;
  for (loop::Instruction& instruction : program.code) {
    for (Dim* formula : instruction.formula_fields()) formulas.push_back(formula);
  }
  return formulas;
}

// A number by which some formula divides the axis's variable, and which divides its extent.
std::optional<int64_t> find_divisor(const Dim& formula, const loop::Axis& axis) {
  for (const Term& term : formula.terms()) {
    for (const auto& atom : term.factors) {
      const bool divides = atom->kind == Atom::Kind::kFloorDiv || atom->kind == Atom::Kind::kMod;
      if (!divides || !atom->operands[0].depends_on(axis.variable.symbol()->id)) continue;
      const Dim& divisor = atom->operands[1];
      if (atom->operands[0] == axis.variable && divisor.is_constant() && divisor.value() > 1 &&
          surely_multiple(axis.extent, divisor.value()) && !(axis.extent == divisor)) {
        return divisor.value();
      }
      if (const auto inner = find_divisor(atom->operands[0], axis)) return inner;
    }
  }
  return std::nullopt;
}

void split_axes(Axes& axes, const std::vector<Dim*>& formulas, SymbolTable& symbols) {
  constexpr size_t kMostAxes = 8;
  for (size_t i = 0; i < axes.size() && axes.size() < kMostAxes;) {
    const loop::Axis axis = axes[i];
    std::optional<int64_t> divisor;
    for (const Dim* formula : formulas) {
      if (!divisor && !axis.variable.is_constant()) divisor = find_divisor(*formula, axis);
    }
    if (!divisor) {
      ++i;
      continue;
    }
    const Dim count = floor_div(axis.extent, *divisor);
    axes[i] = {symbols.add_index(count), count};
    axes.insert(axes.begin() + static_cast<ptrdiff_t>(i) + 1, {symbols.add_index(*divisor), *divisor});
    for (Dim* formula : formulas)
      *formula = formula->substitute(axis.variable, axes[i].variable * *divisor + axes[i + 1].variable);
  }
}

bool walks_as_one(const Dim& formula, const loop::Axis& slow, const loop::Axis& fast) {
  const std::optional<Affine> outer = as_affine(formula, slow.variable);
  const std::optional<Affine> inner = as_affine(formula, fast.variable);
  return outer && inner && !inner->stride.has_index() && outer->stride == inner->stride * fast.extent;
}

void merge_axes(Axes& axes, const std::vector<Dim*>& formulas, SymbolTable& symbols) {
  for (int i = count_of(axes) - 1; i > 0; --i) {
    const loop::Axis slow = axes[i - 1];
    const loop::Axis fast = axes[i];
    if (slow.variable.is_constant() || fast.variable.is_constant() ||
        !std::ranges::all_of(formulas,
                             [&](const Dim* formula) { return walks_as_one(*formula, slow, fast); })) {
      continue;
    }
    const Dim extent = slow.extent * fast.extent;
    axes[i - 1] = {symbols.add_index(extent), extent};
    axes.erase(axes.begin() + i);
    for (Dim* formula : formulas)
      *formula = formula->substitute(slow.variable, 0).substitute(fast.variable, axes[i - 1].variable);
  }
}

}  // namespace

void simplify_axes(LoopProgram& program, SymbolTable& symbols) {
  const std::vector<Dim*> formulas = formulas_of(program);
  for (Axes* axes : {&program.outer, &program.inner}) {
    std::erase_if(*axes, [](const loop::Axis& axis) { return axis.extent == 1; });
    split_axes(*axes, formulas, symbols);
    merge_axes(*axes, formulas, symbols);
  }
}

}  // namespace castiron
