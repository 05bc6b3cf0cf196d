// How a warp of gemv.cuh brings a step of one panel, which is 16 columns, into shared memory, and reads it
// there.
//
// Lane l has octet l % 4 of each slice, in the two columns from l / 4 * 2 on. Addresses of type u32 are in
// shared memory. Beyond the weights, zeros are copied.
#pragma once

#include "cp_async.cuh"
#include "weight_layouts.cuh"

/// It gives the L2 cache no hint: with one, NVRTC 13.0 makes an illegal instruction of some such copies.
template <class T>
DEVICE void stream_chunk(u32 to, const T* from, bool exists) {
  copy_chunk<true>(to, true, [&](int) { return Guarded<T>{from, exists}; });
}

/// A step is 128 bytes of each column.
template <class Layout>
struct LineLoader {
  using T = typename Layout::Element;
  static constexpr bool kHasScales = false;
  static constexpr bool kPairsAreSpread = false;
  static constexpr int kBlock = 32;
  static constexpr int kStepK = 128 / sizeof(T);
  static constexpr int kStepBytes = 16 * 128;
  static constexpr int kTailBytes = 0;

  using Octet = Pack<T, 8>;

  const T* data;

  static DEVICE u32 column_at(u32 place) { return Layout::column_at(place); }

  DEVICE void copy(u32 to, u32 panel, int step) const {
    const u32 chunk = threadIdx.x % 8;
    const u32 k = step * kStepK + chunk * kChunk<T>;
    UNROLL for (int i = 0; i < 4; ++i) {
      const u32 column = 4 * i + threadIdx.x % 32 / 8;
      stream_chunk(to + at(column, chunk), data + Layout::offset(16 * panel + column, k),
                   k < Layout::kK && 16 * panel + column < Layout::kColumns);
    }
  }

  static DEVICE void read(u32 step, int slice, Octet (&octets)[2]) {
    constexpr int kChunks = 8 / kChunk<T>;
    UNROLL for (int i = 0; i < 2; ++i) {
      uint4 chunks[kChunks];
      UNROLL for (int j = 0; j < kChunks; ++j) chunks[j] = *from_shared<uint4>(
          step + at(threadIdx.x % 32 / 4 * 2 + i, (4 * slice + threadIdx.x % 4) * kChunks + j));
      memcpy(&octets[i], chunks, sizeof(Octet));
    }
  }

  static DEVICE void to_floats(const Octet& octet, u32 /*zero*/, float (&values)[8]) {
    UNROLL for (int i = 0; i < 8; ++i) values[i] = octet[i];
  }
  template <class>
  static DEVICE void to_pairs(const Octet& octet, u32 /*zero*/, u32 (&pairs)[4]) {
    memcpy(pairs, &octet, sizeof(pairs));
  }
  template <class U>
  static DEVICE void to_raised_pairs(const Octet& octet, u32 (&pairs)[4]) {
    to_pairs<U>(octet, 0, pairs);
  }

 private:
  // Eight neighbouring lanes read two columns, whose chunks this keeps in different banks.
  static DEVICE u32 at(u32 column, u32 chunk) {
    return column * 128 + (chunk ^ column / 2 % 2 * (sizeof(T) == 2 ? 4 : 1)) * 16;
  }
};

/// A step is 64 of K. A panel's tail, which has its scales and zero points, is copied whole.
template <class Blocks>
struct BlockLoader : Blocks {
  static constexpr bool kHasScales = true;
  static constexpr int kStepK = 64;
  static constexpr int kStepBytes = 512 * Blocks::kOctetWords;

  static DEVICE u32 column_at(u32 place) { return place; }

  DEVICE void copy(u32 to, u32 panel, int step) const {
    UNROLL for (int first = 0; first < kStepBytes; first += 512) {
      const u32 byte = first + threadIdx.x % 32 * 16;
      stream_chunk(to + byte, this->panel(panel) + step * kStepBytes + byte,
                   panel < Blocks::kPanels && step * kStepBytes + byte < Blocks::kCodeBytes);
    }
  }

  /// The whole block calls it.
  DEVICE void copy_tail(u32 to, u32 panel) const {
    for (u32 byte = threadIdx.x * 16; byte < Blocks::kTailBytes; byte += blockDim.x * 16)
      stream_chunk(to + byte, this->panel(panel) + Blocks::kCodeBytes + byte, panel < Blocks::kPanels);
  }

  static DEVICE void read(u32 step, int slice, typename Blocks::Octet (&octets)[2]) {
    UNROLL for (int i = 0; i < Blocks::kOctetWords; ++i) {
      const u32 row = (4 * slice + threadIdx.x % 4) * Blocks::kOctetWords + i;
      const uint2 words = *from_shared<uint2>(step + row * 64 + threadIdx.x % 32 / 4 * 8);
      octets[0].words[i] = words.x;
      octets[1].words[i] = words.y;
    }
  }
};

template <class Blocks>
DEVICE BlockLoader<Blocks> block_loader(const Blocks& blocks) {
  return {blocks};
}
