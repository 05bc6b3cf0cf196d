#include "precision/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace castiron {
namespace {

// A bin is a float's exponent and the first 9 bits of its fraction. Bin 0 holds the zeros.
constexpr unsigned kDroppedBits = 14;
constexpr int64_t kBins = 1 << (31 - kDroppedBits);

size_t bin_of(float value) { return (std::bit_cast<uint32_t>(value) << 1U) >> (kDroppedBits + 1); }

double start_of(size_t bin) { return std::bit_cast<float>(static_cast<uint32_t>(bin << kDroppedBits)); }

// The divergence of the first `kept` bins, merged into `levels` levels, from the same bins with all that lies
// beyond them in the last.
double divergence(std::span<const double> bins, int kept, int levels) {
  constexpr double kLeastShare = 1e-4;
  const double inside = std::accumulate(bins.begin(), bins.begin() + kept, 0.0);
  const double clipped = std::accumulate(bins.begin() + kept, bins.end(), 0.0);
  if (inside == 0) return HUGE_VAL;
  const double total = inside + clipped;
  double sum = 0;
  for (int level = 0; level < levels; ++level) {
    const int first = level * kept / levels;
    const int end = (level + 1) * kept / levels;
    const std::span merged = bins.subspan(first, end - first);
    const auto filled = std::ranges::count_if(merged, [](double count) { return count > 0; });
    const double spread = std::accumulate(merged.begin(), merged.end(), 0.0) / std::max<double>(filled, 1);
    for (int i = first; i < end; ++i) {
      const double p = (bins[i] + (i == kept - 1 ? clipped : 0)) / total;
      const double q = (bins[i] > 0 ? spread : kLeastShare) / inside;
      if (p > 0) sum += p * std::log(p / q);
    }
  }
  return sum;
}

}  // namespace

void Histogram::add(std::span<const float> values, double weight, float largest) {
  if (counts_.size() == 0) counts_ = Tensor(DType::kF64, {kBins});
  const std::span<double> counts = counts_.values<double>();
  for (const float value : values) counts[bin_of(value)] += weight;
  largest_ = std::max(largest_, largest);
}

double Histogram::choose_range(const Calibration& calibration, int steps) const {
  if (bin_of(largest_) == 0) return 0;
  switch (calibration.method) {
    case Calibration::Method::kMinMax: return largest_;
    case Calibration::Method::kEntropy: return by_entropy(steps);
    case Calibration::Method::kPercentile: return by_percentile(calibration.percentile);
    default: return by_squared_error(steps);
  }
}

// Zeros are exact in any range, so no method counts them.
double Histogram::by_percentile(double percentile) const {
  const std::span counts = counts_.values<double>().first(bin_of(largest_) + 1);
  double spare = std::accumulate(counts.begin() + 1, counts.end(), 0.0) * (1 - percentile / 100);
  size_t bin = counts.size() - 1;
  while (bin > 1 && spare > 0 && (spare -= counts[bin]) > 0) --bin;
  return std::min<double>(start_of(bin + 1), largest_);
}

double Histogram::by_squared_error(int steps) const {
  const std::span counts = counts_.values<double>().first(bin_of(largest_) + 1);
  const double total = std::accumulate(counts.begin() + 1, counts.end(), 0.0);
  // The count, sum and sum of squares of what is clipped.
  double clipped = 0;
  double sum = 0;
  double squares = 0;
  double best_range = largest_;
  double least_error = HUGE_VAL;
  for (size_t bin = counts.size() - 1; bin > 0 && total > 0; --bin) {
    const double range = std::min<double>(start_of(bin + 1), largest_);
    const double step = range / steps;
    const double error =
        (total - clipped) * step * step / 12 + squares - 2 * range * sum + range * range * clipped;
    if (error < least_error) {
      least_error = error;
      best_range = range;
    }
    const double middle = (start_of(bin) + range) / 2;
    clipped += counts[bin];
    sum += counts[bin] * middle;
    squares += counts[bin] * middle * middle;
  }
  return best_range;
}

double Histogram::by_entropy(int steps) const {
  constexpr int kEvenBins = 2048;
  constexpr int kCandidateSpacing = 8;
  const std::span counts = counts_.values<double>().first(bin_of(largest_) + 1);
  const double width = static_cast<double>(largest_) / kEvenBins;
  std::vector<double> even(kEvenBins);
  for (size_t bin = 1; bin < counts.size(); ++bin) {
    const double from = start_of(bin) / width;
    const double to = start_of(bin + 1) / width;
    for (auto edge = static_cast<int>(from); counts[bin] > 0 && edge < to; ++edge) {
      const double share = (std::min<double>(edge + 1, to) - std::max<double>(edge, from)) / (to - from);
      even[std::min(edge, kEvenBins - 1)] += counts[bin] * share;
    }
  }
  // An activation that flattens out piles values up beside zero, and resolving that spike is no use.
  even[0] = even[1];
  int best = kEvenBins;
  double least = HUGE_VAL;
  for (int kept = kEvenBins; kept > steps; kept -= kCandidateSpacing) {
    if (const double loss = divergence(even, kept, steps + 1); loss < least) {
      least = loss;
      best = kept;
    }
  }
  return best * width;
}

}  // namespace castiron
