// ONNX's element types. The 2-, 4- and 8-bit ones that the graph lacks have a wider type there, which holds
// them exactly. Weights keep their own encoding beneath it.
#pragma once

#include <string_view>

#include "ir/builder.h"

namespace castiron::onnx {

/// A float of 8 bits or fewer.
struct Minifloat {
  enum class Specials : uint8_t { kNone, kIeee, kAllOnesIsNan, kMinusZeroIsNan };
  int mantissa_bits = 0;
  int bias = 0;
  Specials specials = Specials::kNone;
  bool is_signed = true;
};

struct ElementType {
  int code = 0;  ///< The number in the file.
  std::string_view name;
  DType dtype = DType::kF32;  ///< The type that holds it in the graph.
  int narrow_bits = 0;        ///< Its width, if it is narrower than `dtype`.
  Minifloat minifloat;
};

/// Refuses strings, complex numbers and codes that it does not know.
const ElementType& element_type(int64_t code);
const ElementType& element_type(DType dtype);

/// The number that the bits of a narrow type stand for.
double decode_narrow(const ElementType& type, unsigned bits);

/// The least and greatest finite values of an integer or narrow type.
std::pair<double, double> finite_range(const ElementType& type);

/// `x` as the nearest value of `type`. Integers wrap; narrow floats overflow unless they `saturate`.
Val cast_to(Val x, const ElementType& type, bool saturate);

}  // namespace castiron::onnx
