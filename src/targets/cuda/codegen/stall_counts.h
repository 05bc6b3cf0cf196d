// Works around a scheduling fault in the assembler of CUDA 13.0.
//
// A GPU does not check that a fixed-latency result is ready: each instruction says how many cycles to stall
// before the next one, and ptxas chooses those counts. It compiles `x = condition ? y : 0` on 64 bits to
//
//     CS2R R42, SRZ                  zero R42 and R43, which is slow
//     @!P1 IMAD.WIDE R42, ...        overwrite them, which is fast
//     ISETP.NE P1, R42, RZ           read them
//
// and may time the read by the second write alone. Where the predicate is false, the read then gets the
// registers' old contents. On an H200, a read five cycles after the CS2R gave an illegal address, and one
// after six did not. About one kernel in 300 has such a pair of writes.
#pragma once

#include <cstdint>
#include <span>

#include "castiron/tensor.h"

namespace castiron::cuda {

/// One instruction of the machine code (SASS) of sm_70 to sm_90.
struct MachineInstruction {
  uint64_t low = 0, high = 0;

  bool operator==(const MachineInstruction&) const = default;
};

/// Lengthens the stall of each CS2R that a predicated write of its registers follows too closely.
void lengthen_stalls(std::span<MachineInstruction> code);

/// The same for all the code in a cubin for that compute capability. Later encodings are left alone.
void lengthen_stalls(Tensor& cubin, int capability);

}  // namespace castiron::cuda
