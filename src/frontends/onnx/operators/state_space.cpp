// Layers of language models that carry a state of a fixed size from call to call.
#include <cmath>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/lowerings/windows.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

Items causal_convolution(const Call& call) {
  const Val x = call.tensor(0, 3);
  const Val weights = call.tensor(1, 3);
  if (!weights.dim(0).is_constant())
    fail_unsupported("the count of channels is dynamic; fix it with --shape");
  const Dim length = x.dim(2);
  // One more window, which is dropped, lets the input be empty.
  const Sliding taps{kernel_extents(weights)[0], 1, call.integer("dilation", 1), 0,
                     length.range().min > 0 ? 0 : 1};
  check_windows(x, {taps});
  const Shape state{x.dim(0), x.dim(1), taps.span() - 1};
  const Val all = call.has(3) ? concat({expect_shape(call[3], state, "the past state"), x}, 2)
                              : pad_axis(x, 2, state[2], 0);
  Val y = slice(convolve(all, weights, {{taps}}, weights.dim(0).value()), 2, 0, length);
  if (call.has(2)) y = y + along(call[2], 1, 3);
  if (call.choice("activation", {"none", "silu", "swish"}) != 0) y = y * map(Fn::kSigmoid, y);
  return {y, slice(all, 2, length, state[2])};
}

// A state is [batch, heads, key features, value features], and is updated token by token in float32.
Items linear_attention(const Call& call) {
  enum Input : uint8_t { kQueries, kKeys, kValues, kState, kDecay, kRate };
  const std::string rule = call.text("update_rule", "gated_delta");
  call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (call.has(kDecay) != rule.starts_with("gated") || call.has(kRate) != rule.ends_with("delta"))
    fail_invalid("a gated update_rule needs decay, and a delta one beta; '{}' has other inputs", rule);
  const Dim key_heads = call.integer("kv_num_heads");
  const Dim heads = call.integer("v_num_heads", 0) != 0 ? call.integer("v_num_heads") : key_heads;
  const Dim query_heads = call.integer("q_num_heads");
  if (std::min({key_heads.value(), heads.value(), query_heads.value()}) < 1) fail_invalid("it has no heads");
  const Dim result_heads = max(query_heads, heads);
  const Shape tokens = extents(call.tensor(kQueries, 3), 0, 2);
  // [batch, length, heads, features], with each head repeated to make `wanted`.
  const auto by_head = [&](int input, const Dim& count, const Dim& wanted) {
    const Val x = expect_shape(call[input], joined({tokens, {call[input].dim(-1)}}), "each input");
    const Val apart = split_axis(cast(x, DType::kF32), 2, {count, floor_div(x.dim(2), count)});
    return repeat_each(apart, 2, floor_div(wanted, count));
  };
  const Val queries = by_head(kQueries, query_heads, result_heads);
  const Val keys = by_head(kKeys, key_heads, heads);
  const Val values = by_head(kValues, heads, heads);
  const Val decays = call.has(kDecay) ? map(Fn::kExp, by_head(kDecay, heads, heads)) : Val();
  const Val rates = call.has(kRate) ? cast(call.tensor(kRate, 3), DType::kF32) : Val();
  const Shape shape{tokens[0], heads, keys.dim(3), values.dim(3)};
  const Val first = call.has(kState) ? expect_shape(cast(call[kState], DType::kF32), shape, "the past state")
                                     : full(call.builder(), shape, 0, DType::kF32);

  LoopBuilder loop(call.builder(), call.builder().dim_value(tokens[1]), {});
  Nested& body = loop.body();
  const auto now = [&](Val x) { return gather(body.capture(x), {body.iteration()}, 1, false); };
  const auto recall = [](Val state, Val probe) {
    return squeeze(reduce(Fn::kAdd, state * unsqueeze(probe, 3), {2}), 2);
  };
  Val state = loop.carry(first);
  if (decays) state = state * unsqueeze(now(decays), 3);
  const Val update =
      rates ? unsqueeze(now(rates), 2) * (now(values) - recall(state, now(keys))) : now(values);
  state = state + unsqueeze(now(keys), 3) * unsqueeze(update, 2);
  std::vector<Val> collected{recall(repeat_each(state, 1, floor_div(result_heads, heads)), now(queries))};
  if (call.wants(2)) collected.push_back(state);
  const LoopBuilder::Results done = loop.finish({}, {state}, collected);

  const Val y = merge_axes(swap_axes(done.stacked[0], 0, 1), 2, 4);
  const double scale = call.real("scale", 0);
  const DType state_type = call[call.has(kState) ? kState : kQueries].dtype();
  return {cast(scale != 0 ? y * scale : y * map(Fn::kRsqrt, dim_like(y, shape[2])), call[kQueries].dtype()),
          cast(done.carried[0], state_type), cast(swap_axes(done.stacked.back(), 0, 1), state_type)};
}

}  // namespace

Operators state_space_operators() {
  return {
      {"CausalConvWithState", causal_convolution},
      {"LinearAttention", linear_attention, "A loop over the tokens."},
  };
}

}  // namespace castiron::onnx
