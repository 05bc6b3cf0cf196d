#include "fusion/splice.h"

#include <algorithm>

#include "base/numeric.h"

namespace castiron {

std::vector<loop::Ref> Splicer::append(const Region& guest, const std::vector<loop::Instruction>& code,
                                       const std::vector<loop::Axis>& axes, const Index& point,
                                       const Replace& replace) {
  const auto at_point = [&](const Symbol& symbol) -> std::optional<Dim> {
    for (size_t i = 0; i < axes.size(); ++i) {
      if (!axes[i].variable.is_constant() && axes[i].variable.symbol()->id == symbol.id) return point[i];
    }
    return std::nullopt;
  };
  std::vector<loop::Ref> renamed;
  for (loop::Instruction instruction : code) {
    for (loop::Ref* argument : instruction.argument_fields()) *argument = renamed[*argument];
    for (Dim* formula : instruction.formula_fields())
      *formula = offset_of({formula->substitute(at_point)}, {1});
    if (const std::optional<loop::Ref> other = replace(instruction)) {
      renamed.push_back(*other);
      continue;
    }
    std::visit(
        Overloaded{[&](loop::Load& load) { load.operand = operand_for(guest.operands[load.operand]); },
                   [&](loop::Store& store) { store.operand = operand_for(guest.operands[store.operand]); },
                   [&](loop::Check& check) {
                     host_.messages.push_back(guest.messages[check.message]);
                     check.message = count_of(host_.messages) - 1;
                   },
                   [](auto&) {}},
        instruction.op);
    renamed.push_back(add(std::move(instruction)));
  }
  merge_sources(host_.sources, guest.sources);
  return renamed;
}

loop::Ref Splicer::add(loop::Instruction instruction) {
  const auto is_inner = [&](const Dim& formula) {
    return std::ranges::any_of(program_.inner, [&](const loop::Axis& axis) {
      return !axis.variable.is_constant() && formula.depends_on(axis.variable.symbol()->id);
    });
  };
  instruction.inner =
      instruction.as<loop::Reduce>() == nullptr &&
      (std::ranges::any_of(instruction.formulas(), is_inner) ||
       std::ranges::any_of(instruction.arguments(), [&](loop::Ref ref) { return program_.code[ref].inner; }));
  program_.code.push_back(std::move(instruction));
  return count_of(program_.code) - 1;
}

int Splicer::operand_for(const Operand& operand) {
  const auto found = std::ranges::find_if(host_.operands, [&](const Operand& own) {
    return own.buffer >= 0 && own.buffer == operand.buffer && own.written == operand.written;
  });
  if (found != host_.operands.end()) return static_cast<int>(found - host_.operands.begin());
  host_.operands.push_back(operand);
  return count_of(host_.operands) - 1;
}

MatMulRegion adopt_gemm(Region& host, const Region& guest, const MatMulRegion& work) {
  MatMulRegion adopted{work.a, work.b, {work.epilogue.outer}};
  adopted.a.operand = -1;
  Splicer splicer(host, adopted.epilogue);
  adopted.b.operand = splicer.operand_for(guest.operands[work.b.operand]);
  splicer.append(guest, work.epilogue.code, {}, {}, keep_all);
  return adopted;
}

}  // namespace castiron
