#pragma once

#include <string>

#include "fusion/region.h"

namespace castiron {

/// The least that any kernel for a region must do.
struct Workload {
  /// A GEMM's multiplications and additions, or else the scalar functions applied.
  Dim operations;
  /// Each element that it reads or writes, once.
  Dim bytes;
  /// The problem's size, for people: a text with a `{}` for each value.
  std::string size_pattern;
  Shape size_values;
};

Workload workload_of(const Region& region);

}  // namespace castiron
