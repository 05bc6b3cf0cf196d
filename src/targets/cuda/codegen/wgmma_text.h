#pragma once

#include <string>

#include "targets/cuda/codegen/source.h"

namespace castiron::cuda {

/// Whether TMA can read a view of rank 4 along its last axis. A tensor map has no stride of 0, so only the
/// first `free_axes` axes may be broadcast, for which the kernel itself then keeps the coordinate at 0.
bool can_map(const View& view, DType dtype, int free_axes = 0);

struct WgmmaOperands {
  /// Whether A is a fragment, rather than a descriptor.
  bool a_in_registers = false;
  /// Only 16-bit types can be.
  bool b_is_n_major = false;
};

/// A static member `name(accumulators[n / 2], a, u64 b, bool add)` that issues one wgmma of 64 x `n` x 32
/// bytes of K. `dtype` is A's, and float32 means TF32. It is generated because the instruction names each
/// accumulator.
std::string wgmma_function(std::string_view name, int n, DType dtype, WgmmaOperands operands = {});

/// Likewise `name<kSelector>(accumulators[n / 2], u64 a, u64 b, u32 metadata, bool add)`, with a 2:4 sparse A
/// and 64 bytes of K. Here `dtype` is B's.
std::string sparse_wgmma_function(std::string_view name, int n, DType dtype);

/// A map whose box has swizzled rows of 128 or 64 bytes. `offset` and `strides` are in elements; the stride
/// of an axis that has one element is ignored.
TensorMap swizzled_map(DType dtype, const Dim& offset, const Shape& extents, const Shape& strides,
                       std::vector<int> box);

/// Keeps TMA from rounding float32 to TF32.
TensorMap unrounded(TensorMap map);

/// The MappedMatrices of kernels/hopper.cuh, for a view that can_map() with two free axes.
std::string print_mapped_matrices(KernelSource& source, const View& view, int box_rows, int box_columns);

/// Sizes as the start of a list of ints.
std::string as_ints(KernelSource& source, const Shape& dims);

}  // namespace castiron::cuda
