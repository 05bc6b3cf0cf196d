// Flash attention on mma.sync (sm_80 and later): softmax(Q Kᵀ) V with no stored scores. Each warp keeps 16
// queries and their output in registers, while tiles of kKeys keys and values pass through two stages of
// shared memory by cp.async. It takes float32 too, as TF32 or, with kSplit, as 3xTF32.
#pragma once

#include "fragments.cuh"
#include "softmax.cuh"

/// Copies kRows rows of kPadded elements, each padded by a chunk, with zeros beyond `rows` and `columns`.
template <class C, int kRows, int kPadded, class T>
DEVICE void load_rows(T* to, const T* corner, Index row_stride, Index rows, int columns) {
  constexpr int kAcross = kPadded / kChunk<T>;
#pragma unroll 8
  for (int done = 0; done < kRows * kAcross; done += 32 * C::kWarps) {
    const int row = (done + threadIdx.x) / kAcross;
    const int column = (done + threadIdx.x) % kAcross * kChunk<T>;
    if (kRows * kAcross % (32 * C::kWarps) != 0 && row >= kRows) break;
    load_chunk<C::kAligned>(to + row * (kPadded + kChunk<T>)+column, [&](int e) {
      return Guarded<T>{corner + row * row_stride + column + e, row < rows && column < columns};
    });
  }
}

/// output += P V, for a tile of values in rows of kPitch.
template <class C, class Softmax, int kPitch, class T>
DEVICE void mix_values(typename Softmax::Output& output, const typename Softmax::Scores& probabilities,
                       const T* values) {
  FragmentA<T, C::kSplit> a;
  if constexpr (kSame<T, f32>) {
    // An A fragment has the columns t and t + 4, where a thread has the keys 2t and 2t + 1. B follows suit.
    const T* const own = values + threadIdx.x % 4 * 2 * kPitch + threadIdx.x % 32 / 4;
    UNROLL for (int j = 0; j < C::kKeys / 8; ++j) {
      const float* p = probabilities + 4 * j;
      a.set({__float_as_uint(p[0]), __float_as_uint(p[2]), __float_as_uint(p[1]), __float_as_uint(p[3])});
      UNROLL for (int e = 0; e < C::kValueSize / 8; ++e) {
        const T* const pair = own + 8 * j * kPitch + 8 * e;
        multiply_add(output + 4 * e, a, {__float_as_uint(pair[0]), __float_as_uint(pair[kPitch])});
      }
    }
  } else {
    UNROLL for (int j = 0; j < C::kKeys / 16; ++j) {
      Softmax::pack(a.whole, probabilities, j);
      UNROLL for (int e = 0; e < C::kValueSize / 16; ++e) {
        u32 bits[4];
        load_fragment_b<kPitch, false>(bits, values + 16 * j * kPitch + 16 * e);
        multiply_add(output + 8 * e, a, {bits[0], bits[1]});
        multiply_add(output + 8 * e + 4, a, {bits[2], bits[3]});
      }
    }
  }
}

template <class C, class T, class Bias, class R>
DEVICE void attend(const AttentionProblem& problem, const QueryTile& tile, const Heads<const T>& q,
                   const Heads<const T>& k, const Heads<const T>& v, const Bias& bias,
                   const Heads<R>& result) {
  using Softmax = OnlineSoftmax<C, Bias>;
  constexpr int kKeyPitch = C::kKeySize + kChunk<T>;
  constexpr int kValuePitch = C::kValueSize + kChunk<T>;
  constexpr int kStageSize = C::kKeys * (kKeyPitch + kValuePitch);
  constexpr int kSlice = 2 * kChunk<T>;
  extern __shared__ uint4 memory[];
  T* const queries = reinterpret_cast<T*>(memory);
  T* const stages = queries + C::kQueries * kKeyPitch;

  load_rows<C, C::kQueries, C::kKeySize>(queries, q.row(tile.batch, tile.head, tile.first), q.row_stride,
                                         problem.queries - tile.first, C::kKeyColumns);
  const auto load_stage = [&](Index first_key, int stage) {
    T* const to = stages + stage * kStageSize;
    load_rows<C, C::kKeys, C::kKeySize>(to, k.row(tile.batch, u32(tile.head) / C::kKeySharers, first_key),
                                        k.row_stride, problem.keys - first_key, C::kKeyColumns);
    load_rows<C, C::kKeys, C::kValueSize>(
        to + C::kKeys * kKeyPitch,
        v.row(tile.batch, u32(tile.head) / C::kValueSharers, first_key) + tile.first_column, v.row_stride,
        problem.keys - first_key, C::kValueColumns - tile.first_column);
    cp_async_commit();
  };
  const KeyTiles range = key_tiles_of<C>(problem, tile);
  load_stage(range.first * C::kKeys, 0);
  const int warp_row = threadIdx.x / 32 * 16;
  Softmax softmax(problem, bias, tile, tile.first + warp_row + threadIdx.x % 32 / 4);

  typename Softmax::Output output = {};
  FragmentA<T, C::kSplit> own_queries[C::kKeepsQueries ? C::kKeySize / kSlice : 1];
  const auto load_queries = [&](int slice) {
    u32 bits[4];
    load_fragment_a<kKeyPitch>(bits, queries + warp_row * kKeyPitch + kSlice * slice);
    own_queries[C::kKeepsQueries ? slice : 0].set(bits);
  };
  int stage = 0;
#pragma unroll 1
  for (u32 number = range.first; number < range.end; ++number, stage ^= 1) {
    cp_async_wait<0>();
    __syncthreads();
    if (number + 1 < range.end) load_stage((number + 1) * C::kKeys, stage ^ 1);
    if (C::kKeepsQueries && number == range.first) {
      UNROLL for (int slice = 0; slice < C::kKeySize / kSlice; ++slice) load_queries(slice);
    }
    const T* const keys = stages + stage * kStageSize;
    typename Softmax::Scores scores = {};
#pragma unroll(C::kKeepsQueries ? C::kKeySize / kSlice : 2)
    for (int slice = 0; slice < C::kKeySize / kSlice; ++slice) {
      if constexpr (!C::kKeepsQueries) load_queries(slice);
      UNROLL for (int j = 0; j < C::kKeys / 16; ++j) {
        u32 bits[4];
        load_fragment_b<kKeyPitch, true>(bits, keys + 16 * j * kKeyPitch + kSlice * slice);
        multiply_add(scores + 8 * j, own_queries[C::kKeepsQueries ? slice : 0], {bits[0], bits[1]});
        multiply_add(scores + 8 * j + 4, own_queries[C::kKeepsQueries ? slice : 0], {bits[2], bits[3]});
      }
    }
    softmax.update(scores, number * C::kKeys);
    softmax.rescale(output);
    mix_values<C, Softmax, kValuePitch>(output, scores, keys + C::kKeys * kKeyPitch);
  }
  softmax.rows().store(problem, output, result);
}

/// Each block has one tile.
template <class C, class... Operands>
DEVICE void attention_mma(const AttentionProblem& problem, const Operands&... operands) {
  pdl_launch_dependents();
  const QueryTile tile = only_query_tile<C>(problem);
  pdl_wait();
  attend<C>(problem, tile, operands...);
}
