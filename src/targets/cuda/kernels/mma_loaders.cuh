// The Loader of mma_pipeline.cuh for a GEMM whose threads copy its operands themselves.
//
// A stage has kRowBytes of K, which are kTileK elements, for each row of A and then for each column of B,
// swizzled. The rest of Config:
// - kAAligned, kBAligned: the operand can be copied in aligned chunks.
// - kBIsKMajor: B's elements are contiguous along K. Otherwise they are along N, also in a stage.
#pragma once

#include "cp_async.cuh"
#include "mma_pipeline.cuh"
#include "operands.cuh"

/// Where the operands lie in a team's stages, and how a warp reads them.
template <class C>
struct GemmStages {
  using T = typename C::Element;
  using Swizzled = SwizzledMatrix<C::kRowBytes>;
  static constexpr int kBlocks = C::kRowBytes / 32;
  static constexpr int kABytes = C::kTileM * C::kRowBytes;
  /// Of an N-major B.
  static constexpr int kBPitch = (C::kTileN + 8) * sizeof(T);
  static constexpr int kStageBytes =
      kABytes + (C::kBIsKMajor ? C::kTileN * C::kRowBytes : C::kTileK * kBPitch);
  static_assert(kStageBytes % 128 == 0 && (C::kRowBytes == 64 || C::kRowBytes == 128));

  static DEVICE u32 a_of(u32 stage) {
    return Team<C>::memory(C::kStages * kStageBytes) + stage * kStageBytes;
  }
  static DEVICE u32 b_of(u32 stage) { return a_of(stage) + kABytes; }

  static DEVICE void read(KBlock<C>& fragments, u32 stage, int block) {
    const Swizzled a{a_of(stage) + Team<C>::warp_row() * C::kRowBytes};
    UNROLL for (int i = 0; i < Team<C>::kWarpM / 16; ++i)
        load_fragment_a(fragments.a[i], a, 16 * i, 2 * block);
    UNROLL for (int j = 0; j < Team<C>::kWarpN / 16; ++j) {
      if constexpr (C::kBIsKMajor) {
        load_fragment_b(fragments.b[j], Swizzled{b_of(stage) + Team<C>::warp_column() * C::kRowBytes}, 16 * j,
                        2 * block);
      } else {
        load_fragment_b_transposed<T>(
            fragments.b[j], PaddedMatrix<kBPitch>{b_of(stage) + Team<C>::warp_column() * u32(sizeof(T))},
            2 * block * kChunk<T>, 16 * j);
      }
    }
  }
};

/// Copies kLines lines of a K-major operand. A thread takes the same lines at every step, so it finds them
/// once for a tile.
template <class C, int kLines, bool kAligned, class Operand>
class LineCopier {
 public:
  DEVICE explicit LineCopier(const Operand& operand) : operand_(operand) {}

  DEVICE void start(Index batch, Index first) {
    UNROLL for (int i = 0; i < kKept; ++i) lines_[i] = operand_.line(batch, first + own_line() + i * kPass);
  }

  DEVICE void load(u32 to, int step, bool wanted, Portion portion) {
    const u32 chunk = Team<C>::thread() % kChunks;
    const Index k = Index(step) * C::kTileK + chunk * kChunk<typename C::Element>;
    UNROLL for (int i = 0; i < kCopies; ++i) {
      if (!portion.has(i, kCopies)) continue;
      copies_.start(i, SwizzledMatrix<C::kRowBytes>{to}.at(own_line(), chunk, i * kPass),
                    wanted && (kLines % kPass == 0 || own_line() + i * kPass < kLines),
                    [&](int e) { return operand_.at(line(i), operand_.locate(k + e)); });
    }
  }
  DEVICE void prefetch(StepRange) const {}
  DEVICE void finish() const { copies_.finish(); }

 private:
  static constexpr int kChunks = C::kRowBytes / 16;
  /// The lines that the team copies at once.
  static constexpr int kPass = Team<C>::kThreads / kChunks;
  static constexpr int kCopies = (kLines + kPass - 1) / kPass;
  static constexpr int kKept = Operand::kHasEvenLines ? 1 : kCopies;

  static DEVICE u32 own_line() { return Team<C>::thread() / kChunks; }
  DEVICE typename Operand::Line line(int i) const {
    if constexpr (Operand::kHasEvenLines) return operand_.later_line(lines_[0], i * kPass);
    return lines_[i];
  }

  const Operand& operand_;
  typename Operand::Line lines_[kKept];
  ChunkCopies<kCopies, kAligned> copies_;
};

/// Copies an N-major B.
template <class C>
class ColumnCopier {
 public:
  using T = typename C::Element;

  DEVICE explicit ColumnCopier(const StridedMatrices<T>& operand) : operand_(operand) {}

  DEVICE void start(Index batch, Index first) {
    line_ = operand_.line(batch, first + Team<C>::thread() % kChunks * kChunk<T>);
  }

  DEVICE void load(u32 to, int step, bool wanted, Portion portion) {
    const u32 own_k = Team<C>::thread() / kChunks;
    UNROLL for (int i = 0; i < kCopies; ++i) {
      if (!portion.has(i, kCopies)) continue;
      copies_.start(
          i, PaddedMatrix<GemmStages<C>::kBPitch>{to}.at(own_k, Team<C>::thread() % kChunks, i * kPass),
          wanted && (C::kTileK % kPass == 0 || own_k + i * kPass < C::kTileK), [&](int e) {
            return operand_.at(operand_.later_line(line_, e), Index(step) * C::kTileK + own_k + i * kPass);
          });
    }
  }
  DEVICE void prefetch(StepRange) const {}
  DEVICE void finish() const { copies_.finish(); }

 private:
  static constexpr int kChunks = C::kTileN / kChunk<T>;
  static constexpr int kPass = Team<C>::kThreads / kChunks;
  static constexpr int kCopies = (C::kTileK + kPass - 1) / kPass;
  static_assert(Team<C>::kThreads % kChunks == 0);

  const StridedMatrices<T>& operand_;
  typename StridedMatrices<T>::Line line_;
  ChunkCopies<kCopies, C::kBAligned> copies_;
};

/// Weights that lie as [step][column][kRowBytes], already swizzled, so that a stage of them is one contiguous
/// copy. The last tile of a step may read on into the next step, or into the padding behind the weights;
/// those columns of the result are not stored.
struct PackedWeights {
  const void* data;
  /// With their padding.
  Index columns;
};

template <class C>
class WeightCopier {
 public:
  DEVICE explicit WeightCopier(const PackedWeights& weights) : weights_(weights) {}

  DEVICE void start(Index /*batch*/, Index first) { first_ = first; }

  DEVICE void load(u32 to, int step, bool wanted, Portion portion) {
    UNROLL for (int i = 0; i < kCopies; ++i) {
      if (!portion.has(i, kCopies)) continue;
      const u32 own = Team<C>::thread() * 16;
      copies_.start(i, to + own + i * kPass, wanted && (kBytes % kPass == 0 || own + i * kPass < kBytes),
                    [&](int) { return Guarded<char>{address(step) + own + i * kPass, true}; });
    }
  }

  /// Fetches those steps into L2.
  DEVICE void prefetch(StepRange steps) const {
    constexpr int kLines = kBytes / 128;
#pragma unroll 1
    for (int i = Team<C>::thread(); i < (steps.end - steps.first) * kLines; i += Team<C>::kThreads)
      asm volatile(
          "prefetch.global.L2 [%0];" ::"l"(address(steps.first + u32(i) / kLines) + u32(i) % kLines * 128));
  }
  DEVICE void finish() const { copies_.finish(); }

 private:
  static constexpr int kBytes = C::kTileN * C::kRowBytes;
  static constexpr int kPass = Team<C>::kThreads * 16;
  static constexpr int kCopies = (kBytes + kPass - 1) / kPass;

  DEVICE const char* address(int step) const {
    return static_cast<const char*>(weights_.data) + (u64(step) * weights_.columns + first_) * C::kRowBytes;
  }

  const PackedWeights& weights_;
  Index first_;
  ChunkCopies<kCopies, true> copies_;
};

template <class C, class A, class B>
class CopyingLoader : public GemmStages<C> {
 public:
  DEVICE CopyingLoader(const A& a, const B& b) : operand_a_(a), a_(a), b_(b) {}

  DEVICE void start(const BlockTile& tile, int /*step*/) {
    a_.start(operand_a_.batch_of(tile), tile.row);
    b_.start(tile.batch, tile.column);
    is_in_first_row_ = tile.row == 0;
  }
  DEVICE void load_a(u32 stage, int step, bool wanted, Portion portion) {
    a_.load(this->a_of(stage), step, wanted, portion);
  }
  DEVICE void load_b(u32 stage, int step, bool wanted, Portion portion) {
    b_.load(this->b_of(stage), step, wanted, portion);
  }
  /// Where a few tiles share weights, one of them fetches them all ahead.
  DEVICE void prefetch_b(StepRange steps) const {
    if (C::kPrefetchesB && is_in_first_row_) b_.prefetch(steps);
  }
  DEVICE void commit() const {
    a_.finish();
    b_.finish();
    cp_async_commit();
  }
  DEVICE void wait(u32 /*stage*/) const { cp_async_wait<C::kStages - 2>(); }

 private:
  using CopierOfB = Either<kSame<B, PackedWeights>, WeightCopier<C>,
                           Either<C::kBIsKMajor, LineCopier<C, C::kTileN, C::kBAligned, B>, ColumnCopier<C>>>;

  const A& operand_a_;
  LineCopier<C, C::kTileM, C::kAAligned, A> a_;
  CopierOfB b_;
  bool is_in_first_row_;
};

template <class C, class A, class B>
DEVICE CopyingLoader<C, A, B> copying_loader(const A& a, const B& b) {
  return {a, b};
}
