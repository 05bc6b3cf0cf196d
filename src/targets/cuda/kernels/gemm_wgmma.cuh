// GEMM and implicit-GEMM convolution with constant weights, on sm_90.
//
// One thread feeds a ring of stages through the TMA, and one or two warpgroups multiply. The weights
// are stored as [step][column][kDepth], already swizzled, so a stage of them is one linear copy. In Config:
// - A step is kDepth elements, which are kRowBytes.
// - Each of kGroups warpgroups holds kRowBlocks blocks of 64 rows by kColumns.
// - With kPingPong, two warpgroups take turns on separate tiles, so that one's epilogue hides behind the
//   other's GEMMs.
// - A cluster of kSplit blocks splits the depth; each then finishes a share of the rows.
// - With kPair, two blocks with neighbouring rows each load half of the weights for both.
// - Weights are permuted so that a thread's accumulators are runs of kRun columns.
#pragma once

#include "epilogue.cuh"
#include "hopper.cuh"

struct GemmSizes {
  int rows, columns, stored_columns, steps;
};

struct WindowSizes {
  int output_height, output_width, stride_y, stride_x, pad_y, pad_x, dilation_y, dilation_x, kernel_width,
      channel_steps;
  /// In a grouped convolution, each run of `block_columns` reads its own run of `block_channels`.
  int block_columns, block_channels;
};

template <class C>
class WgmmaGemm {
 public:
  DEVICE WgmmaGemm(const GemmSizes& sizes) : sizes_(sizes) {
    extern __shared__ char memory[];
    stages_ = (shared_address(memory) + 1023) & ~1023U;
    partials_ = stages_ + C::kStages * kStageBytes;
    full_ = {partials_ + kPartialBytes};
    empty_ = full_[C::kStages];
    turn_ = empty_[C::kStages];
    summed_ = turn_[2];
    rank_ = blockIdx.x % kCluster;
    row_tiles_ = (u32(sizes.rows) + kPairRows - 1) / kPairRows;
    column_tiles_ = (u32(sizes.columns) + C::kColumns - 1) / C::kColumns;
    first_step_ = C::kSplit > 1 ? rank_ * u32(sizes.steps) / C::kSplit : 0;
    steps_ = C::kSplit > 1 ? (rank_ + 1) * u32(sizes.steps) / C::kSplit - first_step_ : sizes.steps;
  }

  template <class E>
  DEVICE void run(const TensorMap& a, const void* weights, const WindowSizes& window, const E& epilogue) {
    if (threadIdx.x == kConsumers) set_up(a);
    __syncthreads();
    if constexpr (kCluster > 1) sync_cluster();
    let_next_kernel_start();
    if (threadIdx.x >= kConsumers) {
      if constexpr (C::kMovesRegisters) give_up_registers<40>();
      if (threadIdx.x == kConsumers) produce(a, static_cast<const char*>(weights), window);
    } else {
      if constexpr (C::kMovesRegisters) take_registers<232>();
      consume(epilogue);
    }
  }

 private:
  static constexpr int kConsumers = 128 * C::kGroups;
  static constexpr int kGroupsOnTile = C::kPingPong ? 1 : C::kGroups;
  static constexpr int kTileRows = 64 * C::kRowBlocks * kGroupsOnTile;
  static constexpr int kPairRows = kTileRows * (C::kPair ? 2 : 1);
  static constexpr int kCluster = C::kPair ? 2 : C::kSplit;
  static constexpr int kABytes = kTileRows * C::kRowBytes;
  static constexpr int kBBytes = C::kColumns * C::kRowBytes;
  static constexpr int kStageBytes = kABytes + kBBytes;
  // For a split, a tile is eight strips: the upper or lower eight rows of a warp.
  static constexpr int kStripBytes = 8 * C::kColumns * 4;
  static constexpr int kPartialBytes = (C::kSplit - 1) * (8 / C::kSplit) * kStripBytes;

  using Sum = typename C::Sum;
  using Accumulators = Sum[C::kRowBlocks][C::kColumns / 2];
  using Layout = Fragment<2 * C::kRowBlocks, 2, 8, 64, C::kColumns / 4, C::kRun, 4 * C::kRun>;

  struct Tile {
    int row, column;
  };

  DEVICE u32 first_tile() const { return blockIdx.x / kCluster; }
  DEVICE u32 tile_step() const { return gridDim.x / kCluster; }
  DEVICE bool exists(u32 tile) const { return tile < row_tiles_ * column_tiles_; }

  DEVICE Tile locate(u32 tile) const {
    const u32 row = C::kColumnsFirst ? tile / column_tiles_ : tile % row_tiles_;
    const u32 column = C::kColumnsFirst ? tile % column_tiles_ : tile / row_tiles_;
    return {int(row * kPairRows + (C::kPair ? rank_ * kTileRows : 0)), int(column * C::kColumns)};
  }

  DEVICE void set_up(const TensorMap& a) const {
    prefetch_map(a);
    for (int stage = 0; stage < C::kStages; ++stage) {
      full_[stage].init(1);
      empty_[stage].init(4 * kGroupsOnTile * (C::kPair ? 2 : 1));
    }
    if constexpr (C::kPingPong) {
      turn_[0].init(4);
      turn_[1].init(4);
    }
    if constexpr (C::kSplit > 1) {
      summed_.init(1);
      summed_.expect(kPartialBytes);
    }
    publish_barriers();
  }

  // The last tile of a step may read on into the next, or into the padding behind the weights. Those columns
  // are not stored.
  DEVICE const char* weights_of(const char* weights, Tile tile, u32 step) const {
    return weights + (u64(first_step_ + step) * sizes_.stored_columns + tile.column) * C::kRowBytes;
  }

  DEVICE void load_weights(const char* from, u32 stage) const {
    const u32 to = stages_ + stage * kStageBytes + kABytes;
    full_[stage].expect(kStageBytes);
    if constexpr (C::kPair) {
      load_bytes_to_pair(to + rank_ * (kBBytes / 2), from + rank_ * (kBBytes / 2), kBBytes / 2, full_[stage]);
    } else {
      load_bytes(to, from, kBBytes, full_[stage]);
    }
  }

  // Walks the depth: channels fastest, then the taps of the filter.
  struct Unfolding {
    int first_channel, x, y, n, channel, tap_x, tap_y;

    DEVICE Unfolding(const WindowSizes& w, u32 row, u32 column, u32 step)
        : first_channel(C::kGrouped ? column / w.block_columns * w.block_channels : 0),
          x(int(row % w.output_width) * w.stride_x - w.pad_x),
          y(int(row / w.output_width % w.output_height) * w.stride_y - w.pad_y),
          n(row / w.output_width / w.output_height),
          channel(step % w.channel_steps),
          tap_x(step / w.channel_steps % w.kernel_width),
          tap_y(step / w.channel_steps / w.kernel_width) {}

    DEVICE void load_next(const WindowSizes& w, u32 to, const TensorMap& a, Barrier full) {
      load_windows(to, a, full, first_channel + channel * C::kDepth, x, y, n, tap_x * w.dilation_x,
                   tap_y * w.dilation_y);
      if (++channel < w.channel_steps) return;
      channel = 0;
      if (++tap_x < w.kernel_width) return;
      tap_x = 0;
      ++tap_y;
    }
  };

  DEVICE void produce(const TensorMap& a, const char* weights, const WindowSizes& window) const {
    // Weights are constants, so they load while the previous kernel still runs: into the stages, and then
    // into L2.
    const Tile first = locate(first_tile());
    u32 loaded = lesser<u32>(steps_, C::kStages);
    for (u32 step = 0; step < loaded; ++step) load_weights(weights_of(weights, first, step), step);
    if (first.row == 0) {
      for (u32 step = loaded; step < steps_; ++step)
        prefetch_bytes(weights_of(weights, first, step), kBBytes);
    }
    Ring<C::kStages> ring;
    for (u32 number = first_tile(); exists(number); number += tile_step(), loaded = 0) {
      const Tile tile = locate(number);
      Unfolding unfolding(window, tile.row, tile.column, first_step_);
      if (loaded != 0) wait_for_inputs();
      for (u32 step = 0; step < steps_; ++step, ring.advance()) {
        if (step >= loaded) {
          empty_[ring.stage].wait(ring.parity ^ 1);
          load_weights(weights_of(weights, tile, step), ring.stage);
        }
        const u32 to = stages_ + ring.stage * kStageBytes;
        if constexpr (C::kUnfolds) {
          unfolding.load_next(window, to, a, full_[ring.stage]);
        } else {
          load_box(to, a, full_[ring.stage], (first_step_ + step) * C::kDepth, tile.row);
        }
      }
      if constexpr (!C::kPersistent) break;
    }
    // The other block's warps arrive at this block's barriers, so it must stay until they all have.
    if constexpr (C::kPair) {
      for (int stage = 0; stage < C::kStages; ++stage, ring.advance())
        empty_[ring.stage].wait(ring.parity ^ 1);
    }
  }

  DEVICE void release(u32 stage) const {
    const u32 lane = threadIdx.x % 32;
    if constexpr (C::kPair) {
      if (lane < 2) arrive_in_block(empty_[stage], lane);
    } else {
      if (lane == 0) empty_[stage].arrive();
    }
  }

  DEVICE void multiply(Accumulators& sums, Ring<C::kStages>& ring, u32 group) const {
    const u32 own_rows = C::kPingPong ? 0 : group * C::kRowBlocks * 64 * C::kRowBytes;
    u32 previous = 0;
    __builtin_assume(steps_ > 0);
#pragma unroll 1
    for (u32 step = 0; step < steps_; ++step, ring.advance()) {
      const u64 a = swizzled_rows<C::kRowBytes>(stages_ + ring.stage * kStageBytes + own_rows);
      const u64 b = swizzled_rows<C::kRowBytes>(stages_ + ring.stage * kStageBytes + kABytes);
      full_[ring.stage].wait(ring.parity);
      begin_products();
      UNROLL for (int k = 0; k < C::kRowBytes / 32; ++k) {
        UNROLL for (int block = 0; block < C::kRowBlocks; ++block)
            C::multiply(sums[block], a + block * 4 * C::kRowBytes + 2 * k, b + 2 * k, k > 0 || step > 0);
      }
      commit_products();
      wait_for_products<1>();
      if (step > 0) release(previous);
      previous = ring.stage;
    }
    if (C::kPingPong && threadIdx.x % 32 == 0) turn_[group ^ 1].arrive();
    wait_for_products<0>();
    UNROLL for (int block = 0; block < C::kRowBlocks; ++block) pin(sums[block]);
    if constexpr (C::kPersistent) release(previous);
  }

  DEVICE u32 strip(int half) const { return threadIdx.x / 32 + 4 * half; }
  DEVICE bool owns(int half) const { return strip(half) % C::kSplit == rank_; }

  // Sends each strip to the block that finishes it, which adds the shares in the order of their senders.
  DEVICE void exchange(Sum (&sums)[C::kColumns / 2]) const {
    const auto place = [&](int half, u32 sender) {
      return partials_ + (sender * (8 / C::kSplit) + strip(half) / C::kSplit) * kStripBytes +
             threadIdx.x % 32 * 16;
    };
    UNROLL for (int half = 0; half < 2; ++half) {
      if (owns(half)) continue;
      const u32 owner = strip(half) % C::kSplit;
      const u32 to = in_block(place(half, rank_ - (rank_ > owner)), owner);
      const u32 barrier = in_block(summed_.address, owner);
      UNROLL for (int j = 0; j < C::kColumns / 16; ++j) {
        const Sum* four = sums + 8 * j + 2 * half;
        send(to + j * 512, barrier, four[0], four[1], four[4], four[5]);
      }
    }
    UNROLL for (int half = 0; half < 2; ++half) {
      if (!owns(half)) continue;
      summed_.wait(0);
      UNROLL for (int sender = 0; sender < C::kSplit - 1; ++sender) {
        UNROLL for (int j = 0; j < C::kColumns / 16; ++j) {
          const Pack<Sum, 4> share =
              load_pack<4>(static_cast<const Sum*>(__cvta_shared_to_generic(place(half, sender) + j * 512)));
          Sum* four = sums + 8 * j + 2 * half;
          four[0] += share[0];
          four[1] += share[1];
          four[4] += share[2];
          four[5] += share[3];
        }
      }
    }
  }

  template <class E>
  DEVICE void consume(const E& epilogue) const {
    // A broadcast tells the compiler that the value is the same for the whole warp.
    const u32 group = C::kGroups == 1 ? 0 : __shfl_sync(~0U, threadIdx.x / 128, 0);
    const u32 lane = threadIdx.x % 32;
    const int own_row =
        (C::kPingPong ? 0 : group * C::kRowBlocks * 64) + threadIdx.x / 32 % 4 * 16 + lane / 4;
    const u32 owned = C::kSplit > 1 ? u32(owns(0)) | u32(owns(1)) << 1 : ~0U;
    Ring<C::kStages> ring;
    if (C::kPingPong && group == 1) ring.skip(steps_);
    u32 round = 0;
    for (u32 number = first_tile() + (C::kPingPong ? group * tile_step() : 0); exists(number);
         number += tile_step() * (C::kPingPong ? 2 : 1), ++round) {
      const Tile tile = locate(number);
      TileEpilogue<C, Layout, E> finisher(epilogue, 0, tile.row + own_row, tile.column + lane % 4 * C::kRun,
                                          sizes_.rows, sizes_.columns, owned);
      finisher.prefetch_constants();
      if (round == 0) wait_for_inputs();
      finisher.prefetch_inputs();
      // Without turns, a group could take a stage's phase of two rounds ago for its own.
      if constexpr (C::kPingPong) turn_[group].wait((round & 1) ^ group ^ 1);
      Accumulators sums;
      multiply(sums, ring, group);
      if constexpr (C::kPingPong) ring.skip(steps_);
      if constexpr (C::kSplit > 1) exchange(sums[0]);
      finisher.finish([&](int i, int j) { return sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2]; });
      if constexpr (!C::kPersistent) break;
    }
  }

  const GemmSizes sizes_;
  u32 stages_, partials_;
  Barrier full_, empty_, turn_, summed_;
  u32 rank_, row_tiles_, column_tiles_, first_step_, steps_;
};
