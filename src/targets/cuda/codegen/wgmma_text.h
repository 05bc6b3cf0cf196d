#pragma once

#include <string>

#include "targets/cuda/cuda_target.h"
#include "targets/cuda/launch.h"

namespace castiron::cuda {

inline bool has_wgmma(const TargetOptions& target) { return target.device.capability == 90; }

/// Whether TMA can read a view of rank 4 along its last axis. A tensor map has no stride of 0, so only the
/// first `free_axes` axes may be broadcast, for which the kernel itself then keeps the coordinate at 0.
bool can_map(const View& view, DType dtype, int free_axes = 0);

/// A static member `name(sums[columns / 2], a, u64 b, bool add)` that issues one GEMM of 64 rows,
/// `columns` and 32 bytes of depth; `dtype` is a's, and float32 means TF32. It is generated because the
/// instruction names each accumulator. `a` is a descriptor, or with `from_registers` a u32[4], and b's rows
/// then run along the columns.
std::string wgmma_function(std::string_view name, int columns, DType dtype, bool from_registers = false);

/// A map whose box has swizzled rows of 128 or 64 bytes. `offset` and `strides` are in elements; the stride
/// of an axis that has one element is ignored.
TensorMap swizzled_map(DType dtype, const Dim& offset, const Shape& extents, const Shape& strides,
                       std::vector<int> box);

}  // namespace castiron::cuda
