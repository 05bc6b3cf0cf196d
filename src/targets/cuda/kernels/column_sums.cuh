// The moments of groups of channels, taken in a convolution's epilogue; see
// fusion/spans/moments_of_results.cpp.
//
// Each warp sums its rows of a tile, and their squares, which gives one part of each column. Neighbouring
// columns of one group are summed together, as a bundle. A second kernel joins the parts of a group. The
// order is fixed, so every run gives the same bits.
#pragma once

#include "reduce.cuh"

/// Takes the results from TileEpilogue<F, E>::finish(). All of a warp does so together.
template <class F, class E, int kBundle>
class ColumnSums {
 public:
  /// `sums` is the warp's part of the first bundle, in an array [bundle][part]. `column` is the thread's
  /// first, and bit i of `rows` says whether it has its row i.
  DEVICE ColumnSums(float2* sums, u32 parts, u32 column, u32 columns, u32 rows)
      : all_sums_(sums), parts_(parts), column_(column), columns_(columns), rows_(rows) {}

  DEVICE void operator()(int i, int j, float result) {
    results_[j % E::kVector] = result;
    if (j % E::kVector < E::kVector - 1) return;
    // The sums are of the results as they are stored.
    Pack<typename E::Summed, E::kVector> stored;
    stored.set(results_);
    if (i == 0) {
      UNROLL for (float2& sums : sums_) sums = {};
    }
    if ((rows_ >> i & 1) != 0) {
      UNROLL for (int lane = 0; lane < E::kVector; ++lane) {
        float2& sums = sums_[lane / kBundle];
        sums = {sums.x + stored[lane], fmaf(stored[lane], stored[lane], sums.y)};
      }
    }
    if (i == F::kRows - 1) store(column_ + F::column(j / E::kVector * E::kVector));
  }

 private:
  static constexpr int kBundles = E::kVector / kBundle;
  static_assert(kBundles <= 8, "each of a warp's eight quads is left with at most one");

  // Adds over the quads. While a thread has several bundles, it keeps half of them and hands over the others.
  DEVICE void store(u32 column) {
    bool stores = column < columns_;
    u32 bundle = column / kBundle;
    UNROLL for (int step = 0; step < 3; ++step) {
      const int half = kBundles >> (step + 1);
      const bool is_upper = (threadIdx.x & 4 << step) != 0;
      UNROLL for (int i = 0; i < greater(half, 1); ++i) {
        const float2 kept = is_upper ? sums_[i + half] : sums_[i];
        const float2 given = is_upper ? sums_[i] : sums_[i + half];
        sums_[i] = {kept.x + shuffle_xor(given.x, 4 << step), kept.y + shuffle_xor(given.y, 4 << step)};
      }
      bundle += is_upper ? half : 0;
      stores = stores && (half > 0 || !is_upper);
    }
    if (stores) all_sums_[u64(bundle) * parts_] = sums_[0];
  }

  float2* all_sums_;
  u32 parts_, column_, columns_, rows_;
  float results_[E::kVector];
  float2 sums_[kBundles];
};

struct ColumnSumSizes {
  Index images, pixels, groups, members;
  /// Of one group, and of one image. The parts come in pairs.
  Index bundles, parts;
};

/// A block for each group of each image. `result` is as op::Moments gives it.
template <int kThreads>
DEVICE void join_column_sums(const ColumnSumSizes& sizes, float epsilon, const float2* sums, float* result) {
  pdl_launch_dependents();
  const u32 pairs = sizes.parts / 2;
  const u64 bundle_pitch = u64(sizes.images) * pairs;
  const float4* own = reinterpret_cast<const float4*>(sums) + u64(blockIdx.x / u32(sizes.groups)) * pairs +
                      blockIdx.x % u32(sizes.groups) * sizes.bundles * bundle_pitch;
  const double share = 1 / (double(sizes.pixels) * sizes.members);
  pdl_wait();
  // The variance is a difference of large numbers, so these have 64 bits.
  double sum = 0;
  double squares = 0;
#pragma unroll 4
  for (u32 i = threadIdx.x; i < sizes.bundles * pairs; i += kThreads) {
    const float4 pair = own[i / pairs * bundle_pitch + i % pairs];
    sum += pair.x + pair.z;
    squares += pair.y + pair.w;
  }
  const double mean =
      reduce_contiguous<kThreads, kThreads>(sum, [](double a, double b) { return a + b; }) * share;
  const double mean_square =
      reduce_contiguous<kThreads, kThreads>(squares, [](double a, double b) { return a + b; }) * share;
  for (Index i = threadIdx.x; i < sizes.members; i += kThreads) {
    result[blockIdx.x * sizes.members + i] = mean;
    result[(gridDim.x + blockIdx.x) * sizes.members + i] = rsqrtf(fabsf(mean_square - mean * mean) + epsilon);
  }
}
