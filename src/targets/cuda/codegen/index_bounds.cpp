#include "targets/cuda/codegen/index_bounds.h"

#include "base/numeric.h"

namespace castiron::cuda {
namespace {

class Bounds {
 public:
  std::vector<Dim> list;

  void add(const Dim& bound) {
    if (!contains(list, bound)) list.push_back(bound);
  }

  void add(const LoopProgram& program) {
    add(points_of(program.outer));
    add(points_of(program.inner));
    add_formulas(program);
  }

  void add_formulas(const LoopProgram& program) {
    for (const loop::Instruction& instruction : program.code) {
      // The value of an Index has 64 bits in any kernel.
      if (instruction.as<loop::Index>() != nullptr) continue;
      for (const Dim& formula : instruction.formulas()) {
        if (instruction.as<loop::InRange>() != nullptr) add(at_last_point(formula));
        add_intermediates(formula);
      }
    }
  }

 private:
  static Dim at_last_point(const Dim& formula) {
    return formula.substitute([](const Symbol& symbol) {
      return symbol.extent ? std::optional(*symbol.extent - 1) : std::nullopt;
    });
  }

  // What is divided is a position in a tensor that may never be stored, such as a reshaped broadcast.
  void add_intermediates(const Dim& formula) {
    for (const Term& term : formula.terms()) {
      for (const auto& atom : term.factors) {
        if (atom->kind == Atom::Kind::kSymbol || contains(seen_, atom->hash) || !Dim(atom).has_index())
          continue;
        seen_.push_back(atom->hash);
        for (const Dim& operand : atom->operands) {
          add(at_last_point(operand));
          add_intermediates(operand);
        }
      }
    }
  }

  std::vector<uint64_t> seen_;
};

}  // namespace

std::vector<Dim> index_bounds(const Region& region) {
  Bounds bounds;
  for (const Operand& operand : region.operands) bounds.add(operand.size);
  std::visit(
      Overloaded{[&](const LoopProgram& program) { bounds.add(program); },
                 [&](const MatMulRegion& work) { bounds.add(work.epilogue); },
                 [&](const ConvRegion& work) { bounds.add(work.epilogue); },
                 [&](const AttentionRegion& work) { bounds.add_formulas(work.bias.value_or(LoopProgram())); },
                 [&](const SqueezeExciteRegion& work) { bounds.add(work.scale); },
                 // Its scratch memory holds two indices for each element.
                 [&](const TopKRegion& work) { bounds.add(work.rows * work.extent * 2); },
                 [](const auto&) {}},
      region.work);
  if (region.chained) bounds.add(region.chained->epilogue);
  return bounds.list;
}

}  // namespace castiron::cuda
