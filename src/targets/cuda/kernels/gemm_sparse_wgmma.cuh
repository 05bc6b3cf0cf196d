// GEMM and implicit-GEMM convolution with 2:4 sparse weights on wgmma (sm_90).
//
// It is scheduled like gemm_wgmma.cuh in ping-pong: a persistent block has one producer thread and two
// consumer warpgroups, which take turns with tiles of kTileM rows and 128 columns. With the weights at half
// their size, A is most of what a tile loads. So with kMulticast, two blocks take neighbouring columns, and
// each loads half of their A for both.
//
// Shared memory bounds it, and tall tiles make the fewest accesses to that. Their epilogue takes the rows in
// kParts, for want of registers.
#pragma once

#include "sparse_weights.cuh"
#include "tma_loaders.cuh"

template <class C>
class SparseWgmmaGemm {
 public:
  DEVICE SparseWgmmaGemm(const GemmSizes& sizes)
      : sizes_(sizes),
        tiles_m_((u32(sizes.m) + C::kTileM - 1) / C::kTileM),
        tiles_n_((u32(sizes.n) + kCluster * Weights::kColumns - 1) / (kCluster * Weights::kColumns)) {
    extern __shared__ char memory[];
    stages_ = (shared_address(memory) + 1023) & ~1023U;
    ring_.full = {stages_ + C::kStages * kStageBytes};
    turn_ = ring_.full[2 * C::kStages];
  }

  template <class LoaderA, class E>
  DEVICE void run(const LoaderA& a, const void* weights, const E& epilogue) {
    if (threadIdx.x == kConsumers) {
      prefetch_tensor_map(a.map);
      ring_.init(4 * kCluster);
      turn_[0].init(4);
      turn_[1].init(4);
      fence_barrier_init();
    }
    __syncthreads();
    if constexpr (C::kMulticast) cluster_sync();
    pdl_launch_dependents();
    if (threadIdx.x >= kConsumers) {
      setmaxnreg_decrease<40>();
      if (threadIdx.x == kConsumers) produce(a, weights);
    } else {
      setmaxnreg_increase<232>();
      consume(epilogue);
    }
  }

 private:
  using Weights = SparseTile<typename C::Element>;
  using Pipeline = PipelineState<C::kStages>;
  using Accumulators = typename C::Accumulator[2][C::kTileM / 2];
  using Metadata = u32[2][Weights::kWords];

  static constexpr int kConsumers = 256;
  static constexpr int kCluster = C::kMulticast ? 2 : 1;
  static constexpr int kPartRows = C::kTileM / C::kParts;
  static constexpr int kABytes = C::kTileM * 128;
  static constexpr int kStageBytes = kABytes + Weights::kBytes;

  DEVICE u32 rank() const { return blockIdx.x % kCluster; }
  DEVICE u32 first_tile() const { return blockIdx.x / kCluster; }
  DEVICE u32 tile_stride() const { return gridDim.x / kCluster; }
  DEVICE bool exists(u32 tile) const { return tile < tiles_m_ * tiles_n_; }
  DEVICE TileCorner corner_of(u32 tile) const {
    return {int(in_order(tile / tiles_n_, tiles_m_) * C::kTileM),
            int((tile % tiles_n_ * kCluster + rank()) * Weights::kColumns), 0};
  }
  DEVICE u32 stage(const Pipeline& at) const { return stages_ + at.stage * kStageBytes; }

  template <class LoaderA>
  DEVICE void produce(const LoaderA& a, const void* weights) const {
    const u32 steps = sizes_.k_steps;
    // The first row of tiles fetches the weights into L2 while the previous kernel still runs.
    for (u32 step = 0; step < steps && first_tile() < tiles_n_; ++step)
      prefetch_to_l2(Weights::in(weights, corner_of(first_tile()).column, step, steps), Weights::kBytes);
    pdl_wait();
    Pipeline at;
    for (u32 number = first_tile(); exists(number); number += tile_stride()) {
      const TileCorner tile = corner_of(number);
      typename LoaderA::Cursor cursor = a.start(tile, 0);
      for (u32 step = 0; step < steps; ++step, at.advance()) {
        const Barrier full = ring_.acquire(at, kStageBytes);
        if constexpr (C::kMulticast) {
          tma_multicast(stage(at) + rank() * (kABytes / 2), a.map, full, step * C::kTileK,
                        tile.row + rank() * (C::kTileM / 2));
        } else {
          a.load_next(cursor, step, stage(at), full);
        }
        tma_load_bulk(stage(at) + kABytes, Weights::in(weights, tile.column, step, steps), Weights::kBytes,
                      full);
      }
    }
    // The other block's warps arrive at this block's barriers, so it must stay until they all have.
    for (int i = 0; C::kMulticast && i < C::kStages; ++i, at.advance())
      ring_.empty(at.stage).wait(at.parity ^ 1);
  }

  DEVICE void release(u32 stage) const {
    if constexpr (C::kMulticast) {
      if (threadIdx.x % 32 < 2) arrive_at_rank(ring_.empty(stage), threadIdx.x % 32);
    } else {
      ring_.release(stage);
    }
  }

  // Leaves this step's wgmmas in flight, and those of the step before finished.
  DEVICE void multiply(Accumulators& accumulators, Metadata& metadata, const Pipeline& at, bool adds) const {
    const Weights weights{stage(at) + kABytes};
    const u64 a = smem_descriptor(stage(at));
    const u64 w = smem_descriptor<Weights::kRowBytes>(weights.start);
    ring_.wait(at);
    UNROLL for (int block = 0; block < 2; ++block) {
      UNROLL for (int word = 0; word < Weights::kWords; ++word) metadata[block][word] =
          weights.metadata(block * 64 + threadIdx.x / 32 % 4 * 16, threadIdx.x % 32, word);
    }
    wgmma_fence();
    // In a descriptor's units of 16 bytes.
    constexpr int kNextBlock = 64 * Weights::kRowBytes / 16;
    UNROLL for (int block = 0; block < 2; ++block)
        C::template mma<0>(accumulators[block], w + block * kNextBlock, a, metadata[block][0], adds);
    // In 16 bits, the second half of the step has its metadata in the other two lanes of each quad.
    UNROLL for (int block = 0; block < 2; ++block) C::template mma<2 - Weights::kWords>(
        accumulators[block], w + block * kNextBlock + 2, a + 4, metadata[block][Weights::kWords - 1], true);
    wgmma_commit();
    wgmma_wait<1>();
  }

  // A wgmma in flight still reads its metadata, so steps take turns with two sets of registers.
  DEVICE void main_loop(Accumulators& accumulators, Pipeline& at, u32 warpgroup) const {
    Metadata metadata[2];
    u32 previous = 0;
    const auto take_step = [&](Metadata& own, bool is_first) {
      multiply(accumulators, own, at, !is_first);
      if (!is_first) release(previous);
      previous = at.stage;
      at.advance();
    };
    if constexpr (C::kHasOddSteps) take_step(metadata[1], true);
    if constexpr (!C::kHasOddSteps) __builtin_assume(sizes_.k_steps > 0);
#pragma unroll 1
    for (int step = C::kHasOddSteps ? 1 : 0; step < sizes_.k_steps; step += 2) {
      take_step(metadata[0], step == 0);
      take_step(metadata[1], false);
    }
    if (threadIdx.x % 32 == 0) turn_[warpgroup ^ 1].arrive();
    wgmma_wait<0>();
    UNROLL for (int block = 0; block < 2; ++block) fence_operands(accumulators[block]);
    release(previous);
  }

  template <class E>
  DEVICE void consume(const E& epilogue) const {
    // A shuffle tells the compiler that the value is the same for the whole warp.
    const u32 warpgroup = __shfl_sync(~0U, threadIdx.x / 128, 0);
    Pipeline at;
    if (warpgroup == 1) at.skip(sizes_.k_steps);
    u32 round = 0;
    for (u32 number = first_tile() + warpgroup * tile_stride(); exists(number);
         number += 2 * tile_stride(), ++round) {
      const TileCorner tile = corner_of(number);
      const int row = tile.row + threadIdx.x % 4 * 2;
      const int column = tile.column + threadIdx.x % 128 / 4 * 4;
      TileEpilogue<SparseLayout<kPartRows, 32>, E> tile_epilogue(epilogue, 0, row, column, sizes_.m,
                                                                 sizes_.n);
      tile_epilogue.prefetch_constants();
      if (round == 0) pdl_wait();
      tile_epilogue.prefetch_inputs();
      turn_[warpgroup].wait((round & 1) ^ warpgroup ^ 1);
      Accumulators accumulators;
      main_loop(accumulators, at, warpgroup);
      at.skip(sizes_.k_steps);
      UNROLL for (int first = 0; first < C::kTileM; first += kPartRows) {
        if (first > 0) {
          tile_epilogue.move_to(row + first, column);
          tile_epilogue.prefetch_inputs();
        }
        tile_epilogue.finish(
            [&](int i, int j) { return accumulators[j / 2][accumulator_place(j % 2, first / 4 + i)]; });
      }
    }
  }

  const GemmSizes sizes_;
  const u32 tiles_m_, tiles_n_;
  u32 stages_;
  Ring<C::kStages> ring_;
  Barrier turn_;
};
