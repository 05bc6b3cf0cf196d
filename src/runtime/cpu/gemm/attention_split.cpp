#include "runtime/cpu/gemm/attention_split.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/cpu/scratch.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

constexpr int64_t kSplitKeys = 128;
// exponentiate_scores() works in whole vectors, from any key.
constexpr int64_t kScoreStride = kSplitKeys + 16;

}  // namespace

SplitAttention::SplitAttention(const AttentionSoftmax& softmax, const AttentionSizes<int64_t>& sizes)
    : softmax_(softmax), sizes_(sizes), splits_(ceil_div(sizes.keys, kSplitKeys)) {
  while (std::gcd(std::gcd(softmax.k_sharers, softmax.v_sharers), sizes.heads) % heads_at_once_ != 0)
    --heads_at_once_;
}

bool SplitAttention::suits() const {
  constexpr int64_t kMostPasses = 4;
  return sizes_.keys > 0 &&
         sizes_.queries * std::max<int64_t>(softmax_.k_sharers / heads_at_once_, 1) <= kMostPasses;
}

size_t SplitAttention::thread_bytes() const {
  Scratch scratch;
  scratch.take<float>(heads_at_once_ * kScoreStride);
  return scratch.used() + softmax_.masks.scratch_bytes(sizes_.keys);
}

size_t SplitAttention::scratch_bytes(int threads) const {
  Scratch scratch;
  scratch.take<float>(rows() * splits_ * partial_size());
  return scratch.used() + threads * thread_bytes();
}

AttentionMasks::Query SplitAttention::query_of(int64_t row) const {
  return {row / sizes_.heads / sizes_.queries, row % sizes_.heads, row / sizes_.heads % sizes_.queries};
}

// For each head it leaves the split's output, and behind that its largest score and its sum.
void SplitAttention::attend(const Call& call, int64_t first_row, int64_t split,
                            AttentionMasks::Reader& reader, float* scores, float* partials) const {
  const int64_t stride = splits_ * partial_size();
  std::array<KeyRange, kMostStreamedQueries> visible;
  KeyRange keys{sizes_.keys, 0};
  for (int64_t head = 0; head < heads_at_once_; ++head) {
    const KeyRange all = keys_of(reader.span_of(query_of(first_row + head)), sizes_.keys);
    const KeyRange& own = visible.at(head) = {std::max(all.first, split * kSplitKeys),
                                              std::min(all.end, (split + 1) * kSplitKeys)};
    if (own.count() > 0) keys = {std::min(keys.first, own.first), std::max(keys.end, own.end)};
    partials[head * stride + sizes_.value_depth] = -INFINITY;
  }
  if (keys.count() <= 0) return;
  const AttentionMasks::Query first = query_of(first_row);
  const auto rows_of = [&](int buffer, const Strided<int64_t>& array, int64_t head, int64_t row) {
    return matrix_at<const float>(call.buffers[buffer], array, first.batch, head) + row * array.strides[2];
  };
  score_keys(
      {rows_of(0, sizes_.q, first.head, first.row), heads_at_once_, sizes_.q.strides[1], sizes_.size_k},
      {rows_of(1, sizes_.k, first.head / softmax_.k_sharers, keys.first), keys.count(), sizes_.k.strides[2],
       sizes_.size_k},
      scores, kScoreStride);
  for (int64_t head = 0; head < heads_at_once_; ++head) {
    if (visible.at(head).count() <= 0) continue;
    const SoftmaxSums sums = softmax_.exponentiate(scores + head * kScoreStride, keys, visible.at(head),
                                                   query_of(first_row + head), reader);
    partials[head * stride + sizes_.value_depth] = sums.largest;
    partials[head * stride + sizes_.value_depth + 1] = sums.sum;
  }
  mix_values({scores, heads_at_once_, kScoreStride, keys.count()},
             {rows_of(2, sizes_.v, first.head / softmax_.v_sharers, keys.first), keys.count(),
              sizes_.v.strides[2], sizes_.value_depth},
             partials, stride);
}

void SplitAttention::merge(const float* partials, float* result) const {
  const int64_t depth = sizes_.value_depth;
  float largest = -INFINITY;
  for (int64_t split = 0; split < splits_; ++split)
    largest = std::max(largest, partials[split * partial_size() + depth]);
  std::fill_n(result, depth, 0.0F);
  float sum = 0;
  for (const float* own = partials; own != partials + splits_ * partial_size(); own += partial_size()) {
    if (own[depth] == -INFINITY) continue;
    const float weight = std::exp(own[depth] - largest);
    sum += weight * own[depth + 1];
    for (int64_t i = 0; i < depth; ++i) result[i] += weight * own[i];
  }
  const bool is_zero = softmax_.zero_if_masked && !(sum > 0);
  const float factor = 1 / sum;
  for (float& element : std::span(result, depth)) element = is_zero ? 0 : element * factor;
}

void SplitAttention::run(const Call& call) const {
  Scratch shared(call.scratch);
  auto* const partials = shared.take<float>(rows() * splits_ * partial_size());
  call.pool->run(rows() / heads_at_once_ * splits_, [&](Tasks& tasks) {
    Scratch scratch = shared.share(tasks.thread(), thread_bytes());
    auto* const scores = scratch.take<float>(heads_at_once_ * kScoreStride);
    AttentionMasks::Reader reader(softmax_.masks, call, scratch);
    while (const auto task = tasks.next()) {
      const int64_t row = *task / splits_ * heads_at_once_;
      attend(call, row, *task % splits_, reader, scores,
             partials + (row * splits_ + *task % splits_) * partial_size());
    }
  });
  // Merging a few rows takes less than handing them out.
  constexpr int64_t kRowsAtOnce = 64;
  call.pool->run(ceil_div(rows(), kRowsAtOnce), [&](Tasks& tasks) {
    while (const auto task = tasks.next()) {
      for (int64_t row = *task * kRowsAtOnce; row < std::min(rows(), (*task + 1) * kRowsAtOnce); ++row) {
        const AttentionMasks::Query query = query_of(row);
        merge(partials + row * splits_ * partial_size(),
              matrix_at<float>(call.buffers[3], sizes_.result, query.batch, query.head) +
                  query.row * sizes_.result.strides[2]);
      }
    }
  });
}

}  // namespace castiron::cpu
