#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/registers.h"
#include "runtime/state/state_tensor.h"

namespace castiron {

/// All that one context keeps from run to run.
///
/// A run goes through bind(), begin() and finish(), and changes nothing that can be seen until commit(): what
/// it appends lies beyond the length, and what it replaces lies beside the old value. Only what it overwrites
/// must be put back; see fb::Undo. The engine's device must be current, and no run under way on it, for the
/// functions of the caller's.
class State {
 public:
  /// `queue` is null on the CPU.
  State(const detail::EngineState& engine, cuda::Queue* queue);

  bool empty() const { return slots_.empty(); }
  StateTensor& operator[](size_t index) { return slots_[index].tensor; }

  /// Gives the states' symbols their values, after the inputs'; or says why the variant does not take them.
  std::optional<std::string> bind(const fb::VariantT& variant, Registers& registers);
  /// Lays each state out as the variant expects it.
  void begin(const fb::VariantT& variant, const Registers& registers);
  /// Notes the new shapes, and refuses those beyond the capacity.
  void finish(const fb::VariantT& variant, const Registers& registers);
  void commit();

  /// These are Context's functions of the same names.
  void reset();
  std::vector<int64_t> shape(size_t index) const;
  Tensor read(size_t index) const;
  void write(size_t index, const TensorView& value);
  void copy_from(const State& source);
  void truncate(int64_t length);
  void reorder(std::span<const int64_t> rows, std::optional<int> axis);

 private:
  using Extents = StateTensor::Extents;

  struct Slot {
    StateTensor tensor;
    /// Whether it has its first value. Its memory then holds nothing, since the inputs decide its shape.
    bool is_fresh = true;
    /// For the run under way.
    StateTensor::Layout before, after;
    bool is_replaced = false;
  };

  /// Of the engine's first variant.
  const fb::StateT& spec(size_t index) const { return *engine_.variants()[0]->states[index]; }
  std::optional<TensorView> first_value(size_t index) const;
  int64_t room_for(size_t index, int64_t length) const;
  StateTensor::Layout layout_for(size_t index, const Extents& shape) const;
  void check_capacity(size_t index, const Extents& shape, std::string_view cause) const;
  int row_axis(size_t index, std::optional<int> given) const;

  const detail::EngineState& engine_;
  std::vector<Slot> slots_;
  /// By symbol, the room that the states which share it want. Reused from run to run.
  std::vector<int64_t> rooms_;
};

}  // namespace castiron
