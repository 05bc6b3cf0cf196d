// A convolution computed term by term, without tensor cores.
//
// Some convolutions become a dense GEMM only with weights that the model does not have: zeros between its
// groups, or around a filter that was enlarged. Zero times NaN or infinity is NaN, so such an input would
// spoil outputs that do not depend on it. The epilogue notices those rows and computes them again here.
#pragma once

#include "operands.cuh"

template <class T>
struct ExactConv {
  /// Its `channels` are those of one group.
  Im2col<T> x;
  /// [terms][filters]
  const T* weights;
  /// For each term, its place along the K of `x`.
  const i32* k_of_term;
  Index terms, filters, filters_per_group;

  DEVICE float sum(Index pixel, Index filter) const {
    const auto window = x.line(plain_div(filter, filters_per_group), pixel);
    float total = 0;
#pragma unroll 1
    for (Index term = 0; term < terms; ++term)
      total +=
          float(x.at(window, x.locate(k_of_term[term])).load()) * float(weights[term * filters + filter]);
    return total;
  }
};
