#pragma once

#include <string>
#include <vector>

namespace castiron {

struct Statistics {
  double min = 0, median = 0, mean = 0, p90 = 0, p95 = 0, p99 = 0, max = 0;
};

/// Percentiles interpolate between neighbours, as NumPy's do. `samples` is not empty.
Statistics statistics_of(std::vector<double> samples);

/// Two lines on the latencies of `count` runs.
std::string latency_text(const Statistics& ms, size_t count);

}  // namespace castiron
