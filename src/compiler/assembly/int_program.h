#pragma once

#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "base/dim.h"
#include "plan/plan_data.h"

namespace castiron {

/// Writes formulas into a variant's integer program, each subexpression once.
class IntProgram {
 public:
  /// With `at_opt_shape`, every symbol but the `open` ones is the constant that the plan is tuned for.
  IntProgram(fb::VariantT& variant, bool at_opt_shape, std::vector<Dim> open = {})
      : variant_(variant), at_opt_shape_(at_opt_shape), open_(std::move(open)) {}

  /// `dim` with those constants in it.
  Dim as_planned(const Dim& dim) const;

  /// The register that holds it.
  int operator()(const Dim& formula);
  std::vector<int> operator()(std::span<const Dim> dims);
  int combine(fb::IntOp op, int a, int b);

  /// The variant's number for a symbol.
  int symbol(const Symbol& symbol);
  /// A symbol that no formula knows.
  int add_symbol(std::string name, int64_t min, int64_t max);
  int register_of_symbol(int symbol) { return add(fb::IntOp::Symbol, symbol, 0); }

 private:
  int add(fb::IntOp op, int64_t a, int b);
  int atom(const Atom& atom);

  fb::VariantT& variant_;
  bool at_opt_shape_;
  std::vector<Dim> open_;
  std::map<std::tuple<fb::IntOp, int64_t, int>, int> instructions_;
  std::unordered_map<uint64_t, int> formulas_;
  std::unordered_map<int, int> symbols_;
};

}  // namespace castiron
