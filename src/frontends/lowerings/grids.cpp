#include "frontends/lowerings/grids.h"

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/interpolation.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

Taps grid_taps(const GridSampling& sampling, Val normalized, const Dim& extent) {
  const auto [filter, padding, corners] = sampling;
  const Val place = corners ? (normalized + 1) / 2 * dim_like(normalized, extent - 1)
                            : ((normalized + 1) * dim_like(normalized, extent) - 1) / 2;
  Taps taps = filter == GridSampling::Filter::kCubic ? cubic_taps(place, -0.75) : linear_taps(place);
  if (filter == GridSampling::Filter::kNearest)
    taps = {{cast(map(Fn::kRound, place), DType::kI64), scalar_like(place, 1)}};
  if (padding != GridSampling::Padding::kReflection)
    return clamped(taps, extent, padding == GridSampling::Padding::kBorder);
  for (Tap& tap : taps)
    tap.position = fold_positions(tap.position, extent, corners ? Border::kReflect : Border::kMirror);
  return taps;
}

}  // namespace

Val grid_sample(Val x, Val grid, const GridSampling& sampling) {
  Builder& builder = x.builder();
  const int rank = x.rank();
  grid =
      expect_shape(widened(grid), joined({{x.dim(0)}, extents(grid, 1, rank - 1), {rank - 2}}), "the grid");
  std::vector<Taps> taps;
  for (int axis = 2; axis < rank; ++axis)
    taps.push_back(grid_taps(sampling, unsqueeze(take(grid, rank - 1, rank - 1 - axis), 1), x.dim(axis)));
  return cast(sample(widened(x), {iota(builder, x.dim(0), 0, rank), iota(builder, x.dim(1), 1, rank)}, taps),
              x.dtype());
}

Val affine_grid(Val matrices, const Shape& size, bool align_corners) {
  const int spatial = count_of(size) - 2;
  if (spatial < 1) fail_invalid("the size {} has no spatial axes", to_string(size));
  const Val theta = expect_shape(widened(matrices), {size[0], spatial, spatial + 1}, "theta");
  const auto column = [&](int index) { return replace_axes(take(theta, 2, index), 1, 1, Shape(spatial, 1)); };
  Val grid = column(spatial);
  for (int i = 0; i < spatial; ++i) {
    const Dim& extent = size[2 + i];
    const Val steps = 2 * cast(iota(theta.builder(), extent, 1 + i, spatial + 2), theta.dtype());
    const Val place =
        align_corners ? steps / dim_like(theta, max(extent - 1, 1)) : (steps + 1) / dim_like(theta, extent);
    grid = grid + (place - 1) * column(spatial - 1 - i);
  }
  return cast(grid, matrices.dtype());
}

}  // namespace castiron
