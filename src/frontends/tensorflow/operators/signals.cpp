// The transforms of tf.signal, and the operators that make complex numbers or take them apart.
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/complex.h"

namespace castiron::tensorflow {
namespace {

// The transforms are named for the count of last axes that they cover.
int transformed_axes(const Call& call) {
  return call.op().ends_with("2D") ? 2 : call.op().ends_with("3D") ? 3 : 1;
}

Shape fft_lengths(const Call& call, const Complex& x) {
  const int count = transformed_axes(call);
  Shape lengths = call.input_count() > 1 ? call.dims(1, "the length of the transform", 1)
                                         : extents(x.real, x.real.rank() - count, x.real.rank());
  if (count_of(lengths) != count) fail_invalid("it has {} lengths for {} axes", lengths.size(), count);
  return lengths;
}

// Transforms the axes before the last.
Complex across_outer_axes(Complex x, const Shape& lengths, bool inverse) {
  for (int axis = -count_of(lengths); axis < -1; ++axis) {
    const auto swapped = [&](Val part) { return swap_axes(part, axis, -1); };
    const Dim& length = lengths.end()[axis];
    x = (inverse ? inverse_fourier(x.each(swapped), length) : fourier(x.each(swapped), length, length))
            .each(swapped);
  }
  return x;
}

Items fft(const Call& call) {
  const Complex x = parts_of(call.item(0));
  const Shape lengths = fft_lengths(call, x);
  const Dim bins = call.op().starts_with("RFFT") ? floor_div(lengths.back(), 2) + 1 : lengths.back();
  return {complex_item(across_outer_axes(fourier(x, lengths.back(), bins), lengths, false))};
}

Items inverse_fft(const Call& call) {
  const Complex x = parts_of(call.item(0));
  const Shape lengths = fft_lengths(call, x);
  const Complex rows = across_outer_axes(x, lengths, true);
  if (call.op().starts_with("IRFFT")) return {inverse_real_fourier(rows, lengths.back())};
  return {complex_item(inverse_fourier(rows, lengths.back()))};
}

// Dividing by the larger part first keeps the squares from overflowing or vanishing.
Val magnitude(const Call& call) {
  const Complex x = parts_of(call.item(0));
  const Val a = map(Fn::kAbs, x.real);
  const Val b = map(Fn::kAbs, x.imaginary_or_zeros());
  const Val larger = maximum(a, b);
  const Val ratio = select(equal(a, b), 1, minimum(a, b) / larger);
  return larger * map(Fn::kSqrt, 1 + ratio * ratio);
}

Val angle(const Call& call) {
  const Complex x = parts_of(call.item(0));
  return map(Fn::kAtan2, x.imaginary_or_zeros(), x.real);
}

}  // namespace

Operators signal_operators() {
  Operators all{
      {{"Angle"}, angle},
      {{"Complex"}, [](const Call& c) { return Items{complex_item({c[0], c[1]})}; }},
      {{"ComplexAbs"}, magnitude},
      {{"Conj"}, [](const Call& c) { return Items{complex_item(conjugate(parts_of(c.item(0))))}; }},
      {{"FFT", "FFT2D", "FFT3D", "RFFT", "RFFT2D", "RFFT3D"},
       fft,
       {},
       "See [Complex numbers](tensorflow.md#complex-numbers)."},
      {{"IFFT", "IFFT2D", "IFFT3D", "IRFFT", "IRFFT2D", "IRFFT3D"}, inverse_fft},
      {{"Imag"}, [](const Call& c) { return parts_of(c.item(0)).imaginary_or_zeros(); }},
      {{"Real"}, [](const Call& c) { return parts_of(c.item(0)).real; }},
  };
  for (Operator& each : all) each.takes_complex = true;
  return all;
}

}  // namespace castiron::tensorflow
