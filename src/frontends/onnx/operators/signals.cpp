// Fourier transforms, their windows, and n-gram counts. A signal's last axis has a real and maybe an
// imaginary part.
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/fourier.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Complex as_complex(Val x) {
  const Dim parts = x.dim(-1);
  x.builder().require(is_less(0, parts) * is_less(parts, 3),
                      "the last axis of a signal has 1 or 2 elements, not {}", {parts});
  const int last = x.rank() - 1;
  return {take(x, last, 0), parts == 1 ? Val() : take(pad_axis(x, last, 0, 2 - parts), last, 1)};
}

Val as_pairs(const Complex& x) { return stack({x.real, x.imaginary_or_zeros()}, -1); }

Dim bin_count(const Dim& length, bool onesided) { return onesided ? floor_div(length, 2) + 1 : length; }

Val dft(const Call& call) {
  const int64_t fallback = call.opset() < 20 ? call.integer("axis", 1) : -2;
  const std::vector<int64_t> axes = call.fixed("axes", 2).value_or(std::vector{fallback});
  if (axes.size() != 1) fail_invalid("it needs one axis, not {}", axes.size());
  const Val x = move_axis(call[0], axes[0], -2);
  const bool to_real = call.flag("inverse") && call.flag("onesided");
  const Dim length = call.has(1) ? call.dim(1, "the length", 1) : to_real ? 2 * x.dim(-2) - 2 : x.dim(-2);
  const Complex signal = as_complex(x);
  const Val y = to_real ? unsqueeze(inverse_real_fourier(signal, length), -1)
                : call.flag("inverse")
                    ? as_pairs(inverse_fourier(signal, length))
                    : as_pairs(fourier(signal, length, bin_count(length, call.flag("onesided"))));
  return move_axis(y, -2, axes[0]);
}

Val stft(const Call& call) {
  Builder& builder = call.builder();
  const Val x = call[0].rank() == 2 ? unsqueeze(call[0], 2) : call.tensor(0, 3);
  const Dim step = call.dim(1, "the frame step", 1);
  const Dim stated = call.has(3) ? call.dim(3, "the frame length", 1) : x.dim(1);
  const Dim length = call.has(2) ? call.tensor(2, 1).dim(0) : stated;
  if (call.has(3))
    builder.require(is_equal(length, stated), "the window has {} points, but a frame {}", {length, stated});
  const Val starts =
      iota(builder, max(floor_div(x.dim(1) - length, step) + 1, 0), 0, 2) * builder.dim_value(step);
  const Val frames = gather(x, {starts + iota(builder, length)}, 1, false);
  const Complex signal = as_complex(call.has(2) ? frames * unsqueeze(call[2], 1) : frames);
  return as_pairs(fourier(signal, length, bin_count(length, call.flag("onesided", true))));
}

// a0 - a1 cos(t) + a2 cos(2t), over one turn.
Val cosine_window(const Call& call, double a0, double a1, double a2) {
  const Dim size = call.dim(0, "the size");
  const Val steps = cast(iota(call.builder(), size), DType::kF64);
  const Val angles = steps * kTurn / dim_like(steps, call.flag("periodic", true) ? size : size - 1);
  return cast(a0 - a1 * map(Fn::kCos, angles) + a2 * map(Fn::kCos, 2 * angles),
              call.dtype("output_datatype", DType::kF32));
}

Val hamming_window(const Call& call) {
  if (call.opset() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(call, call.real("alpha", 0.54), call.real("beta", 0.46), 0);
}

Val mel_weight_matrix(const Call& call) {
  constexpr double kCornerHertz = 700;
  Builder& builder = call.builder();
  const Dim filters = call.dim(0, "the count of mel bins");
  const Dim length = call.dim(1, "the length");
  const auto number = [&](int input) { return cast(call.scalar(input), DType::kF64); };
  const Val lowest = map(Fn::kLog1p, number(3) / kCornerHertz);
  const Val step = (map(Fn::kLog1p, number(4) / kCornerHertz) - lowest) / dim_like(lowest, filters + 2);
  const Val hertz =
      kCornerHertz * map(Fn::kExpm1, lowest + cast(iota(builder, filters + 2), DType::kF64) * step);
  const Val corners = map(Fn::kFloor, hertz * dim_like(hertz, length + 1) / number(2));
  const Val left = slice(corners, 0, 0, filters);
  const Val peak = slice(corners, 0, 1, filters);
  const Val right = slice(corners, 0, 2, filters);
  const Val bin = cast(iota(builder, bin_count(length, true), 0, 2), DType::kF64);
  const Val slope = select(less(bin, peak), (bin - left) / (peak - left), (right - bin) / (right - peak));
  return cast(select(equal(bin, peak), 1, maximum(slope, 0)), call.dtype("output_datatype", DType::kF32));
}

// How often each row of `grams` occurs in each row of `x`, with its tokens `gap` apart.
Val count_grams(Val x, Val grams, int64_t gap) {
  const Dim reach = (grams.dim(1) - 1) * gap;
  const Val starts = iota(x.builder(), max(x.dim(1) - reach, 0), 1, 3);
  const Val seen = gather(x, {starts + iota(x.builder(), grams.dim(1)) * static_cast<double>(gap)}, 1, false);
  const Val matches = reduce(Fn::kMin, equal(seen, unsqueeze(grams, 1)), {3});
  return drop_axes(reduce(Fn::kAdd, cast(matches, DType::kF32), {2}), {2, 3});
}

Val tf_idf_vectorizer(const Call& call) {
  if (!call.has("pool_int64s")) fail_unsupported("strings are not supported");
  Builder& builder = call.builder();
  const Val x = cast(call[0].rank() == 1 ? unsqueeze(call[0], 0) : call.tensor(0, 2), DType::kI64);
  const Val pool = builder.dim_values(to_shape(call.integers("pool_int64s")));
  std::vector<int64_t> starts = call.integers("ngram_counts");
  starts.push_back(pool.dim(0).value());
  std::vector<Val> counts;
  for (int n = 1; n < count_of(starts); ++n) {
    const Val grams =
        reshape_with_markers(python_slice(pool, 0, starts[n - 1], starts[n], 1), {-1, n}, false);
    Val& count = counts.emplace_back(full(builder, {x.dim(0), grams.dim(0)}, 0, DType::kF32));
    if (n < call.integer("min_gram_length") || n > call.integer("max_gram_length")) continue;
    for (int64_t skip = 0; skip <= (n == 1 ? 0 : call.integer("max_skip_count")); ++skip)
      count = count + count_grams(x, grams, skip + 1);
  }
  const Val places = builder.dim_values(to_shape(call.integers("ngram_indexes")));
  const Dim width = builder.read_dims(reduce(Fn::kMax, places, {0}), {})[0] + 1;
  Val y = scatter(full(builder, {x.dim(0), width}, 0, DType::kF32), concat(counts, 1), {places}, 1, Fn::kAdd);
  const int mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == 1) y = minimum(y, 1);
  const std::vector<double> weights = call.reals("weights");
  if (mode != 0 && !weights.empty())
    y = y * builder.constant(tensor_of_doubles(weights, {std::ssize(weights)}));
  return call[0].rank() == 1 ? squeeze(y, 0) : y;
}

}  // namespace

Operators signal_operators() {
  constexpr std::string_view kAnyLength =
      "In FP32 whatever the precision. A length that is dynamic, or has a prime factor over 256, takes "
      "several "
      "times as long.";
  return {
      {"BlackmanWindow", [](const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"DFT", dft, kAnyLength},
      {"HammingWindow", hamming_window},
      {"HannWindow", [](const Call& c) { return cosine_window(c, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", mel_weight_matrix},
      {"STFT", stft, kAnyLength},
      {"TfIdfVectorizer", tf_idf_vectorizer, "Integer tokens only."},
  };
}

}  // namespace castiron::onnx
