// What fusion hands to a target: the work of one kernel, over buffers that have a type and a memory order.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "castiron/compiler.h"
#include "fusion/loop_program.h"
#include "ir/graph.h"

namespace castiron {

/// A buffer that a region reads or writes. Buffers start on a 16-byte boundary on a GPU; on the CPU the
/// caller's buffers are aligned only to their elements. Nothing may be read or written beyond `size`.
struct Operand {
  int buffer = 0;  ///< The schedule's number for it; -1 for weights, which are only `constant`.
  DType dtype = DType::kF32;
  Dim size;  ///< In elements.
  std::optional<Tensor> constant;
  bool written = false;
};

/// Element `index` is element `offset + index · strides` of an operand. A stride may be 0 or negative.
struct View {
  int operand = 0;
  Dim offset;
  Shape shape, strides;
  /// The axes whose stride is 0, or is 0 at those shapes at which the operand's extent turns out to be 1.
  std::vector<int> broadcast_axes;
};

/// a [g, h, m, k] times b [g, h, k, n], through the epilogue, whose outer axes are {g * h, m, n}.
/// a's k has stride 1. Unless b is constant, so has its k or its n. Any extent may be 0 at run time.
struct MatMulRegion {
  View a, b;
  LoopProgram epilogue;
};

/// x [n, h, w, c] with constant weights [o, kernel h, kernel w, c / groups], through the epilogue, whose
/// outer axes are {n * output h * output w, o}. x's c has stride 1.
struct ConvRegion {
  View x, weights;
  op::Conv attributes;
  Dim output_height, output_width;
  LoopProgram epilogue;
};

/// See op::Attention. The last axis of q, k, v and result has stride 1. The bias is float32.
struct AttentionRegion {
  View q, k, v, result;
  std::optional<View> bias;
  op::Attention attributes;
};

/// Dense [outer, extent, inner] arrays: operand 0 to operand 1.
struct ScanRegion {
  Fn fn = Fn::kAdd;
  Dim outer, extent, inner;
};

/// Dense [rows, extent] in operand 0 to [rows, k] values in operand 1 and indices in operand 2.
struct TopKRegion {
  Dim rows, extent, k;
  bool largest = true;
};

/// Updates operand 0, dense [outer, extents..., inner], in place. Operand 1 holds the updates
/// [outer, count, inner], and `indices` names an int64 [count] operand for each of `extents`. An index out of
/// range skips its update and fails the run with message 0.
struct ScatterRegion {
  Dim outer, count, inner;
  Shape extents;
  std::vector<int> indices;
  std::optional<Fn> combine;
};

/// See op::Nms: its four dense operands, and then its result.
struct NmsRegion {
  Dim groups, classes, count;
};

/// "fp32", "tf32", ...
std::string_view name_of(Precision precision);

/// The type in which GEMMs of floats read activations.
constexpr DType matrix_dtype_of(Precision precision) {
  return precision == Precision::kFp16   ? DType::kF16
         : precision == Precision::kBf16 ? DType::kBF16
                                         : DType::kF32;
}

/// In kInt8, a GEMM is of int8 or uint8 activations and constant int8 weights. Otherwise the operands of
/// GEMMs have the matrix_dtype_of() the precision, or are constant and float32.
struct Region {
  std::variant<LoopProgram, MatMulRegion, ConvRegion, AttentionRegion, ScanRegion, TopKRegion, ScatterRegion,
               NmsRegion>
      work;
  std::vector<Operand> operands;
  /// What a failed check tells the user.
  std::vector<std::string> messages;
  Sources sources;
  Precision precision = Precision::kFp32;
  /// Whether a CPU GEMM may round its float32 operands to BF16.
  bool may_round = false;
  /// Node::keeps_fp32 of its GEMM.
  bool keeps_fp32 = false;
};

/// Everything but buffer numbers, names and the values of constants, so that equal layers print equally.
std::string to_string(const Region& region);

/// "loop", "matmul", "conv", ...
std::string_view kind_of(const Region& region);

}  // namespace castiron
