#include <array>
#include <cmath>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/attention.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

// [batch, heads, length, features], from that or from [batch, length, heads * features].
Val by_head(const Call& call, int input, std::string_view head_count) {
  return call[input].rank() == 3 ? split_heads(call[input], call.integer(head_count)) : call.tensor(input, 4);
}

Val like_first_input(const Call& call, Val y) { return call[0].rank() == 3 ? join_heads(y) : y; }

enum AttentionInput : uint8_t { kQueries, kKeys, kValues, kMask, kPastKeys, kPastValues, kKeyCounts };

// `scores` is their shape.
Scoring read_masks(const Call& call, const Shape& scores, DType dtype) {
  Builder& builder = call.builder();
  Scoring masks;
  if (call.has(kMask)) {
    const bool is_bool = call[kMask].dtype() == DType::kBool;
    Val mask = is_bool ? call[kMask] : cast(call[kMask], dtype);
    // From opset 24 on, the keys beyond a short mask are hidden.
    if (call.opset() >= 24 && mask.rank() > 0) {
      mask = pad_axis(mask, mask.rank() - 1, 0, max(scores[3] - mask.dim(-1), 0),
                      scalar_like(mask, is_bool ? 0 : -INFINITY));
    }
    (is_bool ? masks.visible : masks.bias) = mask;
  }
  // The queries' positions follow the past, or else end where the filled part of a fixed cache does.
  const Val key = iota(builder, scores[3], 3, 4);
  Val start = builder.dim_value(call.has(kPastKeys) ? call[kPastKeys].dim(2) : 0);
  if (call.has(kKeyCounts)) {
    const Val counts = along(cast(call[kKeyCounts], DType::kI64), 0, 4);
    masks.restrict_to(less(key, counts));
    if (!call.has(kPastKeys)) start = counts - builder.dim_value(scores[2]);
  }
  const Val query = iota(builder, scores[2], 2, 4) + start;
  const int64_t left = call.integer("left_window_size", -1);
  const int64_t right = call.integer("right_window_size", -1);
  if (std::min(left, right) < -1)
    fail_invalid("a window size must be -1 or more, not {}", std::min(left, right));
  if (call.flag("is_causal")) masks.restrict_to(less_equal(key, query));
  if (left >= 0) masks.restrict_to(less_equal(query - builder.dim_value(std::min(left, kUnbounded)), key));
  if (right >= 0) masks.restrict_to(less_equal(key, query + builder.dim_value(std::min(right, kUnbounded))));
  masks.may_hide_all = call.has(kMask) || call.has(kKeyCounts) || left >= 0;
  return masks;
}

Items import_attention(const Call& call) {
  if (call.has(kPastKeys) != call.has(kPastValues))
    fail_invalid("past_key and past_value must be given together");
  const Val queries = by_head(call, kQueries, "q_num_heads");
  const auto with_past = [&](int input, int past) {
    const Val fresh = by_head(call, input, "kv_num_heads");
    return call.has(past) ? concat({call[past], fresh}, 2) : fresh;
  };
  const Val all_keys = with_past(kKeys, kPastKeys);
  const Val all_values = with_past(kValues, kPastValues);
  const double cap = call.real("softcap", 0);
  DType dtype = cap > 0 || call.wants(3) ? register_type(queries.dtype()) : queries.dtype();
  if (call.dtype("softmax_precision", dtype) == DType::kF64) dtype = DType::kF64;
  Scoring scoring =
      read_masks(call, {queries.dim(0), queries.dim(1), queries.dim(2), all_keys.dim(2)}, dtype);
  if (call.has("scale")) scoring.scale = call.real("scale");
  scoring.soft_cap = cap;
  scoring.dtype = dtype;
  const Attended y = attend(queries, all_keys, all_values, scoring);

  const std::array stages{y.scores, y.capped, y.masked, y.weights};
  const int64_t shown = call.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) fail_invalid("qk_matmul_output_mode is {}, not 0 to 3", shown);
  return {like_first_input(call, y.result), all_keys, all_values, cast(stages[shown], queries.dtype())};
}

Val rotary_embedding(const Call& call) {
  const Val x = by_head(call, 0, "num_heads");
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const Dim half = floor_div(given > 0 ? given : x.dim(3), 2);
  const auto table = [&](int input) {
    return call.has(3) ? gather(call.tensor(input, 2), {call.tensor(3, 2)}, 0) : call.tensor(input, 3);
  };
  const Val cosines = table(1);
  return like_first_input(call, rotate(x, cosines, table(2), half, call.flag("interleaved")));
}

}  // namespace

Operators attention_operators() {
  return {
      {"Attention", import_attention, "Fused unless it returns its scores."},
      {"RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace castiron::onnx
