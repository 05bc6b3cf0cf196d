// The most that a device can do: the roof of the roofline model.
#pragma once

#include <map>
#include <string>

namespace castiron {

struct Peaks {
  double bytes_per_second = 0;
  /// By the name of the precision. A multiplication and an addition are two operations.
  std::map<std::string, double> operations_per_second;
};

/// From the driver's clocks and bus width, for dense operands.
Peaks gpu_peaks(int ordinal);

/// Measured, in about 0.2 s. The bandwidth is that of main memory.
Peaks cpu_peaks(int threads);

}  // namespace castiron
