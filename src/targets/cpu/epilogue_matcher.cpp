#include "targets/cpu/epilogue_matcher.h"

#include <cmath>

#include "base/numeric.h"
#include "runtime/cpu/loops/tile_functions.h"
#include "targets/cpu/lower_loop.h"

namespace castiron::cpu {

using loop::Ref;

EpilogueMatcher::EpilogueMatcher(LoopProgram program, CallBuilder& call)
    : program_(std::move(program)), call_(call), readers_(program_.code.size()) {
  if (program_.outer.size() == 2) program_.outer.insert(program_.outer.begin(), {0, 1});
  int accumulators = 0;
  for (Ref i = 0; i < count_of(program_.code); ++i) {
    for (const Ref argument : at(i).arguments()) readers_[argument].push_back(i);
    if (at(i).as<loop::Accumulator>() == nullptr) continue;
    ++accumulators;
    current_ = i;
  }
  if (accumulators != 1) current_.reset();
}

const loop::Apply* EpilogueMatcher::next() const {
  return current_ && readers_[*current_].size() == 1 ? apply_at(readers_[*current_][0]) : nullptr;
}

std::optional<Ref> EpilogueMatcher::other_operand(Fn fn) const {
  const loop::Apply* apply = next();
  if (apply == nullptr || apply->fn != fn) return std::nullopt;
  if (apply->arguments[0] == *current_) return apply->arguments[1];
  return fn == Fn::kSub || fn == Fn::kDiv ? std::nullopt : std::optional(apply->arguments[0]);
}

void EpilogueMatcher::advance() {
  current_ = readers_[*current_][0];
  program_.code[*current_].op = loop::Accumulator{};
}

std::optional<float> EpilogueMatcher::literal(std::optional<Ref> ref) const {
  const auto* found = ref && at(*ref).dtype == DType::kF32 ? at(*ref).as<loop::Literal>() : nullptr;
  if (found == nullptr || std::isnan(found->value.values<float>()[0])) return std::nullopt;
  return found->value.values<float>()[0];
}

std::optional<format::Rows> EpilogueMatcher::loaded_rows(Ref ref, DType dtype) {
  const auto* load = at(ref).as<loop::Load>();
  if (load == nullptr || load->guard || load->gathered) return std::nullopt;
  return as_rows(load->operand, load->offset, dtype);
}

std::optional<format::Rows> EpilogueMatcher::stored_rows(DType dtype) {
  return current_ ? find_store(*current_, dtype) : std::nullopt;
}

void EpilogueMatcher::finish(format::EpilogueT& epilogue) {
  if (!current_) return interpret_rest(epilogue);
  const auto [activation, last, slope] = find_activation();
  const std::optional<format::Rows> result = find_store(last, DType::kF32);
  if (!result) return interpret_rest(epilogue);
  epilogue.result = std::make_unique<format::Rows>(*result);
  epilogue.activation = activation;
  epilogue.slope = slope;
  if (activation == format::Activation::Function) epilogue.fn = static_cast<uint8_t>(apply_at(last)->fn);
}

void EpilogueMatcher::interpret_rest(format::EpilogueT& epilogue) {
  epilogue.rest = std::make_unique<format::LoopT>(lower_loop(program_, {1, 2, kTileCapacity}, call_));
}

std::optional<std::pair<Ref, float>> EpilogueMatcher::with_literal(Ref ref, Fn fn) const {
  const loop::Apply* apply = apply_at(ref);
  const std::optional<float> value =
      apply != nullptr && apply->fn == fn ? literal(apply->arguments[1]) : std::nullopt;
  return value ? std::optional(std::pair(apply->arguments[0], *value)) : std::nullopt;
}

std::optional<EpilogueMatcher::Activation> EpilogueMatcher::as_hard_swish(Ref result) const {
  const loop::Apply* product = apply_at(result);
  if (product == nullptr || product->fn != Fn::kMul || !contains(product->arguments, *current_))
    return std::nullopt;
  Ref gate = product->arguments[product->arguments[0] == *current_ ? 1 : 0];
  for (const auto& [fn, number] : {std::pair{Fn::kMin, 1.0F}, {Fn::kMax, 0.0F}, {Fn::kAdd, 0.5F}}) {
    const auto step = with_literal(gate, fn);
    if (!step || step->second != number) return std::nullopt;
    gate = step->first;
  }
  const auto scaled = with_literal(gate, Fn::kMul);
  if (!scaled || scaled->first != *current_) return std::nullopt;
  return Activation{format::Activation::HardSwish, result, scaled->second};
}

std::optional<EpilogueMatcher::Activation> EpilogueMatcher::as_leaky_relu(Ref result) const {
  const loop::Apply* choice = apply_at(result);
  if (choice == nullptr || choice->fn != Fn::kSelect || choice->arguments[2] != *current_)
    return std::nullopt;
  const auto scaled = with_literal(choice->arguments[1], Fn::kMul);
  if (with_literal(choice->arguments[0], Fn::kLess) != std::pair(*current_, 0.0F) || !scaled ||
      scaled->first != *current_)
    return std::nullopt;
  return Activation{format::Activation::LeakyRelu, result, scaled->second};
}

EpilogueMatcher::Activation EpilogueMatcher::find_activation() const {
  const std::vector<Ref>& readers = readers_[*current_];
  if (readers.size() > 1) {
    if (const std::optional<Activation> found = as_hard_swish(readers.back())) return *found;
    if (const std::optional<Activation> found = as_leaky_relu(readers.back())) return *found;
  }
  const loop::Apply* first = readers.empty() ? nullptr : apply_at(readers[0]);
  if (first == nullptr || arity(first->fn) != 1) return {format::Activation::None, *current_};
  if (readers.size() == 1 && find_tile_function(first->fn, DType::kF32).on_tiles != nullptr) {
    return {format::Activation::Function, readers[0]};
  }
  const bool gates = readers.size() == 2 && first->fn == Fn::kSigmoid &&
                     readers_[readers[0]] == std::vector{readers[1]} && apply_at(readers[1]) != nullptr &&
                     apply_at(readers[1])->fn == Fn::kMul;
  return gates ? Activation{format::Activation::Silu, readers[1]}
               : Activation{format::Activation::None, *current_};
}

std::optional<format::Rows> EpilogueMatcher::find_store(Ref value, DType dtype) {
  const auto effects = std::ranges::count_if(program_.code, [](const loop::Instruction& each) {
    return each.as<loop::Store>() != nullptr || each.as<loop::Check>() != nullptr;
  });
  const auto* store = readers_[value].size() == 1 ? at(readers_[value][0]).as<loop::Store>() : nullptr;
  return store != nullptr && effects == 1 ? as_rows(store->operand, store->offset, dtype) : std::nullopt;
}

std::optional<format::Rows> EpilogueMatcher::as_rows(int operand, Dim offset, DType dtype) {
  Shape strides;
  for (const loop::Axis& axis : program_.outer) {
    const std::optional<Affine> affine = as_affine(offset, axis.variable);
    if (!affine || affine->stride.has_index()) return std::nullopt;
    strides.push_back(affine->stride);
    offset = affine->base;
  }
  const bool is_contiguous = strides[2] == 1 || program_.outer[2].variable.is_constant();
  if (!is_contiguous || call_.region().operands[operand].dtype != dtype) return std::nullopt;
  return format::Rows{call_.buffer(operand), call_.parameter(offset), call_.parameter(strides[0]),
                      call_.parameter(strides[1])};
}

}  // namespace castiron::cpu
