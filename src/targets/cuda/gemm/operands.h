// Prints the operands of kernels/operands.cuh, which the kernels without TMA read.
#pragma once

#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {

/// Whether the rows of A are windows of an image, rather than those of a plain matrix. A 1x1 convolution of
/// evenly spaced pixels is a plain GEMM.
bool needs_im2col(const Gemm& gemm);
/// The axis of A along which the rows of such a plain matrix lie.
int row_axis_of(const Gemm& gemm);

/// Whether a word has a bit for each of the filter's rows, columns and planes.
bool has_few_taps(const Gemm& gemm);

/// StridedMatrices.
std::string print_matrices(KernelSource& source, const View& view, int line_axis, int k_axis);

/// The Im2col for a convolution's input, with `channels` to a tap.
std::string print_im2col(KernelSource& source, const Gemm& gemm, const Dim& channels);

/// A, in the form that takes the fewest registers.
std::string print_lines_of_a(KernelSource& source, const Gemm& gemm);

}  // namespace castiron::cuda
