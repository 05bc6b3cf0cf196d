// The mean and variance of groups of channels. Threads take slices of the pixels, whose moments are then
// joined in a fixed order.
#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/cpu/loading.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/sizes.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

using Sizes = MomentsSizes<int64_t>;

// Sums over this many pixels are taken in float32, about the first of them.
constexpr int64_t kRun = 64;
constexpr int64_t kMostSlices = 64;

struct Partial {
  double count = 0, mean = 0;
  /// The sum of the squared deviations from the mean.
  double squares = 0;

  void add(const Partial& other) {
    if (other.count == 0) return;
    const double distance = other.mean - mean;
    const double share = other.count / (count + other.count);
    squares += other.squares + distance * distance * count * share;
    mean += distance * share;
    count += other.count;
  }
};

int64_t count_slices(const Sizes& sizes) {
  return std::clamp<int64_t>(sizes.pixels / (4 * kRun), 1, kMostSlices);
}

void add_run(const float* x, int64_t pixels, const Sizes& sizes, Partial* partials) {
  constexpr int64_t kChannelsAtOnce = 512;
  for (int64_t first = 0; first < sizes.channels; first += kChannelsAtOnce) {
    const int64_t channels = std::min(sizes.channels - first, kChannelsAtOnce);
    std::array<float, kChannelsAtOnce> sums;
    std::array<float, kChannelsAtOnce> squares;
    std::fill_n(sums.begin(), channels, 0.0F);
    std::fill_n(squares.begin(), channels, 0.0F);
    for (int64_t pixel = 1; pixel < pixels; ++pixel) {
      for (int64_t i = 0; i < channels; ++i) {
        const float deviation = x[pixel * sizes.pixel_stride + first + i] - x[first + i];
        sums[i] += deviation;
        squares[i] += deviation * deviation;
      }
    }
    const auto count = static_cast<double>(pixels);
    for (int64_t i = 0; i < channels; ++i)
      partials[first + i].add(
          {count, x[first + i] + sums[i] / count, squares[i] - sums[i] / count * sums[i]});
  }
}

class MomentsKernel final : public Kernel {
 public:
  explicit MomentsKernel(const format::Moments& moments)
      : groups_(moments.groups()), epsilon_(moments.epsilon()) {}

  size_t scratch_bytes(std::span<const int64_t> parameters, const ThreadPool& /*pool*/) const override {
    const Sizes sizes = read_sizes<MomentsSizes>(parameters);
    return sizes.images * count_slices(sizes) * sizes.channels * sizeof(Partial);
  }

  std::optional<int> run(const Call& call) const override {
    const Sizes sizes = read_sizes<MomentsSizes>(call.parameters);
    const int64_t slices = count_slices(sizes);
    auto* const partials = reinterpret_cast<Partial*>(call.scratch);
    call.pool->run(sizes.images * slices, [&](Tasks& tasks) {
      while (const auto task = tasks.next()) {
        const float* image = reinterpret_cast<const float*>(call.buffers[0]) + sizes.offset +
                             *task / slices * sizes.image_stride;
        Partial* const own = partials + *task * sizes.channels;
        std::fill_n(own, sizes.channels, Partial());
        const int64_t end = sizes.pixels * (*task % slices + 1) / slices;
        for (int64_t first = sizes.pixels * (*task % slices) / slices; first < end; first += kRun)
          add_run(image + first * sizes.pixel_stride, std::min(kRun, end - first), sizes, own);
      }
    });
    auto* const means = reinterpret_cast<float*>(call.buffers[1]);
    const int64_t members = sizes.channels / groups_;
    for (int64_t group = 0; group < sizes.images * groups_; ++group) {
      Partial whole;
      for (int64_t slice = group / groups_ * slices; slice < (group / groups_ + 1) * slices; ++slice) {
        for (const Partial& part :
             std::span(partials + slice * sizes.channels + group % groups_ * members, members))
          whole.add(part);
      }
      std::fill_n(means + group * members, members, static_cast<float>(whole.mean));
      std::fill_n(means + sizes.images * sizes.channels + group * members, members,
                  static_cast<float>(1 / std::sqrt(whole.squares / whole.count + epsilon_)));
    }
    return std::nullopt;
  }

 private:
  int64_t groups_;
  double epsilon_;
};

}  // namespace

LoadedKernel load(const format::Moments& moments, const Signature& signature) {
  signature.expect_at_least(2, kParameterCount<MomentsSizes>);
  expect(moments.groups() > 0, "a norm has no groups");
  return std::make_unique<MomentsKernel>(moments);
}

}  // namespace castiron::cpu
