// Integer expressions over symbols: the extents of tensors, and the indices of loop programs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace castiron {

/// The bound of a symbol that has none. No extent is larger; sizes read at run time saturate here.
constexpr int64_t kUnbounded = int64_t{1} << 40;

struct Symbol;
struct Atom;

/// Inclusive bounds, saturating at the limits of int64.
struct Interval {
  int64_t min = 0;
  int64_t max = 0;
};

/// `coefficient` times the product of `factors`, which are sorted and never empty.
struct Term {
  int64_t coefficient = 1;
  std::vector<std::shared_ptr<const Atom>> factors;
};

/// An immutable polynomial over atoms, in canonical form. `==` is structural: true means equal for all
/// values of the symbols, but false does not mean that two dims differ.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  explicit Dim(Symbol symbol);
  explicit Dim(std::shared_ptr<const Atom> atom);
  Dim(int64_t constant, std::vector<Term> terms);

  bool is_constant() const { return !sum_; }
  /// The value of a dim that is_constant().
  int64_t value() const;
  int64_t constant_term() const { return constant_; }
  std::span<const Term> terms() const;
  /// The atom or symbol that this dim is exactly, or null.
  const Atom* atom() const;
  const Symbol* symbol() const;

  Interval range() const;
  /// The value at the shapes that the plan is tuned for.
  int64_t opt() const;
  uint64_t hash() const;
  /// Whether it depends on a loop variable.
  bool has_index() const;
  bool depends_on(int symbol_id) const;
  /// Each symbol that it depends on, once.
  std::vector<Dim> symbols() const;

  int64_t evaluate(const std::function<int64_t(const Symbol&)>& value_of) const;
  /// Replaces the symbols for which `replacement` gives a dim, and simplifies.
  Dim substitute(const std::function<std::optional<Dim>(const Symbol&)>& replacement) const;
  Dim substitute(const Dim& symbol, const Dim& replacement) const;

  std::string to_string() const;

  friend bool operator==(const Dim& a, const Dim& b) {
    return a.constant_ == b.constant_ && (a.sum_ == b.sum_ || (a.sum_ && b.sum_ && a.hash() == b.hash()));
  }

 private:
  struct Sum;
  int64_t constant_ = 0;
  std::shared_ptr<const Sum> sum_;
};

struct Symbol {
  int id = 0;  ///< The identity. Names are only for people.
  std::string name;
  int64_t min = 0;
  int64_t max = kUnbounded;
  int64_t opt = 1;
  /// Set for a loop variable, which runs over [0, extent).
  std::optional<Dim> extent = std::nullopt;
};

/// What a polynomial cannot express.
struct Atom {
  /// kBroadcast is the first operand that is not 1, or 1. It, kMin and kMax take two or more operands.
  enum class Kind : uint8_t { kSymbol, kFloorDiv, kMod, kMin, kMax, kBroadcast };

  Kind kind = Kind::kSymbol;
  Symbol symbol;
  std::vector<Dim> operands;
  Interval range;
  int64_t opt = 0;
  uint64_t hash = 0;
  int depth = 0;                                     ///< Of the atoms under it.
  std::vector<std::shared_ptr<const Atom>> symbols;  ///< The symbols under the operands, once each.
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);

/// Dividing by zero gives zero.
Dim floor_div(const Dim& a, const Dim& b);
Dim floor_mod(const Dim& a, const Dim& b);
/// For positive `b`.
Dim ceil_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// The extent of two axes broadcast together, given that they are equal or one is 1.
Dim broadcast_extent(const Dim& a, const Dim& b);

/// 1 or 0.
Dim is_less(const Dim& a, const Dim& b);
Dim is_equal(const Dim& a, const Dim& b);
/// `a` where `condition` is 1, `b` where it is 0.
Dim select(const Dim& condition, const Dim& a, const Dim& b);

/// Whether `a <= b` can be proved for all values of the symbols.
bool surely_at_most(const Dim& a, const Dim& b);
/// Whether `a` can be proved to be a multiple of `factor`.
bool surely_multiple(const Dim& a, int64_t factor);

/// The operation of an atom that is no symbol, on dims or on numbers.
Dim apply_atom(Atom::Kind kind, const Dim& a, const Dim& b);
int64_t apply_atom(Atom::Kind kind, int64_t a, int64_t b);

using Shape = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
inline Shape to_shape(std::span<const int64_t> extents) { return {extents.begin(), extents.end()}; }
/// The extents, if all are constant.
std::optional<std::vector<int64_t>> static_shape(std::span<const Dim> dims);
/// "[batch, 3, 224, 224]"
std::string to_string(std::span<const Dim> dims);

}  // namespace castiron
