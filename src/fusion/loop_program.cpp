#include "fusion/loop_program.h"

#include <algorithm>

#include "ir/ops.h"

namespace castiron {

std::vector<loop::Ref> loop::Instruction::arguments() const {
  using Refs = std::vector<Ref>;
  return std::visit(Overloaded{
                        [](const Load& load) {
                          Refs refs;
                          if (load.gathered) refs.push_back(*load.gathered);
                          if (load.guard) refs.push_back(*load.guard);
                          return refs;
                        },
                        [](const Apply& apply) { return apply.arguments; },
                        [](const Reduce& reduce) { return Refs{reduce.value}; },
                        [](const Check& check) { return Refs{check.ok}; },
                        [](const Store& store) { return Refs{store.value}; },
                        [](const auto&) { return Refs{}; },
                    },
                    op);
}

std::vector<Dim> loop::Instruction::formulas() const {
  return std::visit(Overloaded{
                        [](const Index& index) { return Shape{index.value}; },
                        [](const InRange& test) { return Shape{test.index, test.extent}; },
                        [](const Load& load) { return Shape{load.offset}; },
                        [](const Store& store) { return Shape{store.offset}; },
                        [](const auto&) { return Shape{}; },
                    },
                    op);
}

std::optional<Affine> as_affine(const Dim& formula, const Dim& variable) {
  if (variable.is_constant()) return Affine{formula, 0};
  const int id = variable.symbol()->id;
  std::vector<Term> base;
  std::vector<Term> stride;
  for (Term term : formula.terms()) {
    const auto found = std::ranges::find(term.factors, variable.atom()->hash, &Atom::hash);
    const bool linear = found != term.factors.end();
    if (linear) term.factors.erase(found);
    if (Dim(0, {term}).depends_on(id)) return std::nullopt;
    (linear ? stride : base).push_back(std::move(term));
  }
  return Affine{Dim(formula.constant_term(), std::move(base)), Dim(0, std::move(stride))};
}

std::vector<int> reduction_depths(const LoopProgram& program) {
  std::vector<int> depths;
  for (const loop::Instruction& instruction : program.code) {
    int depth = 0;
    for (const loop::Ref argument : instruction.arguments()) depth = std::max(depth, depths[argument]);
    depths.push_back(depth + (instruction.as<loop::Reduce>() != nullptr ? 1 : 0));
  }
  return depths;
}

std::vector<bool> dependence_on(const LoopProgram& program, const Dim& variable) {
  std::vector<bool> depends(program.code.size());
  if (variable.is_constant()) return depends;
  const bool is_inner =
      std::ranges::find(program.inner, variable, &loop::Axis::variable) != program.inner.end();
  for (size_t i = 0; i < program.code.size(); ++i) {
    const loop::Instruction& instruction = program.code[i];
    if (is_inner && !instruction.inner) continue;
    depends[i] = instruction.as<loop::Accumulator>() != nullptr ||
                 std::ranges::any_of(instruction.arguments(), [&](loop::Ref ref) { return depends[ref]; }) ||
                 std::ranges::any_of(instruction.formulas(),
                                     [&](const Dim& dim) { return dim.depends_on(variable.symbol()->id); });
  }
  return depends;
}

}  // namespace castiron
