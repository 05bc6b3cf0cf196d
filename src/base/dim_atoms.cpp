// Division, minimum and maximum of dims, with the rewrites that keep shapes and indices simple.
#include <algorithm>
#include <limits>
#include <numeric>

#include "base/dim.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/numeric.h"

namespace castiron {
namespace {

using AtomPtr = std::shared_ptr<const Atom>;
using Kind = Atom::Kind;
using Limits = std::numeric_limits<int64_t>;

constexpr Interval kEverything{Limits::min(), Limits::max()};

Dim make_atom(Kind kind, std::vector<Dim> operands, Interval range) {
  if (range.min == range.max) return range.min;
  Atom atom;
  atom.kind = kind;
  atom.range = range;
  atom.hash = hash_combine(3, static_cast<uint64_t>(kind));
  for (const Dim& operand : operands) {
    atom.opt = &operand == operands.data() ? operand.opt() : apply_atom(kind, atom.opt, operand.opt());
    atom.hash = hash_combine(atom.hash, operand.hash());
    for (const Term& term : operand.terms()) {
      for (const AtomPtr& factor : term.factors) atom.depth = std::max(atom.depth, factor->depth + 1);
    }
    for (const Dim& symbol : operand.symbols()) {
      const AtomPtr& found = symbol.terms()[0].factors[0];
      const auto same = [&](const AtomPtr& known) { return known->hash == found->hash; };
      if (std::ranges::none_of(atom.symbols, same)) atom.symbols.push_back(found);
    }
  }
  if (atom.depth > limits::kFormulaDepth)
    fail_unsupported("the formula of a size is over {} levels deep; fix the shapes with --shape",
                     limits::kFormulaDepth);
  atom.operands = std::move(operands);
  return Dim(std::make_shared<const Atom>(std::move(atom)));
}

const Atom* as_atom(const Dim& dim, Kind kind) {
  return dim.atom() != nullptr && dim.atom()->kind == kind ? dim.atom() : nullptr;
}

// Numbers this large are markers such as "to the end"; a difference with one could overflow.
bool is_huge(const Dim& dim) {
  return dim.constant_term() > kUnbounded << 20 || dim.constant_term() < -(kUnbounded << 20);
}

std::optional<Term> divide_term(Term term, const Term& divisor) {
  if (floor_mod(term.coefficient, divisor.coefficient) != 0) return std::nullopt;
  term.coefficient = floor_div(term.coefficient, divisor.coefficient);
  for (const AtomPtr& factor : divisor.factors) {
    const auto found = std::ranges::find(term.factors, factor->hash, &Atom::hash);
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

struct Division {
  Dim quotient;
  Dim remainder;
};

// a = quotient * b + remainder, by long division on the leading term of b.
Division divide(const Dim& a, const Dim& b) {
  constexpr int kMostSteps = 64;
  const Term lead = b.is_constant() ? Term{b.value(), {}} : b.terms()[0];
  Division result{0, a};
  for (int step = 0; step < kMostSteps; ++step) {
    std::optional<Term> part;
    for (const Term& term : result.remainder.terms()) {
      part = divide_term(term, lead);
      if (part) break;
    }
    if (!part) break;
    const Dim addend(0, {*part});
    result = {result.quotient + addend, result.remainder - addend * b};
  }
  if (b.is_constant()) {
    const int64_t whole = floor_div(result.remainder.constant_term(), b.value());
    result = {result.quotient + whole, result.remainder - Dim(whole) * b};
  }
  return result;
}

// An upper bound that is free of loop variables where their extents allow it.
Dim upper_bound(const Dim& dim) {
  const auto atom_bound = [](const AtomPtr& atom) {
    Dim self(atom);
    if (!self.has_index()) return self;
    if (atom->symbol.extent) return *atom->symbol.extent - 1;
    if (atom->kind == Kind::kMod && atom->range.min >= 0) return atom->operands[1] - 1;
    if (atom->kind == Kind::kFloorDiv && atom->operands[1].range().min >= 0) {
      const Dim& divisor = atom->operands[1];
      const Dim bound = upper_bound(atom->operands[0]);
      const Division whole = divide(bound + 1, divisor);
      return whole.remainder == 0 ? whole.quotient - 1 : floor_div(bound, divisor);
    }
    return self;
  };
  Dim sum = dim.constant_term();
  for (const Term& term : dim.terms()) {
    const bool grows = term.coefficient > 0 &&
                       std::ranges::all_of(term.factors, [](const AtomPtr& a) { return a->range.min >= 0; });
    Dim part = term.coefficient;
    for (const AtomPtr& atom : term.factors) part = part * (grows ? atom_bound(atom) : Dim(atom));
    sum = sum + part;
  }
  return sum;
}

bool surely_within(const Dim& a, const Dim& extent) {
  return a.range().min >= 0 && surely_at_most(a + 1, extent);
}

// A factor f of b for which a = f * quotient + remainder, with the remainder in [0, f).
std::optional<std::pair<Dim, Division>> split_by_factor(const Dim& a, const Dim& b) {
  if (b.range().min < 0 || (!b.is_constant() && (b.terms().size() > 1 || b.constant_term() != 0)))
    return std::nullopt;
  const Term whole = b.is_constant() ? Term{b.value(), {}} : b.terms()[0];
  for (const Term& term : a.terms()) {
    if (term.coefficient == Limits::min()) continue;
    Term common{std::gcd(term.coefficient, whole.coefficient), {}};
    Term rest = whole;
    for (const AtomPtr& atom : term.factors) {
      if (std::optional<Term> smaller = divide_term(rest, {1, {atom}})) {
        rest = *std::move(smaller);
        common.factors.push_back(atom);
      }
    }
    const Dim factor(0, {common});
    if (factor == 1 || factor == b || factor.range().min < 0) continue;
    const Division parts = divide(a, factor);
    if (parts.remainder == 0 || surely_within(parts.remainder, factor)) return std::pair(factor, parts);
  }
  return std::nullopt;
}

Interval quotient_range(Interval a, Interval b) {
  if (b.min < 0) return kEverything;
  const int64_t least = std::max<int64_t>(b.min, 1);
  Interval range{floor_div(a.min, a.min < 0 ? least : b.max), floor_div(a.max, a.max < 0 ? b.max : least)};
  if (b.min == 0) range = {std::min<int64_t>(range.min, 0), std::max<int64_t>(range.max, 0)};
  return {a.min == Limits::min() ? a.min : range.min, a.max == Limits::max() ? a.max : range.max};
}

// The operands of nested atoms of one kind, in canonical order.
std::vector<Dim> flatten(Kind kind, const Dim& a, const Dim& b) {
  std::vector<Dim> operands;
  for (const Dim* dim : {&a, &b}) {
    const Atom* nested = as_atom(*dim, kind);
    for (const Dim& operand : nested != nullptr ? std::span(nested->operands) : std::span(dim, 1)) {
      if (!contains(operands, operand)) operands.push_back(operand);
    }
  }
  std::ranges::sort(operands, {}, &Dim::hash);
  return operands;
}

Dim extremum(Kind kind, const Dim& a, const Dim& b) {
  const auto beats = [&](const Dim& x, const Dim& y) {
    return kind == Kind::kMin ? surely_at_most(x, y) : surely_at_most(y, x);
  };
  if (beats(a, b)) return a;
  if (beats(b, a)) return b;
  std::vector<Dim> operands;
  for (const Dim& operand : flatten(kind, a, b)) {
    if (std::ranges::any_of(operands, [&](const Dim& kept) { return beats(kept, operand); })) continue;
    std::erase_if(operands, [&](const Dim& kept) { return beats(operand, kept); });
    operands.push_back(operand);
  }
  if (operands.size() == 1) return operands[0];
  return make_atom(
      kind, std::move(operands),
      {apply_atom(kind, a.range().min, b.range().min), apply_atom(kind, a.range().max, b.range().max)});
}

}  // namespace

bool surely_at_most(const Dim& a, const Dim& b) {
  if (a == b || a.range().max <= b.range().min) return true;
  if ((a.is_constant() && b.is_constant()) || is_huge(a) || is_huge(b)) return false;
  if ((b - a).range().min >= 0 || (a.has_index() && (b - upper_bound(a)).range().min >= 0)) return true;
  const Atom* least = as_atom(a, Kind::kMin);
  const Atom* greatest = as_atom(b, Kind::kMax);
  return (least != nullptr && contains(least->operands, b)) ||
         (greatest != nullptr && contains(greatest->operands, a));
}

bool surely_multiple(const Dim& a, int64_t factor) {
  return a.constant_term() % factor == 0 &&
         std::ranges::all_of(a.terms(), [&](const Term& term) { return term.coefficient % factor == 0; });
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return floor_div(a.value(), b.value());
  if (b.range().min >= 0 && b.range().max <= 1) return a * b;
  if (b.range().max < 0 && !is_huge(b)) return floor_div(-a, -b);
  if (surely_within(a, b)) return 0;
  auto [quotient, remainder] = divide(a, b);
  if (remainder == 0 || surely_within(remainder, b)) return quotient;
  if (!b.is_constant() && remainder.range().min < 0) {
    quotient = 0;
    remainder = a;
  }
  if (const auto split = split_by_factor(remainder, b)) {
    return quotient + floor_div(split->second.quotient, divide(b, split->first).quotient);
  }
  const int64_t offset = remainder.constant_term();
  const Dim variable = remainder - offset;
  if (const Atom* inner = as_atom(variable, Kind::kFloorDiv)) {
    const Dim& first = inner->operands[1];
    const bool small =
        !first.is_constant() || !b.is_constant() || (first.value() < 1 << 30 && b.value() < 1 << 30);
    if (small && first.range().min >= (offset == 0 ? 0 : 1) && b.range().min >= 0) {
      return quotient + floor_div(inner->operands[0] + first * offset, first * b);
    }
  }
  return quotient + make_atom(Kind::kFloorDiv, {remainder, b}, quotient_range(remainder.range(), b.range()));
}

Dim floor_mod(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return floor_mod(a.value(), b.value());
  if (b == 0 || b == 1) return 0;
  if (surely_within(a, b)) return a;
  Dim remainder = divide(a, b).remainder;
  if (remainder == 0 || surely_within(remainder, b)) return remainder;
  if (!b.is_constant() && remainder.range().min < 0) remainder = a;
  if (const auto split = split_by_factor(remainder, b)) {
    const auto& [factor, parts] = *split;
    return factor * floor_mod(parts.quotient, divide(b, factor).quotient) + parts.remainder;
  }
  if (const Atom* inner = as_atom(remainder, Kind::kMod); inner != nullptr && b.is_constant() &&
                                                          inner->operands[1].range().min > 0 &&
                                                          divide(inner->operands[1], b).remainder == 0) {
    return floor_mod(inner->operands[0], b);
  }
  const Interval divisor = b.range();
  return make_atom(Kind::kMod, {remainder, b},
                   {std::min<int64_t>(divisor.min, 0), std::max<int64_t>(divisor.max, 1) - 1});
}

Dim ceil_div(const Dim& a, const Dim& b) {
  if (b.is_constant()) return floor_div(a + b - 1, b);
  return floor_div(a - 1, b) + 1;
}

Dim min(const Dim& a, const Dim& b) { return extremum(Kind::kMin, a, b); }

Dim max(const Dim& a, const Dim& b) { return extremum(Kind::kMax, a, b); }

Dim broadcast_extent(const Dim& a, const Dim& b) {
  const auto never_one = [](const Dim& dim) { return dim.range().min > 1 || dim.range().max < 1; };
  if (a == b || b == 1) return a;
  if (a == 1 || (b.is_constant() && !a.is_constant())) return b;
  // min(x, 512) is how exporters cut a table to x rows. It is 1 only where x is.
  const auto caps = [&](const Dim& capped, const Dim& whole) {
    const Atom* least = as_atom(capped, Kind::kMin);
    const auto is_cap = [&](const Dim& operand) { return operand == whole || operand.range().min > 1; };
    return least != nullptr && whole.range().min >= 0 && std::ranges::all_of(least->operands, is_cap);
  };
  if (never_one(a) || caps(b, a)) return a;
  if (never_one(b) || caps(a, b)) return b;
  return make_atom(Kind::kBroadcast, flatten(Kind::kBroadcast, a, b),
                   {std::min(a.range().min, b.range().min), std::max(a.range().max, b.range().max)});
}

Dim is_less(const Dim& a, const Dim& b) {
  if (a.range().max < b.range().min) return 1;
  if (surely_at_most(b, a)) return 0;
  return min(max(b - a, 0), 1);
}

Dim is_equal(const Dim& a, const Dim& b) { return 1 - is_less(a, b) - is_less(b, a); }

Dim select(const Dim& condition, const Dim& a, const Dim& b) {
  if (a == b) return a;
  return condition * a + (1 - condition) * b;
}

Dim apply_atom(Kind kind, const Dim& a, const Dim& b) {
  switch (kind) {
    case Kind::kFloorDiv: return floor_div(a, b);
    case Kind::kMod: return floor_mod(a, b);
    case Kind::kBroadcast: return broadcast_extent(a, b);
    default: return extremum(kind, a, b);
  }
}

int64_t apply_atom(Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Kind::kFloorDiv: return floor_div(a, b);
    case Kind::kMod: return floor_mod(a, b);
    case Kind::kMin: return std::min(a, b);
    case Kind::kMax: return std::max(a, b);
    default: return a == 1 ? b : a;
  }
}

}  // namespace castiron
