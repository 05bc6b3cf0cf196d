// The attention operators of ONNX Runtime's transformer optimizer and of its genai builder.
#include "frontends/lowerings/attention.h"

#include <cmath>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/quantization.h"

namespace castiron::onnx {
namespace {

/// Each is [batch, heads, length, features].
struct Heads {
  Val queries, keys, values;
};

Scoring with_scale(const Call& call) {
  const double scale = call.real("scale", 0);
  return {.scale = scale != 0 ? std::optional(scale) : std::nullopt};
}

Val key_positions(const Heads& x) { return iota(x.keys.builder(), x.keys.dim(2), 3, 4); }

// The queries are the last of the keys' tokens, unless there is no past.
Val query_positions(const Heads& x, const Dim& past) {
  return iota(x.queries.builder(), x.queries.dim(2), 2, 4) + x.queries.builder().dim_value(past);
}

// A vector holds where each sequence ends, and if it is twice as long, then where each starts.
Val within_bounds(Val bounds, const Heads& x) {
  const Dim batch = x.queries.dim(0);
  const Dim count = bounds.dim(0);
  bounds.builder().require(is_less(batch - 1, count), "its mask has {} lengths for a batch of {}",
                           {count, batch});
  const auto part = [&](const Dim& first) {
    return along(cast(slice(bounds, 0, first, batch), DType::kI64), 0, 4);
  };
  const Val before_end = less(key_positions(x), part(0));
  const Dim has_starts = count == batch ? 0 : is_equal(count, 2 * batch);
  if (has_starts == 0) return before_end;
  return before_end &
         less_equal(part(has_starts * batch) * bounds.builder().dim_value(has_starts), key_positions(x));
}

Val unpadded_keys(Val mask, const Heads& x, const Dim& past) {
  switch (mask.rank()) {
    case 1: return within_bounds(mask, x);
    case 2: return less(0, replace_axes(mask, 1, 1, {1, 1}));
    case 3: return less(0, unsqueeze(mask, 1));
    case 4:
      return less(
          0, python_slice(python_slice(mask, 2, past, past + x.queries.dim(2), 1), 3, 0, x.keys.dim(2), 1));
    default: fail_invalid("its mask has {} axes, not 1 to 4", mask.rank());
  }
}

// Padding lowers a score by a finite amount, so a sequence that is all padding still gets an average.
Val attend_with_padding(const Call& call, const Heads& x, const Dim& past, Val mask, Val bias) {
  Scoring scoring = with_scale(call);
  if (bias) scoring.add_bias(bias);
  if (mask) {
    const Val fill = scalar_like(x.queries, call.real("mask_filter_value", -10000));
    scoring.add_bias(select(unpadded_keys(mask, x, past), 0, fill));
  }
  // A single query sees every key, also where the keys are another sequence's.
  if (call.flag("unidirectional")) {
    const Dim sees_all = x.keys.dim(2) == past + x.queries.dim(2) ? 0 : is_equal(x.queries.dim(2), 1);
    scoring.restrict_to(less_equal(key_positions(x), query_positions(x, past + sees_all * x.keys.dim(2))));
  }
  return join_heads(attend(x.queries, x.keys, x.values, scoring).result);
}

/// A cache with new keys or values: as it is given back, and the part that holds tokens.
struct Extended {
  Val present, filled;
};

// With a `length`, the past is a buffer of full capacity, of which that much is in use.
Extended extend(Val past, Val fresh, const std::optional<Dim>& length) {
  if (!past || !length) {
    const Val all = past ? concat({past, fresh}, 2) : fresh;
    return {all, all};
  }
  Builder& builder = past.builder();
  const Dim total = *length + fresh.dim(2);
  builder.require(is_less(total, past.dim(2) + 1), "{} tokens do not fit a cache of {}",
                  {total, past.dim(2)});
  const Val present = scatter(past, fresh, {iota(builder, fresh.dim(2)) + builder.dim_value(*length)}, 2);
  return {present, slice(present, 2, 0, total)};
}

// `projected` holds the queries, keys and values side by side, and `past` is [2, batch, heads, length,
// features].
Items self_attention(const Call& call, Val projected, Val mask, Val past, Val bias,
                     const std::optional<Dim>& length) {
  call.expect("do_rotary", 0);
  Shape widths = to_shape(call.integers("qkv_hidden_sizes"));
  if (widths.empty()) widths.assign(3, floor_div(projected.dim(2), 3));
  if (widths.size() != 3) fail_invalid("it has {} qkv_hidden_sizes, not 3", widths.size());
  std::vector<Val> parts = split(projected, 2, widths);
  for (Val& part : parts) part = split_heads(part, call.integer("num_heads"));
  const Extended keys = extend(past ? take(past, 0, 0) : Val(), parts[1], length);
  const Extended values = extend(past ? take(past, 0, 1) : Val(), parts[2], length);
  const Dim before = keys.filled.dim(2) - parts[1].dim(2);
  const Val y = attend_with_padding(call, {parts[0], keys.filled, values.filled}, before, mask, bias);
  return call.wants(1) ? Items{y, stack({keys.present, values.present}, 0)} : Items{y};
}

Items packed_weights_attention(const Call& call) {
  enum Input : uint8_t { kData, kWeights, kBias, kMask, kPast, kScoreBias, kPastLength };
  const Val projected = matmul(call.tensor(kData, 3), call.tensor(kWeights, 2));
  const bool shares_buffer = call.flag("past_present_share_buffer");
  const bool has_length = call.has(kPastLength) && shares_buffer;
  if (shares_buffer && !has_length) fail_invalid("a shared buffer needs past_sequence_length");
  return self_attention(
      call, call.has(kBias) ? projected + call[kBias] : projected, call.optional(kMask), call.optional(kPast),
      call.optional(kScoreBias),
      has_length ? std::optional(call.dim(kPastLength, "the past's length")) : std::nullopt);
}

Items quantized_attention(const Call& call) {
  enum Input : uint8_t {
    kData,
    kWeights,
    kBias,
    kDataScale,
    kWeightScale,
    kMask,
    kDataZero,
    kWeightZero,
    kPast
  };
  call.expect("past_present_share_buffer", 0);
  const Val projected =
      matmul_to_floats({call.tensor(kData, 3), call[kDataScale], call.optional(kDataZero)},
                       {call.tensor(kWeights, 2), call[kWeightScale], call.optional(kWeightZero)});
  return self_attention(call, projected + call[kBias], call.optional(kMask), call.optional(kPast), {},
                        std::nullopt);
}

// Keys and values come apart, packed with each other or with the queries, or already split into heads. Those
// last have had their bias.
Heads read_heads(const Call& call) {
  constexpr int kBias = 3;
  const Dim heads = call.integer("num_heads");
  std::vector<Val> parts;
  for (int input = 0; parts.size() < 3; ++input) {
    const Val x = call[input];
    if (x.rank() != 5) parts.push_back(x.rank() == 4 && input > 0 ? x : call.tensor(input, 3));
    for (int i = input; i < 3 && x.rank() == 5; ++i) parts.push_back(merge_axes(take(x, 3, i - input), 2, 4));
  }
  const Dim width = parts[0].dim(2);
  const Val biases = call.optional(kBias);
  for (int i = 0; i < 3; ++i) {
    if (parts[i].rank() == 4) continue;
    if (biases) parts[i] = parts[i] + python_slice(biases, 0, i * width, i * width + parts[i].dim(2), 1);
    parts[i] = split_heads(parts[i], heads);
  }
  return {parts[0], parts[1], parts[2]};
}

Items multi_head_attention(const Call& call) {
  enum Input : uint8_t { kMask = 4, kScoreBias, kPastKeys, kPastValues, kPastLength };
  const Heads fresh = read_heads(call);
  const bool has_length = call.has(kPastLength) && call.has(kPastKeys);
  const std::optional length =
      has_length ? std::optional(call.dim(kPastLength, "the past's length")) : std::nullopt;
  const Extended keys = extend(call.optional(kPastKeys), fresh.keys, length);
  const Extended values = extend(call.optional(kPastValues), fresh.values, length);
  return {attend_with_padding(call, {fresh.queries, keys.filled, values.filled},
                              keys.filled.dim(2) - fresh.keys.dim(2), call.optional(kMask),
                              call.optional(kScoreBias)),
          keys.present, values.present};
}

// `positions` is [batch, length], and the tables are [positions, pairs or more].
Val rotate_at(Val x, Val positions, Val cosines, Val sines, const Dim& pairs, bool interleaved) {
  const auto rows = [&](Val table) {
    return gather(python_slice(table, 1, 0, pairs, 1), {positions}, 0, false);
  };
  return rotate(x, rows(cosines), rows(sines), pairs, interleaved);
}

Val rotary_embedding(const Call& call) {
  call.expect("is_packed_batching", 0);
  // ONNX Runtime's kernels pass over this attribute.
  call.real("scale", 1);
  const Val cosines = call.tensor(2, 2);
  const int64_t heads = call.integer("num_heads", 0);
  const Val x = call[0].rank() == 3
                    ? split_heads(call[0], heads > 0 ? heads : floor_div(call[0].dim(2), 2 * cosines.dim(1)))
                    : call.tensor(0, 4);
  const int64_t rotated = call.integer("rotary_embedding_dim", 0);
  // A single number is the position of the first token.
  const Val positions = call[1].rank() == 2 ? call[1] : iota(call.builder(), x.dim(2), 1, 2) + call.scalar(1);
  const Val y = rotate_at(x, positions, cosines, call.tensor(3, 2),
                          floor_div(rotated > 0 ? rotated : x.dim(3), 2), call.flag("interleaved"));
  return call[0].rank() == 3 ? join_heads(y) : y;
}

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(const Call& call)
      : call_(call), builder_(call.builder()), total_(call.dim(kTotalLength, "the total length")) {
    for (const std::string_view attribute : {"sliding_window_cache", "qk_output"}) call.expect(attribute, 0);
    if (call.has(kKeyScale) || call.has(kValueScale) || call.text("k_quant_type", "NONE") != "NONE" ||
        call.text("v_quant_type", "NONE") != "NONE")
      fail_unsupported("a quantized cache is not supported; build the model with a cache of floats");
    const Dim length = call.tensor(kQueries, 3).dim(1);
    ends_ =
        expect_shape(flatten(cast(call[kLastPositions], DType::kI64)), {call[kQueries].dim(0)}, "seqlens_k") +
        1;
    // A first prompt may be padded on the right, so its sequences all start at 0.
    const Val starts =
        (ends_ - builder_.dim_value(length)) * builder_.dim_value(1 - is_equal(length, total_));
    positions_ = unsqueeze(starts, 1) + iota(builder_, length);
  }

  Items import() const {
    const Heads fresh = rotated(normalized(read()));
    const Val keys = written(call_.optional(kPastKeys), fresh.keys);
    const Val values = written(call_.optional(kPastValues), fresh.values);
    Heads x{fresh.queries, slice(keys, 2, 0, total_), slice(values, 2, 0, total_)};
    Scoring scoring = masks(x);
    if (call_.has(kSinks) || call_.integer("smooth_softmax", -1) == 1) add_sink(x, scoring);
    return {join_heads(attend(x.queries, x.keys, x.values, scoring).result), keys, values};
  }

 private:
  enum Input : uint8_t {
    kQueries,
    kKeys,
    kValues,
    kPastKeys,
    kPastValues,
    kLastPositions,
    kTotalLength,
    kCosines,
    kSines,
    kPositions,
    kScoreBias,
    kSinks,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm
  };

  Heads read() const {
    const Dim heads = call_.integer("num_heads");
    const Dim shared = call_.integer("kv_num_heads");
    if (call_.has(kKeys)) {
      return {split_heads(call_[kQueries], heads), split_heads(call_.tensor(kKeys, 3), shared),
              split_heads(call_.tensor(kValues, 3), shared)};
    }
    const Dim features = floor_div(call_[kQueries].dim(2), heads + 2 * shared);
    const std::vector<Val> parts =
        split(call_[kQueries], 2, {heads * features, shared * features, shared * features});
    return {split_heads(parts[0], heads), split_heads(parts[1], shared), split_heads(parts[2], shared)};
  }

  Heads normalized(const Heads& x) const {
    const auto norm = [&](Val part, int weights, std::string_view epsilon) {
      if (!call_.has(weights)) return part;
      return normalize(part, {{3}, call_.real(epsilon, call_.real("qk_norm_epsilon", 1e-6F)), false}) *
             call_[weights];
    };
    return {norm(x.queries, kQueryNorm, "q_norm_epsilon"), norm(x.keys, kKeyNorm, "k_norm_epsilon"),
            x.values};
  }

  Heads rotated(const Heads& x) const {
    if (!call_.flag("do_rotary")) return x;
    const Val positions = call_.has(kPositions) ? call_.tensor(kPositions, 2) : positions_;
    const auto turn = [&](Val part) {
      return rotate_at(part, positions, call_.tensor(kCosines, 2), call_.tensor(kSines, 2),
                       call_[kCosines].dim(1), call_.flag("rotary_interleaved"));
    };
    return {turn(x.queries), turn(x.keys), x.values};
  }

  // The cache grows to the total length, unless it is a buffer that is already longer.
  Val written(Val past, Val fresh) const {
    if (!past)
      return expect_shape(fresh, {fresh.dim(0), fresh.dim(1), total_, fresh.dim(3)}, "keys without a past");
    past = expect_shape(past, {fresh.dim(0), fresh.dim(1), past.dim(2), fresh.dim(3)}, "the past");
    const Val cache = pad_axis(past, 2, 0, max(total_, past.dim(2)) - past.dim(2));
    return scatter(
        cache, fresh,
        {iota(builder_, fresh.dim(0), 0, 3), iota(builder_, fresh.dim(1), 1, 3), unsqueeze(positions_, 1)},
        0);
  }

  Scoring masks(const Heads& x) const {
    Scoring scoring = with_scale(call_);
    scoring.soft_cap = call_.real("softcap", 0);
    const Val key = key_positions(x);
    const Val query = reshape(positions_, {positions_.dim(0), 1, positions_.dim(1), 1});
    scoring.restrict_to(call_.flag("causal", true) ? less_equal(key, query) : less(key, along(ends_, 0, 4)));
    const int64_t window = call_.integer("local_window_size", -1);
    if (window > 0) scoring.restrict_to(less(query - builder_.dim_value(std::min(window, kUnbounded)), key));
    if (call_.has(kScoreBias)) scoring.add_bias(python_slice(call_.tensor(kScoreBias, 4), 3, 0, total_, 1));
    return scoring;
  }

  // A sink takes a share of the softmax and gives nothing, as a key and a value of zeros with its bias do.
  void add_sink(Heads& x, Scoring& scoring) const {
    x.keys = pad_axis(x.keys, 2, 1, 0);
    x.values = pad_axis(x.values, 2, 1, 0);
    scoring.visible = pad_axis(scoring.visible, 3, 1, 0, scalar_like(scoring.visible, 1));
    if (scoring.bias) scoring.bias = pad_axis(scoring.bias, 3, 1, 0);
    if (call_.has(kSinks))
      scoring.add_bias(select(equal(key_positions(x), 0), along(call_[kSinks], 1, 4), 0));
  }

  const Call& call_;
  Builder& builder_;
  Dim total_;
  Val ends_;       ///< [batch]: each sequence's length after this call.
  Val positions_;  ///< [batch, length]: those of the new tokens.
};

}  // namespace

Operators ort_attention_operators() {
  constexpr std::string_view kNoRotary = "Without `do_rotary`.";
  return {
      {"Attention", packed_weights_attention, kNoRotary},
      {"GroupQueryAttention", [](const Call& c) { return GroupQueryAttention(c).import(); },
       "Without a quantized or windowed cache, `query_seqlens` or the scores as an output."},
      {"MultiHeadAttention", multi_head_attention, "Without `cache_indirection` or the scores as an output."},
      {"QAttention", quantized_attention, kNoRotary},
      {"RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace castiron::onnx
