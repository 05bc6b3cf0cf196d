// The main loop of the GEMMs and convolutions on mma.sync.
//
// A team of kWarpsM x kWarpsN warps computes a kTileM x kTileN tile, and each warp an equal part of it. The
// operands pass through a ring of kStages stages in shared memory. While one step of K is multiplied, the
// same threads load the step that is kStages - 1 ahead. With kPersistent that may belong to the block's next
// tile, whose loads then hide behind the epilogue. A step consists of k-blocks, each the K of one MMA.
//
// The rest of Config:
// - kTeams: a block has so many teams, each with a ring of its own.
// - kBIsConstant: B may be loaded while the previous kernel runs.
// - kSplit: float32 operands keep their accuracy; see fragments.cuh.
//
// A Loader has kStageBytes, kBlocks (a step's k-blocks) and the functions that MmaPipeline calls. They take a
// stage by its number.
#pragma once

#include "fragments.cuh"

/// Where a thread stands in its team.
template <class C>
struct Team {
  static constexpr int kThreads = 32 * C::kWarpsM * C::kWarpsN;
  static constexpr int kWarpM = C::kTileM / C::kWarpsM;
  static constexpr int kWarpN = C::kTileN / C::kWarpsN;
  static_assert(kWarpM % 16 == 0 && kWarpN % 16 == 0, "a warp takes m16n8 MMAs, two along N at a time");
  static_assert(kWarpN / 4 % C::kRun == 0);

  /// For each 16 rows, as accumulator_place() orders them.
  using Accumulators = typename C::Accumulator[kWarpM / 16][kWarpN / 2];

  static DEVICE u32 number() { return C::kTeams == 1 ? 0 : threadIdx.x / kThreads; }
  static DEVICE u32 thread() { return threadIdx.x % kThreads; }
  /// The corner of the warp's part of the tile.
  static DEVICE u32 warp_row() { return thread() / 32 / C::kWarpsN * kWarpM; }
  static DEVICE u32 warp_column() { return thread() / 32 % C::kWarpsN * kWarpN; }

  /// The start of the team's `bytes` of shared memory.
  static DEVICE u32 memory(u32 bytes) {
    extern __shared__ __align__(1024) char stages[];
    return shared_address(stages) + number() * bytes;
  }

  static DEVICE void sync() {
    if constexpr (kThreads == 32) {
      __syncwarp();
    } else if constexpr (C::kTeams == 1) {
      __syncthreads();
    } else {
      asm volatile("bar.sync %0, %1;" ::"r"(1 + number()), "n"(kThreads) : "memory");
    }
  }
};

/// A warp's fragments of one k-block.
template <class C>
struct KBlock {
  u32 a[Team<C>::kWarpM / 16][4];
  u32 b[Team<C>::kWarpN / 16][4];

  DEVICE void add_to(typename Team<C>::Accumulators& accumulators) const {
    using T = typename C::Element;
    constexpr int kRows = Team<C>::kWarpM / 16;
    FragmentA<T, C::kSplit> rows[kRows];
    UNROLL for (int i = 0; i < kRows; ++i) rows[i].set(a[i]);
    UNROLL for (int j = 0; j < Team<C>::kWarpN / 8; ++j) {
      const FragmentB<T, C::kSplit> columns(b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
      // Back and forth, so that each MMA shares an operand with the one before.
      UNROLL for (int turn = 0; turn < kRows; ++turn) {
        const int i = j % 2 == 0 ? turn : kRows - 1 - turn;
        multiply_add(accumulators[i] + 4 * j, rows[i], columns);
      }
    }
  }
};

/// A thread's copies for a stage are issued in `count` portions, between the MMAs.
struct Portion {
  int number = 0, count = 1;

  DEVICE bool has(int copy, int copies) const { return copy * count / copies == number; }
};

/// The steps [first, end) of K.
struct StepRange {
  int first, end;
};

/// Tiles has first(), next(number), exists(number) and tile(number), which gives what Loader::start() takes.
template <class C, class Loader, class Tiles, class Fragments = KBlock<C>>
class MmaPipeline {
 public:
  static_assert(C::kStages >= 2 && (kHasAmperePtx || C::kStages == 2), "registers hold one stage");

  DEVICE MmaPipeline(const Loader& loader, const Tiles& tiles, StepRange steps)
      : loader_(loader),
        tiles_(tiles),
        steps_(steps),
        loading_tile_(tiles.first()),
        loading_step_(steps.first) {}

  /// Starts the first loads, and calls pdl_wait() in between.
  DEVICE void fill() {
    constexpr bool kEarlyB = C::kBIsConstant && !C::kPersistent;
    loader_.start(tiles_.tile(loading_tile_), steps_.first);
    if constexpr (kEarlyB) {
#pragma unroll 1
      for (int stage = 0; stage < C::kStages - 1; ++stage)
        loader_.load_b(stage, steps_.first + stage, steps_.first + stage < steps_.end, {});
      loader_.prefetch_b({steps_.first + C::kStages - 1, steps_.end});
    }
    pdl_wait();
#pragma unroll 1
    for (int stage = 0; stage < C::kStages - 1; ++stage) {
      if constexpr (!kEarlyB) loader_.load_b(stage, loading_step_, has_more(), {});
      loader_.load_a(stage, loading_step_, has_more(), {});
      end_loads();
    }
  }

  /// Adds the next tile's products. The MMAs lag one k-block behind ldmatrix, so the tensor cores have work
  /// while a warp waits for fragments, and across the barrier.
  DEVICE void multiply(typename Team<C>::Accumulators& accumulators) {
    // With two stages the next step needs the loads, so they cannot be put off.
    constexpr int kPortions = C::kStages == 2 ? 1 : Loader::kBlocks;
    Fragments pending = {};
    // If the compiler knew this, it would give the first step a copy of the loop's body.
    int first_step = steps_.first;
    asm("" : "+r"(first_step));
#pragma unroll 1
    for (int step = steps_.first; step < steps_.end; ++step) {
      // Once this step's stage has landed for all threads, all have also read the one before it, which is
      // refilled.
      loader_.wait(reading_stage_);
      Team<C>::sync();
      UNROLL for (int block = 0; block < Loader::kBlocks; ++block) {
        Fragments next;
        loader_.read(next, reading_stage_, block);
        if (block < kPortions) {
          loader_.load_b(loading_stage_, loading_step_, has_more(), {block, kPortions});
          loader_.load_a(loading_stage_, loading_step_, has_more(), {block, kPortions});
        }
        if (block > 0 || step > first_step) pending.add_to(accumulators);
        pending = next;
      }
      end_loads();
      advance(reading_stage_);
    }
    if (steps_.first < steps_.end) pending.add_to(accumulators);
  }

 private:
  static DEVICE void advance(u32& stage) { stage = stage + 1 == C::kStages ? 0 : stage + 1; }
  DEVICE bool has_more() const { return loading_step_ < steps_.end; }

  // Every step commits a group of copies, even an empty one, so the count of pending groups stays right.
  DEVICE void end_loads() {
    loader_.commit();
    advance(loading_stage_);
    if (++loading_step_ == steps_.end && C::kPersistent &&
        tiles_.exists(loading_tile_ = tiles_.next(loading_tile_))) {
      loading_step_ = steps_.first;
      loader_.start(tiles_.tile(loading_tile_), steps_.first);
    }
  }

  Loader loader_;
  const Tiles& tiles_;
  const StepRange steps_;
  u32 loading_tile_;
  int loading_step_;
  u32 loading_stage_ = 0, reading_stage_ = 0;
};
