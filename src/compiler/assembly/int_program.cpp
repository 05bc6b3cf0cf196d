#include "compiler/assembly/int_program.h"

#include "base/error.h"
#include "base/numeric.h"

namespace castiron {

int IntProgram::add(fb::IntOp op, int64_t a, int b) {
  const auto [entry, added] = instructions_.try_emplace({op, a, b}, count_of(variant_.program));
  if (added) variant_.program.emplace_back(a, b, op);
  return entry->second;
}

int IntProgram::combine(fb::IntOp op, int a, int b) { return add(op, a, b); }

int IntProgram::add_symbol(std::string name, int64_t min, int64_t max) {
  auto& symbol = variant_.symbols.emplace_back(std::make_unique<fb::SymbolT>());
  symbol->name = std::move(name);
  symbol->min = min;
  symbol->max = max;
  return count_of(variant_.symbols) - 1;
}

int IntProgram::symbol(const Symbol& symbol) {
  ensure(!symbol.extent, "a loop variable has left its kernel");
  const auto [entry, added] = symbols_.try_emplace(symbol.id, count_of(variant_.symbols));
  if (added) add_symbol(symbol.name, symbol.min, symbol.max);
  return entry->second;
}

int IntProgram::atom(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) return register_of_symbol(symbol(atom.symbol));
  const fb::IntOp op = atom.kind == Atom::Kind::kFloorDiv ? fb::IntOp::FloorDiv
                       : atom.kind == Atom::Kind::kMod    ? fb::IntOp::Mod
                       : atom.kind == Atom::Kind::kMin    ? fb::IntOp::Min
                       : atom.kind == Atom::Kind::kMax    ? fb::IntOp::Max
                                                          : fb::IntOp::Broadcast;
  int result = (*this)(atom.operands[0]);
  for (size_t i = 1; i < atom.operands.size(); ++i) result = combine(op, result, (*this)(atom.operands[i]));
  return result;
}

Dim IntProgram::as_planned(const Dim& dim) const {
  if (!at_opt_shape_) return dim;
  if (open_.empty()) return dim.opt();
  return dim.substitute([&](const Symbol& symbol) {
    return contains(open_, Dim(symbol)) ? std::nullopt : std::optional<Dim>(symbol.opt);
  });
}

int IntProgram::operator()(const Dim& formula) {
  const Dim dim = as_planned(formula);
  if (dim.is_constant()) return add(fb::IntOp::Constant, dim.value(), 0);
  if (const auto found = formulas_.find(dim.hash()); found != formulas_.end()) return found->second;
  std::optional<int> sum;
  if (dim.constant_term() != 0) sum = (*this)(dim.constant_term());
  for (const Term& term : dim.terms()) {
    std::optional<int> part;
    if (term.coefficient != 1) part = (*this)(term.coefficient);
    for (const auto& factor : term.factors)
      part = part ? combine(fb::IntOp::Mul, *part, atom(*factor)) : atom(*factor);
    sum = sum ? combine(fb::IntOp::Add, *sum, *part) : *part;
  }
  return formulas_[dim.hash()] = *sum;
}

std::vector<int> IntProgram::operator()(std::span<const Dim> dims) {
  std::vector<int> registers;
  for (const Dim& dim : dims) registers.push_back((*this)(dim));
  return registers;
}

}  // namespace castiron
