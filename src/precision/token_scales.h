// INT8 for the activations on which one scale fails, as it does in most trained transformers: a few channels
// or tokens are far larger than the rest. Each token, which is a row of the GEMM, then gets a scale of its
// own in each run. And large channels are smoothed: divided by a factor that the weights' row is multiplied
// by.
#pragma once

#include <algorithm>
#include <optional>
#include <ranges>
#include <span>

#include "ir/quantized.h"
#include "precision/ranges.h"

namespace castiron {

/// `sizes` has the root mean square of each channel, and `largest` the greatest magnitude of all. If rounding
/// to `steps` steps up to `range` would lose too much, this records them beside the tensor's range: the usual
/// size as NAME[*], and those that are far above it as NAME[CHANNEL].
void record_channels(const std::string& name, std::span<const double> sizes, double largest, double range,
                     int steps, Ranges& ranges);

/// For the input of a depthwise convolution, this records NAME[*] if rounding would lose too much of its
/// small channels.
void record_uneven_channels(const std::string& name, std::span<const double> sizes, double range, int steps,
                            Ranges& ranges);

/// Those records of the tensor `name`, in a map by name.
template <class Map>
auto channel_records(const Map& records, const std::string& name) {
  const std::string prefix = name + "[";
  const auto first = records.lower_bound(prefix);
  return std::ranges::subrange(first, std::find_if_not(first, records.end(), [&](const auto& record) {
                                 return record.first.starts_with(prefix) && record.first.ends_with(']');
                               }));
}

/// The sizes of the tensor's `count` channels, if they are recorded.
std::optional<std::vector<double>> find_channels(const RangedTensor& tensor, int64_t count,
                                                 const Ranges& ranges);

/// For each row of the [K, N] `weights`, the factor that leaves it as large as its channel.
std::vector<double> smoothing_factors(std::span<const double> sizes, const Tensor& weights);
Tensor with_scaled_rows(const Tensor& weights, std::span<const double> factors);

/// The float32 product of `x` and the weights that `smoothed` was made from.
Val gemm_by_token(Val x, std::span<const double> factors, const QuantizedWeights& smoothed);

}  // namespace castiron
