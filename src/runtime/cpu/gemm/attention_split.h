// Attention for a few queries, as in decoding, where packing the keys would take longer than using them. The
// threads share the keys out in splits of a fixed length, so the result does not depend on their number.
#pragma once

#include "runtime/cpu/gemm/attention_softmax.h"

namespace castiron::cpu {

class SplitAttention {
 public:
  SplitAttention(const AttentionSoftmax& softmax, const AttentionSizes<int64_t>& sizes);

  /// Whether it is the faster way.
  bool suits() const;
  size_t scratch_bytes(int threads) const;
  void run(const Call& call) const;

 private:
  int64_t partial_size() const { return sizes_.value_depth + 2; }
  int64_t rows() const { return sizes_.batches * sizes_.queries * sizes_.heads; }
  size_t thread_bytes() const;
  AttentionMasks::Query query_of(int64_t row) const;
  void attend(const Call& call, int64_t first_row, int64_t split, AttentionMasks::Reader& reader,
              float* scores, float* partials) const;
  void merge(const float* partials, float* result) const;

  const AttentionSoftmax& softmax_;
  AttentionSizes<int64_t> sizes_;
  /// How many heads that share their keys and values are taken together.
  int64_t heads_at_once_ = kMostStreamedQueries;
  int64_t splits_;
};

}  // namespace castiron::cpu
