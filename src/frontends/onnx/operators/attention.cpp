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

// All masks as one term of the scores, or an empty Val.
Val score_bias(const Call& call, Val q, const Dim& keys) {
  Builder& builder = call.builder();
  Val bias;
  const auto allow = [&](Val allowed) { bias = select(allowed, bias ? bias : scalar_like(q, 0), -INFINITY); };
  if (call.has(3)) {
    bias = call[3].dtype() == DType::kBool ? select(call[3], scalar_like(q, 0), -INFINITY)
                                           : cast(call[3], q.dtype());
    if (call.opset() >= 24)
      bias = pad_axis(bias, normalize_axis(-1, bias.rank()), 0, max(keys - bias.dim(-1), 0),
                      scalar_like(q, -INFINITY));
  }
  const Val key = iota(builder, keys, 3, 4);
  if (call.flag("is_causal"))
    allow(
        less_equal(key, iota(builder, q.dim(2), 2, 4) + builder.dim_value(call.has(4) ? call[4].dim(2) : 0)));
  if (call.has(6)) allow(less(key, along(call[6], 0, 4)));
  return bias;
}

Items import_attention(const Call& call) {
  const Val q = by_head(call, 0, "q_num_heads");
  const auto with_past = [&](int input) {
    const Val fresh = by_head(call, input, "kv_num_heads");
    return call.has(input + 3) ? concat({call[input + 3], fresh}, 2) : fresh;
  };
  const Val all_keys = with_past(1);
  const Val all_values = with_past(2);
  const auto for_each_head = [&](Val x) {
    return cast(repeat_each(x, 1, floor_div(q.dim(1), x.dim(1))), q.dtype());
  };
  const Val k = for_each_head(all_keys);
  const Val v = for_each_head(all_values);
  const Val bias = score_bias(call, q, k.dim(2));
  const double cap = call.real("softcap", 0);
  const bool fixed_scale = call.has("scale") || q.dim(3).is_constant();
  const double scale = call.real("scale", 1 / std::sqrt(static_cast<double>(q.dim(3).hint())));
  if (fixed_scale && cap <= 0 && !call.wants(3))
    return {like_first_input(call, attention(q, k, v, bias, {scale})), all_keys, all_values};
  const Val products = matmul(widened(q), swap_axes(widened(k), 2, 3));
  std::vector<Val> stages{fixed_scale ? products * scale
                                      : products * map(Fn::kRsqrt, dim_like(products, q.dim(3)))};
  stages.push_back(bias ? stages[0] + widened(bias) : stages[0]);
  stages.push_back(cap > 0 ? map(Fn::kTanh, stages[1] / cap) * cap : stages[1]);
  stages.push_back(softmax(stages[2], {3}));
  const Val y = cast(matmul(stages[3], widened(v)), q.dtype());
  const int64_t shown = call.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) fail_invalid("qk_matmul_output_mode is {}, not 0 to 3", shown);
  return {like_first_input(call, y), all_keys, all_values, cast(stages[shown], q.dtype())};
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
      {"Attention", import_attention, "Fused unless it has a soft cap or returns its scores."},
      {"RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace castiron::onnx
