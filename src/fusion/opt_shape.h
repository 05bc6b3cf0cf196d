#pragma once

#include <map>

#include "fusion/region.h"

namespace castiron {

/// Values for symbols, by their ids.
using OptShape = std::map<int, int64_t>;

/// The same formula or work, to be tuned for other values of its symbols.
Dim with_opt_shape(const Dim& dim, const OptShape& opt_shape);
Region with_opt_shape(Region region, const OptShape& opt_shape);

}  // namespace castiron
