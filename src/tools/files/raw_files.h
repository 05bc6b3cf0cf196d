// Tensors as bare elements. Such a file records neither its type nor its shape, so both are checked as far as
// the bytes allow.
#pragma once

#include <filesystem>

#include "castiron/runtime.h"

namespace castiron {

/// Which shapes a raw file may have besides the one that its port was tuned for.
enum class RawShape : uint8_t {
  kAnyExtent,       ///< The count of elements gives the extent of the port's one dynamic axis.
  kUnboundedExtent  ///< It does so only if that axis was given no range.
};

/// Little-endian elements in row-major order, for `port`. Text is refused. Where a dynamic axis keeps the
/// file's size from proving its type, so are elements that are evidently twice or half as wide as the port's.
Tensor read_raw_tensor(const std::filesystem::path& path, const TensorInfo& port,
                       RawShape allowed = RawShape::kAnyExtent);

}  // namespace castiron
