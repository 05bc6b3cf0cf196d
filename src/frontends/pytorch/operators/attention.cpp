#include "frontends/lowerings/attention.h"
#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/pytorch/operators.h"

namespace castiron::pytorch {
namespace {

Val scaled_dot_product(const Call& call) {
  if (call.real("dropout_p", 0) != 0) fail_unsupported("it drops weights; call eval() on the module");
  Builder& builder = call.builder();
  const Val query = call.x();
  const bool shares_heads = call.flag("enable_gqa");
  const auto leading = [&](Val x) { return extents(x, 0, x.rank() - 2); };
  // Keys and values keep their own count of heads.
  const auto with_heads = [](Shape shape, const Dim& heads) {
    shape.back() = heads;
    return shape;
  };
  Shape batch = leading(query);
  for (const Val x : {call["key"], call["value"]})
    batch = broadcast_shapes(builder, batch,
                             shares_heads && x.rank() > 2 ? with_heads(leading(x), 1) : leading(x));
  const Shape full = batch.empty() ? Shape{1} : batch;
  const auto as_rank_4 = [&](Val x, const Dim& heads) {
    const Shape matrix = extents(x, x.rank() - 2, x.rank());
    return merge_axes(broadcast_to(x, joined({with_heads(full, heads), matrix})), 0, count_of(full) - 1);
  };
  const auto with_own_heads = [&](Val x) { return as_rank_4(x, x.rank() > 2 ? x.dim(-3) : 1); };
  const Val keys = with_own_heads(call.value("key"));

  Scoring scoring{.may_hide_all = call.has("attn_mask")};
  if (call.has("scale")) scoring.scale = call.real("scale");
  if (call.has("attn_mask")) {
    const Val given = call["attn_mask"];
    const Val mask = count_of(full) > 2 && given.rank() > 3 ? with_own_heads(given) : given;
    mask.dtype() == DType::kBool ? scoring.restrict_to(mask) : scoring.add_bias(mask);
  }
  if (call.flag("is_causal"))
    scoring.restrict_to(less_equal(iota(builder, keys.dim(2), 1, 2), iota(builder, query.dim(-2), 0, 2)));
  const Val y =
      attend(as_rank_4(query, full.back()), keys, with_own_heads(call.value("value")), scoring).result;
  return reshape(y, joined({batch, extents(y, 2, 4)}));
}

// nn.MultiheadAttention's fast path. Here a mask is true where a key is hidden.
Attended attend_with_projections(const Call& call, const std::vector<Val>& inputs, const Dim& heads) {
  const Dim width = call.dim("embed_dim");
  std::vector<Val> parts;
  for (int i = 0; i < 3; ++i) {
    const Val weight =
        slice(expect_shape(call.value("qkv_weight"), {3 * width, width}, "the weights"), 0, i * width, width);
    const Val bias =
        slice(expect_shape(call.value("qkv_bias"), {3 * width}, "the bias"), 0, i * width, width);
    parts.push_back(split_heads(affine(inputs[i], weight, bias), heads));
  }
  Scoring scoring;
  constexpr int64_t kByBatch = 1;
  const bool is_by_batch = call.integer("mask_type", 0) == kByBatch;
  if (call.has("mask")) {
    const Val visible = ~cast(call["mask"], DType::kBool);
    scoring.restrict_to(is_by_batch && visible.rank() == 2 ? replace_axes(visible, 1, 1, {1, 1}) : visible);
  }
  Attended attended = attend(parts[0], parts[1], parts[2], scoring);
  attended.result = affine(join_heads(attended.result), call.value("proj_weight"), call.value("proj_bias"));
  return attended;
}

Item multi_head_attention(const Call& call) {
  const Attended attended =
      attend_with_projections(call, {call.x(), call.value("key"), call.value("value")}, call.dim("num_head"));
  const Val weights =
      call.flag("average_attn_weights", true) ? squeeze(mean(attended.weights, {1}), 1) : attended.weights;
  return std::vector<Item>{attended.result, call.flag("need_weights", true) ? weights : Item()};
}

Val encoder_layer(const Call& call) {
  const bool is_norm_first = call.flag("norm_first");
  const auto block = [&](Val x, int number, const std::function<Val(Val)>& layer) {
    const auto norm = [&](Val y) {
      return normalize(y, {{normalize_axis(-1, y.rank())}, call.real("eps")}) *
                 call.value(fmt::format("norm_weight_{}", number)) +
             call.value(fmt::format("norm_bias_{}", number));
    };
    return is_norm_first ? x + layer(norm(x)) : norm(x + layer(x));
  };
  const Val attended = block(call.x(), 1, [&](Val x) {
    return attend_with_projections(call, {x, x, x}, call.dim("num_heads")).result;
  });
  return block(attended, 2, [&](Val x) {
    const Val wide = affine(x, call.value("ffn_weight_1"), call.value("ffn_bias_1"));
    return affine(call.flag("use_gelu") ? map(Fn::kGelu, wide) : maximum(wide, 0), call.value("ffn_weight_2"),
                  call.value("ffn_bias_2"));
  });
}

}  // namespace

Operators attention_operators() {
  constexpr Operator::Kind kGemm = Operator::Kind::kGemm;
  return {
      {"_native_multi_head_attention", multi_head_attention, kGemm},
      {"_transformer_encoder_layer_fwd", encoder_layer, kGemm},
      {"scaled_dot_product_attention", scaled_dot_product, kGemm,
       "Without dropout. A query that sees no key gives zeros."},
  };
}

}  // namespace castiron::pytorch
