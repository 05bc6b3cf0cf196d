#include "base/statistics.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace castiron {

Statistics statistics_of(std::vector<double> samples) {
  ensure(!samples.empty(), "statistics need samples");
  std::ranges::sort(samples);
  const auto percentile = [&](double fraction) {
    const double place = fraction * static_cast<double>(samples.size() - 1);
    const auto below = static_cast<size_t>(place);
    const double above = samples[std::min(below + 1, samples.size() - 1)];
    return samples[below] + (above - samples[below]) * (place - static_cast<double>(below));
  };
  return {.min = samples.front(),
          .median = percentile(0.5),
          .mean = std::reduce(samples.begin(), samples.end()) / static_cast<double>(samples.size()),
          .p90 = percentile(0.9),
          .p95 = percentile(0.95),
          .p99 = percentile(0.99),
          .max = samples.back()};
}

std::string latency_text(const Statistics& ms, size_t count) {
  return fmt::format(
      "latency     {:.4g} ms (median of {})\n"
      "            min {:.4g}, mean {:.4g}, p90 {:.4g}, p95 {:.4g}, p99 {:.4g}, max {:.4g}\n",
      ms.median, count, ms.min, ms.mean, ms.p90, ms.p95, ms.p99, ms.max);
}

}  // namespace castiron
