#include "fusion/loop_program.h"

#include <algorithm>

#include "ir/ops.h"

namespace castiron {

namespace loop {
CASTIRON_DEFINE_SPECIAL_MEMBERS(Operation);
}  // namespace loop

std::vector<loop::Ref*> loop::Instruction::argument_fields() {
  std::vector<Ref*> fields;
  std::visit(Overloaded{
                 [&](Load& load) {
                   if (load.gathered) fields.push_back(&*load.gathered);
                   if (load.guard) fields.push_back(&*load.guard);
                 },
                 [&](Apply& apply) {
                   for (Ref& argument : apply.arguments) fields.push_back(&argument);
                 },
                 [&](Reduce& reduce) { fields = {&reduce.value}; },
                 [&](Check& check) { fields = {&check.ok}; },
                 [&](Store& store) {
                   fields = {&store.value};
                   if (store.guard) fields.push_back(&*store.guard);
                 },
                 [](auto&) {},
             },
             op);
  return fields;
}

std::vector<Dim*> loop::Instruction::formula_fields() {
  using Fields = std::vector<Dim*>;
  return std::visit(Overloaded{
                        [](Index& index) { return Fields{&index.value}; },
                        [](InRange& test) { return Fields{&test.index, &test.extent}; },
                        [](Load& load) { return Fields{&load.offset}; },
                        [](Store& store) { return Fields{&store.offset}; },
                        [](auto&) { return Fields{}; },
                    },
                    op);
}

std::vector<loop::Ref> loop::Instruction::arguments() const {
  std::vector<Ref> values;
  for (const Ref* field : const_cast<Instruction*>(this)->argument_fields()) values.push_back(*field);
  return values;
}

std::vector<Dim> loop::Instruction::formulas() const {
  std::vector<Dim> values;
  for (const Dim* field : const_cast<Instruction*>(this)->formula_fields()) values.push_back(*field);
  return values;
}

Shape extents_of(const std::vector<loop::Axis>& axes) {
  Shape extents;
  for (const loop::Axis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

Dim points_of(const std::vector<loop::Axis>& axes) { return product(extents_of(axes)); }

Dim position_of(const std::vector<loop::Axis>& axes) {
  Dim position = 0;
  for (const loop::Axis& axis : axes) position = position * axis.extent + axis.variable;
  return position;
}

bool is_elementwise(const LoopProgram& program) {
  return program.inner.empty() && std::ranges::max(reduction_depths(program)) == 0;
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
