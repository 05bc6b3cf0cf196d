// Flash attention on wgmma (sm_90): softmax(Q Kᵀ) V with no stored scores.
//
// Each of kWarpgroups warpgroups keeps 64 queries and their output. Tiles of kKeys keys and values pass
// through a ring of kStages stages, which the block's first thread refills by TMA; there is no producer warp.
// A matrix lies in shared memory as slabs of 64 columns, which are the 128 bytes that the swizzle spans, and
// TMA pads the last slab with zeros. The wgmma of the probabilities with V is not waited for until the next
// tile's scores are.
//
// Config::score() and Config::mix() are the generated wgmma calls for Q Kᵀ, and for P V with P in registers.
#pragma once

#include "hopper.cuh"
#include "softmax.cuh"

/// A [batch, head, row, column] array that TMA reads. The step of an axis that is broadcast is 0, and else 1.
struct MappedHeads {
  const TensorMap& map;
  Index batch_step, head_step;

  DEVICE void load(u32 to, Barrier barrier, int column, Index row, const QueryTile& tile) const {
    tma_load(to, map, barrier, column, row, tile.head * head_step, tile.batch * batch_step);
  }
};

template <class C, class R>
DEVICE void attention_wgmma(const AttentionSizes& sizes, const MappedHeads& q, const MappedHeads& k,
                            const MappedHeads& v, const Heads<const float>& bias, const Heads<R>& result) {
  using Softmax = OnlineSoftmax<C>;
  constexpr int kKeySlabs = (C::kKeySize + 63) / 64;
  constexpr int kValueSlabs = C::kValueSize / 64;
  constexpr int kQuerySlabBytes = 64 * C::kWarpgroups * 128;
  constexpr int kSlabBytes = C::kKeys * 128;
  constexpr int kStageBytes = (kKeySlabs + kValueSlabs) * kSlabBytes;
  static_assert(C::kKeys % 16 == 0 && C::kValueSize % 64 == 0 && C::kStages >= 2);
  extern __shared__ char memory[];
  const u32 queries = (shared_address(memory) + 1023) & ~1023U;
  const u32 stages = queries + kKeySlabs * kQuerySlabBytes;
  const Barrier full{stages + C::kStages * kStageBytes};
  const Barrier empty = full[C::kStages];

  if (threadIdx.x == 0) {
    prefetch_tensor_map(q.map);
    prefetch_tensor_map(k.map);
    prefetch_tensor_map(v.map);
    for (int stage = 0; stage < C::kStages; ++stage) {
      full[stage].init(1);
      empty[stage].init(4 * C::kWarpgroups);
    }
    fence_barrier_init();
  }
  __syncthreads();
  pdl_launch_dependents();
  const QueryTile tile(sizes, 64 * C::kWarpgroups);
  const u32 group = C::kWarpgroups == 1 ? 0 : __shfl_sync(~0U, threadIdx.x / 128, 0);
  const u32 tiles = u32(sizes.keys + C::kKeys - 1) / C::kKeys;
  Softmax softmax(sizes, bias, tile, tile.first + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4);
  const auto load_tile = [&](u32 number) {
    const u32 to = stages + number % C::kStages * kStageBytes;
    const Barrier barrier = full[number % C::kStages];
    barrier.arrive_and_expect(kStageBytes + (number == 0 ? kKeySlabs * kQuerySlabBytes : 0));
    UNROLL for (int slab = 0; slab < kKeySlabs; ++slab) {
      if (number == 0) q.load(queries + slab * kQuerySlabBytes, barrier, 64 * slab, tile.first, tile);
      k.load(to + slab * kSlabBytes, barrier, 64 * slab, number * C::kKeys, tile);
    }
    UNROLL for (int slab = 0; slab < kValueSlabs; ++slab) {
      v.load(to + (kKeySlabs + slab) * kSlabBytes, barrier, 64 * slab, number * C::kKeys, tile);
    }
  };
  pdl_wait();
  if (threadIdx.x == 0) {
    for (u32 number = 0; number < lesser<u32>(tiles, C::kStages); ++number) load_tile(number);
  }

  typename Softmax::Output output = {};
  fence_operands(output);
#pragma unroll 1
  for (u32 number = 0; number < tiles; ++number) {
    const u32 keys = stages + number % C::kStages * kStageBytes;
    typename Softmax::Scores bias_tile;
    typename Softmax::Scores scores;
    softmax.load_bias(bias_tile, number * C::kKeys);
    full[number % C::kStages].wait(number / C::kStages & 1);
    wgmma_fence();
    UNROLL for (int d = 0; d < C::kKeySize / 16; ++d) {
      C::score(scores, smem_descriptor(queries + d / 4 * kQuerySlabBytes + group * 8192) + d % 4 * 2,
               smem_descriptor(keys + d / 4 * kSlabBytes) + d % 4 * 2, d > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    fence_operands(scores);
    fence_operands(output);
    if (number > 0 && threadIdx.x % 32 == 0) empty[(number - 1) % C::kStages].arrive();
    // Among several warpgroups, refilling a turn later means that the first need not wait for the others.
    constexpr u32 kLag = C::kWarpgroups > 1 && C::kStages > 2 ? 2 : 1;
    if (threadIdx.x == 0 && number >= kLag && number - kLag + C::kStages < tiles) {
      empty[(number - kLag) % C::kStages].wait((number - kLag) / C::kStages & 1);
      load_tile(number - kLag + C::kStages);
    }
    __syncwarp();
    float correction[2];
    softmax.update(scores, bias_tile, number * C::kKeys, correction);
    Softmax::rescale(output, correction);
    u32 probabilities[C::kKeys / 16][4];
    UNROLL for (int j = 0; j < C::kKeys / 16; ++j) Softmax::pack(probabilities[j], scores, j);
    fence_operands(output);
    wgmma_fence();
    UNROLL for (int j = 0; j < C::kKeys / 16; ++j)
        C::mix(output, probabilities[j],
               smem_descriptor(keys + kKeySlabs * kSlabBytes + j * 2048, kSlabBytes), true);
    wgmma_commit();
  }
  wgmma_wait<0>();
  fence_operands(output);
  softmax.store(output, result, tile);
}
