// A thread packs the keys and values of a head once, and takes a few queries at a time through both GEMMs,
// so that their scores never leave its cache.
#include <cmath>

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

struct Settings {
  float scale, fill_limit;
  bool zero_if_masked, biased;
  MicroKernel multiply;
};

struct Memory {
  Memory(Scratch& scratch, const Sizes& sizes)
      : score_stride(round_up(sizes.keys, 2 * kPanelWidth) + kPanelWidth),
        keys(scratch.take<float>(packed_size({sizes.size_k, sizes.keys}))),
        values(scratch.take<float>(packed_size({sizes.keys, sizes.value_depth}))),
        scores(scratch.take<float>(kQueriesAtOnce * score_stride)),
        bias(scratch.take<float>(sizes.keys)) {}

  int64_t score_stride;
  float* keys;
  float* values;
  float* scores;
  float* bias;
};

class Worker {
 public:
  Worker(const Settings& settings, const Sizes& sizes, const Call& call, Scratch scratch)
      : settings_(settings), sizes_(sizes), call_(call), memory_(scratch, sizes) {}

  void attend(int64_t head, int64_t first, int64_t count) {
    if (head != head_) pack(head);
    const int64_t keys = keys_that_count(first, count);
    multiply_matrices(settings_.multiply, {row_of(0, sizes_.q, first), sizes_.q.strides[2]}, keys_, nullptr,
                      sizes_.size_k, {count, round_up(keys, kPanelWidth)}, memory_.scores,
                      memory_.score_stride);
    std::array<float, kQueriesAtOnce> factors{};
    for (int64_t i = 0; i < count; ++i) {
      prefetch_next_head(first + i);
      factors[i] = weigh(memory_.scores + i * memory_.score_stride, keys, first + i);
    }
    float* result = row_of(3, sizes_.result, first);
    multiply_matrices(settings_.multiply, {memory_.scores, memory_.score_stride}, values_, nullptr, keys,
                      {count, sizes_.value_depth}, result, sizes_.result.strides[2]);
    for (int64_t i = 0; i < count; ++i, result += sizes_.result.strides[2]) {
      for (float& element : std::span(result, sizes_.value_depth)) element *= factors[i];
    }
  }

 private:
  float* row_of(int buffer, const Strided<int64_t>& array, int64_t row) const {
    return matrix_at<float>(call_.buffers[buffer], array, batch_, head_in_batch_) + row * array.strides[2];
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
    head_ = head;
    batch_ = head / sizes_.heads;
    head_in_batch_ = head % sizes_.heads;
    key_magnitude_.reset();
    keys_ = pack_panels(memory_.keys, row_of(1, sizes_.k, 0), {1, sizes_.k.strides[2]},
                        {sizes_.size_k, sizes_.keys});
    values_ = pack_panels(memory_.values, row_of(2, sizes_.v, 0), {sizes_.v.strides[2], 1},
                          {sizes_.keys, sizes_.value_depth});
  }

  const float* bias_of(int64_t query) const {
    if (!settings_.biased) return nullptr;
    const float* bias = row_of(4, sizes_.bias, query);
    if (sizes_.bias.strides[3] == 1) return bias;
    copy_matrix(memory_.bias, {}, bias, {0, sizes_.bias.strides[3]}, {1, sizes_.keys}, sizeof(float));
    return memory_.bias;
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
    if (!settings_.biased || sizes_.bias.strides[3] != 1 || sizes_.keys == 0) return sizes_.keys;
    int64_t keys = 0;
    for (int64_t query = first + count - 1; query >= first; --query) {
      const float* bias = bias_of(query);
      if (!(bias[sizes_.keys - 1] < bias[0] - kVanishes)) return sizes_.keys;
      const float largest_score = std::abs(settings_.scale) * static_cast<float>(sizes_.size_k) *
                                  key_magnitude() *
                                  largest_magnitude(row_of(0, sizes_.q, query), sizes_.size_k);
      // Two scores may move towards each other, and rounding may double each move.
      keys += count_without_tail(bias + keys, sizes_.keys - keys, bias[0] - kVanishes - 4 * largest_score);
    }
    return keys;
  }

  // Turns one query's scores into weights, and gives the factor that makes them sum to 1.
  float weigh(float* scores, int64_t keys, int64_t query) const {
    if (keys == 0) return 0;
    const float sum =
        exponentiate_scores(scores, keys, {settings_.scale, bias_of(query), settings_.fill_limit});
    if (!std::isnan(sum) || !settings_.zero_if_masked) return 1 / sum;
    std::fill_n(scores, keys, 0.0F);
    return 0;
  }

  const Settings& settings_;
  const Sizes& sizes_;
  const Call& call_;
  Memory memory_;
  int64_t head_ = -1;
  int64_t batch_ = 0;
  int64_t head_in_batch_ = 0;
  Panels keys_, values_;
  std::optional<float> key_magnitude_;
};

class AttentionKernel final : public Kernel {
 public:
  explicit AttentionKernel(const format::Attention& attention)
      : settings_{attention.scale(), attention.fill_limit(), attention.zero_if_masked(), attention.biased(),
                  find_micro_kernel()} {}

  size_t scratch_bytes(std::span<const int64_t> parameters, const ThreadPool& pool) const override {
    return pool.threads() * measure<Memory>(read_sizes<AttentionSizes>(parameters));
  }

  std::optional<int> run(const Call& call) const override {
    const Sizes sizes = read_sizes<AttentionSizes>(call.parameters);
    const int64_t blocks = ceil_div(sizes.queries, kQueriesAtOnce);
    call.pool->run(sizes.batches * sizes.heads * blocks, [&](Tasks& tasks) {
      Worker worker(settings_, sizes, call,
                    Scratch(call.scratch).share(tasks.thread(), measure<Memory>(sizes)));
      while (const auto task = tasks.next()) {
        const int64_t first = *task % blocks * kQueriesAtOnce;
        worker.attend(*task / blocks, first, std::min(kQueriesAtOnce, sizes.queries - first));
      }
    });
    return std::nullopt;
  }

 private:
  Settings settings_;
};

}  // namespace

LoadedKernel load(const format::Attention& attention, const Signature& signature) {
  signature.expect_at_least(attention.biased() ? 5 : 4, kParameterCount<AttentionSizes>);
  return std::make_unique<AttentionKernel>(attention);
}

}  // namespace castiron::cpu
