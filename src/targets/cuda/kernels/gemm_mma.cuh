// GEMM and implicit-GEMM convolution on the tensor cores of sm_80 and later, for any shape and
// alignment. Rows in shared memory are padded by 16 bytes, which spreads them over the banks.
#pragma once

#include "ampere.cuh"
#include "epilogue.cuh"
#include "operands.cuh"

/// Copies kLines by kDepth of an operand that is contiguous along the depth. Each thread keeps to its lines.
template <class T, int kLines, int kDepth, int kThreads, bool kAligned, class Operand>
struct LineLoader {
  static constexpr int kAcross = kDepth / kPiece<T>;
  static constexpr int kDown = kThreads / kAcross;
  static_assert(kLines % kDown == 0);

  typename Operand::Line lines[kLines / kDown];

  DEVICE LineLoader(const Operand& operand, Index batch, Index first) {
    UNROLL for (int i = 0; i < kLines / kDown; ++i) lines[i] =
        operand.line(batch, first + i * kDown + threadIdx.x / kAcross);
  }

  DEVICE void load(const Operand& operand, T* tile, Index first_k) const {
    const int k = threadIdx.x % kAcross * kPiece<T>;
    UNROLL for (int i = 0; i < kLines / kDown; ++i) {
      fill_piece<kAligned>(tile + (i * kDown + threadIdx.x / kAcross) * (kDepth + kPiece<T>)+k,
                           [&](int e) { return operand.at(lines[i], operand.locate(first_k + k + e)); });
    }
  }
};

template <class C, class A, class B, class E>
DEVICE void gemm_mma(const A& a, const B& b, Index columns, const E& epilogue) {
  using T = typename C::Element;
  constexpr int kThreads = 32 * C::kWarpsDown * C::kWarpsAcross;
  constexpr int kWarpRows = C::kRows / C::kWarpsDown;
  constexpr int kWarpColumns = C::kColumns / C::kWarpsAcross;
  constexpr int kAPitch = C::kDepth + kPiece<T>;
  constexpr int kBPitch = C::kBAlongDepth ? C::kDepth + kPiece<T> : C::kColumns + 8;
  constexpr int kASize = C::kRows * kAPitch;
  constexpr int kStageSize = kASize + (C::kBAlongDepth ? C::kColumns : C::kDepth) * kBPitch;
  using Layout = Fragment<kWarpRows / 8, 1, 0, 8, kWarpColumns / 4, C::kRun, 4 * C::kRun>;
  extern __shared__ uint4 memory[];
  T* const stages = reinterpret_cast<T*>(memory);

  let_next_kernel_start();
  const BlockTile tile(a.lines, columns, C::kRows, C::kColumns);
  const int lane = threadIdx.x % 32;
  const int warp_row = threadIdx.x / 32 / C::kWarpsAcross * kWarpRows;
  const int warp_column = threadIdx.x / 32 % C::kWarpsAcross * kWarpColumns;
  const LineLoader<T, C::kRows, C::kDepth, kThreads, C::kAAligned, A> a_loader(a, a.batch_of(tile), tile.row);
  const LineLoader<T, C::kColumns, C::kDepth, kThreads, C::kBAligned, B> b_loader(b, tile.batch, tile.column);
  const Index steps = (a.depth + C::kDepth - 1) / C::kDepth;
  const auto load = [&](Index step, int stage) {
    if (step < steps) {
      T* const to = stages + stage * kStageSize;
      a_loader.load(a, to, step * C::kDepth);
      if constexpr (C::kBAlongDepth) {
        b_loader.load(b, to + kASize, step * C::kDepth);
      } else {
        UNROLL for (int i = threadIdx.x * kPiece<T>, end = i + C::kDepth * C::kColumns; i < end;
                    i += kThreads * kPiece<T>) {
          fill_piece<C::kBAligned>(to + kASize + i / C::kColumns * kBPitch + i % C::kColumns, [&](int e) {
            return b.at(b.line(tile.batch, tile.column + i % C::kColumns + e),
                        step * C::kDepth + i / C::kColumns);
          });
        }
      }
    }
    commit_copies();
  };

  TileEpilogue<C, Layout, E> finisher(epilogue, tile.batch, tile.row + warp_row + lane / 4,
                                      tile.column + warp_column + lane % 4 * C::kRun, a.lines, columns);
  finisher.prefetch_constants();
  wait_for_inputs();
  UNROLL for (int stage = 0; stage < C::kStages - 1; ++stage) load(stage, stage);
  finisher.prefetch_inputs();

  typename C::Sum sums[kWarpRows / 16][kWarpColumns / 2] = {};
  int stage = 0;
#pragma unroll 1
  for (Index step = 0; step < steps; ++step, stage = stage + 1 == C::kStages ? 0 : stage + 1) {
    wait_for_copies<C::kStages - 2>();
    __syncthreads();
    load(step + C::kStages - 1, stage == 0 ? C::kStages - 1 : stage - 1);
    const T* const left = stages + stage * kStageSize + warp_row * kAPitch;
    const T* const right = stages + stage * kStageSize + kASize;
    UNROLL for (int k = 0; k < C::kDepth; k += 2 * kPiece<T>) {
      u32 rows[kWarpRows / 16][4];
      UNROLL for (int i = 0; i < kWarpRows / 16; ++i)
          load_left<kAPitch>(rows[i], left + 16 * i * kAPitch + k);
      UNROLL for (int j = 0; j < kWarpColumns / 16; ++j) {
        const int column = warp_column + 16 * j;
        u32 pair[4];
        load_right<kBPitch, C::kBAlongDepth>(
            pair, right + (C::kBAlongDepth ? column * kBPitch + k : k * kBPitch + column));
        UNROLL for (int i = 0; i < kWarpRows / 16; ++i) {
          multiply_add<T>(sums[i] + 8 * j, rows[i], pair[0], pair[1]);
          multiply_add<T>(sums[i] + 8 * j + 4, rows[i], pair[2], pair[3]);
        }
      }
    }
  }
  finisher.finish([&](int i, int j) { return sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2]; });
}
