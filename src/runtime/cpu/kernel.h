// The precompiled CPU kernels, as the executor sees them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

namespace castiron::cpu {

class ThreadPool;

/// A pool for one engine, of `threads` threads counting the caller. Several contexts may use it at once.
std::shared_ptr<ThreadPool> make_thread_pool(int threads);

struct Call {
  std::span<std::byte* const> buffers;
  std::span<const int64_t> parameters;
  std::byte* scratch = nullptr;  ///< Aligned to 64 bytes, with arbitrary contents.
  ThreadPool* pool = nullptr;
  /// Set in every other iteration of a loop. A kernel that then goes through its weights from the end finds
  /// those that it read last still in the cache.
  bool backwards = false;
};

/// Immutable, so that all contexts share it.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual size_t scratch_bytes(std::span<const int64_t> parameters, const ThreadPool& pool) const = 0;

  /// Allocates nothing, unless a library does. Gives the message number of a check that failed, if one did.
  virtual std::optional<int> run(const Call& call) const = 0;
};

/// `description` is a CpuCall's, aligned to 8 bytes. `constants` has an entry for each of the call's buffers,
/// which is empty unless the buffer is a constant, and then aligned to 64 bytes. Both outlive the kernel.
/// A description that is damaged, or that does not fit these counts, is invalid input.
std::unique_ptr<const Kernel> load_kernel(std::span<const std::byte> description,
                                          std::span<const std::span<const std::byte>> constants,
                                          size_t parameter_count);

}  // namespace castiron::cpu
