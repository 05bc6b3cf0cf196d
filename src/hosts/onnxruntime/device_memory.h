// A GPU's memory for ONNX Runtime's own tensors, through the driver alone.
#pragma once

#include <map>
#include <mutex>

#include "hosts/onnxruntime/api.h"
#include "runtime/cuda/device.h"

namespace castiron::onnxruntime {

/// The driver's calls would take as long as a small network's run, so freed blocks are kept for reuse. They
/// go back to the driver when the allocator ends, or the GPU has no more.
class DeviceAllocator : public OrtAllocator {
 public:
  /// `info` must outlive it.
  explicit DeviceAllocator(Ort::ConstMemoryInfo info);
  DeviceAllocator(const DeviceAllocator&) = delete;
  DeviceAllocator& operator=(const DeviceAllocator&) = delete;
  ~DeviceAllocator();

 private:
  using Blocks = std::multimap<size_t, cuda::Buffer>;

  void* allocate(size_t bytes);
  void release(void* address);

  Ort::ConstMemoryInfo info_;
  int ordinal_;
  std::mutex mutex_;
  /// By their sizes.
  Blocks idle_;
  std::map<void*, Blocks::node_type> in_use_;
};

/// Copies that are complete when they return. It lasts as long as the library.
OrtDataTransferImpl* device_transfer();

}  // namespace castiron::onnxruntime
