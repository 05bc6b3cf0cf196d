// Exporters compute sizes in floating point. Where that is exact, the size stays a formula and needs no
// read at run time. Extents are taken to be below 2^24, as the exporting framework needs too.
#pragma once

#include "ir/math.h"

namespace castiron {

/// cast(), but a float that is a formula of extents gives a DimValue.
Val cast_keeping_formulas(Val x, DType dtype);

/// The value of a one-element tensor of any type, if it is known to be this whole number.
std::optional<Dim> whole_formula(Val x);

/// floor(extent * scale) as float32 computes it. `scale` has one element.
Dim scaled_extent(const Dim& extent, Val scale);

}  // namespace castiron
