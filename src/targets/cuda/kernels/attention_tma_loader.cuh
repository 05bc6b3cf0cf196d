// Fills the stages of attention_mma.cuh by TMA, in 16 bits. Matrices lie in swizzled slabs of 64 columns, and
// one thread loads them all.
#pragma once

#include "attention_mma.cuh"
#include "hopper.cuh"

template <class C>
struct TmaAttentionLoader {
  static constexpr int kKeySlabs = (C::kKeySize + 63) / 64;
  static constexpr int kValueSlabs = (C::kValueSize + 63) / 64;
  static constexpr int kQueryBytes = kKeySlabs * C::kQueries * 128;
  static constexpr int kSlabBytes = C::kKeys * 128;
  static constexpr int kStageBytes = (kKeySlabs + kValueSlabs) * kSlabBytes;
  using Keys = SwizzledMatrix<128, C::kKeys>;

  MappedMatrices q, k, v;

  static DEVICE SwizzledMatrix<128, C::kQueries> queries(int row = 0) {
    return {attention_memory() + row * 128};
  }
  static DEVICE Keys keys(int stage) { return {attention_memory() + kQueryBytes + stage * kStageBytes}; }
  static DEVICE Keys values(int stage) { return {keys(stage).start + kKeySlabs * kSlabBytes}; }
  /// One for each stage, and one for the queries.
  static DEVICE Barrier full(int stage) { return Barrier{keys(2).start}[stage]; }

  DEVICE void set_up() const {
    if (threadIdx.x == 0) {
      for (int stage = 0; stage < 3; ++stage) full(stage).init(1);
      fence_barrier_init();
    }
    __syncthreads();
  }

  DEVICE void load_queries(const AttentionProblem& /*problem*/, const QueryTile& tile) const {
    if (threadIdx.x != 0) return;
    full(2).arrive_and_expect(kQueryBytes);
    UNROLL for (int slab = 0; slab < kKeySlabs; ++slab)
        q.load(queries(slab * C::kQueries).start, full(2), tile.batch, tile.head, tile.first, 64 * slab);
  }

  DEVICE void load(const AttentionProblem& /*problem*/, const QueryTile& tile, Index first_key,
                   int stage) const {
    if (threadIdx.x != 0) return;
    full(stage).arrive_and_expect(kStageBytes);
    UNROLL for (int slab = 0; slab < kKeySlabs; ++slab)
        k.load(keys(stage).start + slab * kSlabBytes, full(stage), tile.batch,
               u32(tile.head) / C::kKeySharers, first_key, 64 * slab);
    UNROLL for (int slab = 0; slab < kValueSlabs; ++slab)
        v.load(values(stage).start + slab * kSlabBytes, full(stage), tile.batch,
               u32(tile.head) / C::kValueSharers, first_key, tile.first_column + 64 * slab);
  }

  DEVICE void wait(u32 count) const {
    if (count == 0) full(2).wait(0);
    full(count % 2).wait(count / 2 % 2);
  }
};
