#include "targets/cpu/lower_epilogue.h"

#include <cmath>

#include "base/numeric.h"
#include "runtime/cpu/loops/tile_functions.h"
#include "targets/cpu/lower_loop.h"

namespace castiron::cpu {
namespace {

using loop::Ref;

// Follows the accumulator through the program for as long as each value has one reader.
class Peeler {
 public:
  Peeler(LoopProgram& program, CallBuilder& call)
      : program_(program), call_(call), readers_(program.code.size()) {
    int accumulators = 0;
    for (Ref i = 0; i < count_of(program.code); ++i) {
      for (const Ref argument : program.code[i].arguments()) readers_[argument].push_back(i);
      if (program.code[i].as<loop::Accumulator>() == nullptr) continue;
      ++accumulators;
      current_ = i;
    }
    if (accumulators != 1) current_.reset();
  }

  std::optional<format::Rows> take_addend() {
    const loop::Instruction* other = other_operand(Fn::kAdd);
    const auto* load = other != nullptr ? other->as<loop::Load>() : nullptr;
    if (load == nullptr || load->guard || load->gathered) return std::nullopt;
    const std::optional<format::Rows> rows = as_rows(load->operand, load->offset);
    if (rows) advance();
    return rows;
  }

  std::optional<float> take_bound(Fn fn) {
    const loop::Instruction* other = other_operand(fn);
    const auto* literal = other != nullptr ? other->as<loop::Literal>() : nullptr;
    if (literal == nullptr || std::isnan(literal->value.values<float>()[0])) return std::nullopt;
    advance();
    return literal->value.values<float>()[0];
  }

  /// Takes the store, and an activation before it, if they are all that is left.
  bool take_end(format::EpilogueT& epilogue) {
    if (!current_) return false;
    const auto [activation, last] = find_activation();
    const std::optional<format::Rows> result = find_store(last);
    if (!result) return false;
    epilogue.result = std::make_unique<format::Rows>(*result);
    epilogue.activation = activation;
    if (activation == format::Activation::Function) epilogue.fn = static_cast<uint8_t>(apply_at(last)->fn);
    return true;
  }

 private:
  const loop::Apply* apply_at(Ref ref) const { return program_.code[ref].as<loop::Apply>(); }

  // The activation of the current value, and the instruction that gives its result.
  std::pair<format::Activation, Ref> find_activation() const {
    const std::vector<Ref>& readers = readers_[*current_];
    const loop::Apply* first = readers.empty() ? nullptr : apply_at(readers[0]);
    if (first == nullptr || arity(first->fn) != 1) return {format::Activation::None, *current_};
    if (readers.size() == 1 && find_tile_function(first->fn, DType::kF32).on_tiles != nullptr) {
      return {format::Activation::Function, readers[0]};
    }
    const bool gates = readers.size() == 2 && first->fn == Fn::kSigmoid &&
                       readers_[readers[0]] == std::vector{readers[1]} && apply_at(readers[1]) != nullptr &&
                       apply_at(readers[1])->fn == Fn::kMul;
    return gates ? std::pair(format::Activation::Silu, readers[1])
                 : std::pair(format::Activation::None, *current_);
  }

  std::optional<format::Rows> find_store(Ref value) {
    const auto effects = std::ranges::count_if(program_.code, [](const loop::Instruction& each) {
      return each.as<loop::Store>() != nullptr || each.as<loop::Check>() != nullptr;
    });
    const auto* store =
        readers_[value].size() == 1 ? program_.code[readers_[value][0]].as<loop::Store>() : nullptr;
    return store != nullptr && effects == 1 ? as_rows(store->operand, store->offset) : std::nullopt;
  }

  const loop::Instruction* other_operand(Fn fn) const {
    const loop::Apply* apply =
        current_ && readers_[*current_].size() == 1 ? apply_at(readers_[*current_][0]) : nullptr;
    if (apply == nullptr || apply->fn != fn) return nullptr;
    return &program_.code[apply->arguments[apply->arguments[0] == *current_ ? 1 : 0]];
  }

  // The reader becomes the accumulator, which leaves what it read unused.
  void advance() {
    current_ = readers_[*current_][0];
    program_.code[*current_].op = loop::Accumulator{};
  }

  std::optional<format::Rows> as_rows(int operand, Dim offset) {
    Shape strides;
    for (const loop::Axis& axis : program_.outer) {
      const std::optional<Affine> affine = as_affine(offset, axis.variable);
      if (!affine || affine->stride.has_index()) return std::nullopt;
      strides.push_back(affine->stride);
      offset = affine->base;
    }
    const bool is_contiguous = strides[2] == 1 || program_.outer[2].variable.is_constant();
    if (!is_contiguous || call_.region().operands[operand].dtype != DType::kF32) return std::nullopt;
    return format::Rows{call_.buffer(operand), call_.parameter(offset), call_.parameter(strides[0]),
                        call_.parameter(strides[1])};
  }

  LoopProgram& program_;
  CallBuilder& call_;
  std::vector<std::vector<Ref>> readers_;
  std::optional<Ref> current_;
};

}  // namespace

std::unique_ptr<format::EpilogueT> lower_epilogue(LoopProgram program, CallBuilder& call) {
  if (program.outer.size() == 2) program.outer.insert(program.outer.begin(), {0, 1});
  auto epilogue = std::make_unique<format::EpilogueT>();
  Peeler peeler(program, call);
  while (epilogue->addends.size() < 2) {
    const std::optional<format::Rows> addend = peeler.take_addend();
    if (!addend) break;
    epilogue->addends.push_back(*addend);
  }
  epilogue->low = peeler.take_bound(Fn::kMax).value_or(epilogue->low);
  epilogue->high = peeler.take_bound(Fn::kMin).value_or(epilogue->high);
  if (!peeler.take_end(*epilogue)) {
    epilogue->rest = std::make_unique<format::LoopT>(lower_loop(program, {1, 2, kTileCapacity}, call));
  }
  return epilogue;
}

}  // namespace castiron::cpu
