// The Loader of mma_pipeline.cuh for a GEMM on a card that has TMA. One thread of each team loads its stages,
// through the loaders that wgmma's kernels have, so the others compute no addresses.
#pragma once

#include "mma_loaders.cuh"
#include "tma_loaders.cuh"

template <class C, class A, class B>
class TmaLoader : public GemmStages<C> {
 public:
  /// All of the block constructs it. The barriers lie behind the stages of all teams.
  DEVICE TmaLoader(const GemmSizes& sizes, const A& a, const B& b)
      : sizes_(sizes),
        a_(a),
        b_(b),
        full_{Team<C>::memory(8 * C::kStages) + C::kTeams * C::kStages * this->kStageBytes} {
    if (is_producer()) {
      prefetch_tensor_map(a.map);
      for (int stage = 0; stage < C::kStages; ++stage) full_[stage].init(1);
      fence_barrier_init();
    }
    __syncthreads();
  }

  DEVICE void start(const BlockTile& tile, int step) {
    corner_ = {int(tile.row), int(tile.column), int(tile.batch)};
    cursor_ = a_.start(corner_, step);
  }
  DEVICE void load_a(u32 stage, int step, bool wanted, Portion portion) {
    if (portion.number == 0 && wanted && is_producer())
      a_.load_next(cursor_, step, this->a_of(stage), full_[stage]);
  }
  /// Comes first, so the stage's barrier also waits for A.
  DEVICE void load_b(u32 stage, int step, bool wanted, Portion portion) const {
    if (portion.number != 0 || !wanted || !is_producer()) return;
    full_[stage].arrive_and_expect(this->kStageBytes);
    b_.load(sizes_, corner_, step, 0, this->b_of(stage), full_[stage]);
  }
  DEVICE void prefetch_b(StepRange steps) const {
    if (!C::kPrefetchesB || corner_.row != 0 || !is_producer()) return;
    for (int step = steps.first; step < steps.end; ++step) b_.prefetch(sizes_, corner_, step);
  }
  DEVICE void commit() const {}
  DEVICE void wait(u32 stage) {
    full_[stage].wait(parity_);
    parity_ ^= stage == C::kStages - 1;
  }

 private:
  static_assert(C::kBIsKMajor && GemmStages<C>::kStageBytes % (8 * C::kRowBytes) == 0,
                "stages are aligned to the swizzle");

  static DEVICE bool is_producer() { return Team<C>::thread() == 0; }

  const GemmSizes& sizes_;
  const A& a_;
  const B& b_;
  const Barrier full_;
  TileCorner corner_;
  typename A::Cursor cursor_;
  u32 parity_ = 0;
};

template <class C, class A, class B>
DEVICE TmaLoader<C, A, B> tma_loader(const GemmSizes& sizes, const A& a, const B& b) {
  return {sizes, a, b};
}
