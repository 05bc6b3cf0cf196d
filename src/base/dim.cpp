// The polynomial itself. dim_atoms.cpp holds division, minimum and maximum.
#include "base/dim.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "base/error.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/numeric.h"
#include "base/text.h"

namespace castiron {
namespace {

using AtomPtr = std::shared_ptr<const Atom>;
using Limits = std::numeric_limits<int64_t>;

int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

int64_t wrapping_mul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

int64_t saturating_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  if (!__builtin_mul_overflow(a, b, &result)) return result;
  return (a < 0) == (b < 0) ? Limits::max() : Limits::min();
}

// A bound that has saturated stands for infinity, so it stays saturated.
int64_t add_bounds(int64_t a, int64_t b, int64_t infinity) {
  int64_t result = 0;
  return a == infinity || b == infinity || __builtin_add_overflow(a, b, &result) ? infinity : result;
}

Interval operator+(Interval a, Interval b) {
  return {add_bounds(a.min, b.min, Limits::min()), add_bounds(a.max, b.max, Limits::max())};
}

Interval operator*(Interval a, Interval b) {
  const auto [low, high] = std::minmax({saturating_mul(a.min, b.min), saturating_mul(a.min, b.max),
                                        saturating_mul(a.max, b.min), saturating_mul(a.max, b.max)});
  return {low == -Limits::max() ? Limits::min() : low, high};
}

// Symbols come first and in the order of their creation, so that printed formulas read naturally.
std::pair<bool, uint64_t> sort_key(const AtomPtr& atom) {
  const bool is_symbol = atom->kind == Atom::Kind::kSymbol;
  return {!is_symbol, is_symbol ? static_cast<uint64_t>(atom->symbol.id) : atom->hash};
}

bool atom_less(const AtomPtr& a, const AtomPtr& b) { return sort_key(a) < sort_key(b); }

bool term_less(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, atom_less);
}

template <class Predicate>
bool any_symbol(const Dim& dim, Predicate holds) {
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == Atom::Kind::kSymbol ? holds(atom) : std::ranges::any_of(atom->symbols, holds))
        return true;
    }
  }
  return false;
}

// Replaces each symbol by `leaf` of it. Atoms are shared, so each is computed once.
template <class Leaf>
Dim fold(const Dim& dim, const Leaf& leaf, std::unordered_map<uint64_t, Dim>& known) {
  const auto value_of = [&](const AtomPtr& atom) -> Dim {
    if (atom->kind == Atom::Kind::kSymbol) return leaf(atom);
    if (const auto found = known.find(atom->hash); found != known.end()) return found->second;
    Dim result = fold(atom->operands[0], leaf, known);
    for (size_t i = 1; i < atom->operands.size(); ++i) {
      result = apply_atom(atom->kind, result, fold(atom->operands[i], leaf, known));
    }
    return known[atom->hash] = result;
  };
  // Adding the parts one by one would take time with the square of their number.
  int64_t constant = dim.constant_term();
  std::vector<Term> terms;
  for (const Term& term : dim.terms()) {
    Dim part = term.coefficient;
    for (const AtomPtr& atom : term.factors) part = part * value_of(atom);
    constant = wrapping_add(constant, part.constant_term());
    terms.insert(terms.end(), part.terms().begin(), part.terms().end());
  }
  return {constant, std::move(terms)};
}

std::string dim_text(const Dim& dim, int depth);

std::string atom_text(const Atom& atom, int depth) {
  constexpr int kDeepest = 6;
  if (atom.kind == Atom::Kind::kSymbol) return atom.symbol.name;
  if (depth > kDeepest) return fmt::format("#{:x}", atom.hash);
  const std::string operands =
      join(atom.operands, ", ", [&](const Dim& d) { return dim_text(d, depth + 1); });
  switch (atom.kind) {
    case Atom::Kind::kFloorDiv: return "div(" + operands + ")";
    case Atom::Kind::kMod: return "mod(" + operands + ")";
    case Atom::Kind::kMin: return "min(" + operands + ")";
    case Atom::Kind::kMax: return "max(" + operands + ")";
    default: return "broadcast(" + operands + ")";
  }
}

std::string dim_text(const Dim& dim, int depth) {
  std::string text = join(dim.terms(), " + ", [&](const Term& term) {
    const std::string factors =
        join(term.factors, "*", [&](const AtomPtr& a) { return atom_text(*a, depth); });
    return term.coefficient == 1 ? factors : fmt::format("{}*{}", term.coefficient, factors);
  });
  if (text.empty()) return std::to_string(dim.constant_term());
  return dim.constant_term() == 0 ? text : fmt::format("{} + {}", text, dim.constant_term());
}

}  // namespace

struct Dim::Sum {
  std::vector<Term> terms;
  Interval range;
  int64_t opt = 0;
  uint64_t hash = 0;
};

Dim::Dim(Symbol symbol) {
  if (symbol.min == symbol.max) {
    constant_ = symbol.min;
    return;
  }
  Atom atom;
  atom.range = {symbol.min, symbol.max};
  atom.opt = symbol.opt;
  atom.hash = hash_combine(1, symbol.id);
  atom.symbol = std::move(symbol);
  *this = Dim(std::make_shared<const Atom>(std::move(atom)));
}

Dim::Dim(std::shared_ptr<const Atom> atom) : Dim(0, {Term{1, {std::move(atom)}}}) {}

Dim::Dim(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, term_less);
  Sum sum;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = wrapping_add(constant_, term.coefficient);
    } else if (!sum.terms.empty() && !term_less(sum.terms.back(), term)) {
      sum.terms.back().coefficient = wrapping_add(sum.terms.back().coefficient, term.coefficient);
    } else {
      sum.terms.push_back(std::move(term));
    }
  }
  std::erase_if(sum.terms, [](const Term& term) { return term.coefficient == 0; });
  if (sum.terms.empty()) return;
  for (const Term& term : sum.terms) {
    Interval range{term.coefficient, term.coefficient};
    int64_t opt = term.coefficient;
    uint64_t hash = hash_combine(2, term.coefficient);
    for (const AtomPtr& atom : term.factors) {
      range = range * atom->range;
      opt = wrapping_mul(opt, atom->opt);
      hash = hash_combine(hash, atom->hash);
    }
    sum.range = sum.range + range;
    sum.opt = wrapping_add(sum.opt, opt);
    sum.hash = hash_combine(sum.hash, hash);
  }
  sum_ = std::make_shared<const Sum>(std::move(sum));
}

int64_t Dim::value() const {
  if (sum_) fail_internal("the dimension " + to_string() + " is not constant");
  return constant_;
}

std::span<const Term> Dim::terms() const { return sum_ ? std::span(sum_->terms) : std::span<const Term>(); }

const Atom* Dim::atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

const Symbol* Dim::symbol() const {
  const Atom* only = atom();
  return only != nullptr && only->kind == Atom::Kind::kSymbol ? &only->symbol : nullptr;
}

Interval Dim::range() const {
  const Interval constant{constant_, constant_};
  return sum_ ? sum_->range + constant : constant;
}

int64_t Dim::opt() const { return sum_ ? wrapping_add(sum_->opt, constant_) : constant_; }

uint64_t Dim::hash() const { return hash_combine(sum_ ? sum_->hash : 0, constant_); }

bool Dim::has_index() const {
  return any_symbol(*this, [](const AtomPtr& atom) { return atom->symbol.extent.has_value(); });
}

bool Dim::depends_on(int symbol_id) const {
  return any_symbol(*this, [&](const AtomPtr& atom) { return atom->symbol.id == symbol_id; });
}

std::vector<Dim> Dim::symbols() const {
  std::vector<Dim> found;
  any_symbol(*this, [&](const AtomPtr& atom) {
    const auto same = [&](const Dim& known) { return known.symbol()->id == atom->symbol.id; };
    if (std::ranges::none_of(found, same)) found.emplace_back(atom);
    return false;
  });
  return found;
}

int64_t Dim::evaluate(const std::function<int64_t(const Symbol&)>& value_of) const {
  return substitute([&](const Symbol& symbol) { return Dim(value_of(symbol)); }).value();
}

Dim Dim::substitute(const std::function<std::optional<Dim>(const Symbol&)>& replacement) const {
  if (is_constant()) return *this;
  const auto leaf = [&](const AtomPtr& atom) {
    std::optional<Dim> replaced = replacement(atom->symbol);
    return replaced ? *std::move(replaced) : Dim(atom);
  };
  std::unordered_map<uint64_t, Dim> known;
  return fold(*this, leaf, known);
}

Dim Dim::substitute(const Dim& symbol, const Dim& replacement) const {
  if (symbol.is_constant() || !depends_on(symbol.symbol()->id)) return *this;
  const int id = symbol.symbol()->id;
  return substitute([&](const Symbol& s) { return s.id == id ? std::optional(replacement) : std::nullopt; });
}

std::string Dim::to_string() const { return dim_text(*this, 0); }

Dim operator+(const Dim& a, const Dim& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  const int64_t constant = wrapping_add(a.constant_term(), b.constant_term());
  if (a.is_constant() && b.is_constant()) return constant;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {constant, std::move(terms)};
}

Dim operator-(const Dim& a) { return a * Dim(-1); }

Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a == 1 || b == 0) return b;
  if (b == 1 || a == 0) return a;
  const int64_t constant = wrapping_mul(a.constant_term(), b.constant_term());
  if (a.is_constant() && b.is_constant()) return constant;
  const auto length = [](const Dim& dim) {
    int64_t factors = 0;
    for (const Term& term : dim.terms()) factors += std::ssize(term.factors);
    return factors;
  };
  if (length(a) * std::ssize(b.terms()) + length(b) * std::ssize(a.terms()) > limits::kFormulaFactors)
    fail_unsupported("the formula of a size has over {} factors; fix the shapes with --shape",
                     limits::kFormulaFactors);
  std::vector<Term> terms;
  for (const Term& y : b.terms())
    terms.push_back({wrapping_mul(y.coefficient, a.constant_term()), y.factors});
  for (const Term& x : a.terms()) {
    terms.push_back({wrapping_mul(x.coefficient, b.constant_term()), x.factors});
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back(Term{wrapping_mul(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), atom_less);
    }
  }
  return {constant, std::move(terms)};
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

std::optional<std::vector<int64_t>> static_shape(std::span<const Dim> dims) {
  std::vector<int64_t> extents;
  for (const Dim& dim : dims) {
    if (!dim.is_constant()) return std::nullopt;
    extents.push_back(dim.value());
  }
  return extents;
}

std::string to_string(std::span<const Dim> dims) {
  return "[" + join(dims, ", ", [](const Dim& dim) { return dim.to_string(); }) + "]";
}

}  // namespace castiron
