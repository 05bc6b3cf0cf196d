// Flash attention for cards without wgmma: softmax(Q Kᵀ) V with no stored scores. Each warp keeps kWarpBlocks
// blocks of 16 queries and their output in registers, while tiles of kKeys keys and values pass through two
// stages of shared memory. attention_products.cuh has the arithmetic. The stages are filled by the threads
// themselves, as here, or with kUsesTma by attention_tma_loader.cuh.
#pragma once

#include "attention_products.cuh"
#include "cp_async.cuh"
#include "softmax.cuh"

DEVICE u32 attention_memory() {
  extern __shared__ __align__(1024) char matrices[];
  return shared_address(matrices);
}

/// Shared memory has the queries, and then the keys and the values of each stage.
template <class C>
struct CopyingAttentionLoader {
  using T = typename C::Element;
  using Keys = PaddedMatrix<C::kKeySize * sizeof(T) + 16>;
  using Values = PaddedMatrix<C::kValueSize * sizeof(T) + 16>;

  Heads<const T> q, k, v;

  static DEVICE Keys queries(int row = 0) { return {Keys{attention_memory()}.at(row, 0)}; }
  static DEVICE Keys keys(int stage) {
    return {queries(C::kQueries).start + stage * (Keys{}.at(C::kKeys, 0) + Values{}.at(C::kKeys, 0))};
  }
  static DEVICE Values values(int stage) { return {keys(stage).at(C::kKeys, 0)}; }

  DEVICE void set_up() const {}

  /// They arrive with the first stage.
  DEVICE void load_queries(const AttentionProblem& problem, const QueryTile& tile) const {
    load_rows<C::kQueries, C::kKeySize>(queries(), q.row(tile.batch, tile.head, tile.first), q.row_stride,
                                        problem.queries - tile.first, C::kKeyColumns);
  }

  DEVICE void load(const AttentionProblem& problem, const QueryTile& tile, Index first_key, int stage) const {
    load_rows<C::kKeys, C::kKeySize>(keys(stage),
                                     k.row(tile.batch, u32(tile.head) / C::kKeySharers, first_key),
                                     k.row_stride, problem.keys - first_key, C::kKeyColumns);
    load_rows<C::kKeys, C::kValueSize>(
        values(stage), v.row(tile.batch, u32(tile.head) / C::kValueSharers, first_key) + tile.first_column,
        v.row_stride, problem.keys - first_key, C::kValueColumns - tile.first_column);
    cp_async_commit();
  }

  /// For the stage that was loaded `count`th.
  DEVICE void wait(u32 /*count*/) const { cp_async_wait<0>(); }

  /// Copies kRows rows of kPadded elements, with zeros beyond `rows` and `columns`.
  template <int kRows, int kPadded, class Matrix>
  static DEVICE void load_rows(Matrix to, const T* corner, Index row_stride, Index rows, int columns) {
    constexpr int kAcross = kPadded / kChunk<T>;
    constexpr int kThreads = 32 * C::kWarps;
    // Without cp.async, a batch of loads is in flight together.
    constexpr int kBatch = 4;
#pragma unroll(sizeof(T) == 2 ? 2 : 1)
    for (int done = 0; done < kRows * kAcross; done += kBatch * kThreads) {
      ChunkCopies<kBatch, C::kAligned> copies;
      UNROLL for (int i = 0; i < kBatch; ++i) {
        const u32 first = done + i * kThreads;
        // Where they can, the sums are split so that a thread's own part is the same for all of its copies.
        const int row = kThreads % kAcross == 0 ? first / kAcross + threadIdx.x / kAcross
                                                : (first + threadIdx.x) / kAcross;
        const int column =
            (kThreads % kAcross == 0 ? threadIdx.x : first + threadIdx.x) % kAcross * kChunk<T>;
        copies.start(
            i, to.at(row, column / kChunk<T>),
            first + kThreads <= kRows * kAcross || (first < kRows * kAcross && row < kRows), [&](int e) {
              return Guarded<T>{corner + row * row_stride + column + e, row < rows && column < columns};
            });
      }
      copies.finish();
    }
  }
};

/// Each block has one tile of queries.
template <class C, class Loader, class Bias, class R>
DEVICE void attention_mma(const AttentionProblem& problem, const Loader& loader, const Bias& bias,
                          const Heads<R>& result) {
  using Softmax = OnlineSoftmax<C, Bias>;
  static_assert(C::kQueries == 16 * C::kWarpBlocks * C::kWarps && C::kWarpBlocks <= 2);
  loader.set_up();
  pdl_launch_dependents();
  const QueryTile tile = only_query_tile<C>(problem);
  pdl_wait();
  loader.load_queries(problem, tile);
  const KeyTiles range = key_tiles_of<C>(problem, tile);
  loader.load(problem, tile, range.first * C::kKeys, 0);
  const int warp_row = threadIdx.x / 32 * 16 * C::kWarpBlocks;
  const Index row = tile.first + warp_row + threadIdx.x % 32 / 4;
  Softmax softmax[2] = {{problem, bias, tile, row}, {problem, bias, tile, row + 16}};

  Either<C::kUsesTensorCores, MmaProducts<C>, PlainProducts<C>> products;
  WarpOutput<C> output = {};
#pragma unroll 1
  for (u32 number = range.first; number < range.end; ++number) {
    const u32 count = number - range.first;
    loader.wait(count);
    __syncthreads();
    if (number + 1 < range.end) loader.load(problem, tile, (number + 1) * C::kKeys, (count + 1) % 2);
    if (count == 0) products.keep(loader.queries(warp_row));
    WarpScores<C> scores = {};
    products.score(scores, loader.queries(warp_row), loader.keys(count % 2));
    UNROLL for (int i = 0; i < C::kWarpBlocks; ++i) {
      softmax[i].update(scores[i], number * C::kKeys);
      softmax[i].rescale(output[i]);
    }
    products.mix(output, scores, loader.values(count % 2));
  }
  UNROLL for (int i = 0; i < C::kWarpBlocks; ++i) softmax[i].rows().store(problem, output[i], result);
}
