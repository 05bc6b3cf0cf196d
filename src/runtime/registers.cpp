#include "runtime/registers.h"

#include <limits>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"

namespace castiron {
namespace {

int64_t combine(fb::IntOp op, int64_t a, int64_t b) {
  using Limits = std::numeric_limits<int64_t>;
  int64_t result = 0;
  switch (op) {
    case fb::IntOp::Add:
      return __builtin_add_overflow(a, b, &result) ? (a < 0 ? Limits::min() : Limits::max()) : result;
    case fb::IntOp::Mul:
      return __builtin_mul_overflow(a, b, &result) ? ((a < 0) != (b < 0) ? Limits::min() : Limits::max())
                                                   : result;
    case fb::IntOp::FloorDiv: return floor_div(a, b);
    case fb::IntOp::Mod: return floor_mod(a, b);
    case fb::IntOp::Min: return std::min(a, b);
    case fb::IntOp::Max: return std::max(a, b);
    default: return a == 1 ? b : a;
  }
}

std::string axis_text(const std::unique_ptr<fb::AxisT>& axis) {
  if (axis->min == axis->max) return std::to_string(axis->min);
  if (axis->max < 0) return axis->min == 0 ? axis->name : fmt::format("{} from {}", axis->name, axis->min);
  return fmt::format("{} from {} to {}", axis->name, axis->min, axis->max);
}

}  // namespace

Registers::Registers(const fb::VariantT& variant)
    : variant_(variant),
      symbols_(variant.symbols.size()),
      values_(variant.program.size()),
      bound_by_(symbols_.size()),
      is_fed_(variant.inputs.size()) {
  refresh();
}

std::optional<std::string> Registers::bind_inputs(std::span<const InputShape> shapes) {
  std::ranges::fill(bound_by_, nullptr);
  for (size_t i = 0; i < shapes.size(); ++i) {
    const fb::PortT& port = *variant_.inputs[i];
    is_fed_[i] = shapes[i].is_fed;
    if (!is_fed_[i] && port.is_optional) continue;
    if (auto problem = bind(port, is_fed_[i] ? shapes[i].extents : port.default_shape)) return problem;
  }
  for (size_t i = 0; i < shapes.size(); ++i) {
    const fb::PortT& port = *variant_.inputs[i];
    // The axes of an input that is left out take their least extent, unless another input has them.
    for (size_t axis = 0; port.is_optional && axis < (is_fed_[i] ? 1 : port.axes.size()); ++axis) {
      const std::optional<int> symbol = symbol_of(port.axes[axis]->extent);
      if (symbol && bound_by_[*symbol] == nullptr) set_symbol(*symbol, is_fed_[i] ? 1 : port.axes[axis]->min);
    }
  }
  refresh();
  return std::nullopt;
}

std::string Registers::describe(const fb::PortT& port) const {
  const bool is_state = variant_.allocations[port.allocation].storage() == fb::Storage::State;
  return fmt::format("{} '{}'", is_state ? "state" : "input", port.name);
}

std::optional<std::string> Registers::bind(const fb::PortT& port, std::span<const int64_t> shape) {
  const auto axes = std::span(port.axes).subspan(port.is_optional ? 1 : 0);
  const auto in_range = [](const auto& axis, int64_t extent) {
    return extent >= axis->min && (axis->max < 0 || extent <= axis->max);
  };
  if (!std::ranges::equal(axes, shape, in_range)) {
    return fmt::format("{} has shape {}, but the plan takes [{}]", describe(port), shape_text(shape),
                       join(axes, ", ", axis_text));
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::optional<int> symbol = symbol_of(axes[axis]->extent);
    if (!symbol) continue;
    if (bound_by_[*symbol] != nullptr && symbols_[*symbol] != shape[axis]) {
      return fmt::format("the model gives axis {} of {} the name '{}', which is {} in {} but {} here", axis,
                         describe(port), axes[axis]->name, symbols_[*symbol], describe(*bound_by_[*symbol]),
                         shape[axis]);
    }
    bound_by_[*symbol] = &port;
    set_symbol(*symbol, shape[axis]);
  }
  return std::nullopt;
}

void Registers::shape_of(const fb::PortT& output, std::vector<int64_t>& shape) const {
  shape.clear();
  for (const auto& axis : output.axes) shape.push_back(values_[axis->extent]);
  drop_unit_axes(shape, output.vanishing);
}

void Registers::set_symbol(int symbol, int64_t value) {
  stale_ = stale_ || symbols_[symbol] != value;
  symbols_[symbol] = value;
}

void Registers::evaluate(int index) {
  const fb::IntInstruction& instruction = variant_.program[index];
  switch (instruction.op()) {
    case fb::IntOp::Constant: values_[index] = instruction.a(); break;
    case fb::IntOp::Symbol: values_[index] = symbols_[instruction.a()]; break;
    default: values_[index] = combine(instruction.op(), values_[instruction.a()], values_[instruction.b()]);
  }
}

void Registers::refresh() {
  if (!stale_) return;
  for (int index = 0; index < count_of(values_); ++index) evaluate(index);
  stale_ = false;
}

void Registers::assign(const fb::AssignT& assign, std::span<const int> dependents) {
  for (size_t i = 0; i < assign.symbols.size(); ++i) symbols_[assign.symbols[i]] = values_[assign.values[i]];
  for (const int index : dependents) evaluate(index);
}

std::vector<int> Registers::dependents_of(std::span<const int> symbols) const {
  std::vector<bool> depends(values_.size());
  std::vector<int> dependents;
  for (int index = 0; index < count_of(values_); ++index) {
    const fb::IntInstruction& each = variant_.program[index];
    depends[index] = each.op() == fb::IntOp::Symbol
                         ? contains(symbols, each.a())
                         : each.op() != fb::IntOp::Constant && (depends[each.a()] || depends[each.b()]);
    if (depends[index]) dependents.push_back(index);
  }
  return dependents;
}

std::optional<int> Registers::symbol_of(int index) const {
  const fb::IntInstruction& instruction = variant_.program[index];
  return instruction.op() == fb::IntOp::Symbol ? std::optional(static_cast<int>(instruction.a()))
                                               : std::nullopt;
}

}  // namespace castiron
