// Flash attention on wgmma (sm_90): softmax(Q Kᵀ) V with no stored scores.
//
// A producer warp loads queries, keys and values by TMA, each through a ring of its own, and runs ahead into
// the block's next tile of queries. Each of kWarpgroups consumer warpgroups keeps 64 queries and their
// output. A matrix lies in shared memory as slabs of the 128 bytes that the swizzle
// spans, and TMA pads the last slab with zeros.
//
// The softmax overlaps the MMAs in two ways. A warpgroup issues P V of one tile of keys behind Q Kᵀ of the
// next, and computes that next softmax while P V runs. And with kTakesTurns the warpgroups issue in turn, so
// that one's MMAs run during the others' softmax. With kChainsTiles the first of these goes on across tiles
// of queries, which pays where each has few keys.
//
// In FP8, wgmma reads V only along its keys. So three more warps transpose each tile of it into a further
// ring.
//
// Config::score() and Config::mix() are the generated wgmma calls for Q Kᵀ, and for P V with P in registers.
// kKeySharers and kValueSharers heads of queries share one head of keys, and of values.
#pragma once

#include "hopper.cuh"
#include "mma_sync.cuh"
#include "softmax.cuh"

template <class C>
class WgmmaAttention {
 public:
  DEVICE explicit WgmmaAttention(const AttentionProblem& problem) : problem_(problem) {
    extern __shared__ char memory[];
    queries_ = (shared_address(memory) + 1023) & ~1023U;
    keys_ = queries_ + C::kQueryStages * kQueryBytes;
    values_ = keys_ + C::kStages * kKeyBytes;
    loaded_values_ = values_ + (kTransposes ? C::kStages * kValueBytes : 0);
    query_ring_.full = {loaded_values_ + C::kStages * kLoadedValueBytes};
    key_ring_.full = query_ring_.full[2 * C::kQueryStages];
    value_ring_.full = key_ring_.full[2 * C::kStages];
    loaded_ring_.full = value_ring_.full[kTransposes ? 2 * C::kStages : 0];
    key_tiles_ = static_cast<KeyTiles*>(__cvta_shared_to_generic(loaded_ring_.full[2 * C::kStages].address));
  }

  template <class Bias, class R>
  DEVICE void run(const MappedMatrices& q, const MappedMatrices& k, const MappedMatrices& v, const Bias& bias,
                  const Heads<R>& result) {
    if (threadIdx.x == kConsumers) {
      prefetch_tensor_map(q.map);
      prefetch_tensor_map(k.map);
      prefetch_tensor_map(v.map);
      query_ring_.init(4 * C::kWarpgroups);
      key_ring_.init(4 * C::kWarpgroups);
      value_ring_.init(4 * C::kWarpgroups, kTransposes ? kTransposers : 1);
      if constexpr (kTransposes) loaded_ring_.init(kTransposers);
      fence_barrier_init();
    }
    __syncthreads();
    pdl_launch_dependents();
    if (threadIdx.x >= kConsumers) {
      if constexpr (C::kWarpgroups > 1) setmaxnreg_decrease<C::kProducerRegisters>();
      if (threadIdx.x < kConsumers + 32) produce(q, k, v);
      if constexpr (kTransposes) {
        if (threadIdx.x >= kConsumers + 32) transpose_values();
      }
    } else {
      if constexpr (C::kWarpgroups > 1) setmaxnreg_increase<C::kConsumerRegisters>();
      consume(bias, result);
    }
  }

 private:
  static constexpr int kConsumers = 128 * C::kWarpgroups;
  using T = typename C::Element;
  static constexpr bool kTransposes = kSame<T, f8>;
  static constexpr int kTransposers = 3;
  static constexpr int kSlabColumns = 8 * kChunk<T>;
  /// The K of one wgmma.
  static constexpr int kStep = 2 * kChunk<T>;
  static constexpr int kKeySlabs = (C::kKeySize + kSlabColumns - 1) / kSlabColumns;
  static constexpr int kValueSlabs = (C::kValueSize + kSlabColumns - 1) / kSlabColumns;
  static constexpr int kQuerySlabBytes = C::kQueries * 128;
  static constexpr int kSlabBytes = C::kKeys * 128;
  static constexpr int kQueryBytes = kKeySlabs * kQuerySlabBytes;
  static constexpr int kKeyBytes = kKeySlabs * kSlabBytes;
  static constexpr int kLoadedValueBytes = kValueSlabs * kSlabBytes;
  static constexpr int kValueBytes = kTransposes ? C::kValueSize * 128 : kLoadedValueBytes;
  static_assert(!kTransposes || (C::kKeys <= 128 && C::kValueSize <= 128 && C::kValueSize % 16 == 0));
  static_assert(C::kQueries == 64 * C::kWarpgroups && C::kKeys % kStep == 0 && C::kValueSize % 8 == 0 &&
                C::kStages >= 2);

  using Pipeline = PipelineState<C::kStages>;
  using Probabilities = u32[C::kKeys / kStep][4];

  // The whole warp reads the spans, and its first thread loads.
  DEVICE void produce(const MappedMatrices& q, const MappedMatrices& k, const MappedMatrices& v) const {
    PipelineState<C::kQueryStages> query_at;
    Pipeline at;
    if constexpr (!C::kConstantSpans) pdl_wait();
    bool has_waited = !C::kConstantSpans;
    for_each_query_tile<C>(problem_, [&](const QueryTile& tile) {
      const KeyTiles range = key_tiles_of<C>(problem_, tile);
      if (!has_waited) pdl_wait();
      has_waited = true;
      if (threadIdx.x == kConsumers) {
        query_ring_.empty(query_at.stage).wait(query_at.parity ^ 1);
        key_tiles_[query_at.stage] = range;
        const Barrier has_queries = query_ring_.full[query_at.stage];
        has_queries.arrive_and_expect(kQueryBytes);
        UNROLL for (int slab = 0; slab < kKeySlabs; ++slab)
            q.load(queries_ + query_at.stage * kQueryBytes + slab * kQuerySlabBytes, has_queries, tile.batch,
                   tile.head, tile.first, kSlabColumns * slab);
        query_at.advance();
#pragma unroll 1
        for (u32 number = range.first; number < range.end; ++number, at.advance()) {
          const Barrier has_keys = key_ring_.acquire(at, kKeyBytes);
          UNROLL for (int slab = 0; slab < kKeySlabs; ++slab)
              k.load(keys_ + at.stage * kKeyBytes + slab * kSlabBytes, has_keys, tile.batch,
                     u32(tile.head) / C::kKeySharers, number * C::kKeys, kSlabColumns * slab);
          const Barrier has_values = loaded_ring_.acquire(at, kLoadedValueBytes);
          UNROLL for (int slab = 0; slab < kValueSlabs; ++slab) v.load(
              loaded_values_ + at.stage * kLoadedValueBytes + slab * kSlabBytes, has_values, tile.batch,
              u32(tile.head) / C::kValueSharers, number * C::kKeys, tile.first_column + kSlabColumns * slab);
        }
      }
      __syncwarp();
    });
  }

  // A warp moves 32 keys by 16 columns at a time. Each 16 columns become rows in the order even, then odd.
  DEVICE void transpose_values() const {
    constexpr u32 kAcross = C::kValueSize / 16;
    const u32 lane = threadIdx.x % 32;
    Pipeline at;
    if constexpr (!C::kConstantSpans) pdl_wait();
    for_each_query_tile<C>(problem_, [&](const QueryTile& tile) {
      const KeyTiles range = key_tiles_of<C>(problem_, tile);
#pragma unroll 1
      for (u32 number = range.first; number < range.end; ++number, at.advance()) {
        const SwizzledMatrix<128> from{loaded_values_ + at.stage * kLoadedValueBytes};
        const SwizzledMatrix<128> to{values_ + at.stage * kValueBytes};
        loaded_ring_.wait(at);
        value_ring_.empty(at.stage).wait(at.parity ^ 1);
#pragma unroll 2
        for (u32 piece = threadIdx.x / 32 % 4 - 1; piece < C::kKeys / 32 * kAcross; piece += kTransposers) {
          u32 words[4];
          load_bytes_transposed(words, from, piece / kAcross * 32, piece % kAcross);
          stmatrix(to.at(lane / 16 * 8 + lane % 8, lane / 8 % 2, piece % kAcross * 16, piece / kAcross * 2),
                   words);
        }
        fence_async_proxy();
        __syncwarp();
        if (lane == 0) value_ring_.full[at.stage].arrive();
        loaded_ring_.release(at.stage);
      }
    });
  }

  DEVICE void issue_scores(float (&scores)[C::kKeys / 2], u32 queries, u32 stage) const {
    const u64 a = smem_descriptor(queries);
    const u64 b = smem_descriptor(keys_ + stage * kKeyBytes);
    wgmma_fence();
    UNROLL for (int d = 0; d < C::kKeySize / kStep; ++d)
        C::score(scores, a + d / 4 * (kQuerySlabBytes / 16) + d % 4 * 2,
                 b + d / 4 * (kSlabBytes / 16) + d % 4 * 2, d > 0);
    wgmma_commit();
  }

  DEVICE void issue_mix(float (&output)[C::kValueSize / 2], const Probabilities& probabilities,
                        u32 stage) const {
    const u64 b = smem_descriptor(values_ + stage * kValueBytes, kTransposes ? 16 : kSlabBytes);
    wgmma_fence();
    UNROLL for (int j = 0; j < C::kKeys / kStep; ++j)
        C::mix(output, probabilities[j], b + j * (kTransposes ? 2 : 128), true);
    wgmma_commit();
  }

  template <class Bias, class R>
  DEVICE void consume(const Bias& bias, const Heads<R>& result) const {
    using Softmax = OnlineSoftmax<C, Bias>;
    // A shuffle tells the compiler that the value is the same for the whole warp.
    const u32 warpgroup = C::kWarpgroups == 1 ? 0 : __shfl_sync(~0U, threadIdx.x / 128, 0);
    const auto await_turn = [&] {
      if constexpr (C::kTakesTurns) named_barrier_sync<256>(1 + warpgroup);
    };
    const auto pass_turn = [&] {
      if constexpr (C::kTakesTurns)
        named_barrier_arrive<256>(warpgroup + 1 == C::kWarpgroups ? 1 : 2 + warpgroup);
    };
    if (warpgroup + 1 == C::kWarpgroups) pass_turn();
    PipelineState<C::kQueryStages> query_at;
    Pipeline at;
    typename Softmax::Output output = {};
    Probabilities probabilities = {};
    // The last tile of queries, whose last P V may be left to the next.
    bool is_pending = false;
    u32 pending_stage = 0;
    OutputRows<C> pending_rows = {};
    const auto store_pending = [&] {
      wgmma_wait<0>();
      fence_operands(output);
      if (!is_pending) return;
      value_ring_.release(pending_stage);
      pending_rows.store(problem_, output, result);
    };
    pdl_wait();
    for_each_query_tile<C>(problem_, [&](const QueryTile& tile) {
      Softmax softmax(problem_, bias, tile, tile.first + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4);
      const u32 queries = queries_ + query_at.stage * kQueryBytes + warpgroup * 64 * 128;
      // The registers of the output are still free, so the first bias can load beside the queries.
      typename Softmax::Scores first_bias;
      if constexpr (C::kEarlyBias) {
        if (problem_.keys > 0) softmax.evaluate_bias(first_bias, 0);
      }
      query_ring_.wait(query_at);
      const u32 first = C::kHasSpans ? __shfl_sync(~0U, key_tiles_[query_at.stage].first, 0)
                                     : key_tiles_of<C>(problem_, tile).first;
      const u32 end = C::kHasSpans ? __shfl_sync(~0U, key_tiles_[query_at.stage].end, 0)
                                   : key_tiles_of<C>(problem_, tile).end;
      typename Softmax::Scores scores;
      const auto take_scores = [&](u32 number) {
        fence_operands(scores);
        key_ring_.release(at.stage);
        if (number + 1 == end) query_ring_.release(query_at.stage);
      };
      const auto pack = [&] {
        UNROLL for (int j = 0; j < C::kKeys / kStep; ++j) {
          pack_probabilities<T>(probabilities[j], scores, j);
          fence_operands(probabilities[j]);
        }
        fence_operands(output);
      };

      key_ring_.wait(at);
      await_turn();
      issue_scores(scores, queries, at.stage);
      // With no tile pending its result is dropped. A branch around it would serialize the wgmmas.
      if constexpr (C::kChainsTiles) issue_mix(output, probabilities, pending_stage);
      pass_turn();
      wgmma_wait<C::kChainsTiles ? 1 : 0>();
      take_scores(first);
      softmax.template update<C::kEarlyBias>(scores, first * C::kKeys, first_bias);
      if constexpr (C::kChainsTiles) {
        softmax.await_update();
        store_pending();
      }
      UNROLL for (float& value : output) value = 0;
      pack();
#pragma unroll 1
      for (u32 number = first + 1; number < end; ++number) {
        const Pipeline last = at;
        at.advance();
        key_ring_.wait(at);
        value_ring_.wait(last);
        await_turn();
        issue_scores(scores, queries, at.stage);
        issue_mix(output, probabilities, last.stage);
        pass_turn();
        wgmma_wait<1>();
        take_scores(number);
        softmax.update(scores, number * C::kKeys);
        softmax.await_update();
        wgmma_wait<0>();
        fence_operands(output);
        value_ring_.release(last.stage);
        softmax.rescale(output);
        pack();
      }
      value_ring_.wait(at);
      is_pending = true;
      pending_stage = at.stage;
      pending_rows = softmax.rows();
      at.advance();
      query_at.advance();
      if constexpr (!C::kChainsTiles) {
        issue_mix(output, probabilities, pending_stage);
        store_pending();
      }
    });
    if constexpr (C::kChainsTiles) {
      issue_mix(output, probabilities, pending_stage);
      store_pending();
    }
  }

  const AttentionProblem problem_;
  /// Unless kTransposes, the loaded values and their ring are those that are multiplied.
  u32 queries_, keys_, values_, loaded_values_;
  Ring<C::kQueryStages> query_ring_;
  Ring<C::kStages> key_ring_, value_ring_, loaded_ring_;
  /// For each stage of queries.
  KeyTiles* key_tiles_;
};
