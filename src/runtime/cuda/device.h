// Owning wrappers of the driver's objects. All but the scopes need a current context, to die as well.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace castiron::cuda {

// Versions of CUDA are numbered as the driver does it: 12030 is 12.3.

/// The oldest driver that Castiron works with, and the oldest NVRTC.
constexpr int kOldestCuda = 12000;

struct DeviceInfo {
  int ordinal = 0;
  std::string name;
  int capability = 0;  ///< 90 for sm_90.
  int sm_count = 0;
  int shared_bytes = 0;    ///< The most that one block may use.
  int driver_version = 0;  ///< The latest CUDA that its driver supports.
};

/// The GPU with this ordinal if Castiron can use it; otherwise none, with the reason in `why_not`.
std::optional<DeviceInfo> find_device(int ordinal, std::string& why_not);

/// Whether this process can get a context on a GPU that find_device() gave. Another may hold it exclusively.
bool can_open(int ordinal, std::string& why_not);

struct DeviceRates {
  double clock_hertz = 0;
  double bytes_per_second = 0;  ///< The peak of its memory.
};

DeviceRates rates_of(int ordinal);

/// The ordinal in "cuda" or "cuda:N"; none for any other text.
std::optional<int> parse_device(std::string_view text);

/// Makes a device's primary context current on this thread for its lifetime.
class DeviceScope {
 public:
  /// Does nothing for none.
  explicit DeviceScope(std::optional<int> ordinal);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  bool pushed_;
};

/// A DeviceScope for destructors, which does nothing if the driver has gone, as at exit or in a forked child.
class ReleaseScope {
 public:
  explicit ReleaseScope(std::optional<int> ordinal) noexcept;

 private:
  std::optional<DeviceScope> scope_;
};

/// While a caller captures a CUDA graph, lets this thread allocate, and wait for work outside the capture.
class RelaxedCaptureScope {
 public:
  RelaxedCaptureScope();
  RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
  RelaxedCaptureScope& operator=(const RelaxedCaptureScope&) = delete;
  ~RelaxedCaptureScope();

 private:
  int outer_mode_;
};

using Handle = std::unique_ptr<void, void (*)(void*)>;

/// Device memory, aligned to 256 bytes.
class Buffer {
 public:
  explicit Buffer(size_t bytes);

  std::byte* data() const { return static_cast<std::byte*>(memory_.get()); }
  /// Both are complete when they return.
  void upload(std::span<const std::byte> source, size_t offset = 0) const;
  void download(std::span<std::byte> destination, size_t offset = 0) const;

 private:
  Handle memory_;
};

/// Host memory that kernels can write.
Handle allocate_pinned(size_t bytes);

/// Queues a copy between any two addresses, of the host or the device.
void copy_async(void* destination, const void* source, size_t bytes, void* stream);
/// The same for `count` runs of `bytes`, which start so many bytes apart.
void copy_runs_async(void* destination, size_t destination_pitch, const void* source, size_t source_pitch,
                     size_t bytes, size_t count, void* stream);
void clear_async(void* destination, size_t bytes, void* stream);
void synchronize(void* stream);
/// Whether work on the stream is being recorded in a CUDA graph, and not run.
bool is_capturing(void* stream);
/// Unlike its handle, a stream's id is never reused.
uint64_t id_of(void* stream);

class Stream {
 public:
  /// A blocking stream is ordered with CUDA's legacy default stream, in both directions.
  enum class Kind : uint8_t { kNonBlocking, kBlocking };

  explicit Stream(Kind kind = Kind::kNonBlocking);

  void* handle() const { return stream_.get(); }
  void synchronize() const { cuda::synchronize(handle()); }

 private:
  Handle stream_;
};

class Event {
 public:
  enum class Kind : uint8_t { kTimed, kUntimed };

  Event() : Event(Kind::kTimed) {}
  explicit Event(Kind kind);

  void record(void* stream) const;
  /// On a stream that is being captured: makes a node that records the event each time the graph runs.
  void record_in_graph(void* stream) const;
  /// Makes later work of `stream` wait for what was last recorded.
  void hold_up(void* stream) const;
  void synchronize() const;
  /// Waits for this event.
  double milliseconds_since(const Event& earlier) const;

 private:
  Handle event_;
};

}  // namespace castiron::cuda
