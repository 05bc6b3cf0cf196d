// NumPy's .npy files. NumPy has no bfloat16, so it is stored as ml_dtypes stores it: two opaque bytes, "V2".
#pragma once

#include <filesystem>

#include "base/files.h"
#include "castiron/tensor.h"

namespace castiron {

bool starts_like_npy(std::string_view content);

/// Reads any version of the format, in either byte order and either axis order. `path` is for errors.
Tensor parse_npy(std::string_view content, const std::filesystem::path& path);

/// Writes the whole of `file`, and leaves committing it to the caller.
void write_npy(const Tensor& tensor, AtomicFile& file);

}  // namespace castiron
