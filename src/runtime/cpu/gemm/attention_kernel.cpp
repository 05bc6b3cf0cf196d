// A thread packs the keys and values of a head once, and takes a few queries at a time through both GEMMs,
// so that their scores never leave its cache.
#include <cmath>

#include "runtime/cpu/gemm/attention_split.h"
#include "runtime/cpu/gemm/bands.h"
#include "runtime/cpu/gemm/scores.h"
#include "runtime/cpu/loading.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/sizes.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

using Sizes = AttentionSizes<int64_t>;

constexpr int64_t kQueriesAtOnce = 4 * kBandRows;

struct Memory {
  Memory(Scratch& scratch, const Sizes& sizes)
      : score_stride(round_up(sizes.keys, 2 * kPanelWidth) + 3 * kPanelWidth),
        keys(scratch.take<float>(packed_size({sizes.size_k, sizes.keys}))),
        values(scratch.take<float>(packed_size({sizes.keys, sizes.value_depth}))),
        scores(scratch.take<float>(kQueriesAtOnce * score_stride)) {}

  int64_t score_stride;
  float* keys;
  float* values;
  float* scores;
};

class Worker {
 public:
  Worker(const AttentionSoftmax& softmax, MicroKernel multiply, const Sizes& sizes, const Call& call,
         Scratch scratch)
      : softmax_(softmax),
        masks_(softmax.masks),
        multiply_(multiply),
        sizes_(sizes),
        call_(call),
        memory_(scratch, sizes),
        reader_(masks_, call, scratch) {}

  void attend(int64_t head, int64_t first, int64_t count) {
    if (head != head_) pack(head);
    const KeyRange keys =
        masks_.has_spans() ? keys_in_spans(first, count) : KeyRange{0, keys_that_count(first, count)};
    multiply_matrices(multiply_, {row_of(0, sizes_.q, first), sizes_.q.strides[2]}, keys_.from(0, keys.first),
                      nullptr, sizes_.size_k, {count, round_up(keys.count(), kPanelWidth)}, memory_.scores,
                      memory_.score_stride);
    std::array<float, kQueriesAtOnce> factors{};
    for (int64_t i = 0; i < count; ++i) {
      prefetch_next_head(first + i);
      factors[i] = weigh(memory_.scores + i * memory_.score_stride, keys, first + i);
    }
    float* result = row_of(3, sizes_.result, first);
    multiply_matrices(multiply_, {memory_.scores, memory_.score_stride}, values_.from(keys.first, 0), nullptr,
                      keys.count(), {count, sizes_.value_depth}, result, sizes_.result.strides[2]);
    for (int64_t i = 0; i < count; ++i, result += sizes_.result.strides[2]) {
      for (float& element : std::span(result, sizes_.value_depth)) element *= factors[i];
    }
  }

 private:
  float* row_of(int buffer, const Strided<int64_t>& array, int64_t row) const {
    const int64_t sharers = buffer == 1 ? softmax_.k_sharers : buffer == 2 ? softmax_.v_sharers : 1;
    return matrix_at<float>(call_.buffers[buffer], array, batch_, head_in_batch_ / sharers) +
           row * array.strides[2];
  }

  // A head's rows lie far apart, where the processor would not look ahead by itself.
  void prefetch_next_head(int64_t query) const {
    constexpr int64_t kMostElements = 32768;
    if (query >= sizes_.keys || head_in_batch_ + 1 == sizes_.heads ||
        sizes_.keys * sizes_.size_k > kMostElements)
      return;
    const auto prefetch = [&](int buffer, const Strided<int64_t>& array, int64_t count) {
      const float* start = row_of(buffer, array, query) + array.strides[1];
      for (int64_t i = 0; i < count; i += kPanelWidth) __builtin_prefetch(start + i, 0, 2);
    };
    prefetch(0, sizes_.q, sizes_.size_k);
    prefetch(1, sizes_.k, sizes_.size_k);
    prefetch(2, sizes_.v, sizes_.value_depth);
  }

  void pack(int64_t head) {
    const auto is_shared = [&](int64_t sharers) { return head_ >= 0 && head / sharers == head_ / sharers; };
    const bool is_packed = is_shared(softmax_.k_sharers) && is_shared(softmax_.v_sharers);
    head_ = head;
    batch_ = head / sizes_.heads;
    head_in_batch_ = head % sizes_.heads;
    if (is_packed) return;
    key_magnitude_.reset();
    keys_ = pack_panels(memory_.keys, row_of(1, sizes_.k, 0), {1, sizes_.k.strides[2]},
                        {sizes_.size_k, sizes_.keys});
    values_ = pack_panels(memory_.values, row_of(2, sizes_.v, 0), {sizes_.v.strides[2], 1},
                          {sizes_.keys, sizes_.value_depth});
  }

  AttentionMasks::Query query_at(int64_t row) const { return {batch_, head_in_batch_, row}; }

  // They start with a whole panel.
  KeyRange keys_in_spans(int64_t first, int64_t count) const {
    KeyRange all{sizes_.keys, 0};
    for (int64_t query = first; query < first + count; ++query) {
      const KeyRange own = keys_of(reader_.span_of(query_at(query)), sizes_.keys);
      if (own.count() > 0) all = {std::min(all.first, own.first), std::max(all.end, own.end)};
    }
    return all.count() > 0 ? KeyRange{all.first / kPanelWidth * kPanelWidth, all.end} : KeyRange{0, 0};
  }

  // The largest element of the keys, or infinity if a key or a value is not finite.
  float key_magnitude() {
    if (!key_magnitude_) {
      const float values = largest_magnitude(values_.data, packed_size({sizes_.keys, sizes_.value_depth}));
      key_magnitude_ = std::isinf(values)
                           ? values
                           : largest_magnitude(keys_.data, packed_size({sizes_.size_k, sizes_.keys}));
    }
    return *key_magnitude_;
  }

  // A causal or padding mask puts the last keys so far below the first that their weights are exactly 0,
  // whatever their scores. Those that are so for all of these queries need not be computed.
  int64_t keys_that_count(int64_t first, int64_t count) {
    constexpr float kVanishes = 128;
    if (!masks_.has_stored_rows(sizes_) || softmax_.soft_cap != 0 || sizes_.keys == 0) return sizes_.keys;
    int64_t keys = 0;
    for (int64_t query = first + count - 1; query >= first; --query) {
      const float* bias = reader_.bias_of(query_at(query), 0, sizes_.keys);
      if (!(bias[sizes_.keys - 1] < bias[0] - kVanishes)) return sizes_.keys;
      const float largest_score = std::abs(softmax_.scale) * static_cast<float>(sizes_.size_k) *
                                  key_magnitude() *
                                  largest_magnitude(row_of(0, sizes_.q, query), sizes_.size_k);
      // Two scores may move towards each other, and rounding may double each move.
      keys += count_without_tail(bias + keys, sizes_.keys - keys, bias[0] - kVanishes - 4 * largest_score);
    }
    return keys;
  }

  // Turns one query's scores into weights, and gives the factor that makes them sum to 1.
  float weigh(float* scores, const KeyRange& keys, int64_t query) {
    if (sizes_.keys == 0) return 0;
    const KeyRange own = masks_.has_spans() ? keys_of(reader_.span_of(query_at(query)), sizes_.keys) : keys;
    const float sum =
        own.count() > 0 ? softmax_.exponentiate(scores, keys, own, query_at(query), reader_).sum : NAN;
    if (!std::isnan(sum) || !softmax_.zero_if_masked) return 1 / sum;
    std::fill_n(scores, keys.count(), 0.0F);
    return 0;
  }

  const AttentionSoftmax& softmax_;
  const AttentionMasks& masks_;
  MicroKernel multiply_;
  const Sizes& sizes_;
  const Call& call_;
  Memory memory_;
  AttentionMasks::Reader reader_;
  int64_t head_ = -1;
  int64_t batch_ = 0;
  int64_t head_in_batch_ = 0;
  Panels keys_, values_;
  std::optional<float> key_magnitude_;
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const format::Attention& attention, const Signature& signature)
      : softmax_(attention, signature), multiply_(find_micro_kernel()) {}

  size_t scratch_bytes(std::span<const int64_t> parameters, const ThreadPool& pool) const override {
    const Sizes sizes = read_sizes<AttentionSizes>(parameters);
    const SplitAttention split(softmax_, sizes);
    return split.suits() ? split.scratch_bytes(pool.threads()) : pool.threads() * bytes_each(sizes);
  }

  std::optional<int> run(const Call& call) const override {
    const Sizes sizes = read_sizes<AttentionSizes>(call.parameters);
    if (const SplitAttention split(softmax_, sizes); split.suits()) {
      split.run(call);
      return std::nullopt;
    }
    const int64_t blocks = ceil_div(sizes.queries, kQueriesAtOnce);
    call.pool->run(sizes.batches * sizes.heads * blocks, [&](Tasks& tasks) {
      Worker worker(softmax_, multiply_, sizes, call,
                    Scratch(call.scratch).share(tasks.thread(), bytes_each(sizes)));
      while (const auto task = tasks.next()) {
        const int64_t first = *task % blocks * kQueriesAtOnce;
        worker.attend(*task / blocks, first, std::min(kQueriesAtOnce, sizes.queries - first));
      }
    });
    return std::nullopt;
  }

 private:
  size_t bytes_each(const Sizes& sizes) const {
    return measure<Memory>(sizes) + softmax_.masks.scratch_bytes(sizes.keys);
  }

  AttentionSoftmax softmax_;
  MicroKernel multiply_;
};

}  // namespace

LoadedKernel load(const format::Attention& attention, const Signature& signature) {
  signature.expect_at_least(attention.biased() ? 5 : 4, kParameterCount<AttentionSizes>);
  expect(attention.k_sharers() > 0 && attention.v_sharers() > 0, "no head has keys");
  return std::make_unique<AttentionKernel>(attention, signature);
}

}  // namespace castiron::cpu
