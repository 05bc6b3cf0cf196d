#pragma once

#include "targets/cpu/call_builder.h"

namespace castiron::cpu {

/// Follows the accumulator through an epilogue for as long as each value has one reader, so that a kernel
/// can take those steps over. The epilogue's axes are batch, row and column.
class EpilogueMatcher {
 public:
  EpilogueMatcher(LoopProgram program, CallBuilder& call);

  /// The one reader of the current value, if it is a function.
  const loop::Apply* next() const;
  /// If next() is `fn`, its other operand. Of a subtraction or division, only the second counts.
  std::optional<loop::Ref> other_operand(Fn fn) const;
  /// The reader becomes the accumulator, which leaves what it read unused.
  void advance();

  const LoopProgram& program() const { return program_; }
  const loop::Instruction& at(loop::Ref ref) const { return program_.code[ref]; }
  /// A float32 literal that is not NaN.
  std::optional<float> literal(std::optional<loop::Ref> ref) const;
  /// A plain load of contiguous rows of `dtype`.
  std::optional<format::Rows> loaded_rows(loop::Ref ref, DType dtype);
  /// Where the current value is stored as `dtype`, if that is all that is left.
  std::optional<format::Rows> stored_rows(DType dtype);

  /// Ends a float32 value with its store and perhaps an activation, or else interprets the rest.
  void finish(format::EpilogueT& epilogue);
  void interpret_rest(format::EpilogueT& epilogue);

 private:
  const loop::Apply* apply_at(loop::Ref ref) const { return at(ref).as<loop::Apply>(); }
  /// An activation of the current value, and the instruction that gives its result.
  struct Activation {
    format::Activation kind = format::Activation::None;
    loop::Ref result = 0;
    float slope = 0;
  };

  Activation find_activation() const;
  std::optional<Activation> as_hard_swish(loop::Ref result) const;
  std::optional<Activation> as_leaky_relu(loop::Ref result) const;
  /// If `ref` is `fn` of some value and a literal, those two.
  std::optional<std::pair<loop::Ref, float>> with_literal(loop::Ref ref, Fn fn) const;
  std::optional<format::Rows> find_store(loop::Ref value, DType dtype);
  std::optional<format::Rows> as_rows(int operand, Dim offset, DType dtype);

  LoopProgram program_;
  CallBuilder& call_;
  std::vector<std::vector<loop::Ref>> readers_;
  std::optional<loop::Ref> current_;
};

}  // namespace castiron::cpu
