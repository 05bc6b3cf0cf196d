// GEMM and implicit-GEMM convolution with 2:4 sparse weights on mma.sp, from sm_80 on.
//
// A block takes one tile. Config describes the transposed product, as mma_pipeline.cuh runs it: its kTileM
// are the GEMM's 128 columns, and its kTileN the GEMM's rows. A warp has 64 of those columns.
#pragma once

#include "mma_loaders.cuh"
#include "sparse_weights.cuh"

/// One m16n8 MMA over four chunks of K. The first two lanes of each quad give the metadata, or in INT8 all
/// do.
template <class T, class Accumulator>
DEVICE void mma_sparse(Accumulator* d, const u32 (&a)[4], const u32 (&b)[4], u32 metadata) {
// Later cards are fast only if the instruction promises that a pair's places ascend, which older PTX cannot.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1205
#define SPARSE "mma.sp::ordered_metadata"
#else
#define SPARSE "mma.sp"
#endif
#define MMA(kind, sum)                                                                            \
  asm(SPARSE ".sync.aligned.m16n8" kind                                                           \
             " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0;" \
      : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3])                                                \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]),   \
        "r"(metadata))
  if constexpr (kSame<T, f16>) {
    MMA("k32.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (kSame<T, bf16>) {
    MMA("k32.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (kSame<T, u8>) {
    MMA("k64.row.col.s32.s8.u8.s32", "+r");
  } else {
    MMA("k64.row.col.s32.s8.s8.s32", "+r");
  }
#undef MMA
#undef SPARSE
}

/// A warp's fragments of half a step.
template <class C>
struct SparseKBlock {
  static constexpr int kStrips = Team<C>::kWarpM / 16;

  u32 weights[kStrips][4], metadata[kStrips];
  u32 rows[Team<C>::kWarpN / 8][4];

  DEVICE void add_to(typename Team<C>::Accumulators& accumulators) const {
    UNROLL for (int j = 0; j < Team<C>::kWarpN / 8; ++j) {
      UNROLL for (int i = 0; i < kStrips; ++i)
          mma_sparse<typename C::Element>(accumulators[i] + 4 * j, weights[i], rows[j], metadata[i]);
    }
  }
};

/// The Loader of mma_pipeline.cuh. A stage has the GEMM's A, and then its weights.
template <class C, class A>
class SparseLoader {
 public:
  using Weights = SparseTile<typename C::Element>;
  static constexpr int kBlocks = 2;
  static constexpr int kABytes = C::kTileN * 128;
  static constexpr int kStageBytes = kABytes + Weights::kBytes;

  DEVICE SparseLoader(const A& a, const void* weights, u32 steps) : a_(a), weights_(weights), steps_(steps) {}

  DEVICE void start(const BlockTile& tile, int /*step*/) {
    a_.start(0, tile.row);
    column_ = tile.column;
  }
  DEVICE void load_a(u32 stage, int step, bool wanted, Portion portion) {
    a_.load(a_of(stage), step, wanted, portion);
  }
  DEVICE void load_b(u32 stage, int step, bool wanted, Portion portion) const {
    constexpr int kPass = 16 * Team<C>::kThreads;
    constexpr int kCopies = (Weights::kBytes + kPass - 1) / kPass;
    UNROLL for (int i = 0; i < kCopies; ++i) {
      const u32 own = Team<C>::thread() * 16 + i * kPass;
      if (!portion.has(i, kCopies)) continue;
      copy_chunk<true>(a_of(stage) + kABytes + own, wanted && own < Weights::kBytes, [&](int) {
        return Guarded<char>{Weights::in(weights_, column_, step, steps_) + own, true};
      });
    }
  }
  DEVICE void prefetch_b(StepRange) const {}
  DEVICE void commit() const { cp_async_commit(); }
  DEVICE void wait(u32 /*stage*/) const { cp_async_wait<C::kStages - 2>(); }

  static DEVICE void read(SparseKBlock<C>& fragments, u32 stage, int block) {
    const u32 lane = threadIdx.x % 32;
    const Weights weights{a_of(stage) + kABytes};
    // Two strips, 64 rows apart, make 32 of the GEMM's columns.
    const u32 first_row = Team<C>::warp_row() / 2;
    UNROLL for (int i = 0; i < fragments.kStrips; ++i) {
      const int row = i % 2 * 64 + i / 2 * 16;
      load_fragment_a(fragments.weights[i],
                      SwizzledMatrix<Weights::kRowBytes>{weights.start + first_row * Weights::kRowBytes}, row,
                      2 * block);
      fragments.metadata[i] = Weights::kWords == 2 ? weights.metadata(first_row + row, lane, block)
                                                   : weights.metadata(first_row + row, lane ^ 2 * block, 0);
    }
    const SwizzledMatrix<128> a{a_of(stage) + Team<C>::warp_column() * 128};
    UNROLL for (int j = 0; j < Team<C>::kWarpN / 8; ++j)
        ldmatrix<false>(fragments.rows[j], a.at(lane % 8, lane / 8, 8 * j, 4 * block));
  }

 private:
  static DEVICE u32 a_of(u32 stage) {
    return Team<C>::memory(C::kStages * kStageBytes) + stage * kStageBytes;
  }

  LineCopier<C, C::kTileN, true, A> a_;
  const void* weights_;
  u32 steps_, column_;
};

template <class C>
struct SparseMmaGemm {
  Index m, n, steps;

  DEVICE u32 first() const { return blockIdx.x; }
  DEVICE u32 next(u32 number) const { return number; }
  DEVICE bool exists(u32) const { return false; }
  DEVICE BlockTile tile(u32 number) const { return {number, m, n, C::kTileN, C::kTileM}; }

  template <class A, class E>
  DEVICE void run(const A& a, const void* weights, const E& epilogue) const {
    pdl_launch_dependents();
    using Loader = SparseLoader<C, A>;
    MmaPipeline<C, Loader, SparseMmaGemm, SparseKBlock<C>> pipeline(Loader(a, weights, steps), *this,
                                                                    {0, int(steps)});
    pipeline.fill();
    typename Team<C>::Accumulators accumulators = {};
    pipeline.multiply(accumulators);
    const BlockTile corner = tile(first());
    TileEpilogue<SparseLayout<Team<C>::kWarpN, Team<C>::kWarpM>, E> tile_epilogue(
        epilogue, 0, corner.row + Team<C>::warp_column() + threadIdx.x % 4 * 2,
        corner.column + Team<C>::warp_row() + threadIdx.x % 32 / 4 * 4, m, n);
    tile_epilogue.prefetch_constants();
    tile_epilogue.prefetch_inputs();
    tile_epilogue.finish([&](int i, int j) { return accumulators[j / 2][accumulator_place(j % 2, i)]; });
  }
};
