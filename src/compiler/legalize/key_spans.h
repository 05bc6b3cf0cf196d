#pragma once

#include "ir/builder.h"

namespace castiron {

struct KeySpans {
  /// An int64 KeySpan for each query, as [batch or 1, heads or 1, queries or 1, 1]. Empty if none is worth
  /// finding.
  Val words;
  /// See op::Attention::spans_suffice.
  bool suffice = false;
};

/// Finds which keys an attention's bias [batch, heads, queries, keys] masks. A causal or window mask that is
/// made from positions is solved for its bounds. Any other is searched: now if it is constant, and otherwise
/// by one small kernel in each run.
KeySpans find_key_spans(Val bias);

}  // namespace castiron
