#pragma once

#include <map>

#include "fusion/region.h"

namespace castiron {

/// Values for symbols, by their ids.
using Hints = std::map<int, int64_t>;

/// The same formula or work, to be tuned for other values of its symbols.
Dim with_hints(const Dim& dim, const Hints& hints);
Region with_hints(Region region, const Hints& hints);

}  // namespace castiron
