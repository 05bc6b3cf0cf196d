#include "fusion/spans/forms.h"

#include <algorithm>

#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron {

// Axes of extent 1 have any stride.
bool is_dense(const Region& region, const View& view) {
  const Shape strides = row_major_strides(view.shape);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (view.shape[axis] != 1 && view.strides[axis] != strides[axis]) return false;
  }
  return view.offset == 0 && region.operands[view.operand].size == product(view.shape);
}

const LoopProgram* epilogue_of(const Region& region) {
  if (const auto* matmul = std::get_if<MatMulRegion>(&region.work)) return &matmul->epilogue;
  const auto* conv = std::get_if<ConvRegion>(&region.work);
  return conv != nullptr ? &conv->epilogue : nullptr;
}

LoopProgram* epilogue_of(Region& region) {
  return const_cast<LoopProgram*>(epilogue_of(std::as_const(region)));
}

bool is_any_layer(const Region& region) {
  const auto* conv = std::get_if<ConvRegion>(&region.work);
  return epilogue_of(region) != nullptr && !region.chained && (conv == nullptr || !conv->result_moments) &&
         region.messages.empty() &&
         std::ranges::find(region.operands, -1, &Operand::buffer) != region.operands.end();
}

bool is_layer(const Region& region) { return is_any_layer(region) && !is_8_bit(region.types.a); }

bool is_plain_layer(const Region& region) {
  const auto* matmul = std::get_if<MatMulRegion>(&region.work);
  return is_any_layer(region) &&
         (matmul == nullptr || (matmul->pair_distance == 0 && !matmul->result_sums && !matmul->norm));
}

const ConvRegion* as_single_conv(const Region& region) {
  return is_layer(region) && !region.summed ? std::get_if<ConvRegion>(&region.work) : nullptr;
}

std::optional<MatMulRegion> as_dense_matmul(const Region& region) {
  if (!is_any_layer(region)) return std::nullopt;
  if (const auto* matmul = std::get_if<MatMulRegion>(&region.work))
    return is_dense(region, matmul->a) ? std::optional(*matmul) : std::nullopt;
  const auto& conv = std::get<ConvRegion>(region.work);
  const View& weights = conv.weights;
  const op::Conv& attributes = conv.attributes;
  if (region.summed || conv.depth || attributes.groups != 1 || !attributes.ignored.empty() ||
      weights.shape[1] * weights.shape[2] != 1 || attributes.strides != std::vector<int64_t>{1, 1} ||
      attributes.before != Shape{0, 0} || attributes.after != Shape{0, 0} || !is_dense(region, conv.x))
    return std::nullopt;
  const Dim& channels = weights.shape[3];
  MatMulRegion matmul{
      .a = {conv.x.operand, 0, {1, 1, conv.epilogue.outer[0].extent, channels}, {0, 0, channels, 1}},
      .b = {weights.operand,
            weights.offset,
            {1, 1, channels, weights.shape[0]},
            {0, 0, weights.strides[3], weights.strides[0]}},
      .epilogue = conv.epilogue};
  matmul.epilogue.outer.insert(matmul.epilogue.outer.begin(), {0, 1});
  return matmul;
}

std::optional<int> dense_result_of_any_type(const Region& region, const LoopProgram& program) {
  const auto is_store = [](const loop::Instruction& each) { return each.as<loop::Store>() != nullptr; };
  const auto* store = program.code.back().as<loop::Store>();
  if (store == nullptr || store->guard || std::ranges::count_if(program.code, is_store) != 1)
    return std::nullopt;
  std::vector<loop::Axis> axes = program.outer;
  if (program.code.back().inner) axes.insert(axes.end(), program.inner.begin(), program.inner.end());
  const Operand& result = region.operands[store->operand];
  return store->offset == position_of(axes) && result.size == points_of(axes) ? std::optional(result.buffer)
                                                                              : std::nullopt;
}

std::optional<int> dense_result(const Region& region, const LoopProgram& program) {
  const std::optional<int> buffer = dense_result_of_any_type(region, program);
  if (!buffer) return std::nullopt;
  const DType dtype = region.operands[program.code.back().as<loop::Store>()->operand].dtype;
  return register_type(dtype) == DType::kF32 && !is_8_bit(dtype) ? buffer : std::nullopt;
}

const LoopProgram* as_elementwise(const Region& region) {
  const auto* program = std::get_if<LoopProgram>(&region.work);
  return program != nullptr && is_elementwise(*program) && region.messages.empty() ? program : nullptr;
}

bool loads_from(const Region& region, const loop::Instruction& instruction, int buffer) {
  const auto* load = instruction.as<loop::Load>();
  return load != nullptr && region.operands[load->operand].buffer == buffer;
}

LoopValue::LoopValue(const LoopProgram& program, loop::Ref ref) : program_(&program), ref_(ref) {
  while (is(Fn::kCast) && is_float(instruction().as<loop::Apply>()->from) &&
         is_float(instruction().as<loop::Apply>()->to) && instruction().as<loop::Apply>()->to != DType::kF8)
    ref_ = instruction().arguments()[0];
}

bool LoopValue::is(Fn fn) const {
  const auto* apply = instruction().as<loop::Apply>();
  return apply != nullptr && apply->fn == fn;
}

LoopValue LoopValue::operator[](size_t argument) const {
  return {*program_, instruction().arguments().at(argument)};
}

std::optional<double> LoopValue::literal() const {
  const auto* literal = instruction().as<loop::Literal>();
  return literal != nullptr ? std::optional(to_doubles(literal->value)[0]) : std::nullopt;
}

std::optional<LoopValue> LoopValue::summed() const {
  const auto* reduce = instruction().as<loop::Reduce>();
  return reduce != nullptr && reduce->fn == Fn::kAdd ? std::optional((*this)[0]) : std::nullopt;
}

std::optional<LoopValue> LoopValue::averaged() const {
  if (!is(Fn::kDiv)) return std::nullopt;

  const LoopValue divisor = (*this)[1].is(Fn::kCast) ? (*this)[1][0] : (*this)[1];
  const Dim count = points_of(program_->inner);
  const auto* formula = divisor.instruction().as<loop::Index>();
  const bool divides_by_count = formula != nullptr
                                    ? formula->value == count
                                    : count.is_constant() && divisor.literal() == count.value();
  return divides_by_count ? (*this)[0].summed() : std::nullopt;
}

}  // namespace castiron
