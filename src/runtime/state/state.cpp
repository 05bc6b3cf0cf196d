#include "runtime/state/state.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"

namespace castiron {
namespace {

void evaluate(const std::vector<int>& formulas, const Registers& registers, std::vector<int64_t>& values) {
  values.clear();
  for (const int index : formulas) values.push_back(registers[index]);
}

}  // namespace

State::State(const detail::EngineState& engine, cuda::Queue* queue) : engine_(engine) {
  for (size_t i = 0; i < engine.states().size(); ++i) slots_.push_back({{engine, queue}});
}

std::optional<TensorView> State::first_value(size_t index) const {
  const fb::PortT& port = *spec(index).port;
  if (port.default_value < 0) return std::nullopt;
  return TensorView{static_cast<DType>(port.dtype), port.default_shape,
                    engine_.weight(engine_.variants()[0]->allocations[port.default_value])};
}

// A bounded state gets its whole capacity at once. Any other doubles, and never shrinks.
int64_t State::room_for(size_t index, int64_t length) const {
  constexpr uint64_t kLeastRoom = 256;
  const StateInfo& info = engine_.states()[index];
  const Extents& room = slots_[index].tensor.layout().room;
  const auto doubled = static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(length, kLeastRoom)));
  return info.axes[*info.length_axis].max.value_or(
      std::max(doubled, room.empty() ? 0 : room[*info.length_axis]));
}

StateTensor::Layout State::layout_for(size_t index, const Extents& shape) const {
  StateTensor::Layout layout{static_cast<DType>(spec(index).stored_dtype), shape, shape};
  if (const int axis = spec(index).length_axis; spec(index).room >= 0)
    layout.room[axis] = room_for(index, shape[axis]);
  return layout;
}

void State::check_capacity(size_t index, const Extents& shape, std::string_view cause) const {
  const StateInfo& info = engine_.states()[index];
  for (int axis = 0; axis < count_of(shape); ++axis) {
    const Axis& range = info.axes[axis];
    if (range.min == range.max && shape[axis] != range.min) {
      fail_invalid(
          "{} would make state '{}' {} long on axis {}, but the plan fixes that at {}; build it with a "
          "range in --shape",
          cause, info.name, shape[axis], axis, range.min);
    }
    if (shape[axis] <= range.max.value_or(shape[axis])) continue;
    fail_invalid(
        "{} would make state '{}' {} long on axis {}, but its capacity is {}; reset or truncate the "
        "state, or build the plan with a larger range in --shape",
        cause, info.name, shape[axis], axis, *range.max);
  }
}

std::optional<std::string> State::bind(const fb::VariantT& variant, Registers& registers) {
  if (empty()) return std::nullopt;
  for (size_t i = 0; i < slots_.size(); ++i) {
    Slot& slot = slots_[i];
    slot.before.dtype = slot.after.dtype = static_cast<DType>(variant.states[i]->stored_dtype);
    slot.before.shape = slot.tensor.layout().shape;
    if (slot.is_fresh) evaluate(variant.states[i]->start, registers, slot.before.shape);
    if (auto problem = registers.bind_state(*variant.states[i], slot.before.shape)) return problem;
  }
  registers.refresh();
  rooms_.assign(variant.symbols.size(), 0);
  for (size_t i = 0; i < slots_.size(); ++i) {
    const fb::StateT& state = *variant.states[i];
    if (state.room < 0) continue;
    rooms_[state.room] = std::max(rooms_[state.room], room_for(i, registers[state.next[state.length_axis]]));
  }
  for (const auto& state : variant.states) {
    if (state->room >= 0) registers.set_symbol(state->room, rooms_[state->room]);
  }
  registers.refresh();
  return std::nullopt;
}

void State::begin(const fb::VariantT& variant, const Registers& registers) {
  for (size_t i = 0; i < slots_.size(); ++i) {
    const fb::StateT& state = *variant.states[i];
    Slot& slot = slots_[i];
    slot.is_replaced = state.update == fb::StateUpdate::Replaced;
    slot.before.room = slot.before.shape;
    if (state.room < 0) continue;
    evaluate(state.next, registers, slot.after.shape);
    check_capacity(i, slot.after.shape, "this run");
    slot.before.room[state.length_axis] = registers[state.pitch];
  }
  for (size_t i = 0; i < slots_.size(); ++i) {
    Slot& slot = slots_[i];
    const StateTensor::Layout& own = slot.tensor.layout();
    if (slot.is_fresh) {
      slot.tensor.restart(slot.before, first_value(i));
    } else if (own.dtype != slot.before.dtype || own.room != slot.before.room) {
      slot.tensor.move_to(slot.before);
    }
  }
}

void State::finish(const fb::VariantT& variant, const Registers& registers) {
  for (size_t i = 0; i < slots_.size(); ++i) {
    evaluate(variant.states[i]->next, registers, slots_[i].after.shape);
    slots_[i].after.room = slots_[i].after.shape;
    check_capacity(i, slots_[i].after.shape, "this run");
  }
}

void State::commit() {
  for (Slot& slot : slots_) {
    slot.is_replaced ? slot.tensor.take_next(slot.after) : slot.tensor.set_shape(slot.after.shape);
    slot.is_fresh = false;
  }
}

void State::reset() {
  for (Slot& slot : slots_) slot.is_fresh = true;
}

std::vector<int64_t> State::shape(size_t index) const {
  if (!slots_[index].is_fresh) return slots_[index].tensor.layout().shape;
  // What the inputs will decide counts as 0.
  const Registers unbound(*engine_.variants()[0]);
  Extents extents;
  evaluate(spec(index).start, unbound, extents);
  return extents;
}

Tensor State::read(size_t index) const {
  const DType dtype = engine_.states()[index].dtype;
  if (!slots_[index].is_fresh) return slots_[index].tensor.read(dtype);
  Tensor first(dtype, shape(index));
  if (const std::optional<TensorView> value = first_value(index))
    std::copy_n(static_cast<const std::byte*>(value->data), first.byte_size(), first.data());
  return first;
}

void State::write(size_t index, const TensorView& value) {
  const StateInfo& info = engine_.states()[index];
  if (value.dtype != info.dtype || value.shape.size() != info.axes.size()) {
    fail_invalid("state '{}' is {} with {} axes, but the value is {} {}; convert it", info.name,
                 name_of(info.dtype), info.axes.size(), name_of(value.dtype), shape_text(value.shape));
  }
  if (value.data == nullptr && element_count(value.shape) > 0)
    fail_invalid("state '{}' is given no data", info.name);
  const Extents extents(value.shape.begin(), value.shape.end());
  check_capacity(index, extents, "this value");
  const StateTensor::Layout layout = layout_for(index, extents);
  Slot& slot = slots_[index];
  slot.tensor.write_next(layout, value);
  slot.tensor.take_next(layout);
  slot.is_fresh = false;
  if (spec(index).update != fb::StateUpdate::Replaced) slot.tensor.release_next();
}

void State::copy_from(const State& source) {
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot& other = source.slots_[i];
    if (!other.is_fresh) slots_[i].tensor.write_next(other.tensor.layout(), other.tensor);
  }
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot& other = source.slots_[i];
    if (!other.is_fresh) slots_[i].tensor.take_next(other.tensor.layout());
    slots_[i].is_fresh = other.is_fresh;
    if (spec(i).update != fb::StateUpdate::Replaced) slots_[i].tensor.release_next();
  }
}

void State::truncate(int64_t length) {
  for (size_t i = 0; i < slots_.size(); ++i) {
    const StateInfo& info = engine_.states()[i];
    if (!info.length_axis && spec(i).update != fb::StateUpdate::None) {
      fail_invalid(
          "state '{}' has no length, so it cannot go back; keep a copy of the state to return to instead",
          info.name);
    }
    if (info.length_axis && (length < 0 || length > shape(i)[*info.length_axis])) {
      fail_invalid("state '{}' is {} long, so it cannot be cut to {}; give a length from 0 to that",
                   info.name, shape(i)[*info.length_axis], length);
    }
  }
  for (size_t i = 0; i < slots_.size(); ++i) {
    const std::optional<int> axis = engine_.states()[i].length_axis;
    Slot& slot = slots_[i];
    if (!axis || (slot.is_fresh && shape(i)[*axis] == length)) continue;
    if (slot.is_fresh) write(i, first_value(i).value());
    Extents extents = slot.tensor.layout().shape;
    extents[*axis] = length;
    slot.tensor.set_shape(extents);
  }
}

// Negative for a state that all rows share.
int State::row_axis(size_t index, std::optional<int> given) const {
  const StateInfo& info = engine_.states()[index];
  const int known = spec(index).row_axis;
  if (known != kUnknownRowAxis) return known;
  if (!given)
    fail_invalid("the plan cannot tell which axis of state '{}' is the batch; name the axis", info.name);
  if (*given < 0 || *given >= count_of(info.axes) || given == info.length_axis)
    fail_invalid("state '{}' has no axis {} to reorder; name that of the batch", info.name, *given);
  return *given;
}

void State::reorder(std::span<const int64_t> rows, std::optional<int> axis) {
  std::vector<std::pair<size_t, StateTensor::Layout>> reordered;
  for (size_t i = 0; i < slots_.size(); ++i) {
    const int own = row_axis(i, axis);
    if (slots_[i].is_fresh && first_value(i)) write(i, *first_value(i));
    if (own < 0 || slots_[i].is_fresh) continue;
    StateTensor::Layout layout = slots_[i].tensor.layout();
    for (const int64_t row : rows) {
      if (row >= 0 && row < layout.shape[own]) continue;
      fail_invalid("state '{}' has {} rows, so it has no row {}; give numbers from 0 up",
                   engine_.states()[i].name, layout.shape[own], row);
    }
    layout.shape[own] = layout.room[own] = std::ssize(rows);
    check_capacity(i, layout.shape, "these rows");
    slots_[i].tensor.write_next_rows(layout, own, rows);
    reordered.emplace_back(i, std::move(layout));
  }
  for (const auto& [index, layout] : reordered) slots_[index].tensor.take_next(layout);
}

}  // namespace castiron
