// The innermost loops of 8-bit GEMMs. These go through the same blocked loops as floats do, with a quad of
// four int8 weights in place of each float32 weight, and with the bits of int32 accumulators in place of
// float32 ones.
#pragma once

#include "runtime/cpu/gemm/micro_kernels.h"
#include "runtime/cpu/processor.h"

namespace castiron::cpu {

constexpr int64_t kQuad = 4;

/// How one instruction set multiplies 8-bit integers. VNNI takes four uint8 activations at once, SDOT four
/// int8 ones, and i8mm eight of either. AVX2 takes four uint8 ones if the weights allow short_sums.h.
/// Otherwise, activations are widened to int16, and take twice the room.
struct Int8Kernels {
  /// Heeds only the result of its Finish, to which it writes whole panels.
  MicroKernel multiply;
  /// Brings activations into the form that `multiply` reads.
  void (*prepare)(const std::byte* from, int64_t quads, float* to);
  /// How many floats' room a prepared quad takes.
  int64_t spread = 1;
  /// Whether `prepare` only copies.
  bool is_native = false;
  /// What `prepare` adds to each activation: 0, 128 or -128.
  int shift = 0;
  /// Whether `multiply` reads weights that went through PackedWeights::with_paired_quads().
  bool pairs_quads = false;
};

/// Only kAvx2 can use short sums.
Int8Kernels find_int8_kernels(InstructionSet set, bool is_signed, bool has_short_sums);

/// The micro-kernel for operands that have two int16 in place of each float32. It is null where 8-bit
/// operands are multiplied at more than twice that rate.
MicroKernel find_int16_kernel(InstructionSet set);

}  // namespace castiron::cpu
