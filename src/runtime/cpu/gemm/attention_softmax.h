// What the two ways to compute an attention share.
#pragma once

#include "runtime/cpu/gemm/attention_masks.h"
#include "runtime/cpu/gemm/scores.h"

namespace castiron::cpu {

struct KeyRange {
  int64_t first = 0, end = 0;

  int64_t count() const { return end - first; }
};

/// Those of `keys` keys that the span leaves visible.
KeyRange keys_of(const KeySpan& span, int64_t keys);

class AttentionSoftmax {
 public:
  AttentionSoftmax(const format::Attention& attention, const Signature& signature);

  /// Replaces a query's dot products with `keys` by their exponentials. Those outside the range `visible`,
  /// which lies within that and is not empty, become 0.
  SoftmaxSums exponentiate(float* scores, const KeyRange& keys, const KeyRange& visible,
                           const AttentionMasks::Query& query, AttentionMasks::Reader& reader) const;

  float scale, fill_limit, soft_cap;
  bool zero_if_masked;
  int64_t k_sharers, v_sharers;
  AttentionMasks masks;

 private:
  TileFunction tanh_, product_;
};

}  // namespace castiron::cpu
