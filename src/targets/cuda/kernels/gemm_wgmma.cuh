// GEMM and implicit-GEMM convolution on wgmma (sm_90).
//
// The kernel is warp specialised. One producer thread fills a ring of kStages stages by TMA, and kWarpgroups
// consumer warpgroups multiply. Each stage has two mbarriers: `full`, on which TMA counts its bytes, and
// `empty`, at which each consumer warp arrives when it has finished with the stage.
//
// This file has the pipeline and the MMA. tma_loaders.cuh has the loaders, and tile_scheduler.cuh the choice
// of tiles. The rest of Config:
// - A warpgroup holds kBlocksM blocks of 64 x kTileN accumulators. Two warpgroups share a tile, unless
//   kPingPong.
// - With kPingPong, two warpgroups take turns on the tensor cores with separate tiles, so that the epilogue
//   of one hides behind the main loop of the other.
// - With kMovesRegisters, the producer has a warpgroup to itself, which gives most of its registers away.
// - With kSplit, float32 operands keep their accuracy; see wgmma_split.cuh.
// - With kPromotes, the sums of each step are added up outside the tensor cores, which keep few bits in FP8.
// - With kKeepsB, all of a block's tiles have the same columns, and kStages is a multiple of their steps.
//   So each stage keeps the B that it was first filled with.
// - kStagingBytes: the shared memory that staged_tiles.cuh takes, ahead of the stages.
// - kBIsConstant: B may be loaded while the previous kernel runs. kBIsKMajor: it is contiguous along K.
// - kRun: see gemm/weights.h. A thread's accumulators are runs of this many neighbouring columns.
// - mma() is the generated wgmma call for 64 x kTileN x 32 bytes of K.
#pragma once

#include "epilogue.cuh"
#include "split_k.cuh"
#include "staged_tiles.cuh"
#include "tma_loaders.cuh"
#include "wgmma_split.cuh"

template <class C>
class WgmmaGemm {
 public:
  DEVICE WgmmaGemm(const GemmSizes& sizes) : sizes_(sizes), scheduler_(sizes) {
    extern __shared__ char memory[];
    // The swizzle is a function of the address, and repeats every 1,024 bytes.
    stages_ = ((shared_address(memory) + 1023) & ~1023U) + C::kStagingBytes;
    const u32 inbox = stages_ + C::kStages * kStageBytes;
    full_ = {inbox + SplitKReduction<C>::kBytes};
    empty_ = full_[C::kStages];
    is_split_ = empty_[C::kStages];
    turn_ = is_split_[C::kSplit ? C::kStages : 0];
    split_k_ = {inbox, turn_[2], scheduler_.rank};
  }

  template <class LoaderA, class LoaderB, class E>
  DEVICE void run(const LoaderA& a, const LoaderB& b, const E& epilogue, StagedMaps maps) {
    if (threadIdx.x == kConsumers) set_up(a.map);
    __syncthreads();
    if constexpr (Scheduler::kClusterSize > 1) cluster_sync();
    pdl_launch_dependents();
    if (threadIdx.x >= kConsumers) {
      if constexpr (C::kMovesRegisters) setmaxnreg_decrease<C::kProducerRegisters>();
      if (threadIdx.x == kConsumers) produce(a, b);
      if constexpr (C::kSplit) {
        if (threadIdx.x >= kConsumers + 32) split_b();
      }
    } else {
      if constexpr (C::kMovesRegisters) setmaxnreg_increase<C::kConsumerRegisters>();
      consume(epilogue, maps);
    }
  }

 private:
  static constexpr int kConsumers = 128 * C::kWarpgroups;
  static constexpr int kWarpgroupsOnTile = C::kPingPong ? 1 : C::kWarpgroups;
  static constexpr int kTileM = 64 * C::kBlocksM * kWarpgroupsOnTile;
  static constexpr int kABytes = kTileM * C::kRowBytes;
  static constexpr int kBBytes = C::kTileN * C::kRowBytes;
  static constexpr int kStageBytes = kABytes + kBBytes * (C::kSplit ? 2 : 1);

  static_assert(C::kRowBytes == 64 || C::kRowBytes == 128, "a row spans one swizzle");
  static_assert(C::kTileN % 16 == 0 && C::kTileN <= 256 && kTileM <= 256,
                "the limits of wgmma and of a TMA box");
  static_assert(C::kTileN / 4 % C::kRun == 0);
  static_assert(C::kStages >= 2, "a stage is released only while the next is multiplied");
  static_assert(!C::kPingPong || (C::kWarpgroups == 2 && C::kPersistent));
  static_assert(C::kSplitK == 1 || (C::kWarpgroups == 1 && C::kBlocksM == 1));

  static_assert(!(C::kSplit || C::kPromotes) || (C::kBlocksM == 1 && !C::kPingPong));

  using Scheduler = TileScheduler<C, kTileM>;
  using Pipeline = PipelineState<C::kStages>;
  using Accumulators = typename C::Accumulator[C::kBlocksM][C::kTileN / 2];
  using Layout = Fragment<2 * C::kBlocksM, 2, 8, 64, C::kTileN / 4, C::kRun, 4 * C::kRun>;

  DEVICE void set_up(const TensorMap& a) const {
    prefetch_tensor_map(a);
    for (int stage = 0; stage < C::kStages; ++stage) {
      full_[stage].init(1);
      // With multicast a stage is written in both blocks, so the warps of both must have released it.
      empty_[stage].init(4 * kWarpgroupsOnTile * (C::kMulticast ? 2 : 1));
      if constexpr (C::kSplit) is_split_[stage].init(kSplittingWarps);
    }
    if constexpr (C::kPingPong) {
      turn_[0].init(4);
      turn_[1].init(4);
    }
    if constexpr (C::kSplitK > 1) {
      split_k_.received.init(1);
      split_k_.received.arrive_and_expect(SplitKReduction<C>::kBytes);
    }
    fence_barrier_init();
  }

  // Starts the filling of a stage. Its barrier also waits for A.
  template <class LoaderB>
  DEVICE void load_b(const LoaderB& b, TileCorner tile, u32 step, u32 stage) const {
    full_[stage].arrive_and_expect(kABytes + kBBytes);
    b.load(sizes_, tile, scheduler_.first_step + step, scheduler_.rank,
           stages_ + stage * kStageBytes + kABytes, full_[stage]);
  }

  template <class LoaderA, class LoaderB>
  DEVICE void produce(const LoaderA& a, const LoaderB& b) const {
    if constexpr (!C::kBIsConstant) pdl_wait();
    // Weights are constants, so they load while the previous kernel still runs: into all stages, and the rest
    // of the first tile's into L2.
    const TileCorner first = scheduler_.corner_of(scheduler_.first_tile());
    u32 loaded = lesser<u32>(scheduler_.steps, C::kStages);
    for (u32 step = 0; step < loaded; ++step) load_b(b, first, step, step);
    if (first.row == scheduler_.first_row()) {
      for (u32 step = loaded; step < scheduler_.steps; ++step)
        b.prefetch(sizes_, first, scheduler_.first_step + step);
    }
    Pipeline pipeline;
    u32 filled = 0;
    for (u32 number = scheduler_.first_tile(); scheduler_.exists(number);
         number += scheduler_.tile_stride(), loaded = 0) {
      const TileCorner tile = scheduler_.corner_of(number);
      typename LoaderA::Cursor cursor = a.start(tile, scheduler_.first_step);
      if (loaded != 0) pdl_wait();
      for (u32 step = 0; step < scheduler_.steps; ++step, pipeline.advance()) {
        if (step >= loaded) {
          empty_[pipeline.stage].wait(pipeline.parity ^ 1);
          if (C::kKeepsB && filled >= C::kStages) {
            full_[pipeline.stage].arrive_and_expect(kABytes);
          } else {
            load_b(b, tile, step, pipeline.stage);
          }
        }
        ++filled;
        a.load_next(cursor, scheduler_.first_step + step, stages_ + pipeline.stage * kStageBytes,
                    full_[pipeline.stage]);
      }
      if constexpr (!C::kPersistent) break;
    }
    // The other block's warps arrive at this block's barriers, so it must stay until they all have.
    if constexpr (C::kMulticast) {
      for (int stage = 0; stage < C::kStages; ++stage, pipeline.advance())
        empty_[pipeline.stage].wait(pipeline.parity ^ 1);
    }
  }

  DEVICE void split_b() const {
    Pipeline pipeline;
    for (u32 number = scheduler_.first_tile(); scheduler_.exists(number);
         number += scheduler_.tile_stride()) {
      for (u32 step = 0; step < scheduler_.steps; ++step, pipeline.advance()) {
        full_[pipeline.stage].wait(pipeline.parity);
        write_low_parts<kBBytes>(stages_ + pipeline.stage * kStageBytes + kABytes,
                                 threadIdx.x - kConsumers - 32);
        if (threadIdx.x % 32 == 0) is_split_[pipeline.stage].arrive();
      }
    }
  }

  DEVICE void release(u32 stage) const {
    const u32 lane = threadIdx.x % 32;
    if constexpr (C::kMulticast) {
      if (lane < 2) arrive_at_rank(empty_[stage], lane);
    } else {
      if (lane == 0) empty_[stage].arrive();
    }
  }

  DEVICE void summing_main_loop(Accumulators& accumulators, Pipeline& pipeline, u32 warpgroup) const {
    UNROLL for (int i = 0; i < C::kTileN / 2; ++i) accumulators[0][i] = 0;
#pragma unroll 1
    for (u32 step = 0; step < scheduler_.steps; ++step, pipeline.advance()) {
      const u32 stage = stages_ + pipeline.stage * kStageBytes;
      full_[pipeline.stage].wait(pipeline.parity);
      const u32 own_rows = stage + warpgroup * 64 * C::kRowBytes;
      if constexpr (C::kSplit) {
        multiply_split<C>(accumulators[0], own_rows, stage + kABytes, is_split_[pipeline.stage],
                          pipeline.parity);
      } else {
        multiply_and_promote(accumulators[0], own_rows, stage + kABytes);
      }
      release(pipeline.stage);
    }
  }

  static DEVICE void multiply_and_promote(typename C::Accumulator* totals, u32 a, u32 b) {
    typename C::Accumulator partial[C::kTileN / 2];
    wgmma_fence();
    UNROLL for (int k = 0; k < C::kRowBytes / 32; ++k) C::mma(
        partial, smem_descriptor<C::kRowBytes>(a) + 2 * k, smem_descriptor<C::kRowBytes>(b) + 2 * k, k > 0);
    wgmma_commit();
    wgmma_wait<0>();
    fence_operands(partial);
    UNROLL for (int i = 0; i < C::kTileN / 2; ++i) totals[i] += partial[i];
  }

  // One step's wgmmas stay in flight while the next are issued, so a stage is released a step late.
  DEVICE void main_loop(Accumulators& accumulators, Pipeline& pipeline, u32 warpgroup) const {
    // In a descriptor's units of 16 bytes.
    constexpr int kNextK = 2;
    constexpr int kNextKOfB = C::kBIsKMajor ? kNextK : 16 * 128 / 16;
    constexpr int kNextBlock = 64 * C::kRowBytes / 16;
    const u32 own_rows = C::kPingPong ? 0 : warpgroup * C::kBlocksM * 64 * C::kRowBytes;
    const u32 steps = scheduler_.steps;
    u32 previous = 0;
    __builtin_assume(steps > 0);
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step, pipeline.advance()) {
      const u64 a = smem_descriptor<C::kRowBytes>(stages_ + pipeline.stage * kStageBytes + own_rows);
      const u64 b = smem_descriptor<C::kRowBytes>(stages_ + pipeline.stage * kStageBytes + kABytes,
                                                  C::kBIsKMajor ? 16 : 64 * 128);
      full_[pipeline.stage].wait(pipeline.parity);
      wgmma_fence();
      UNROLL for (int k = 0; k < C::kRowBytes / 32; ++k) {
        // The very first wgmma overwrites the accumulators, so they are never zeroed.
        UNROLL for (int block = 0; block < C::kBlocksM; ++block) C::mma(
            accumulators[block], a + block * kNextBlock + k * kNextK, b + k * kNextKOfB, k > 0 || step > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) release(previous);
      previous = pipeline.stage;
    }
    if (C::kPingPong && threadIdx.x % 32 == 0) turn_[warpgroup ^ 1].arrive();
    wgmma_wait<0>();
    UNROLL for (int block = 0; block < C::kBlocksM; ++block) fence_operands(accumulators[block]);
    if constexpr (C::kPersistent) release(previous);
  }

  template <class E>
  DEVICE void consume(const E& epilogue, StagedMaps maps) const {
    // A shuffle tells the compiler that the value is the same for the whole warp.
    const u32 warpgroup = C::kWarpgroups == 1 ? 0 : __shfl_sync(~0U, threadIdx.x / 128, 0);
    const u32 lane = threadIdx.x % 32;
    const int own_row =
        (C::kPingPong ? 0 : warpgroup * C::kBlocksM * 64) + threadIdx.x / 32 % 4 * 16 + lane / 4;
    const u32 owned_rows = C::kSplitK > 1 ? u32(split_k_.owns(0)) | u32(split_k_.owns(1)) << 1 : ~0U;
    // In ping-pong, each warpgroup skips the stages of the other's tiles.
    Pipeline pipeline;
    if (C::kPingPong && warpgroup == 1) pipeline.skip(scheduler_.steps);
    StagedTiles<Layout, E> staging(maps, stages_ - C::kStagingBytes, kConsumers / 32);
    const auto warp_corner = [&](TileCorner tile) {
      return WarpCorner{tile.row + own_row - int(lane / 4), tile.column};
    };
    const u32 stride = scheduler_.tile_stride() * (C::kPingPong ? 2 : 1);
    u32 round = 0;
    for (u32 number = scheduler_.first_tile() + (C::kPingPong ? warpgroup * scheduler_.tile_stride() : 0);
         scheduler_.exists(number); number += stride, ++round) {
      const TileCorner tile = scheduler_.corner_of(number);
      TileEpilogue<Layout, E> tile_epilogue(epilogue, tile.batch, tile.row + own_row,
                                            tile.column + lane % 4 * C::kRun, sizes_.m, sizes_.n, owned_rows);
      tile_epilogue.prefetch_constants();
      if (round == 0) {
        pdl_wait();
        staging.start(warp_corner(tile));
      }
      tile_epilogue.prefetch_inputs();
      // A barrier's phase has only one bit. Without turns, a warpgroup that is far ahead could take a stage's
      // phase of two rounds ago for its own.
      if constexpr (C::kPingPong) turn_[warpgroup].wait((round & 1) ^ warpgroup ^ 1);
      Accumulators accumulators;
      if constexpr (C::kSplit || C::kPromotes) {
        summing_main_loop(accumulators, pipeline, warpgroup);
      } else {
        main_loop(accumulators, pipeline, warpgroup);
      }
      if constexpr (C::kPingPong) pipeline.skip(scheduler_.steps);
      if constexpr (C::kSplitK > 1) split_k_.reduce(accumulators[0]);

      staging.finish(
          tile_epilogue, [&](int i, int j) { return accumulators[i / 2][accumulator_place(i % 2, j)]; },
          DropResults(), warp_corner(tile), warp_corner(scheduler_.corner_of(number + stride)),
          scheduler_.exists(number + stride));
      if constexpr (!C::kPersistent) break;
    }
    staging.end();
  }

  const GemmSizes sizes_;
  const Scheduler scheduler_;
  u32 stages_;
  Barrier full_, empty_, is_split_, turn_;
  SplitKReduction<C> split_k_;
};
