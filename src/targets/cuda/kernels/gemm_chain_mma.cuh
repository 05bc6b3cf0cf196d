// Two GEMMs back to back on mma.sync, such as a convolution and the pointwise one behind it.
//
// A persistent block takes kTileM rows, and walks the first GEMM's columns in tiles of 64. Each warp has
// whole rows. It puts a tile through the first epilogue, and then multiplies it, straight from its registers,
// with a slab of 64 rows of the second GEMM's weights. All kSecondN columns of the second result stay in
// registers meanwhile.
//
// The first GEMM goes through mma_pipeline.cuh. A slab is copied with its tile's first step, into one of
// kSlabs buffers behind the stages.
#pragma once

#include "epilogue.cuh"
#include "mma_loaders.cuh"

template <class C>
class MmaChain {
 public:
  /// The first GEMM's K has `steps` pipeline stages.
  DEVICE MmaChain(Index m, Index n, Index second_n, Index steps)
      : m_(m),
        n_(n),
        second_n_(second_n),
        steps_(steps),
        across_(u32(n + 63) / 64),
        down_(u32((m + C::kTileM - 1) / C::kTileM)) {}

  DEVICE u32 first() const { return blockIdx.x * across_; }
  DEVICE u32 next(u32 number) const {
    return number + 1 + (ends_row(number) ? (gridDim.x - 1) * across_ : 0);
  }
  DEVICE bool exists(u32 number) const { return number < down_ * across_; }
  /// A tile beyond the last row counts as in the last.
  DEVICE BlockTile tile(u32 number) const {
    return {0, Index(in_order(lesser(number / across_, down_ - 1), down_)) * C::kTileM,
            Index(number % across_ * 64)};
  }

  template <class FirstLoader, class First, class Second>
  DEVICE void run(const FirstLoader& first_loader, const void* second_weights, const First& first_epilogue,
                  const Second& second_epilogue) const {
    using Loader = SlabLoader<FirstLoader>;
    pdl_launch_dependents();
    MmaPipeline<C, Loader, MmaChain> pipeline(Loader{first_loader, static_cast<const char*>(second_weights)},
                                              *this, {0, int(steps_)});
    pipeline.fill();
    const u32 own_row = Team<C>::warp_row() + threadIdx.x % 32 / 4;
    const u32 own_column = threadIdx.x % 4 * C::kRun;
    TileEpilogue<Layout<64>, First> middle(first_epilogue, 0, tile(first()).row + own_row, own_column, m_,
                                           n_);
    middle.prefetch_constants();
    middle.prefetch_inputs();
    u32 slab = 0;
#pragma unroll 1
    for (u32 number = first(); exists(number);) {
      const Index row = tile(number).row;
      float sums[kBlocks][C::kSecondN / 2] = {};
#pragma unroll 1
      for (u32 column = 0; column < across_; ++column, slab = slab + 1 == C::kSlabs ? 0 : slab + 1) {
        float products[kBlocks][32] = {};
        pipeline.multiply(products);
        float values[kBlocks][32];
        middle.finish([&](int i, int j) { return products[i / 2][accumulator_place(i % 2, j)]; },
                      [&](int i, int j, float value) { values[i / 2][accumulator_place(i % 2, j)] = value; });
        // The next tile's loads are in flight during both GEMMs.
        number = next(number);
        middle.move_to(tile(number).row + own_row, tile(number).column + own_column);
        middle.prefetch_constants();
        middle.prefetch_inputs();
        multiply_second(sums, values, {Loader::slab_address(slab)});
      }
      TileEpilogue<Layout<C::kSecondN>, Second> last(second_epilogue, 0, row + own_row, own_column, m_,
                                                     second_n_);
      last.prefetch_constants();
      last.prefetch_inputs();
      last.finish([&](int i, int j) { return sums[i / 2][accumulator_place(i % 2, j)]; });
    }
  }

 private:
  using T = typename C::Element;
  static constexpr int kBlocks = Team<C>::kWarpM / 16;
  static constexpr int kSlabBytes = C::kSecondN * 128;
  static_assert(C::kTileN == 64 && C::kWarpsN == 1 && C::kTeams == 1 && C::kPersistent);

  template <int kColumns>
  using Layout = Fragment<2 * kBlocks, 1, 0, 8, kColumns / 4, C::kRun, 4 * C::kRun>;

  template <class FirstLoader>
  struct SlabLoader : FirstLoader {
    const char* weights;
    u32 tile_column = 0;
    u32 slab = C::kSlabs - 1;

    static DEVICE u32 slab_address(u32 slab) { return FirstLoader::a_of(C::kStages) + slab * kSlabBytes; }

    DEVICE void start(const BlockTile& tile, int step) {
      FirstLoader::start(tile, step);
      tile_column = tile.column / 64;
      slab = slab + 1 == C::kSlabs ? 0 : slab + 1;
    }
    DEVICE void load_b(u32 stage, int step, bool wanted, Portion portion) {
      FirstLoader::load_b(stage, step, wanted, portion);
      UNROLL for (int done = 0; done < kSlabBytes; done += Team<C>::kThreads * 16) {
        const u32 offset = done + threadIdx.x * 16;
        if (portion.number != 0) continue;
        copy_chunk<true>(slab_address(slab) + offset, wanted && step == 0, [&](int) {
          return Guarded<char>{weights + u64(tile_column) * kSlabBytes + offset, true};
        });
      }
    }
    static_assert(kSlabBytes % (Team<C>::kThreads * 16) == 0);
  };

  DEVICE bool ends_row(u32 number) const { return number % across_ == across_ - 1; }

  static DEVICE void multiply_second(float (&sums)[kBlocks][C::kSecondN / 2],
                                     const float (&values)[kBlocks][32], SwizzledMatrix<128> slab) {
    UNROLL for (int k = 0; k < 4; ++k) {
      u32 a[kBlocks][4];
      UNROLL for (int i = 0; i < 4 * kBlocks; ++i) a[i / 4][i % 4] =
          T::pack(values[i / 4][8 * k + i % 4 * 2], values[i / 4][8 * k + i % 4 * 2 + 1]);
      UNROLL for (int j = 0; j < C::kSecondN / 16; ++j) {
        u32 b[4];
        load_fragment_b(b, slab, 16 * j, 2 * k);
        UNROLL for (int i = 0; i < kBlocks; ++i) {
          mma_sync<T>(sums[i] + 8 * j, a[i], b[0], b[1]);
          mma_sync<T>(sums[i] + 8 * j + 4, a[i], b[2], b[3]);
        }
      }
    }
  }

  const Index m_, n_, second_n_, steps_;
  const u32 across_, down_;
};
