// GEMM and implicit-GEMM convolution on the CUDA cores, in float32 or int32, for any shape and alignment.
//
// A block of kThreadsM x kThreadsN threads computes a kTileM x kTileN tile. Shared memory is double buffered:
// while one step of kTileK is multiplied, the next is on its way into registers.
#pragma once

#include "epilogue.cuh"
#include "operands.cuh"

/// Moves kLines x kTileK of an operand through registers into a [k][line] tile of shared memory, and widens
/// it to R on the way. Neighbouring threads read neighbouring elements: along K, or else across the
/// lines.
template <class R, int kLines, int kTileK, int kThreads, bool kKMajor, class Operand>
class StagedLoader {
 public:
  DEVICE StagedLoader(const Operand& operand, Index batch, Index first) {
    UNROLL for (int i = 0; i < kCount; ++i) lines_[i] = operand.line(batch, first + line_of(i));
  }

  DEVICE void read(const Operand& operand, Index first_k) {
    UNROLL for (int i = 0; i < kCount; ++i) {
      values_[i] = R(operand.at(lines_[i], operand.locate(first_k + k_of(i))).load());
    }
  }

  DEVICE void write(R (&tile)[kTileK][kLines + 4]) const {
    UNROLL for (int i = 0; i < kCount; ++i) tile[k_of(i)][line_of(i)] = values_[i];
  }

 private:
  static constexpr int kCount = kLines * kTileK / kThreads;
  static_assert(kThreads % kTileK == 0 && kThreads % kLines == 0);

  static DEVICE int line_of(int i) {
    return kKMajor ? threadIdx.x / kTileK + i * (kThreads / kTileK) : threadIdx.x % kLines;
  }
  static DEVICE int k_of(int i) {
    return kKMajor ? threadIdx.x % kTileK : threadIdx.x / kLines + i * (kThreads / kLines);
  }

  typename Operand::Line lines_[kCount];
  R values_[kCount];
};

/// A thread holds blocks of 4 x 4 results, so that it reads both operands from shared memory 16 bytes at a
/// time.
template <class C, class A, class B, class E>
DEVICE void gemm_simt(const A& a, const B& b, Index size_m, Index size_n, Index size_k, const E& epilogue) {
  using R = typename C::Accumulator;
  constexpr int kThreads = C::kThreadsM * C::kThreadsN;
  using Layout = Fragment<C::kTileM / C::kThreadsM, 4, 1, 4 * C::kThreadsM, C::kTileN / C::kThreadsN, 4,
                          4 * C::kThreadsN>;
  static_assert(C::kTileM % (4 * C::kThreadsM) == 0 && C::kTileN % (4 * C::kThreadsN) == 0);
  __shared__ alignas(16) R a_tile[2][C::kTileK][C::kTileM + 4];
  __shared__ alignas(16) R b_tile[2][C::kTileK][C::kTileN + 4];

  pdl_launch_dependents();
  const BlockTile tile(blockIdx.x, size_m, size_n, C::kTileM, C::kTileN);
  const int own_row = threadIdx.x / C::kThreadsN * 4;
  const int own_column = threadIdx.x % C::kThreadsN * 4;
  StagedLoader<R, C::kTileM, C::kTileK, kThreads, true, A> a_loader(a, a.batch_of(tile), tile.row);
  StagedLoader<R, C::kTileN, C::kTileK, kThreads, C::kBIsKMajor, B> b_loader(b, tile.batch, tile.column);
  TileEpilogue<Layout, E> tile_epilogue(epilogue, tile.batch, tile.row + own_row, tile.column + own_column,
                                        size_m, size_n);
  tile_epilogue.prefetch_constants();
  pdl_wait();
  a_loader.read(a, 0);
  b_loader.read(b, 0);
  tile_epilogue.prefetch_inputs();

  R accumulators[Layout::kRows][Layout::kColumns] = {};
  int side = 0;
#pragma unroll 1
  for (Index first_k = 0; first_k < size_k; first_k += C::kTileK, side ^= 1) {
    a_loader.write(a_tile[side]);
    b_loader.write(b_tile[side]);
    __syncthreads();
    a_loader.read(a, first_k + C::kTileK);
    b_loader.read(b, first_k + C::kTileK);
    UNROLL for (int k = 0; k < C::kTileK; ++k) {
      Pack<R, 4> x[Layout::kRows / 4];
      Pack<R, 4> y[Layout::kColumns / 4];
      UNROLL for (int i = 0; i < Layout::kRows / 4; ++i) x[i] =
          load_pack<4>(&a_tile[side][k][own_row + Layout::row(4 * i)]);
      UNROLL for (int j = 0; j < Layout::kColumns / 4; ++j) y[j] =
          load_pack<4>(&b_tile[side][k][own_column + Layout::column(4 * j)]);
      UNROLL for (int i = 0; i < Layout::kRows; ++i) {
        UNROLL for (int j = 0; j < Layout::kColumns; ++j) accumulators[i][j] +=
            x[i / 4][i % 4] * y[j / 4][j % 4];
      }
    }
  }
  tile_epilogue.finish([&](int i, int j) { return accumulators[i][j]; });
}
