// All steps of a recurrent layer in one persistent kernel.
//
// A cluster of kBlocks blocks takes eight sequences. Each of its warps has eight hidden units, and keeps
// their weights as the A fragments of mma.sync: kRegisterChunks in registers, kSharedChunks in shared memory,
// and any others in L2. The hidden state is B. Two gates share an MMA, so a thread ends with all the gates of
// one unit for two sequences, and runs the cell on them. It then sends the new state to every block.
//
// A chunk is 64 bytes of K, which are two MMAs. gemm/recurrence.cpp has the layout.
//
// The generated type Cell has two steps: fetch() makes a step's loads, a step early, and run() does the rest.
#pragma once

#include "fragments.cuh"
#include "hopper.cuh"

template <class C, class Cell>
class Recurrence {
 public:
  DEVICE Recurrence(const Cell& cell, const void* weights, Index steps, Index batch)
      : cell_(cell),
        steps_(steps),
        batch_(batch),
        lane_(threadIdx.x % 32),
        warp_(threadIdx.x / 32),
        first_unit_((blockIdx.x % C::kBlocks * C::kWarps + warp_) * 8),
        first_sequence_(Index(blockIdx.x / C::kBlocks) * 8),
        weights_(static_cast<const uint4*>(weights) + first_unit_ / 8 * C::kChunks * kPerChunk * 32 + lane_) {
  }

  DEVICE void run() {
    extern __shared__ uint4 memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    uint4* const spilt = memory + sizeof(Shared) / 16 + warp_ * C::kSharedChunks * kPerChunk * 32 + lane_;
    const Barrier arrived{shared_address(shared.barriers)};
    pdl_launch_dependents();
    uint4 kept[C::kRegisterChunks * kPerChunk];
    UNROLL for (int i = 0; i < C::kRegisterChunks * kPerChunk; ++i) kept[i] = weights_[32 * i];
    for (int i = 0; i < C::kSharedChunks * kPerChunk; ++i)
      spilt[32 * i] = weights_[32 * (C::kRegisterChunks * kPerChunk + i)];
    // The padding of K must be finite.
    for (int i = threadIdx.x; i < sizeof(shared.hidden) / 16; i += blockDim.x) memory[i] = {};
    if constexpr (C::kBlocks > 1) {
      if (threadIdx.x == 0) {
        arrived[0].init(1);
        arrived[1].init(1);
        fence_barrier_init();
      }
      asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
    } else {
      __syncthreads();
    }
    pdl_wait();

    // The gates, and then the states.
    float values[2][C::kGates + C::kStates];
    typename Cell::Fetched fetched[2];
    UNROLL for (int i = 0; i < 2; ++i) {
      cell_.load_states(sequence(i), unit(), values[i] + C::kGates);
      if (steps_ > 0) fetched[i] = cell_.fetch(0, sequence(i), unit());
    }
#pragma unroll 1
    for (Index step = 0; step < steps_; ++step) {
      const int buffer = step & 1;
      send(shared, buffer, arrived[buffer], values[0][C::kGates], values[1][C::kGates]);
      typename Cell::Fetched next[2];
      UNROLL for (int i = 0; i < 2; ++i) next[i] =
          cell_.fetch(lesser(step + 1, steps_ - 1), sequence(i), unit());
      if constexpr (C::kBlocks > 1) {
        arrived[buffer].wait(step >> 1 & 1);
      } else {
        __syncthreads();
      }
      // Two sums for each pair of gates halve the chain of dependent MMAs.
      float sums[2][kPairs][4] = {};
      const uint4* const hidden =
          reinterpret_cast<const uint4*>(shared.hidden[buffer][lane_ / 4]) + lane_ % 4;
      UNROLL for (int chunk = 0; chunk < C::kRegisterChunks; ++chunk)
          multiply(sums, hidden[4 * chunk], [&](int i) { return kept[chunk * kPerChunk + i]; });
#pragma unroll 2
      for (int chunk = 0; chunk < C::kSharedChunks; ++chunk)
        multiply(sums, hidden[4 * (C::kRegisterChunks + chunk)],
                 [&](int i) { return spilt[32 * (chunk * kPerChunk + i)]; });
#pragma unroll 2
      for (int chunk = C::kRegisterChunks + C::kSharedChunks; chunk < C::kChunks; ++chunk)
        multiply(sums, hidden[4 * chunk], [&](int i) { return weights_[32 * (chunk * kPerChunk + i)]; });
      UNROLL for (int i = 0; i < 2; ++i) {
        UNROLL for (int gate = 0; gate < C::kGates; ++gate) values[i][gate] =
            sums[0][gate / 2][gate % 2 * 2 + i] + sums[1][gate / 2][gate % 2 * 2 + i];
        cell_.run(step, sequence(i), unit(), exists(i), fetched[i], values[i]);
        fetched[i] = next[i];
      }
    }
    UNROLL for (int i = 0; i < 2; ++i) {
      if (exists(i)) cell_.store_states(sequence(i), unit(), values[i] + C::kGates);
    }
  }

 private:
  using T = typename C::Element;
  static constexpr int kPairs = (C::kGates + 1) / 2;
  static constexpr int kPerChunk = 2 * kPairs;
  // An odd multiple of 64 bytes, so that the two rows which eight lanes read fall in different banks.
  static constexpr int kPitch = (C::kChunks | 1) * 64 / sizeof(T);

  struct alignas(16) Shared {
    /// The state before an even step, and before an odd one. No block can be two steps ahead of another.
    T hidden[2][8][kPitch];
    T outbox[C::kWarps][8][8];
    u64 barriers[2];
  };

  // Threads beyond the units or the batch repeat the last of them, and store nothing.
  DEVICE Index unit() const { return lesser(first_unit_ + lane_ / 4, C::kUnits - 1); }
  DEVICE Index sequence(int i) const { return lesser(first_sequence_ + lane_ % 4 * 2 + i, batch_ - 1); }
  DEVICE bool has_unit() const { return first_unit_ + lane_ / 4 < C::kUnits; }
  DEVICE bool exists(int i) const { return has_unit() && first_sequence_ + lane_ % 4 * 2 + i < batch_; }

  DEVICE void send(Shared& shared, int buffer, Barrier arrived, float first, float second) const {
    UNROLL for (int i = 0; i < 2; ++i) {
      const int row = lane_ % 4 * 2 + i;
      T* const to = C::kBlocks > 1 ? shared.outbox[warp_][row] : shared.hidden[buffer][row] + first_unit_;
      to[lane_ / 4] = T(has_unit() ? (i == 0 ? first : second) : 0.0F);
    }
    if constexpr (C::kBlocks > 1) {
      constexpr int kPieces = 8 * 8 / kChunk<T>;
      if (threadIdx.x == 0) arrived.arrive_and_expect(C::kBlocks * C::kWarps * kPieces * 16);
      __syncwarp();
      const int first_element = lane_ % kPieces * kChunk<T>;
      const float4 piece = reinterpret_cast<const float4*>(shared.outbox[warp_])[lane_ % kPieces];
      const u32 to =
          shared_address(shared.hidden[buffer][first_element / 8] + first_unit_ + first_element % 8);
      UNROLL for (int block = 0; block < C::kBlocks; block += 32 / kPieces) {
        const u32 rank = block + lane_ / kPieces;
        if (rank < C::kBlocks)
          store_async(map_to_rank(to, rank), map_to_rank(arrived.address, rank), piece.x, piece.y, piece.z,
                      piece.w);
      }
      __syncwarp();
    }
  }

  template <class Weights>
  static DEVICE void multiply(float (&sums)[2][kPairs][4], uint4 hidden, Weights weights) {
    UNROLL for (int half = 0; half < 2; ++half) {
      const FragmentB<T, C::kSplit> b(half == 0 ? hidden.x : hidden.z, half == 0 ? hidden.y : hidden.w);
      UNROLL for (int pair = 0; pair < kPairs; ++pair) {
        const uint4 words = weights(half * kPairs + pair);
        u32 bits[4] = {words.x, words.y, words.z, words.w};
        // Otherwise the compiler would keep all three parts of every weight from step to step.
        if constexpr (C::kSplit) fence_operands(bits);
        FragmentA<T, C::kSplit> a;
        a.set(bits);
        multiply_add(sums[half][pair], a, b);
      }
    }
  }

  const Cell& cell_;
  const Index steps_, batch_;
  const int lane_, warp_, first_unit_;
  const Index first_sequence_;
  const uint4* const weights_;
};
