// TensorRT's calibration cache: a line that starts with "TRT-", then "name: 3c010a14" for each tensor, where
// the digits are the bits of a float32.
#pragma once

#include <filesystem>

#include "base/files.h"
#include "castiron/compiler.h"
#include "precision/ranges.h"

namespace castiron {

/// Takes UTF-8 or UTF-16, with any line ends.
Ranges read_calibration_cache(const std::filesystem::path& path);

/// Writes the whole of `file`, and leaves committing it to the caller.
void write_calibration_cache(const Ranges& ranges, Calibration::Method method, AtomicFile& file);

}  // namespace castiron
