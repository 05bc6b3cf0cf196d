#pragma once

#include <functional>

#include "fusion/indexing.h"
#include "fusion/region.h"

namespace castiron {

/// Copies the code of one region's loop program to the end of another's.
class Splicer {
 public:
  /// Sees each instruction with its new arguments and formulas, but its old operand. It may give the number
  /// of an instruction that takes its place.
  using Replace = std::function<std::optional<loop::Ref>(const loop::Instruction&)>;

  /// `program` belongs to `host`, which gains the operands, messages and sources of what is appended.
  Splicer(Region& host, LoopProgram& program) : host_(host), program_(program) {}

  /// Appends `code`, of `guest`, with `point` for the variables of `axes`. Gives its instructions' new
  /// numbers.
  std::vector<loop::Ref> append(const Region& guest, const std::vector<loop::Instruction>& code,
                                const std::vector<loop::Axis>& axes, const Index& point,
                                const Replace& replace);

  /// Appends an instruction of the host's own, and finds whether it is inner.
  loop::Ref add(loop::Instruction instruction);

  /// The host's number for an operand. Weights without a buffer are always added.
  int operand_for(const Operand& operand);

 private:
  Region& host_;
  LoopProgram& program_;
};

/// A Splicer::Replace that keeps every instruction.
inline std::optional<loop::Ref> keep_all(const loop::Instruction& /*instruction*/) { return std::nullopt; }

/// `work`, which belongs to `guest`, as a part of `host` that does not read its `a`.
MatMulRegion adopt_gemm(Region& host, const Region& guest, const MatMulRegion& work);

}  // namespace castiron
