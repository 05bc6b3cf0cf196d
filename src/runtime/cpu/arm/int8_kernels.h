// The 8-bit micro-kernels of Arm processors, for Int8Kernels::multiply. Each is in a file of its own, which
// alone is compiled for the extension that it needs.
#pragma once

#include "runtime/cpu/gemm/micro_kernels.h"

namespace castiron::cpu::arm {

/// Plain NEON, for activations that were widened to int16.
void multiply_by_smlal(const Band& band, const Finish& finish, Extent extent);

/// The dot-product extension, for int8 activations.
void multiply_by_sdot(const Band& band, const Finish& finish, Extent extent);

/// The i8mm extension, for int8 and for uint8 activations. Their weights have paired quads.
void multiply_by_smmla(const Band& band, const Finish& finish, Extent extent);
void multiply_by_usmmla(const Band& band, const Finish& finish, Extent extent);

}  // namespace castiron::cpu::arm
