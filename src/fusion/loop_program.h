// A loop program is the scalar code for one element of a result, in SSA form, and the axes that it runs over.
// It is the one form of everything that is elementwise, moves data or reduces, and of a GEMM's epilogue. It
// says nothing of threads, tiles or vectors: the CUDA target prints it as a kernel's body, and the CPU target
// interprets it a tile at a time.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/dim.h"
#include "base/scalar.h"
#include "ir/special_members.h"

namespace castiron {
namespace loop {

/// The number of an earlier instruction.
using Ref = int;

/// A rank-0 tensor of the instruction's type.
struct Literal {
  Tensor value;
};

/// The int64 value of a formula over loop variables and symbols.
struct Index {
  Dim value;
};

/// The bool 0 <= index < extent.
struct InRange {
  Dim index, extent;
};

/// Element `offset` (plus the int64 `gathered`) of an operand, converted to its register type. Where `guard`
/// is false nothing may be read, and the result is arbitrary. Anything computed from such a result is
/// discarded by a select, so no function may trap.
struct Load {
  int operand = 0;
  Dim offset;
  std::optional<Ref> gathered;
  std::optional<Ref> guard;
};

/// A scalar function, in the register type of its arguments. `from` and `to` matter from kCast on
/// alone: they are the model's types, so a cast to a narrow type rounds or wraps, and stays in a wide
/// register.
struct Apply {
  Fn fn = Fn::kAdd;
  std::vector<Ref> arguments;
  DType from = DType::kF32;
  DType to = DType::kF32;
};

/// Combines `value` over all inner axes by kAdd, kMul, kMin or kMax, in an order that is the same on each
/// run.
struct Reduce {
  Fn fn = Fn::kAdd;
  Ref value = 0;
};

/// In an epilogue, the result of the GEMM at this point: int32 for 8-bit operands, else float32. A kernel
/// that has several values for each point numbers them.
struct Accumulator {
  int number = 0;
};

/// Fails the run with the region's message number `message` wherever `ok` is false. Loads are guarded apart.
struct Check {
  Ref ok = 0;
  int message = 0;
};

/// Converts `value` to the operand's type and writes it. No two points write one element. Only a GEMM's
/// epilogue has guards, which skip the write where they are false.
struct Store {
  int operand = 0;
  Dim offset;
  Ref value = 0;
  std::optional<Ref> guard;
};

struct Operation : std::variant<Literal, Index, InRange, Load, Apply, Reduce, Accumulator, Check, Store> {
  using variant::variant;
  CASTIRON_DECLARE_SPECIAL_MEMBERS(Operation);
};

struct Instruction {
  Operation op;
  /// A register_type(). For Check and Store, that of their argument.
  DType dtype = DType::kF32;
  /// Whether it depends on an inner axis. If not, it is computed, or stored, once for each outer point.
  bool inner = false;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  /// The instructions that it reads.
  std::vector<Ref> arguments() const;
  /// The formulas that it evaluates.
  std::vector<Dim> formulas() const;
  /// The same, to change them.
  std::vector<Ref*> argument_fields();
  std::vector<Dim*> formula_fields();
};

/// `variable` is a symbol that runs over [0, extent), or the constant 0 if the extent is at most 1.
struct Axis {
  Dim variable;
  Dim extent;
};

}  // namespace loop

/// Runs `code` at each point of the `outer` axes; the points are independent. Reductions span the `inner`
/// axes. A value that follows a reduction may depend on the inner axes again, as in softmax, so a schedule
/// makes several passes over them. Axes are listed slowest first in the memory order of the result, and
/// neighbours that every formula walks as one are already merged. Either list may be empty, and so may an
/// axis.
struct LoopProgram {
  std::vector<loop::Axis> outer;
  std::vector<loop::Axis> inner;
  std::vector<loop::Instruction> code;
};

Shape extents_of(const std::vector<loop::Axis>& axes);

/// The product of the axes' extents.
Dim points_of(const std::vector<loop::Axis>& axes);

/// The number of the point at which the axes' variables stand.
Dim position_of(const std::vector<loop::Axis>& axes);

/// Whether it has no reduction.
bool is_elementwise(const LoopProgram& program);

/// `formula` = `base` + `stride` * `variable`, where neither depends on the variable.
struct Affine {
  Dim base, stride;
};
std::optional<Affine> as_affine(const Dim& formula, const Dim& variable);

/// For each instruction, how many reductions lie on the longest path to it, its own included. An inner value
/// of depth d can be computed in pass d over the inner axes, and a Reduce of depth d finishes with pass d
/// - 1.
std::vector<int> reduction_depths(const LoopProgram& program);

/// For each instruction, whether it depends on the variable of an axis. A reduction hides inner ones.
std::vector<bool> dependence_on(const LoopProgram& program, const Dim& variable);

}  // namespace castiron
