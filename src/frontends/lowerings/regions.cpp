#include "frontends/lowerings/regions.h"

#include <cmath>

#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/interpolation.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

// Samples are laid out as [region, channel, bin row, bin column, sample row, sample column].
constexpr int kRank = 6;

Val by_region(Val values) { return along(values, 0, kRank); }

// `side` is 0 for rows and 1 for columns.
Val corner(Val boxes, int side, bool far) { return by_region(take(boxes, 1, 1 - side + (far ? 2 : 0))); }

Val counting(Val like, const Dim& extent, int axis) {
  return cast(iota(like.builder(), extent, axis, kRank), like.dtype());
}

// Every region takes as many samples as the largest one needs, and masks the rest.
Dim most_samples(Val counts) {
  const Val most = maximum(reduce(Fn::kMax, cast(counts, DType::kI64), axis_range(0, kRank)), 1);
  return counts.builder().read_dims(most, {.name = "the samples in a bin", .min = 1, .opt = 2})[0];
}

std::vector<Val> image_and_channel(Val x, Val images) {
  return {by_region(images), iota(x.builder(), x.dim(1), 1, kRank)};
}

}  // namespace

Val roi_align(Val x, Val boxes, Val images, const RegionPooling& pooling) {
  boxes = widened(boxes);
  std::vector<Taps> taps;
  std::vector<Val> counts;
  std::vector<Val> wanted;
  for (const int side : {0, 1}) {
    const int64_t bins = side == 0 ? pooling.height : pooling.width;
    const Dim extent = x.dim(2 + side);
    const Val start = corner(boxes, side, false);
    const Val length = corner(boxes, side, true) - start;
    const Val bin =
        (pooling.least_side > 0 ? maximum(length, pooling.least_side) : length) / static_cast<double>(bins);
    const Val count =
        counts.emplace_back(pooling.samples > 0 ? dim_like(bin, pooling.samples) : map(Fn::kCeil, bin));
    const Val step = counting(bin, pooling.samples > 0 ? pooling.samples : most_samples(count), 4 + side);
    const Val place = start + counting(bin, bins, 2 + side) * bin + (step + 0.5) * bin / count;
    const Val counted = wanted.emplace_back(less(step, count)) & less_equal(-1, place) &
                        less_equal(place, dim_like(place, extent));
    // Beyond the last pixel, that one has all the weight. Shared between two taps, it would lower a maximum.
    const Val inside = minimum(maximum(place, 0), dim_like(place, extent - 1));
    taps.push_back(clamped(linear_taps(inside), extent, true));
    for (Tap& tap : taps.back()) tap.weight = select(counted, tap.weight, 0);
  }
  const Val samples = sample(widened(x), image_and_channel(x, images), taps, pooling.combine);
  const Val population = cast(maximum(counts[0], 0) * maximum(counts[1], 0), samples.dtype());
  const Val pooled =
      pooling.combine == Fn::kAdd
          ? reduce(Fn::kAdd, samples, {4, 5}) / maximum(population, 1)
          : select(less(0, population),
                   reduce(Fn::kMax, select(wanted[0] & wanted[1], samples, -INFINITY), {4, 5}), 0);
  return cast(drop_axes(pooled, {4, 5}), x.dtype());
}

Val roi_max_pool(Val x, Val boxes, Val images, int64_t height, int64_t width) {
  boxes = widened(boxes);
  boxes = map(Fn::kSign, boxes) * map(Fn::kFloor, map(Fn::kAbs, boxes) + 0.5);
  std::vector<Val> indices = image_and_channel(x, images);
  std::vector<Val> wanted;
  for (const int side : {0, 1}) {
    const int64_t bins = side == 0 ? height : width;
    const Val start = corner(boxes, side, false);
    const Val bin = maximum(corner(boxes, side, true) - start + 1, 1) / static_cast<double>(bins);
    const Val index = counting(bin, bins, 2 + side);
    const Val first = maximum(map(Fn::kFloor, index * bin) + start, 0);
    const Val end = minimum(map(Fn::kCeil, (index + 1) * bin) + start, dim_like(bin, x.dim(2 + side)));
    const Val place = first + counting(bin, most_samples(end - first), 4 + side);
    wanted.push_back(less(place, end));
    indices.push_back(fold_positions(cast(place, DType::kI64), x.dim(2 + side), Border::kEdge));
  }
  const Val inside = wanted[0] & wanted[1];
  const Val largest = reduce(Fn::kMax, select(inside, gather(x, indices, 0, false), -INFINITY), {4, 5});
  return drop_axes(select(reduce(Fn::kMax, inside, {4, 5}), largest, 0), {4, 5});
}

}  // namespace castiron
