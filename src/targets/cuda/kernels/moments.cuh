// The mean and variance of groups of channels, in one pass over a channels-last tensor.
//
// The first kernel spreads the pixels over the whole GPU, and leaves the moments of each channel in each
// split. The second joins those of a group. Parts are joined by their means and their squared deviations, in
// a fixed order, so a large mean costs no accuracy and every run gives the same bits.
#pragma once

#include "reduce.cuh"

struct MomentSizes {
  Index images, pixels, channels, splits;

  DEVICE Index split_size() const { return plain_div(pixels + splits - 1, splits); }
  DEVICE Index pixels_in(Index split) const {
    return greater<Index>(lesser(pixels - split * split_size(), split_size()), 0);
  }
};

/// A block is kRows x kLanes threads, each with V channels. `partials` is [image][split][channel], and holds
/// the mean and the sum of the squared deviations.
template <int V, int kLanes, int kRows, class T>
DEVICE void partial_moments(const MomentSizes& sizes, const T* x, Index image_stride, Index pixel_stride,
                            float2* partials) {
  constexpr int kInFlight = 4;
  __shared__ float2 by_row[kRows][kLanes * V + 1];
  pdl_launch_dependents();
  const Index slabs = plain_div(sizes.channels + kLanes * V - 1, Index(kLanes * V));
  const Index first_channel = plain_mod(Index(block_number()), slabs) * kLanes * V;
  const Index part = plain_div(Index(block_number()), slabs);
  const Index split = plain_mod(part, sizes.splits);
  const Index count = sizes.pixels_in(split);
  const int row = threadIdx.x / kLanes;
  const int own = threadIdx.x % kLanes * V;
  const auto count_in = [&](int each) { return float(plain_div(count + kRows - 1 - each, Index(kRows))); };
  x += plain_div(part, sizes.splits) * image_stride + split * sizes.split_size() * pixel_stride +
       first_channel + own;
  pdl_wait();

  // Sums are taken about one of the thread's own values, which lies near their mean.
  Pack<T, V> pivot = {};
  float sums[V] = {};
  float squares[V] = {};
  if (first_channel + own < sizes.channels && row < count) {
    pivot = load_pack<V>(x + row * pixel_stride);
    for (Index first = row + kRows; first < count; first += kInFlight * kRows) {
      Pack<T, V> loaded[kInFlight];
      UNROLL for (int i = 0; i < kInFlight; ++i) loaded[i] =
          load_pack<V>(x + (first + i * kRows < count ? first + i * kRows : row) * pixel_stride);
      UNROLL for (int i = 0; i < kInFlight * V; ++i) {
        const float deviation = loaded[i / V][i % V] - pivot[i % V];
        sums[i % V] += deviation;
        squares[i % V] += deviation * deviation;
      }
    }
  }
  const float share = 1 / fmaxf(count_in(row), 1);
  UNROLL for (int i = 0; i < V; ++i)
      by_row[row][own + i] = {pivot[i] + sums[i] * share, squares[i] - sums[i] * share * sums[i]};
  __syncthreads();

  if (threadIdx.x >= kLanes * V || first_channel + threadIdx.x >= sizes.channels) return;
  const float first_mean = by_row[0][threadIdx.x].x;
  float shift = 0;
  UNROLL for (int each = 1; each < kRows; ++each) shift +=
      count_in(each) * (by_row[each][threadIdx.x].x - first_mean);
  const float mean = first_mean + shift / fmaxf(count, 1);
  float deviations = 0;
  UNROLL for (int each = 0; each < kRows; ++each) {
    const float2 moments = by_row[each][threadIdx.x];
    deviations += moments.y + count_in(each) * (moments.x - mean) * (moments.x - mean);
  }
  partials[part * sizes.channels + first_channel + threadIdx.x] = {mean, deviations};
}

/// A block for each group of each image. `result` is as op::Moments gives it.
template <int kThreads>
DEVICE void join_moments(const MomentSizes& sizes, Index members, float epsilon, const float2* partials,
                         float* result) {
  pdl_launch_dependents();
  const Index first = Index(blockIdx.x) * members;
  partials +=
      plain_div(first, sizes.channels) * sizes.splits * sizes.channels + plain_mod(first, sizes.channels);
  const auto sum_of = [&](auto term) {
    float sum = 0;
#pragma unroll 4
    for (Index i = threadIdx.x; i < sizes.splits * members; i += kThreads) {
      const Index split = plain_div(i, members);
      sum += term(partials[split * sizes.channels + plain_mod(i, members)], float(sizes.pixels_in(split)));
    }
    return reduce_contiguous<kThreads, kThreads>(sum, [](float a, float b) { return a + b; }) /
           (float(sizes.pixels) * members);
  };
  pdl_wait();
  const float first_mean = partials[0].x;
  const float mean =
      first_mean + sum_of([&](float2 part, float count) { return count * (part.x - first_mean); });
  const float variance =
      sum_of([&](float2 part, float count) { return part.y + count * (part.x - mean) * (part.x - mean); });
  for (Index i = threadIdx.x; i < members; i += kThreads) {
    result[first + i] = mean;
    result[sizes.images * sizes.channels + first + i] = rsqrtf(variance + epsilon);
  }
}
