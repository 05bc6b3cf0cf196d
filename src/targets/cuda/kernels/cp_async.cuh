// Copies of 16-byte chunks from global to shared memory: by cp.async from sm_80 on, and before that, or
// where a chunk is not aligned, through registers. Addresses of type u32 are in shared memory.
#pragma once

#include "common.cuh"

/// Ends a group of copies.
DEVICE void cp_async_commit() {
  if constexpr (kHasAmperePtx) asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all of this thread's groups but the last kPending.
template <int kPending>
DEVICE void cp_async_wait() {
  if constexpr (kHasAmperePtx) asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// The Guarded elements `source(0)`, `source(1)`, ... If kAligned, either none of them exists or they are an
/// aligned chunk.
template <bool kAligned, class Source>
DEVICE uint4 read_chunk(Source source) {
  uint4 chunk = {};
  if constexpr (kAligned) {
    if (const auto first = source(0); first.exists) chunk = *reinterpret_cast<const uint4*>(first.address);
  } else {
    using T = decltype(source(0).load());
    T values[kChunk<T>];
    UNROLL for (int i = 0; i < kChunk<T>; ++i) values[i] = source(i).load();
    memcpy(&chunk, values, sizeof(chunk));
  }
  return chunk;
}

/// Starts to copy such a chunk, unless it is not `wanted`.
template <bool kAligned, class Source>
DEVICE void copy_chunk(u32 to, bool wanted, Source source) {
  if constexpr (kAligned && kHasAmperePtx) {
    // With a source size of 0, cp.async reads nothing and writes zeros.
    const auto from = source(0);
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;}" ::
            "r"(to),
        "l"(from.address), "r"(from.exists ? 16 : 0), "r"(int(wanted))
        : "memory");
  } else if (wanted) {
    *from_shared<uint4>(to) = read_chunk<kAligned>(source);
  }
}

/// A thread's kCount copies for one pipeline stage. Without cp.async they wait in registers until finish(),
/// so that the thread can multiply while they are on their way.
template <int kCount, bool kAligned>
class ChunkCopies {
 public:
  template <class Source>
  DEVICE void start(int i, u32 to, bool wanted, Source source) {
    if constexpr (kHolds) {
      const auto from = source(0);
      held_[i] = {read_chunk<true>([&](int) { return decltype(from){from.address, from.exists && wanted}; }),
                  to, wanted};
    } else {
      copy_chunk<kAligned>(to, wanted, source);
    }
  }

  DEVICE void finish() const {
    if constexpr (kHolds) {
      UNROLL for (const Held& each : held_) {
        if (each.wanted) *from_shared<uint4>(each.to) = each.chunk;
      }
    }
  }

 private:
  static constexpr bool kHolds = kAligned && !kHasAmperePtx;

  struct Held {
    uint4 chunk;
    u32 to;
    bool wanted;
  };
  Held held_[kHolds ? kCount : 1];
};
