// The arithmetic of gemv.cuh, on tensor cores or without. A warp multiplies slices of 32 of K, in which a
// lane has the octets that gemv_loaders.cuh gives it. Steps of packed weights are multiplied exactly, and
// their sums are scaled in float32.
#pragma once

#include "mma_sync.cuh"

/// The rows of A.
template <class T>
struct GemvRows {
  const T* data;
  Index count, stride, size_k;

  /// Beyond them, it has zeros.
  DEVICE Pack<T, 8> octet(int row, int k) const {
    uint4 chunks[8 / kChunk<T>] = {};
    UNROLL for (int i = 0; i < 8 / kChunk<T>; ++i) {
      if (row < count && k + i * kChunk<T> < size_k)
        chunks[i] = *reinterpret_cast<const uint4*>(data + row * stride + k + i * kChunk<T>);
    }
    Pack<T, 8> result;
    memcpy(&result, chunks, sizeof(result));
    return result;
  }
};

/// What turns a lane's two columns at `k` into weights.
template <class Loader>
struct ColumnScales {
  float scales[2] = {1, 1};
  u32 zero_points[2] = {};

  DEVICE ColumnScales(u32 tail, int k) {
    if constexpr (Loader::kHasScales) {
      const int block = lesser(k / Loader::kBlock, Loader::kBlocks - 1);
      UNROLL for (int i = 0; i < 2; ++i) {
        scales[i] = Loader::scale(from_shared<char>(tail), block, threadIdx.x % 32 / 4 * 2 + i);
        zero_points[i] = Loader::zero_point(from_shared<char>(tail), block, threadIdx.x % 32 / 4 * 2 + i);
      }
    }
  }
};

/// An octet of A as the loader pairs its weights.
template <class Loader, class T>
DEVICE void pairs_of(const Pack<T, 8>& octet, u32 (&pairs)[4]) {
  UNROLL for (int i = 0; i < 4; ++i) {
    const u32 spread = __byte_perm(octet.words[i / 2], octet.words[2 + i / 2], i % 2 == 0 ? 0x5410 : 0x7632);
    pairs[i] = Loader::kPairsAreSpread ? spread : octet.words[i];
  }
}

/// The weights are the 16 rows of an MMA, and A gives its eight columns. An MMA does not care which k is
/// which, as long as both operands agree.
template <class T>
DEVICE void multiply_slice(float (&sums)[4], const u32 (&weights)[2][4], const u32 (&x)[4]) {
  UNROLL for (int i = 0; i < 4; i += 2)
      mma_sync<T>(sums, {weights[0][i], weights[1][i], weights[0][i + 1], weights[1][i + 1]}, x[i], x[i + 1]);
}

/// Adds up the pairs of four neighbouring lanes, and stores them for the warp's 16 columns.
DEVICE void store_quad_sums(float (&pair)[2], float* to) {
  UNROLL for (float& sum : pair) {
    sum += __shfl_xor_sync(~0U, sum, 1);
    sum += __shfl_xor_sync(~0U, sum, 2);
  }
  if (threadIdx.x % 4 == 0) store_pack<2>(to + threadIdx.x % 32 / 4 * 2, pair);
}

/// Where a slice of the warp's step starts.
template <class C, class Loader>
DEVICE int k_of(int step, int slice) {
  return (step * C::kWarps + threadIdx.x / 32) * Loader::kStepK + 32 * slice;
}

// Each kind of products holds A for kAhead steps, a step in the slot `step % kAhead`. fetch() fills a slot,
// add() multiplies a slice of it with one panel, and store() writes the warp's sums as [kRows][columns].

/// Eight rows of A are the columns of an MMA.
template <class C, class Loader>
struct MmaGemvProducts {
  using T = typename C::Element;
  static constexpr int kGroups = C::kRows / 8;
  static constexpr int kAhead = 32 / C::kRows;
  static constexpr int kStepsAtOnce = 1;

  GemvRows<T> a;
  Pack<T, 8> held[kAhead][2][kGroups];
  float sums[C::kPanels][kGroups][4] = {};

  DEVICE void fetch(int slot, int step) {
    UNROLL for (int i = 0; i < 2 * kGroups; ++i) held[slot][i % 2][i / 2] =
        a.octet(i / 2 * 8 + threadIdx.x % 32 / 4, k_of<C, Loader>(step, i % 2) + threadIdx.x % 4 * 8);
  }

  DEVICE void add(int slot, int step, int slice, int panel, const typename Loader::Octet (&octets)[2],
                  u32 tail) {
    // Where blocks of 16 can end within a slice, each half of it is summed by itself.
    constexpr int kParts = Loader::kBlock % 32 == 0 ? 1 : 2;
    UNROLL for (int part = 0; part < kParts; ++part) {
      const ColumnScales<Loader> columns(tail, k_of<C, Loader>(step, slice) + 16 * part);
      u32 weights[2][4];
      UNROLL for (int i = 0; i < 2; ++i)
          Loader::template to_pairs<T>(octets[i], columns.zero_points[i], weights[i]);
      UNROLL for (int group = 0; group < kGroups; ++group) {
        u32 x[4] = {};
        if (kParts == 1 || threadIdx.x % 4 / 2 == part) pairs_of<Loader>(held[slot][slice][group], x);
        float own[4] = {};
        multiply_slice<T>(Loader::kHasScales ? own : sums[panel][group], weights, x);
        UNROLL for (int i = 0; Loader::kHasScales && i < 4; ++i) sums[panel][group][i] +=
            columns.scales[i / 2] * own[i];
      }
    }
  }

  DEVICE void store(float* to) const {
    UNROLL for (int panel = 0; panel < C::kPanels; ++panel) {
      UNROLL for (int i = 0; i < 2 * kGroups; ++i) {
        const int row = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
        const float pair[2] = {sums[panel][i / 2][i % 2], sums[panel][i / 2][2 + i % 2]};
        store_pack<2>(to + (row * C::kPanels + panel) * 16 + threadIdx.x % 32 / 4 * 2, pair);
      }
    }
  }
};

/// For one row. The columns of an MMA are the eight slices of four steps, of which one at a time meets its
/// own weights. So a lane loads an eighth of A, and scales only the two slices whose sums it holds. Zero
/// points, and what the loader has raised the codes by, are taken off those sums.
template <class C, class Loader>
struct RowGemvProducts {
  using T = typename C::Element;
  static constexpr int kAhead = C::kStages >= 16 ? 16 : 8;
  static constexpr int kStepsAtOnce = 4;

  GemvRows<T> a;
  Pack<T, 8> held[kAhead / 4];
  u32 x[4];
  /// Of the slices alone, and with codes of 0.
  float plain[4], raised[4];
  float own[C::kPanels][4];
  float sums[C::kPanels][2] = {};

  DEVICE void fetch(int slot, int step) {
    const int slice = threadIdx.x % 32 / 4;
    if (slot % 4 == 3)
      held[slot / 4] = a.octet(0, k_of<C, Loader>(step - 3 + slice / 2, slice % 2) + threadIdx.x % 4 * 8);
  }

  DEVICE void add(int slot, int step, int slice, int panel, const typename Loader::Octet (&octets)[2],
                  u32 tail) {
    if (slot % 4 == 0 && slice == 0 && panel == 0) begin(held[slot / 4]);
    u32 weights[2][4];
    UNROLL for (int i = 0; i < 2; ++i) Loader::template to_raised_pairs<T>(octets[i], weights[i]);
    const bool is_own = threadIdx.x % 32 / 4 == slot % 4 * 2 + slice;
    multiply_slice<T>(own[panel], weights,
                      {is_own ? x[0] : 0, is_own ? x[1] : 0, is_own ? x[2] : 0, is_own ? x[3] : 0});
    if (slot % 4 != 3) return;
    const ColumnScales<Loader> columns(tail, k_of<C, Loader>(step - 3 + threadIdx.x % 4, slice));
    UNROLL for (int i = 0; i < 2; ++i) {
      float sum = own[panel][2 * i + slice];
      if constexpr (Loader::kHasScales) sum -= raised[slice] + float(columns.zero_points[i]) * plain[slice];
      sums[panel][i] += columns.scales[i] * sum;
    }
  }

  DEVICE void store(float* to) {
    UNROLL for (int panel = 0; panel < C::kPanels; ++panel) store_quad_sums(sums[panel], to + 16 * panel);
  }

 private:
  DEVICE void begin(const Pack<T, 8>& octet) {
    pairs_of<Loader>(octet, x);
    UNROLL for (int i = 0; i < 4 * C::kPanels; ++i) own[i / 4][i % 4] = 0;
    if constexpr (Loader::kHasScales) {
      u32 ones[2][4];
      u32 zeros[2][4];
      UNROLL for (int i = 0; i < 8; ++i) ones[i / 4][i % 4] = kSame<T, f16> ? 0x3c003c00 : 0x3f803f80;
      UNROLL for (auto& each : zeros) Loader::template to_raised_pairs<T>({}, each);
      UNROLL for (int i = 0; i < 4; ++i) plain[i] = raised[i] = 0;
      multiply_slice<T>(plain, ones, x);
      multiply_slice<T>(raised, zeros, x);
    }
  }
};

/// In float32. Each lane reads all rows of A, through the L1 cache.
template <class C, class Loader>
struct PlainGemvProducts {
  using T = typename C::Element;
  /// With several rows there are no registers to fetch them ahead.
  static constexpr bool kFetches = C::kRows == 1;

  static constexpr int kAhead = kFetches ? 2 : 1;
  static constexpr int kStepsAtOnce = 1;

  GemvRows<T> a;
  Pack<T, 8> held[kAhead][Loader::kStepK / 32];
  float sums[C::kPanels][C::kRows][2] = {};

  DEVICE void fetch(int slot, int step) {
    UNROLL for (int slice = 0; kFetches && slice < Loader::kStepK / 32; ++slice) held[slot][slice] =
        a.octet(0, k_of<C, Loader>(step, slice) + threadIdx.x % 4 * 8);
  }

  DEVICE void add(int slot, int step, int slice, int panel, const typename Loader::Octet (&octets)[2],
                  u32 tail) {
    const int k = k_of<C, Loader>(step, slice) + threadIdx.x % 4 * 8;
    const ColumnScales<Loader> columns(tail, k);
    float weights[2][8];
    UNROLL for (int i = 0; i < 2; ++i) Loader::to_floats(octets[i], columns.zero_points[i], weights[i]);
    UNROLL for (int row = 0; row < C::kRows; ++row) {
      const Pack<T, 8> x = kFetches ? held[slot][slice] : a.octet(row, k);
      UNROLL for (int i = 0; i < 2; ++i) {
        float own = 0;
        UNROLL for (int j = 0; j < 8; ++j) own += weights[i][j] * x[j];
        sums[panel][row][i] += columns.scales[i] * own;
      }
    }
  }

  DEVICE void store(float* to) {
    UNROLL for (int i = 0; i < C::kPanels * C::kRows; ++i)
        store_quad_sums(sums[i % C::kPanels][i / C::kPanels], to + 16 * i);
  }
};
