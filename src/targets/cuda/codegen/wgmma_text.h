#pragma once

#include <string>

#include "targets/cuda/cuda_target.h"
#include "targets/cuda/launch.h"

namespace castiron::cuda {

/// Whether TMA can read a view of rank 4 along its last axis. A tensor map has no stride of 0, so only the
/// first `free_axes` axes may be broadcast, for which the kernel itself then keeps the coordinate at 0.
bool can_map(const View& view, DType dtype, int free_axes = 0);

/// A static member `name(accumulators[n / 2], a, u64 b, bool add)` that issues one wgmma of 64 x `n` x 32
/// bytes of K. `dtype` is A's, and float32 means TF32. It is generated because the instruction names each
/// accumulator. `a` is a descriptor; or, with `from_registers`, a fragment, and B is then N-major.
std::string wgmma_function(std::string_view name, int n, DType dtype, bool from_registers = false);

/// A map whose box has swizzled rows of 128 or 64 bytes. `offset` and `strides` are in elements; the stride
/// of an axis that has one element is ignored.
TensorMap swizzled_map(DType dtype, const Dim& offset, const Shape& extents, const Shape& strides,
                       std::vector<int> box);

}  // namespace castiron::cuda
