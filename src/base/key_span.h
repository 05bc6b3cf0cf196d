#pragma once

#include <cstdint>

namespace castiron {

/// The keys that one query of an attention must visit, packed in an int64. The keys before and behind them
/// are masked, and have no weight. The word 0 stands for all keys, with a bias of 0.
struct KeySpan {
  static constexpr int kCountBits = 31;

  int64_t word = 0;

  /// How many keys are masked at the start, and at the end.
  int64_t masked_before() const { return word & ((int64_t{1} << kCountBits) - 1); }
  int64_t masked_behind() const { return KeySpan{word >> kCountBits}.masked_before(); }
  /// Whether the bias is 0 for all keys of the span, so that it need not be evaluated.
  bool is_plain() const { return word >> 2 * kCountBits == 0; }
};

}  // namespace castiron
