#include "compiler/decoders.h"

#include <cmath>
#include <random>

#include "support/data.h"

namespace castiron::test {
namespace {

Val repeat_heads(Val x, int64_t heads) {
  const Shape& shape = x.shape();
  const Shape grouped{shape[0], shape[1], heads / shape[1].value(), shape[2], shape[3]};
  return reshape(broadcast_to(unsqueeze(x, 2), grouped), {shape[0], heads, shape[2], shape[3]});
}

Val visible_only(Val visible) {
  Builder& b = visible.builder();
  return select(visible, b.scalar(0, DType::kF32), b.scalar(-HUGE_VAL, DType::kF32));
}

class Decoder {
 public:
  explicit Decoder(CacheWrite write) : write_(write) {}

  Graph build() {
    const Val ids = b_.input("ids", {DType::kI64, {batch_, tokens_}});
    const bool scatters = write_ == CacheWrite::kScatter;
    positions_ = iota(b_, tokens_) + (scatters ? b_.input("start", {DType::kI64, {1}}) : b_.dim_value(past_));
    for (int i = 0; i < 4; ++i) {
      caches_.push_back(b_.input("past." + std::to_string(i),
                                 {DType::kF32, {batch_, 2, scatters ? kDecoderCapacity : past_, kHeadSize}}));
    }
    const Val table = random_weights(b_, {kDecoderVocabulary, kWidth}, 0.3);
    Val x = gather(table, {ids}, 0);
    for (int layer = 0; layer < 2; ++layer) {
      x = x + linear(attend(normalized(x), layer), kWidth);
      const Val y = normalized(x);
      const Val gate = linear(y, 320);
      x = x + linear(gate * map(Fn::kSigmoid, gate) * linear(y, 320), kWidth);
    }
    b_.add_output("logits", matmul(normalized(x), swap_axes(table, 0, 1)));
    for (int i = 0; i < 4; ++i) b_.add_output("present." + std::to_string(i), caches_[i]);
    return b_.finish();
  }

 private:
  static constexpr int64_t kHeads = 4;
  static constexpr int64_t kHeadSize = 32;
  static constexpr int64_t kWidth = kHeads * kHeadSize;

  Val linear(Val x, int64_t width) {
    const int64_t depth = x.shape().back().value();
    return matmul(x, random_weights(b_, {depth, width}, 1 / std::sqrt(depth)));
  }

  Val normalized(Val x) {
    return x * map(Fn::kRsqrt, mean(x * x, {2}) + 1e-5) * b_.fold(random_weights(b_, {kWidth}, 0.1) + 1);
  }

  Val heads(Val x, int64_t count) {
    return swap_axes(reshape(linear(x, count * kHeadSize), {batch_, tokens_, count, kHeadSize}), 1, 2);
  }

  Val rotated(Val x) {
    constexpr int64_t kHalf = kHeadSize / 2;
    const Val rates = b_.fold(map(Fn::kExp, cast(iota(b_, kHalf), DType::kF32) * -0.5));
    const Val turns = unsqueeze(cast(positions_, DType::kF32), 1) * rates;
    const Val angles = concat({turns, turns}, 1);
    return x * map(Fn::kCos, angles) +
           concat({-slice(x, 3, kHalf, kHalf), slice(x, 3, 0, kHalf)}, 3) * map(Fn::kSin, angles);
  }

  Val cached(Val fresh, int number) {
    Val& cache = caches_[number];
    cache =
        write_ == CacheWrite::kConcat ? concat({cache, fresh}, 2) : scatter(cache, fresh, {positions_}, 2);
    return repeat_heads(cache, kHeads);
  }

  Val attend(Val x, int layer) {
    const Val queries = rotated(heads(x, kHeads));
    const Val keys = cached(rotated(heads(x, 2)), 2 * layer);
    const Val values = cached(heads(x, 2), 2 * layer + 1);
    const Val bias = visible_only(less_equal(iota(b_, keys.dim(2)), unsqueeze(positions_, 1)));
    const Val mixed = attention(queries, keys, values, bias, {1 / std::sqrt(kHeadSize)});
    return reshape(swap_axes(mixed, 1, 2), {batch_, tokens_, kWidth});
  }

  CacheWrite write_;
  Builder b_;
  Dim batch_ = new_symbol(b_, "batch", 1, 4, 1);
  Dim tokens_ = new_symbol(b_, "tokens", 1, kDecoderCapacity, 1);
  Dim past_ = new_symbol(b_, "past", 0, kDecoderCapacity, 100);
  Val positions_;
  std::vector<Val> caches_;
};

}  // namespace

Graph decoder(CacheWrite write) { return Decoder(write).build(); }

BlockMatrix random_blocks(const BlockLayout& layout) {
  std::mt19937 random;
  const auto code = [&] { return static_cast<uint8_t>(random() % (1U << layout.bits())); };
  const bool is_fp8 = layout.format == WeightFormat::kFp8;
  BlockMatrix matrix(layout);
  BlockColumn column(layout);
  for (int64_t number = 0; number < layout.columns; ++number) {
    matrix.read(number, column);
    for (int64_t block = 0; block < layout.blocks(); ++block) {
      // Every type of scale holds these.
      column.scales[block] = std::ldexp(static_cast<float>(random() % 16 + 16), -7 - layout.bits());
      if (layout.has_zero_points) column.zero_points[block] = code();
    }
    for (int64_t k = 0; k < layout.padded_k(); ++k) {
      column.codes[k] = k >= layout.size_k ? column.zero_points[k / layout.block]
                        : is_fp8           ? to_e4m3(static_cast<float>(code()) - 128)
                                           : code();
    }
    matrix.write(number, column);
  }
  return matrix;
}

Graph few_rows_layer(const BlockLayout& layout) {
  Builder b;
  const Dim rows = new_symbol(b, "rows", 0, 64, 1);
  const Val x = map(Fn::kTanh, b.input("x", {DType::kF32, {rows, layout.size_k}}));
  const Val weights = layout.format == WeightFormat::kFloat
                          ? random_weights(b, {layout.columns, layout.size_k}, 0.05)
                          : b.constant(Weight(random_blocks(layout), DType::kF32, "w"));
  b.add_output("y", maximum(matmul(x, swap_axes(weights, 0, 1)) + random_weights(b, {layout.columns}), -1) +
                        b.input("skip", {DType::kF32, {rows, layout.columns}}));
  return b.finish();
}

Graph cached_attention(int64_t shared_heads, int64_t head_size) {
  constexpr int64_t kHeads = 6;
  Builder b;
  const Dim batch = new_symbol(b, "batch", 1, 4, 2);
  const Dim keys = new_symbol(b, "keys", 1, 5000, 300);
  const auto part = [&](const std::string& name, int64_t heads, const Dim& rows) {
    return map(Fn::kTanh, b.input(name, {DType::kF32, {batch, heads, rows, head_size}})) * 2;
  };
  const Val q = part("q", kHeads, new_symbol(b, "queries", 1, 64, 1));
  const Val k = repeat_heads(part("k", shared_heads, keys), kHeads);
  const Val v = repeat_heads(part("v", shared_heads, keys), kHeads);
  const Val bias = visible_only(b.input("keep", {DType::kBool, {batch, 1, 1, keys}}));
  b.add_output("y", attention(q, k, v, bias, {1 / std::sqrt(head_size), true}));
  return b.finish();
}

}  // namespace castiron::test
