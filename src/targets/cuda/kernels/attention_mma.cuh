// Flash attention on mma.sync (sm_80 and later): softmax(Q Kᵀ) V with no stored scores. Each warp keeps 16
// queries and their output in registers, while tiles of kKeys keys and values pass through two stages of
// shared memory by cp.async.
#pragma once

#include "ampere.cuh"
#include "softmax.cuh"

/// Copies kRows rows of kColumns into rows of kPadded + 8 elements, with zeros beyond the matrix.
template <class C, int kRows, int kColumns, int kPadded, class T>
DEVICE void load_rows(T* to, const Heads<const T>& from, const QueryTile& tile, Index first, Index count) {
  constexpr int kAcross = kPadded / 8;
  UNROLL for (int done = 0; done < kRows * kAcross; done += 32 * C::kWarps) {
    const int row = (done + threadIdx.x) / kAcross;
    const int column = (done + threadIdx.x) % kAcross * 8;
    if (kRows * kAcross % (32 * C::kWarps) != 0 && row >= kRows) break;
    load_chunk<C::kAligned>(to + row * (kPadded + 8) + column, [&](int e) {
      return Guarded<T>{from.row(tile.batch, tile.head, first + row) + column + e,
                        first + row < count && column < kColumns};
    });
  }
}

template <class C, class T, class R>
DEVICE void attention_mma(const AttentionSizes& sizes, const Heads<const T>& q, const Heads<const T>& k,
                          const Heads<const T>& v, const Heads<const float>& bias, const Heads<R>& result) {
  using Softmax = OnlineSoftmax<C>;
  constexpr int kKeyPitch = C::kKeySize + 8;
  constexpr int kValuePitch = C::kValueSize + 8;
  constexpr int kStageSize = C::kKeys * (kKeyPitch + kValuePitch);
  extern __shared__ uint4 memory[];
  T* const queries = reinterpret_cast<T*>(memory);
  T* const stages = queries + 16 * C::kWarps * kKeyPitch;

  pdl_launch_dependents();
  const QueryTile tile(sizes, 16 * C::kWarps);
  const int warp_row = threadIdx.x / 32 * 16;
  Softmax softmax(sizes, bias, tile, tile.first + warp_row + threadIdx.x % 32 / 4);
  const auto load_stage = [&](Index first_key, int stage) {
    T* const to = stages + stage * kStageSize;
    load_rows<C, C::kKeys, C::kKeyColumns, C::kKeySize>(to, k, tile, first_key, sizes.keys);
    load_rows<C, C::kKeys, C::kValueColumns, C::kValueSize>(to + C::kKeys * kKeyPitch, v, tile, first_key,
                                                            sizes.keys);
    cp_async_commit();
  };
  pdl_wait();
  load_rows<C, 16 * C::kWarps, C::kKeyColumns, C::kKeySize>(queries, q, tile, tile.first, sizes.queries);
  load_stage(0, 0);

  typename Softmax::Output output = {};
  u32 own_queries[C::kKeySize / 16][4];
  int stage = 0;
#pragma unroll 1
  for (Index first_key = 0; first_key < sizes.keys; first_key += C::kKeys, stage ^= 1) {
    typename Softmax::Scores bias_tile;
    softmax.load_bias(bias_tile, first_key);
    cp_async_wait<0>();
    __syncthreads();
    if (first_key + C::kKeys < sizes.keys) load_stage(first_key + C::kKeys, stage ^ 1);
    if (first_key == 0) {
      UNROLL for (int d = 0; d < C::kKeySize / 16; ++d)
          load_fragment_a<kKeyPitch>(own_queries[d], queries + warp_row * kKeyPitch + 16 * d);
    }
    const T* const keys = stages + stage * kStageSize;
    const T* const values = keys + C::kKeys * kKeyPitch;
    typename Softmax::Scores scores = {};
    UNROLL for (int d = 0; d < C::kKeySize / 16; ++d) {
      UNROLL for (int j = 0; j < C::kKeys / 16; ++j) {
        u32 pair[4];
        load_fragment_b<kKeyPitch, true>(pair, keys + 16 * j * kKeyPitch + 16 * d);
        mma_sync<T>(scores + 8 * j, own_queries[d], pair[0], pair[1]);
        mma_sync<T>(scores + 8 * j + 4, own_queries[d], pair[2], pair[3]);
      }
    }
    float correction[2];
    softmax.update(scores, bias_tile, first_key, correction);
    Softmax::rescale(output, correction);
    UNROLL for (int j = 0; j < C::kKeys / 16; ++j) {
      u32 probabilities[4];
      Softmax::pack(probabilities, scores, j);
      UNROLL for (int e = 0; e < C::kValueSize / 16; ++e) {
        u32 pair[4];
        load_fragment_b<kValuePitch, false>(pair, values + 16 * j * kValuePitch + 16 * e);
        mma_sync<T>(output + 8 * e, probabilities, pair[0], pair[1]);
        mma_sync<T>(output + 8 * e + 4, probabilities, pair[2], pair[3]);
      }
    }
  }
  cp_async_wait<0>();
  softmax.store(output, result, tile);
}
