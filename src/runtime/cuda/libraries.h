// cuBLASLt and cuDNN, opened at run time. Their few types and numbers are declared here, so that building
// Castiron needs neither.
#pragma once

#include <cstdint>
#include <string>

namespace castiron::cuda {

/// The arguments of a launch that names a library, one 64-bit word each, in this order. Plans store them.
///
/// result = activation(x * weights + bias + residual), all of `dtype` and dense. x is [images, height, width,
/// channels], the weights are [filters, kernel_height, kernel_width, channels], and `residual` may be null.
struct LibraryCall {
  enum Activation : int64_t { kNone, kRelu, kGeluTanh };
  static constexpr int64_t kScratchBytes = 32 << 20;

  const void *x, *weights, *bias, *residual;
  void *result, *scratch;
  int64_t dtype;
  Activation activation;
  int64_t choice;  ///< Which of the library's suggestions to take.
  int64_t images, height, width, channels, filters, output_height, output_width;
  int64_t kernel_height, kernel_width, stride_y, stride_x, dilation_y, dilation_x, pad_y, pad_x;
};

/// Enqueues the call. Throws kUnsupported if the library declines it.
using LibraryFunction = void (*)(const LibraryCall& call, void* stream);

/// For "cublaslt" or "cudnn". Null, with the reason in `why_not`, if it cannot be loaded.
LibraryFunction find_library(const std::string& name, std::string& why_not);

}  // namespace castiron::cuda
