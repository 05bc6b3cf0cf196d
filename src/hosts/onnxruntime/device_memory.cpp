#include "hosts/onnxruntime/device_memory.h"

#include <bit>

#include "runtime/run_into.h"

namespace castiron::onnxruntime {
namespace {

// Four sizes for each power of two, so that shapes which vary a little share blocks.
size_t block_size(size_t bytes) {
  constexpr size_t kLeastStep = 256;
  const size_t step = std::max(std::bit_floor(bytes) / 4, kLeastStep);
  return std::max((bytes + step - 1) / step * step, bytes);
}

bool is_on_host(const OrtMemoryDevice* device) {
  return Ort::GetEpApi().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU;
}

bool is_on_own_gpu(const OrtMemoryDevice* device) {
  return !is_on_host(device) && Ort::GetEpApi().MemoryDevice_GetVendorId(device) == kNvidia;
}

void copy_tensor(const OrtValue* source, OrtValue* target) {
  const OrtEpApi& api = Ort::GetEpApi();
  const OrtMemoryDevice* from = api.Value_GetMemoryDevice(source);
  const OrtMemoryDevice* gpu = is_on_host(from) ? api.Value_GetMemoryDevice(target) : from;
  const size_t bytes = Ort::ConstValue(source).GetTensorSizeInBytes();
  if (bytes == 0) return;
  const cuda::DeviceScope scope(static_cast<int>(api.MemoryDevice_GetDeviceId(gpu)));
  cuda::copy_async(Ort::UnownedValue(target).GetTensorMutableRawData(),
                   Ort::ConstValue(source).GetTensorRawData(), bytes, default_stream());
  cuda::synchronize(default_stream());
}

}  // namespace

DeviceAllocator::DeviceAllocator(Ort::ConstMemoryInfo info)
    : OrtAllocator{}, info_(info), ordinal_(info.GetDeviceId()) {
  version = ORT_API_VERSION;
  Alloc = Reserve = [](OrtAllocator* self, size_t bytes) {
    return static_cast<DeviceAllocator*>(self)->allocate(bytes);
  };
  Free = [](OrtAllocator* self, void* address) { static_cast<DeviceAllocator*>(self)->release(address); };
  Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
    return static_cast<const DeviceAllocator*>(self)->info_;
  };
}

DeviceAllocator::~DeviceAllocator() {
  const cuda::ReleaseScope scope(ordinal_);
  idle_.clear();
  in_use_.clear();
}

// ONNX Runtime's own allocators throw too if there is no memory.
void* DeviceAllocator::allocate(size_t bytes) {
  if (bytes == 0) return nullptr;
  const size_t size = block_size(bytes);
  const std::scoped_lock lock(mutex_);
  if (!idle_.contains(size)) {
    const cuda::DeviceScope scope(ordinal_);
    try {
      idle_.emplace(size, cuda::Buffer(size));
    } catch (const Error&) {
      idle_.clear();
      idle_.emplace(size, cuda::Buffer(size));
    }
  }
  Blocks::node_type block = idle_.extract(std::prev(idle_.upper_bound(size)));
  void* const address = block.mapped().data();
  in_use_[address] = std::move(block);
  return address;
}

void DeviceAllocator::release(void* address) {
  const std::scoped_lock lock(mutex_);
  if (auto entry = in_use_.extract(address)) idle_.insert(std::move(entry.mapped()));
}

OrtDataTransferImpl* device_transfer() {
  static OrtDataTransferImpl transfer{
      .ort_version_supported = ORT_API_VERSION,
      .Release = [](OrtDataTransferImpl*) noexcept {},
      .CanCopy =
          [](const OrtDataTransferImpl*, const OrtMemoryDevice* from, const OrtMemoryDevice* to) noexcept {
            return is_on_own_gpu(from) ? is_on_own_gpu(to) || is_on_host(to)
                                       : is_on_host(from) && is_on_own_gpu(to);
          },
      .CopyTensors =
          [](OrtDataTransferImpl*, const OrtValue** sources, OrtValue** targets, OrtSyncStream**,
             size_t count) noexcept {
            return as_status([&] {
              for (size_t i = 0; i < count; ++i) copy_tensor(sources[i], targets[i]);
            });
          }};
  return &transfer;
}

}  // namespace castiron::onnxruntime
