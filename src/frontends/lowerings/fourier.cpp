// Cooley-Tukey with large radices, so that each stage is a GEMM with a small DFT matrix. A length that has a
// large prime factor, or is not known before the run, goes through Bluestein's convolution.
#include "frontends/lowerings/fourier.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

// Up to this length, one GEMM is faster than two stages with a pass between them.
constexpr int64_t kLongestDirect = 256;
constexpr int64_t kRadix = 32;

// exp(-2 pi i steps / period). The integers are reduced first, so that a long signal's angles stay exact.
Complex unit_roots(Val steps, const Dim& period, DType dtype) {
  const Val within = map(Fn::kRem, steps, dim_like(steps, period));
  const bool is_cheap = steps.builder().is_constant(within) || period.range().max <= kLongestDirect;
  const Val turns = cast(within, is_cheap ? DType::kF64 : dtype);
  const Val angles = turns / dim_like(turns, period) * (-2 * std::numbers::pi);
  return {cast(map(Fn::kCos, angles), dtype), cast(map(Fn::kSin, angles), dtype)};
}

// The sum that defines the transform, as one GEMM of [real, imaginary].
Complex by_matrix(const Complex& x, const Dim& length, const Dim& bins) {
  Builder& builder = x.real.builder();
  const Complex w =
      unit_roots(iota(builder, x.real.dim(-1), 0, 2) * iota(builder, bins), length, x.real.dtype());
  const Val of_real = concat({w.real, w.imaginary}, 1);
  const Val y = x.imaginary ? matmul(concat({x.real, x.imaginary}, -1),
                                     concat({of_real, concat({-w.imaginary, w.real}, 1)}, 0))
                            : matmul(x.real, of_real);
  return {slice(y, -1, 0, bins), slice(y, -1, bins, bins)};
}

// `x` is [rows, the product of the radices]. Point a * rest + b goes to bin j + radix * k: a transform over
// a, a turn by b * j, and a transform over b.
Complex in_stages(const Complex& x, std::span<const Dim> radices) {
  const Dim& radix = radices.front();
  if (radices.size() == 1) return by_matrix(x, radix, radix);
  Builder& builder = x.real.builder();
  const Dim rows = x.real.dim(0);
  const Dim rest = product(radices.subspan(1));
  const auto swapped = [&](const Complex& y, const Dim& outer, const Dim& inner) {
    return y.each([&](Val part) { return swap_axes(reshape(part, {rows, outer, inner}), 1, 2); });
  };
  const auto as = [](const Complex& y, const Shape& shape) {
    return y.each([&](Val part) { return reshape(part, shape); });
  };
  const Complex turns =
      unit_roots(iota(builder, rest, 0, 2) * iota(builder, radix), radix * rest, x.real.dtype());
  const Complex first = by_matrix(swapped(x, radix, rest), radix, radix) * turns;
  const Complex second = in_stages(as(swapped(first, rest, radix), {rows * radix, rest}), radices.subspan(1));
  return as(swapped(second, radix, rest), {rows, rest * radix});
}

// Factors of about equal size. None if a prime is too large for a stage.
std::optional<Shape> radices_of(int64_t length) {
  std::vector<int64_t> primes;
  int64_t rest = length;
  for (int64_t prime = 2; prime <= kLongestDirect; ++prime) {
    for (; rest % prime == 0; rest /= prime) primes.push_back(prime);
  }
  if (rest != 1) return std::nullopt;
  std::vector<int64_t> radices(static_cast<size_t>(std::ceil(std::log(length) / std::log(2 * kRadix))), 1);
  for (; !primes.empty(); primes.pop_back()) *std::ranges::min_element(radices) *= primes.back();
  std::erase(radices, 1);
  return to_shape(radices);
}

// Radices whose product is at least `least`, and under twice that. Those that a run does not need are 1.
Shape covering_radices(const Dim& least) {
  constexpr size_t kMostStages = 5;
  Shape radices;
  int64_t covered = 1;
  for (; least.range().max > covered * kRadix && radices.size() + 1 < kMostStages; covered *= kRadix)
    radices.push_back(min(ceil_div(least, covered), kRadix));
  radices.push_back(ceil_div(least, covered));
  return radices;
}

Complex resized(const Complex& x, const Dim& length) {
  return x.each([&](Val part) { return pad_axis(part, part.rank() - 1, 0, length - part.dim(-1)); });
}

// Since 2jk = j² + k² - (k - j)², the transform is a convolution with a chirp, which transforms of any
// greater length can compute.
Complex bluestein(const Complex& x, const Dim& length, const Dim& bins) {
  Builder& builder = x.real.builder();
  const Shape radices = covering_radices(max(length + bins - 1, 1));
  const Dim size = product(radices);
  const auto chirp = [&](Val places) { return unit_roots(places * places, 2 * length, x.real.dtype()); };
  const Val place = iota(builder, size, 1, 2);
  const Val distance = select(less(place, dim_like(place, bins)), place, dim_like(place, size) - place);
  const Complex spectrum = in_stages(resized(x * chirp(iota(builder, length)), size), radices) *
                           in_stages(conjugate(chirp(distance)), radices);
  const Complex convolved = conjugate(resized(in_stages(conjugate(spectrum), radices), bins));
  return (convolved * chirp(iota(builder, bins))).each([&](Val part) { return part / dim_like(part, size); });
}

Complex directly(const Complex& x, const Dim& length, const Dim& bins) {
  return by_matrix(resized(x, min(x.real.dim(1), length)), length, bins);
}

// For a length that only the run knows. A short one is faster and more exact as one GEMM.
Complex by_length(const Complex& x, const Dim& length, const Dim& bins) {
  Builder& builder = x.real.builder();
  const auto branch = [&](Nested& nested, bool is_short) {
    const Builder::InFp32 exact(nested.builder());
    const Complex inside = x.each([&](Val part) { return nested.capture(part); });
    const Complex y = is_short ? directly(inside, min(length, kLongestDirect), bins)
                               : bluestein(resized(inside, length), length, bins);
    return Branch{nested, {y.real, y.imaginary}};
  };
  Nested if_short(builder);
  Nested if_long(builder);
  const Branch first = branch(if_short, true);
  const Branch second = branch(if_long, false);
  const std::vector<Val> y =
      add_if(builder.dim_value(is_equal(min(length, kLongestDirect), length), DType::kBool), first, second);
  return {y[0], y[1]};
}

}  // namespace

Val Complex::imaginary_or_zeros() const {
  return imaginary ? imaginary : full(real.builder(), real.shape(), 0, real.dtype());
}

Complex operator*(const Complex& a, const Complex& b) {
  if (!a.imaginary) return b.each([&](Val part) { return a.real * part; });
  if (!b.imaginary) return b * a;
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

Complex conjugate(const Complex& x) { return {x.real, x.imaginary ? -x.imaginary : Val()}; }

Complex fourier(const Complex& x, const Dim& length, const Dim& bins) {
  const DType dtype = x.real.dtype();
  const Shape batch = extents(x.real, 0, x.real.rank() - 1);
  const Builder::InFp32 exact(x.real.builder());
  const Complex rows =
      x.each([&](Val part) { return reshape(widened(part), {product(batch), part.dim(-1)}); });
  Complex y;
  if (length.range().max <= kLongestDirect) {
    y = directly(rows, length, bins);
  } else if (const auto radices = length.is_constant() ? radices_of(length.value()) : std::nullopt) {
    y = resized(in_stages(resized(rows, length), *radices), bins);
  } else if (length.range().min <= kLongestDirect) {
    y = by_length(rows, length, bins);
  } else {
    y = bluestein(resized(rows, length), length, bins);
  }
  return y.each([&](Val part) { return cast(reshape(part, joined({batch, {bins}})), dtype); });
}

Complex inverse_fourier(const Complex& x, const Dim& length) {
  const Complex sums = conjugate(fourier(conjugate(x.each(widened)), length, length));
  return sums.each([&](Val part) { return cast(part / dim_like(part, length), x.real.dtype()); });
}

// Each term but the first and the middle stands for two.
Val inverse_real_fourier(const Complex& x, const Dim& length) {
  const Complex half = resized(x.each(widened), min(x.real.dim(-1), floor_div(length, 2) + 1));
  const Val index = iota(x.real.builder(), half.real.dim(-1));
  const Val single = equal(index, 0) | equal(2 * index, dim_like(index, length));
  const Complex doubled = half.each([&](Val part) { return select(single, part, 2 * part); });
  return cast(inverse_fourier(doubled, length).real, x.real.dtype());
}

}  // namespace castiron
