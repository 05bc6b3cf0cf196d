// Options that other languages give as text.
#pragma once

#include "castiron/compiler.h"

namespace castiron {

/// "fp32", "tf32", ...
Precision parse_precision(std::string_view word);

/// "mse", "minmax", "entropy" or "percentile".
Calibration::Method parse_calibration_method(std::string_view word);

}  // namespace castiron
