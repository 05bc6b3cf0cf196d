#include <array>
#include <cmath>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

// [batch, heads, length, features], from that or from [batch, length, heads * features].
Val by_head(const Call& call, int input, std::string_view head_count) {
  if (call[input].rank() != 3) return call.tensor(input, 4);
  const Dim heads = call.integer(head_count);
  return swap_axes(split_axis(call[input], 2, {heads, floor_div(call[input].dim(2), heads)}), 1, 2);
}

Val like_first_input(const Call& call, Val y) {
  return call[0].rank() == 3 ? merge_axes(swap_axes(y, 1, 2), 2, 4) : y;
}

enum AttentionInput : uint8_t { kQueries, kKeys, kValues, kMask, kPastKeys, kPastValues, kKeyCounts };

/// What changes the scores, which are [batch, heads, queries, keys]. Either part may be empty.
struct Masks {
  Val bias;
  Val visible;
  /// Whether a query might see no key at all.
  bool may_hide_all = false;
};

Masks read_masks(const Call& call, const Shape& scores, DType dtype) {
  Builder& builder = call.builder();
  Masks masks;
  const auto restrict_to = [&](Val visible) {
    masks.visible = masks.visible ? masks.visible & visible : visible;
  };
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
    restrict_to(less(key, counts));
    if (!call.has(kPastKeys)) start = counts - builder.dim_value(scores[2]);
  }
  const Val query = iota(builder, scores[2], 2, 4) + start;
  const int64_t left = call.integer("left_window_size", -1);
  const int64_t right = call.integer("right_window_size", -1);
  if (std::min(left, right) < -1)
    fail_invalid("a window size must be -1 or more, not {}", std::min(left, right));
  if (call.flag("is_causal")) restrict_to(less_equal(key, query));
  if (left >= 0) restrict_to(less_equal(query - builder.dim_value(std::min(left, kUnbounded)), key));
  if (right >= 0) restrict_to(less_equal(key, query + builder.dim_value(std::min(right, kUnbounded))));
  masks.may_hide_all = call.has(kMask) || call.has(kKeyCounts) || left >= 0;
  return masks;
}

// The primitives are in the form that the recognize_attention pass fuses.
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
  // The fused kernels keep the scores in float32. Scores that are stored must be as wide.
  DType dtype = cap > 0 || call.wants(3) ? register_type(queries.dtype()) : queries.dtype();
  if (call.dtype("softmax_precision", dtype) == DType::kF64) dtype = DType::kF64;
  const Val q = cast(queries, dtype);
  const Shape shape{q.dim(0), q.dim(1), q.dim(2), all_keys.dim(2)};
  const auto for_each_head = [&](Val x, const Dim& width, std::string_view what) {
    const Val repeated = repeat_each(x, 1, floor_div(q.dim(1), x.dim(1)));
    return cast(expect_shape(repeated, {shape[0], shape[1], shape[3], width}, what), dtype);
  };
  const Val k = for_each_head(all_keys, q.dim(3), "the keys");
  const Val v = for_each_head(all_values, all_values.dim(3), "the values");
  const Val scale = call.has("scale") ? scalar_like(q, call.real("scale"))
                                      : cast(map(Fn::kRsqrt, dim_like(widened(q), q.dim(3))), dtype);
  const Masks masks = read_masks(call, shape, dtype);

  const Val scores = matmul(q * scale, swap_axes(k, 2, 3));
  const Val capped = cap > 0 ? map(Fn::kTanh, scores / cap) * cap : scores;
  Val masked = masks.bias ? capped + broadcast_to(masks.bias, shape) : capped;
  if (masks.visible) masked = select(broadcast_to(masks.visible, shape), masked, -INFINITY);
  Val weights = softmax(masked, {3});
  if (masks.may_hide_all) weights = select(map(Fn::kIsNan, weights), 0, weights);
  const Val y = cast(matmul(weights, v), queries.dtype());

  const std::array stages{scores, capped, masked, weights};
  const int64_t shown = call.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) fail_invalid("qk_matmul_output_mode is {}, not 0 to 3", shown);
  return {like_first_input(call, y), all_keys, all_values, cast(stages[shown], queries.dtype())};
}

Val rotary_embedding(const Call& call) {
  const Val x = by_head(call, 0, "num_heads");
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const Dim half = floor_div(given > 0 ? given : x.dim(3), 2);
  const auto table = [&](int input) {
    return unsqueeze(
        call.has(3) ? gather(call.tensor(input, 2), {call.tensor(3, 2)}, 0) : call.tensor(input, 3), 1);
  };
  const Val cosines = table(1);
  const Val sines = table(2);
  const bool interleaved = call.flag("interleaved");
  const std::vector<Val> parts = split(x, 3, {2 * half, x.dim(3) - 2 * half});
  const Val real = slice(parts[0], 3, 0, half, interleaved ? 2 : 1);
  const Val imaginary = interleaved ? slice(parts[0], 3, 1, half, 2) : slice(parts[0], 3, half, half);
  const std::vector<Val> turned{cosines * real - sines * imaginary, sines * real + cosines * imaginary};
  const Val y = interleaved ? merge_axes(stack(turned, 4), 3, 5) : concat(turned, 3);
  return like_first_input(call, concat({y, parts[1]}, 3));
}

}  // namespace

Operators attention_operators() {
  return {
      {"Attention", import_attention, "Fused unless it returns its scores."},
      {"RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace castiron::onnx
