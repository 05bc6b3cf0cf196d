// Two GEMMs back to back on wgmma (sm_90), such as a convolution and the pointwise one behind it.
//
// A block takes 64 rows for each of its kWarpgroups, and walks the first GEMM's columns in tiles of kTileN.
// It puts each tile through the first epilogue, and then multiplies it, straight from its registers, with
// those rows of the second GEMM's weights. All kSecondN columns of the second result stay in registers
// meanwhile.
//
// One producer thread fills a ring by TMA. A stage holds either a step of the first GEMM, as in
// gemm_wgmma.cuh, or a slab of 64 rows of the second weights.
//
// The first epilogue may be staged, in kStagingBytes ahead of the ring.
#pragma once

#include "staged_tiles.cuh"
#include "tma_loaders.cuh"

template <class C>
class WgmmaChain {
 public:
  DEVICE WgmmaChain(const GemmSizes& sizes, int second_n) : sizes_(sizes), second_n_(second_n) {
    extern __shared__ char memory[];
    stages_ = ((shared_address(memory) + 1023) & ~1023U) + C::kStagingBytes;
    ring_.full = {stages_ + C::kStages * kStageBytes};
  }

  template <class LoaderA, class First, class Second>
  DEVICE void run(const LoaderA& a, const PackedWeightLoader<C>& b, const void* second_weights,
                  const First& first, const Second& second, StagedMaps maps) {
    if (threadIdx.x == kConsumers) {
      prefetch_tensor_map(a.map);
      ring_.init(4 * C::kWarpgroups);
      fence_barrier_init();
    }
    __syncthreads();
    pdl_launch_dependents();
    if (threadIdx.x >= kConsumers) {
      if constexpr (C::kWarpgroups > 1) setmaxnreg_decrease<C::kWarpgroups == 3 ? 32 : 40>();
      if (threadIdx.x == kConsumers) produce(a, b, static_cast<const char*>(second_weights));
    } else {
      if constexpr (C::kWarpgroups > 1) setmaxnreg_increase<C::kWarpgroups == 3 ? 160 : 232>();
      consume(first, second, maps);
    }
  }

 private:
  static constexpr int kConsumers = 128 * C::kWarpgroups;
  static constexpr int kTileM = 64 * C::kWarpgroups;
  static constexpr int kABytes = kTileM * C::kRowBytes;
  static constexpr int kStepBytes = kABytes + C::kTileN * C::kRowBytes;
  static constexpr int kSlabs = C::kTileN / 64;
  static constexpr int kSlabRowBytes = 64 * sizeof(typename C::Element);
  static constexpr int kSlabBytes = C::kSecondN * kSlabRowBytes;
  static constexpr int kStageBytes = kStepBytes > kSlabBytes ? kStepBytes : kSlabBytes;

  using Accumulator = typename C::Accumulator;
  using Pipeline = PipelineState<C::kStages>;
  template <int kColumns>
  using Layout = Fragment<2, 2, 8, 64, kColumns / 4, C::kRun, 4 * C::kRun>;

  template <class LoaderA>
  DEVICE void produce(const LoaderA& a, const PackedWeightLoader<C>& b, const char* second_weights) const {
    // The blocks share out the weights, and fetch them into L2 while the previous kernel still runs.
    for (int step = blockIdx.x; step < sizes_.k_steps; step += gridDim.x)
      prefetch_to_l2(b.address(sizes_, {}, step), sizes_.packed_n * C::kRowBytes);
    for (int slab = gridDim.x - 1 - blockIdx.x; slab * 64 < sizes_.n; slab += gridDim.x)
      prefetch_to_l2(second_weights + u64(slab) * kSlabBytes, kSlabBytes);
    pdl_wait();
    Pipeline at;
    for (u32 tile = blockIdx.x; tile < tiles(); tile += gridDim.x) {
      const int row = row_of(tile);
      const typename LoaderA::Cursor start = a.start({row, 0, 0}, 0);
      for (int column = 0; column < sizes_.n; column += C::kTileN) {
        typename LoaderA::Cursor cursor = start;
        for (int step = 0; step < sizes_.k_steps; ++step, at.advance()) {
          const Barrier full = ring_.acquire(at, kStepBytes);
          a.load_next(cursor, step, stage(at), full);
          b.load(sizes_, {row, column, 0}, step, 0, stage(at) + kABytes, full);
        }
        for (int slab = 0; slab < kSlabs; ++slab, at.advance()) {
          tma_load_bulk(stage(at), second_weights + u64(column / 64 + slab) * kSlabBytes, kSlabBytes,
                        ring_.acquire(at, kSlabBytes));
        }
      }
    }
  }

  DEVICE u32 tiles() const { return (u32(sizes_.m) + kTileM - 1) / kTileM; }
  // A tile beyond the last counts as the last.
  DEVICE int row_of(u32 tile) const { return in_order(lesser(tile, tiles() - 1), tiles()) * kTileM; }

  DEVICE u32 stage(const Pipeline& at) const { return stages_ + at.stage * kStageBytes; }

  DEVICE void multiply_first(Accumulator (&products)[C::kTileN / 2], Pipeline& at, u32 warpgroup) const {
    u32 previous = 0;
    __builtin_assume(sizes_.k_steps > 0);
#pragma unroll 1
    for (int step = 0; step < sizes_.k_steps; ++step, at.advance()) {
      const u64 a = smem_descriptor<C::kRowBytes>(stage(at) + warpgroup * 64 * C::kRowBytes);
      const u64 b = smem_descriptor<C::kRowBytes>(stage(at) + kABytes);
      ring_.wait(at);
      wgmma_fence();
      UNROLL for (int k = 0; k < C::kRowBytes / 32; ++k)
          C::mma(products, a + 2 * k, b + 2 * k, k > 0 || step > 0);
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) ring_.release(previous);
      previous = at.stage;
    }
    wgmma_wait<0>();
    fence_operands(products);
    ring_.release(previous);
  }

  // The first epilogue leaves each vector of bytes packed.
  static DEVICE u32 word_of(const Accumulator* row, int number) {
    u32 word;
    if constexpr (sizeof(typename C::Element) == 1) {
      memcpy(&word, &row[number / 4 * C::kRun + number % 4], sizeof(word));
    } else {
      word = C::Element::pack(row[2 * number], row[2 * number + 1]);
    }
    return word;
  }

  DEVICE void multiply_second(Accumulator (&sums)[C::kSecondN / 2],
                              const Accumulator (&values)[2][C::kTileN / 4], Pipeline& at, bool adds) const {
    // One wgmma takes 32 bytes of K, of which a thread has two words in each of its rows.
    constexpr int kPerSlab = kSlabRowBytes / 32;
    u32 operand[kSlabs * kPerSlab][4];
    UNROLL for (int k = 0; k < kSlabs * kPerSlab; ++k) {
      UNROLL for (int i = 0; i < 4; ++i) { operand[k][i] = word_of(values[i % 2], 2 * k + i / 2); }
      fence_operands(operand[k]);
    }
    Pipeline slabs[kSlabs];
    UNROLL for (Pipeline& slab : slabs) {
      ring_.wait(slab = at);
      at.advance();
    }
    wgmma_fence();
    UNROLL for (int k = 0; k < kSlabs * kPerSlab; ++k) C::second_mma(
        sums, operand[k], smem_descriptor<kSlabRowBytes>(stage(slabs[k / kPerSlab])) + k % kPerSlab * 2,
        k > 0 || adds);
    wgmma_commit();
    wgmma_wait<0>();
    fence_operands(sums);
    UNROLL for (const Pipeline& slab : slabs) ring_.release(slab.stage);
  }

  template <class First, class Second>
  DEVICE void consume(const First& first, const Second& second, StagedMaps maps) const {
    // A shuffle tells the compiler that the value is the same for the whole warp.
    const u32 warpgroup = C::kWarpgroups == 1 ? 0 : __shfl_sync(~0U, threadIdx.x / 128, 0);
    const int own_row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    const int own_column = threadIdx.x % 4 * C::kRun;
    Pipeline at;
    TileEpilogue<Layout<C::kTileN>, First> middle(first, 0, row_of(blockIdx.x) + own_row, own_column,
                                                  sizes_.m, sizes_.n);
    middle.prefetch_constants();
    StagedTiles<Layout<C::kTileN>, First> staging(maps, stages_ - C::kStagingBytes, kConsumers / 32);
    const int warp_row = threadIdx.x / 32 * 16;
    pdl_wait();
    staging.start({row_of(blockIdx.x) + warp_row, 0});
    middle.prefetch_inputs();
    for (u32 tile = blockIdx.x; tile < tiles(); tile += gridDim.x) {
      const int row = row_of(tile);
      Accumulator sums[C::kSecondN / 2];
      __builtin_assume(sizes_.n > 0);
#pragma unroll 1
      for (int column = 0; column < sizes_.n; column += C::kTileN) {
        Accumulator products[C::kTileN / 2];
        multiply_first(products, at, warpgroup);
        Accumulator values[2][C::kTileN / 4];
        const bool is_last = column + C::kTileN >= sizes_.n;
        const int next_row = is_last ? row_of(tile + gridDim.x) : row;
        const int next_column = is_last ? 0 : column + C::kTileN;
        staging.finish(
            middle, [&](int i, int j) { return products[accumulator_place(i, j)]; },
            [&](int i, int j, Accumulator value) { values[i][j] = value; }, {row + warp_row, column},
            {next_row + warp_row, next_column}, !is_last || tile + gridDim.x < tiles());
        // The next tile's loads are in flight during both GEMMs.
        middle.move_to(next_row + own_row, next_column + own_column);
        middle.prefetch_constants();
        middle.prefetch_inputs();
        multiply_second(sums, values, at, column > 0);
      }
      TileEpilogue<Layout<C::kSecondN>, Second> epilogue(second, 0, row + own_row, own_column, sizes_.m,
                                                         second_n_);
      epilogue.prefetch_constants();
      epilogue.prefetch_inputs();
      epilogue.finish([&](int i, int j) { return sums[accumulator_place(i, j)]; });
    }
    staging.end();
  }

  const GemmSizes sizes_;
  const int second_n_;
  u32 stages_;
  Ring<C::kStages> ring_;
};
