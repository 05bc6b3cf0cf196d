#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "base/numeric.h"

namespace castiron::cpu {

/// Deals out scratch memory in pieces aligned to 64 bytes. Without memory, it only measures.
class Scratch {
 public:
  explicit Scratch(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(int64_t count) {
    std::byte* piece = memory_ != nullptr ? memory_ + used_ : nullptr;
    used_ += round_up(count * static_cast<int64_t>(sizeof(T)), 64);
    return reinterpret_cast<T*>(piece);
  }

  /// What is left, past the shares of the threads before `thread`.
  Scratch share(int thread, size_t bytes_each) const {
    return Scratch(memory_ + used_ + thread * bytes_each);
  }

  size_t used() const { return used_; }

 private:
  std::byte* memory_;
  size_t used_ = 0;
};

/// How much scratch memory `Pieces(scratch, arguments...)` takes.
template <class Pieces, class... Arguments>
size_t measure(const Arguments&... arguments) {
  Scratch scratch;
  [[maybe_unused]] const Pieces pieces(scratch, arguments...);
  return scratch.used();
}

/// The lowest message number among the checks that failed, so that it does not depend on timing.
class Failure {
 public:
  void report(int message) {
    int lowest = lowest_;
    while (message < lowest && !lowest_.compare_exchange_weak(lowest, message)) {
    }
  }
  std::optional<int> message() const { return lowest_ == kNone ? std::nullopt : std::optional<int>(lowest_); }

 private:
  static constexpr int kNone = std::numeric_limits<int>::max();
  std::atomic<int> lowest_ = kNone;
};

}  // namespace castiron::cpu
