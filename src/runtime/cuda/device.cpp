#include "runtime/cuda/device.h"

#include <array>
#include <charconv>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/generations.h"

namespace castiron::cuda {
namespace {

// Retained for the life of the process, because making a context takes longer than loading a plan.
CUcontext primary_context(int ordinal) {
  // Asked first, so that a forked child fails before it meets a lock that the parent may have held.
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "looking for the device");
  static std::mutex mutex;
  // Never destroyed, since a global engine may die after it.
  static auto* const contexts = new std::map<int, CUcontext>;
  const std::scoped_lock lock(mutex);
  CUcontext& context = (*contexts)[ordinal];
  if (context == nullptr) {
    check(driver().cuDevicePrimaryCtxRetain(&context, device), "creating a context");
  }
  return context;
}

int attribute_of(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device), "describing the device");
  return value;
}

}  // namespace

std::optional<DeviceInfo> find_device(int ordinal, std::string& why_not) {
  why_not = driver().problem;
  if (!why_not.empty()) return std::nullopt;
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "counting devices");
  if (ordinal >= count) {
    why_not = fmt::format("there is no cuda:{}, as this machine shows {} GPU(s)", ordinal, count);
    return std::nullopt;
  }
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "looking for the device");
  const auto attribute = [&](CUdevice_attribute which) { return attribute_of(device, which); };
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size(), device), "describing the device");
  DeviceInfo info{ordinal,
                  name.data(),
                  attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                  attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                  attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                  driver().version};
  const Generation& oldest = generations().front();
  if (info.capability >= oldest.capability) return info;
  why_not = fmt::format("the {} is sm_{}, and Castiron needs sm_{} or later", info.name, info.capability,
                        oldest.capability);
  return std::nullopt;
}

bool can_open(int ordinal, std::string& why_not) {
  try {
    primary_context(ordinal);
    return true;
  } catch (const Error& error) {
    why_not = error.what();
    return false;
  }
}

DeviceRates rates_of(int ordinal) {
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "looking for the device");
  // Clocks are in kilohertz, and memory moves data on both edges of its clock.
  return {1e3 * attribute_of(device, CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
          2e3 * attribute_of(device, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
              attribute_of(device, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8};
}

std::optional<int> parse_device(std::string_view text) {
  constexpr std::string_view kPrefix = "cuda:";
  if (text == "cuda") return 0;
  if (!text.starts_with(kPrefix)) return std::nullopt;
  int ordinal = -1;
  const char* end = text.data() + text.size();
  const bool whole = std::from_chars(text.data() + kPrefix.size(), end, ordinal).ptr == end;
  return whole && ordinal >= 0 ? std::optional(ordinal) : std::nullopt;
}

DeviceScope::DeviceScope(std::optional<int> ordinal) : pushed_(ordinal.has_value()) {
  if (pushed_) check(driver().cuCtxPushCurrent(primary_context(*ordinal)), "selecting the device");
}

DeviceScope::~DeviceScope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

ReleaseScope::ReleaseScope(std::optional<int> ordinal) noexcept {
  try {
    scope_.emplace(ordinal);
  } catch (const std::exception&) {
    // Freeing then fails too, which does no harm: the objects went with the driver.
    scope_.reset();
  }
}

RelaxedCaptureScope::RelaxedCaptureScope() {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  check(driver().cuThreadExchangeStreamCaptureMode(&mode), "joining a capture");
  outer_mode_ = mode;
}

RelaxedCaptureScope::~RelaxedCaptureScope() {
  auto mode = static_cast<CUstreamCaptureMode>(outer_mode_);
  driver().cuThreadExchangeStreamCaptureMode(&mode);
}

Buffer::Buffer(size_t bytes)
    : memory_(nullptr, [](void* memory) { driver().cuMemFree(address_of(memory)); }) {
  CUdeviceptr address = 0;
  check(driver().cuMemAlloc(&address, std::max<size_t>(bytes, 1)),
        "allocating " + bytes_text(static_cast<int64_t>(bytes)));
  memory_.reset(reinterpret_cast<void*>(address));
}

void Buffer::upload(std::span<const std::byte> source, size_t offset) const {
  copy_async(data() + offset, source.data(), source.size(), nullptr);
  synchronize(nullptr);
}

void Buffer::download(std::span<std::byte> destination, size_t offset) const {
  copy_async(destination.data(), data() + offset, destination.size(), nullptr);
  synchronize(nullptr);
}

Handle allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP), "allocating pinned memory");
  return {memory, [](void* pinned) { driver().cuMemFreeHost(pinned); }};
}

void copy_async(void* destination, const void* source, size_t bytes, void* stream) {
  if (bytes == 0) return;
  check(driver().cuMemcpyAsync(address_of(destination), address_of(source), bytes,
                               static_cast<CUstream>(stream)),
        "copying");
}

void copy_runs_async(void* destination, size_t destination_pitch, const void* source, size_t source_pitch,
                     size_t bytes, size_t count, void* stream) {
  if (count == 1) return copy_async(destination, source, bytes, stream);
  CUDA_MEMCPY2D runs{};  // NOLINT(bugprone-invalid-enum-default-initialization): set below.
  runs.srcMemoryType = runs.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  runs.srcDevice = address_of(source);
  runs.srcPitch = source_pitch;
  runs.dstDevice = address_of(destination);
  runs.dstPitch = destination_pitch;
  runs.WidthInBytes = bytes;
  runs.Height = count;
  check(driver().cuMemcpy2DAsync(&runs, static_cast<CUstream>(stream)), "copying");
}

void clear_async(void* destination, size_t bytes, void* stream) {
  if (bytes > 0)
    check(driver().cuMemsetD8Async(address_of(destination), 0, bytes, static_cast<CUstream>(stream)),
          "clearing");
}

void synchronize(void* stream) {
  check(driver().cuStreamSynchronize(static_cast<CUstream>(stream)), "running");
}

bool is_capturing(void* stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &status), "looking at the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

uint64_t id_of(void* stream) {
  unsigned long long id = 0;  // NOLINT(google-runtime-int): the driver's type.
  check(driver().cuStreamGetId(static_cast<CUstream>(stream), &id), "looking at the stream");
  return id;
}

Stream::Stream(Kind kind)
    : stream_(nullptr, [](void* stream) { driver().cuStreamDestroy(static_cast<CUstream>(stream)); }) {
  CUstream stream = nullptr;
  check(
      driver().cuStreamCreate(&stream, kind == Kind::kBlocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING),
      "creating a stream");
  stream_.reset(stream);
}

Event::Event(Kind kind)
    : event_(nullptr, [](void* event) { driver().cuEventDestroy(static_cast<CUevent>(event)); }) {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, kind == Kind::kTimed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
        "creating an event");
  event_.reset(event);
}

void Event::record(void* stream) const {
  check(driver().cuEventRecord(static_cast<CUevent>(event_.get()), static_cast<CUstream>(stream)),
        "recording an event");
}

void Event::record_in_graph(void* stream) const {
  check(driver().cuEventRecordWithFlags(static_cast<CUevent>(event_.get()), static_cast<CUstream>(stream),
                                        CU_EVENT_RECORD_EXTERNAL),
        "recording an event");
}

void Event::hold_up(void* stream) const {
  check(driver().cuStreamWaitEvent(static_cast<CUstream>(stream), static_cast<CUevent>(event_.get()), 0),
        "ordering two streams");
}

void Event::synchronize() const {
  check(driver().cuEventSynchronize(static_cast<CUevent>(event_.get())), "running");
}

double Event::milliseconds_since(const Event& earlier) const {
  auto* const self = static_cast<CUevent>(event_.get());
  float milliseconds = 0;
  synchronize();
  check(driver().cuEventElapsedTime(&milliseconds, static_cast<CUevent>(earlier.event_.get()), self),
        "timing");
  return milliseconds;
}

}  // namespace castiron::cuda
