#include "output_shapes.h"

#include <set>

namespace castiron::python {
namespace {

std::vector<bool> find_known_registers(const fb::VariantT& variant) {
  std::set<int64_t> input_symbols;
  for (const auto& port : variant.inputs) {
    for (const auto& axis : port->axes) {
      const fb::IntInstruction& extent = variant.program[axis->extent];
      if (extent.op() == fb::IntOp::Symbol) input_symbols.insert(extent.a());
    }
  }
  std::vector<bool> is_known;
  for (const fb::IntInstruction& instruction : variant.program) {
    switch (instruction.op()) {
      case fb::IntOp::Constant: is_known.push_back(true); break;
      case fb::IntOp::Symbol: is_known.push_back(input_symbols.contains(instruction.a())); break;
      default: is_known.push_back(is_known[instruction.a()] && is_known[instruction.b()]);
    }
  }
  return is_known;
}

}  // namespace

OutputShapes::OutputShapes(Plan plan) : plan_(std::move(plan)) {
  for (const auto& variant : plan_.data().metadata.variants)
    is_known_.push_back(find_known_registers(*variant));
}

// All variants compute one model, so any that takes the inputs will do.
std::vector<std::optional<OutputShapes::Extents>> OutputShapes::given(
    std::span<const InputShape> inputs) const {
  const auto& variants = plan_.data().metadata.variants;
  std::vector<std::optional<Extents>> shapes(variants.at(0)->outputs.size());
  for (size_t number = 0; number < variants.size(); ++number) {
    Registers registers(*variants[number]);
    if (registers.bind_inputs(inputs).has_value()) continue;
    for (size_t output = 0; output < shapes.size(); ++output) {
      const auto& axes = variants[number]->outputs[output]->axes;
      if (!std::ranges::all_of(axes, [&](const auto& axis) { return is_known_[number][axis->extent]; }))
        continue;
      registers.shape_of(*variants[number]->outputs[output], shapes[output].emplace());
    }
    break;
  }
  return shapes;
}

}  // namespace castiron::python
