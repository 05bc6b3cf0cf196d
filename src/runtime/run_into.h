// A run for a host that allocates each output itself once it knows the shape, as PyTorch and ONNX
// Runtime do.
#pragma once

#include "castiron/runtime.h"

namespace castiron {

struct Destination {
  /// Null leaves the output in the context's own memory.
  void* data = nullptr;
  Memory memory = Memory::kHost;
};

using OutputAllocator = std::function<Destination(size_t output, std::span<const int64_t> shape)>;

/// CUDA's legacy default stream.
inline void* default_stream() { return reinterpret_cast<void*>(uintptr_t{1}); }

/// Context::enqueue(), with `allocate` asked once for each output. Kernels write there directly, unless the
/// size depends on data.
void enqueue_into(const Engine& engine, Context& context, void* stream, const OutputAllocator& allocate);

/// Copies between any two memories, in the order of `stream` on the engine's device. A target on the host is
/// complete when this returns.
void copy_between(const Engine& engine, const Destination& target, const void* source, Memory source_memory,
                  size_t bytes, void* stream);

}  // namespace castiron
