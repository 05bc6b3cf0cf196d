// Discrete Fourier transforms along the last axis, of any length, in time n log n. They compute in float32 or
// float64, whatever the plan's precision.
#pragma once

#include "ir/math.h"

namespace castiron {

/// Two tensors of one type and shape.
struct Complex {
  Val real;
  Val imaginary;  ///< Empty for zeros.

  Val imaginary_or_zeros() const;
  /// Applies a linear function to both parts.
  template <class Linear>
  Complex each(Linear function) const {
    return {function(real), imaginary ? function(imaginary) : Val()};
  }
};

Complex operator*(const Complex& a, const Complex& b);
Complex conjugate(const Complex& x);

/// The first `bins` terms of the transform of `length` points. The signal is cut or padded to those.
Complex fourier(const Complex& x, const Dim& length, const Dim& bins);
/// It divides by the length.
Complex inverse_fourier(const Complex& x, const Dim& length);
/// The real signal of `length` points whose spectrum starts with `x`.
Val inverse_real_fourier(const Complex& x, const Dim& length);

}  // namespace castiron
