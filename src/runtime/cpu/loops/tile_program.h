// A loop program as the interpreter wants it: checked, split into passes, and with memory for each value.
#pragma once

#include <array>
#include <vector>

#include "runtime/cpu/loading.h"
#include "runtime/cpu/loops/conversions.h"
#include "runtime/cpu/loops/tile_functions.h"

namespace castiron::cpu {

struct TileInstruction {
  format::Op op = format::Op::Literal;
  DType dtype = DType::kF32;
  DType source = DType::kF32;
  Fn fn = Fn::kAdd;
  bool inner = false;
  int argument_count = 0;
  /// A Store with a `function` has its two operands in place of the value.
  std::array<int, 6> arguments{};
  /// For Reduce, the bits of the identity.
  int64_t immediate = 0;
  size_t width = 0;
  TileFunction function;
  Conversion conversion = nullptr;
  /// The tile-sized piece of memory that its result may use.
  int slot = 0;

  std::span<const int> inputs() const { return std::span(arguments).first(argument_count); }
};

/// What happens for one tile of the outer axes between two rounds of reductions.
struct Pass {
  struct Step {
    int instruction = 0;
    /// Whether an earlier pass computed it, so that it is still there if the inner axes fit one tile.
    bool repeated = false;
  };

  std::vector<int> once;
  /// For each tile of the inner axes. It includes the `reductions`.
  std::vector<Step> looped;
  std::vector<int> reductions;
};

struct TileProgram {
  /// An epilogue may use the accumulator, and has no inner axes.
  TileProgram(const format::Loop& loop, const Signature& signature, bool is_epilogue);

  bool is_inner(int axis) const { return axis >= outer_count; }

  std::vector<int> extents;
  int outer_count = 0;
  int row_axis = -1;
  int column_axis = -1;
  int64_t most_columns = 0;
  std::vector<TileInstruction> code;
  std::vector<Pass> passes;
  int slot_count = 0;
  /// Float64 addition, for long sums.
  TileFunction wide_sum;
};

}  // namespace castiron::cpu
