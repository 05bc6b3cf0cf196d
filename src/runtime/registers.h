#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plan/plan_data.h"

namespace castiron {

/// The shape of an input as the caller sees it.
struct InputShape {
  bool is_fed = false;
  std::vector<int64_t> extents;
};

/// The values of a variant's symbols, and of its integer program: sizes, offsets, grids and conditions.
class Registers {
 public:
  explicit Registers(const fb::VariantT& variant);

  /// Gives the input symbols their values; or says why the variant does not take these shapes.
  std::optional<std::string> bind_inputs(std::span<const InputShape> shapes);
  /// The same for a state, after the inputs. refresh() must follow.
  std::optional<std::string> bind_state(const fb::StateT& state, std::span<const int64_t> shape) {
    return bind(*state.port, shape);
  }
  bool is_fed(size_t input) const { return is_fed_[input]; }
  /// Replaces `shape` by an output's, as the caller sees it.
  void shape_of(const fb::PortT& output, std::vector<int64_t>& shape) const;

  /// Registers keep their values until refresh().
  void set_symbol(int symbol, int64_t value);
  /// Runs the program if a symbol has changed. Results saturate, so an absurd size fails to allocate.
  void refresh();

  /// Sets the symbols from the registers, all at once. `dependents` must be dependents_of() the symbols, and
  /// only those registers are computed again, so a loop's counter costs little in a large plan.
  void assign(const fb::AssignT& assign, std::span<const int> dependents);
  /// The registers whose values depend on any of the symbols, ascending.
  std::vector<int> dependents_of(std::span<const int> symbols) const;

  int64_t operator[](int index) const { return values_[index]; }
  std::span<const int64_t> values() const { return values_; }
  /// The symbol that a register merely reads.
  std::optional<int> symbol_of(int index) const;

 private:
  void evaluate(int index);
  std::string describe(const fb::PortT& port) const;
  std::optional<std::string> bind(const fb::PortT& port, std::span<const int64_t> shape);

  const fb::VariantT& variant_;
  std::vector<int64_t> symbols_;
  std::vector<int64_t> values_;
  std::vector<const fb::PortT*> bound_by_;
  std::vector<bool> is_fed_;
  bool stale_ = true;
};

}  // namespace castiron
