#pragma once

#include <memory>

#include "targets/target.h"

namespace castiron {

/// Data to time kernels on, in the device's memory. Floats are small and of both signs, and bools are true.
/// Integers wider than a byte may be indices, so all are `integer`.
std::shared_ptr<std::byte> made_up(const TuningDevice& device, DType dtype, int64_t size, int integer = 0);

}  // namespace castiron
