// GEMM and implicit-GEMM convolution in exact float32, for any shape and alignment.
#pragma once

#include "epilogue.cuh"
#include "operands.cuh"

/// Moves kLines by kDepth of an operand through registers into a [depth][line] tile of shared memory.
/// Neighbouring threads read neighbouring elements: along the depth, or along the lines.
template <int kLines, int kDepth, int kThreads, bool kAlongDepth, class Operand>
class StagedLoader {
 public:
  DEVICE StagedLoader(const Operand& operand, Index batch, Index first) {
    UNROLL for (int i = 0; i < kCount; ++i) lines_[i] = operand.line(batch, first + line_of(i));
  }

  DEVICE void read(const Operand& operand, Index first_k) {
    UNROLL for (int i = 0; i < kCount; ++i) {
      values_[i] = operand.at(lines_[i], operand.locate(first_k + depth_of(i))).load();
    }
  }

  DEVICE void write(float (&tile)[kDepth][kLines + 4]) const {
    UNROLL for (int i = 0; i < kCount; ++i) tile[depth_of(i)][line_of(i)] = values_[i];
  }

 private:
  static constexpr int kCount = kLines * kDepth / kThreads;
  static_assert(kThreads % kDepth == 0 && kThreads % kLines == 0);

  static DEVICE int line_of(int i) {
    return kAlongDepth ? threadIdx.x / kDepth + i * (kThreads / kDepth) : threadIdx.x % kLines;
  }
  static DEVICE int depth_of(int i) {
    return kAlongDepth ? threadIdx.x % kDepth : threadIdx.x / kLines + i * (kThreads / kLines);
  }

  typename Operand::Line lines_[kCount];
  float values_[kCount];
};

/// kDown by kAcross threads each hold blocks of 4 by 4 results.
template <class C, class A, class B, class E>
DEVICE void gemm_simt(const A& a, const B& b, Index columns, const E& epilogue) {
  constexpr int kThreads = C::kDown * C::kAcross;
  using Layout =
      Fragment<C::kRows / C::kDown, 4, 1, 4 * C::kDown, C::kColumns / C::kAcross, 4, 4 * C::kAcross>;
  __shared__ alignas(16) float left[2][C::kDepth][C::kRows + 4];
  __shared__ alignas(16) float right[2][C::kDepth][C::kColumns + 4];

  let_next_kernel_start();
  const BlockTile tile(a.lines, columns, C::kRows, C::kColumns);
  const int own_row = threadIdx.x / C::kAcross * 4;
  const int own_column = threadIdx.x % C::kAcross * 4;
  StagedLoader<C::kRows, C::kDepth, kThreads, true, A> a_loader(a, tile.batch, tile.row);
  StagedLoader<C::kColumns, C::kDepth, kThreads, C::kBAlongDepth, B> b_loader(b, tile.batch, tile.column);
  TileEpilogue<C, Layout, E> finisher(epilogue, tile.batch, tile.row + own_row, tile.column + own_column,
                                      a.lines, columns);
  finisher.prefetch_constants();
  wait_for_inputs();
  a_loader.read(a, 0);
  b_loader.read(b, 0);
  finisher.prefetch_inputs();

  float sums[Layout::kRows][Layout::kColumns] = {};
  int side = 0;
#pragma unroll 1
  for (Index first_k = 0; first_k < a.depth; first_k += C::kDepth, side ^= 1) {
    a_loader.write(left[side]);
    b_loader.write(right[side]);
    __syncthreads();
    a_loader.read(a, first_k + C::kDepth);
    b_loader.read(b, first_k + C::kDepth);
    UNROLL for (int k = 0; k < C::kDepth; ++k) {
      Pack<float, 4> x[Layout::kRows / 4];
      Pack<float, 4> y[Layout::kColumns / 4];
      UNROLL for (int i = 0; i < Layout::kRows / 4; ++i) x[i] =
          load_pack<4>(&left[side][k][own_row + Layout::row(4 * i)]);
      UNROLL for (int j = 0; j < Layout::kColumns / 4; ++j) y[j] =
          load_pack<4>(&right[side][k][own_column + Layout::column(4 * j)]);
      UNROLL for (int i = 0; i < Layout::kRows; ++i) {
        UNROLL for (int j = 0; j < Layout::kColumns; ++j) sums[i][j] =
            fmaf(x[i / 4][i % 4], y[j / 4][j % 4], sums[i][j]);
      }
    }
  }
  finisher.finish([&](int i, int j) { return sums[i][j]; });
}
