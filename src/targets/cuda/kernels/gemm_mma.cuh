// GEMM and implicit-GEMM convolution on mma.sync (sm_80 and later), for any shape and alignment.
//
// A block computes one kTileM x kTileN tile of the result, and each of its kWarpsM x kWarpsN warps an equal
// part of that. A and B pass through a cp.async pipeline of kStages stages, each kTileK deep. Rows in shared
// memory are padded by one chunk, so that the eight rows of an ldmatrix fall in different banks.
//
// The rest of Config:
// - kAAligned, kBAligned: the operand can be copied in aligned chunks.
// - kBIsKMajor: B's elements are contiguous along K, as packed weights are. Otherwise they are along N.
// - kSplit: float32 operands keep their accuracy; see fragments.cuh.
// - kRun: see gemm/weights.h. A thread's accumulators are runs of this many neighbouring columns.
#pragma once

#include "epilogue.cuh"
#include "fragments.cuh"
#include "operands.cuh"

/// The loader of a K-major operand: kLines x kTileK of it to a stage. A thread copies from the same lines at
/// every step, so their addresses are computed once.
template <class T, int kLines, int kTileK, int kThreads, bool kAligned, class Operand>
struct LineLoader {
  static constexpr int kThreadsPerLine = kTileK / kChunk<T>;
  static constexpr int kLinesPerPass = kThreads / kThreadsPerLine;
  static_assert(kLines % kLinesPerPass == 0);

  typename Operand::Line lines[kLines / kLinesPerPass];

  DEVICE LineLoader(const Operand& operand, Index batch, Index first) {
    UNROLL for (int i = 0; i < kLines / kLinesPerPass; ++i) lines[i] =
        operand.line(batch, first + i * kLinesPerPass + threadIdx.x / kThreadsPerLine);
  }

  DEVICE void load(const Operand& operand, T* tile, Index first_k) const {
    const int k = threadIdx.x % kThreadsPerLine * kChunk<T>;
    UNROLL for (int i = 0; i < kLines / kLinesPerPass; ++i) {
      load_chunk<kAligned>(
          tile + (i * kLinesPerPass + threadIdx.x / kThreadsPerLine) * (kTileK + kChunk<T>)+k,
          [&](int e) { return operand.at(lines[i], operand.locate(first_k + k + e)); });
    }
  }
};

template <class C, class A, class B, class E>
DEVICE void gemm_mma(const A& a, const B& b, Index size_n, const E& epilogue) {
  using T = typename C::Element;
  constexpr int kThreads = 32 * C::kWarpsM * C::kWarpsN;
  constexpr int kWarpM = C::kTileM / C::kWarpsM;
  constexpr int kWarpN = C::kTileN / C::kWarpsN;
  constexpr int kAPitch = C::kTileK + kChunk<T>;
  constexpr int kBPitch = C::kBIsKMajor ? C::kTileK + kChunk<T> : C::kTileN + 8;
  constexpr int kASize = C::kTileM * kAPitch;
  constexpr int kStageSize = kASize + (C::kBIsKMajor ? C::kTileN : C::kTileK) * kBPitch;
  using Layout = Fragment<kWarpM / 8, 1, 0, 8, kWarpN / 4, C::kRun, 4 * C::kRun>;
  static_assert(kWarpM % 16 == 0 && kWarpN % 16 == 0,
                "a warp's part is made of m16n8 MMAs, two along N at a time");
  static_assert(C::kTileK % (2 * kChunk<T>) == 0, "an MMA takes two chunks of K");
  static_assert(C::kStages >= 2 && kWarpN / 4 % C::kRun == 0);
  extern __shared__ uint4 memory[];
  T* const stages = reinterpret_cast<T*>(memory);

  pdl_launch_dependents();
  const BlockTile tile(a.lines, size_n, C::kTileM, C::kTileN);
  const int lane = threadIdx.x % 32;
  const int warp_row = threadIdx.x / 32 / C::kWarpsN * kWarpM;
  const int warp_column = threadIdx.x / 32 % C::kWarpsN * kWarpN;
  const LineLoader<T, C::kTileM, C::kTileK, kThreads, C::kAAligned, A> a_loader(a, a.batch_of(tile),
                                                                                tile.row);
  const LineLoader<T, C::kTileN, C::kTileK, kThreads, C::kBAligned, B> b_loader(b, tile.batch, tile.column);
  const Index steps = (a.size_k + C::kTileK - 1) / C::kTileK;
  const auto load = [&](Index step, int stage) {
    if (step < steps) {
      T* const to = stages + stage * kStageSize;
      a_loader.load(a, to, step * C::kTileK);
      if constexpr (C::kBIsKMajor) {
        b_loader.load(b, to + kASize, step * C::kTileK);
      } else {
        UNROLL for (int i = threadIdx.x * kChunk<T>, end = i + C::kTileK * C::kTileN; i < end;
                    i += kThreads * kChunk<T>) {
          load_chunk<C::kBAligned>(to + kASize + i / C::kTileN * kBPitch + i % C::kTileN, [&](int e) {
            return b.at(b.line(tile.batch, tile.column + i % C::kTileN + e),
                        step * C::kTileK + i / C::kTileN);
          });
        }
      }
    }
    cp_async_commit();
  };

  TileEpilogue<Layout, E> tile_epilogue(epilogue, tile.batch, tile.row + warp_row + lane / 4,
                                        tile.column + warp_column + lane % 4 * C::kRun, a.lines, size_n);
  tile_epilogue.prefetch_constants();
  pdl_wait();
  UNROLL for (int stage = 0; stage < C::kStages - 1; ++stage) load(stage, stage);
  tile_epilogue.prefetch_inputs();

  typename C::Accumulator accumulators[kWarpM / 16][kWarpN / 2] = {};
  int stage = 0;
#pragma unroll 1
  for (Index step = 0; step < steps; ++step, stage = stage + 1 == C::kStages ? 0 : stage + 1) {
    // Once this step's stage has landed for all threads, all have also finished with the one before it, which
    // is refilled. Every step commits a group, even an empty one, so the count of pending groups stays right.
    cp_async_wait<C::kStages - 2>();
    __syncthreads();
    load(step + C::kStages - 1, stage == 0 ? C::kStages - 1 : stage - 1);
    const T* const a_tile = stages + stage * kStageSize + warp_row * kAPitch;
    const T* const b_tile = stages + stage * kStageSize + kASize;
    UNROLL for (int k = 0; k < C::kTileK; k += 2 * kChunk<T>) {
      u32 bits[4];
      FragmentA<T, C::kSplit> a_fragments[kWarpM / 16];
      UNROLL for (int i = 0; i < kWarpM / 16; ++i) {
        load_fragment_a<kAPitch>(bits, a_tile + 16 * i * kAPitch + k);
        a_fragments[i].set(bits);
      }
      UNROLL for (int j = 0; j < kWarpN / 16; ++j) {
        const int column = warp_column + 16 * j;

        load_fragment_b<kBPitch, C::kBIsKMajor>(
            bits, b_tile + (C::kBIsKMajor ? column * kBPitch + k : k * kBPitch + column));
        const FragmentB<T, C::kSplit> left(bits[0], bits[1]);
        const FragmentB<T, C::kSplit> right(bits[2], bits[3]);
        UNROLL for (int i = 0; i < kWarpM / 16; ++i) {
          multiply_add(accumulators[i] + 8 * j, a_fragments[i], left);
          multiply_add(accumulators[i] + 8 * j + 4, a_fragments[i], right);
        }
      }
    }
  }
  // In an m16n8 fragment a thread holds two neighbouring columns of two rows that are eight apart.
  tile_epilogue.finish([&](int i, int j) { return accumulators[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2]; });
}
