#include "runtime/cpu/gemm/attention_softmax.h"

#include <algorithm>

namespace castiron::cpu {

KeyRange keys_of(const KeySpan& span, int64_t keys) {
  const int64_t first = std::min(span.masked_before(), keys);
  return {first, std::max(keys - span.masked_behind(), first)};
}

AttentionSoftmax::AttentionSoftmax(const format::Attention& attention, const Signature& signature)
    : scale(attention.scale()),
      fill_limit(attention.fill_limit()),
      soft_cap(attention.soft_cap()),
      zero_if_masked(attention.zero_if_masked()),
      k_sharers(attention.k_sharers()),
      v_sharers(attention.v_sharers()),
      masks(attention, signature),
      tanh_(find_tile_function(Fn::kTanh, DType::kF32)),
      product_(find_tile_function(Fn::kMul, DType::kF32)) {}

SoftmaxSums AttentionSoftmax::exponentiate(float* scores, const KeyRange& keys, const KeyRange& visible,
                                           const AttentionMasks::Query& query,
                                           AttentionMasks::Reader& reader) const {
  const bool is_plain = masks.has_spans() && reader.span_of(query).is_plain();
  const float* bias = is_plain ? nullptr : reader.bias_of(query, visible.first, visible.end);
  float* const own = scores + (visible.first - keys.first);
  if (soft_cap != 0) {
    float factor = scale;
    const Tile row{reinterpret_cast<std::byte*>(own), 0, true};
    product_.on_tiles(row, row, {reinterpret_cast<std::byte*>(&factor)}, {1, visible.count()});
    tanh_.on_tiles(row, row, row, {1, visible.count()});
  }
  const SoftmaxSums sums = exponentiate_scores(
      own, visible.count(),
      {soft_cap != 0 ? soft_cap : scale, bias != nullptr ? bias + visible.first : nullptr, fill_limit});
  std::fill(scores, own, 0.0F);
  std::fill(own + visible.count(), scores + keys.count(), 0.0F);
  return sums;
}

}  // namespace castiron::cpu
