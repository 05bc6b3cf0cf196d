// Integers of a few bits that are packed into words, lowest bits first, along the last axis.
#pragma once

#include "ir/math.h"

namespace castiron {

/// Reads each row, whose elements have `from` bits, as `count` elements of `to` bits and of type `dtype`.
/// Bits beyond the row's end are 0.
Val regroup_bits(Val x, int from, int to, const Dim& count, DType dtype);

/// What the codes in `bytes` stand for, as a tensor of `shape`. `codes.table` may be empty, for the codes
/// themselves as uint8. A constant stays as small as it is.
Val decode_bytes(Val bytes, Codes codes, const Shape& shape);

}  // namespace castiron
