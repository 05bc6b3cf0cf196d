#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/interpolation.h"
#include "frontends/lowerings/resize.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

using enum ResizeOptions::Mapping;

Shape new_size(const Call& call, int input) {
  expect_shape(call[input], {2}, "the size");
  return call.dims(input, "the new size", 1);
}

Val resized(const Call& call, Val x, const ResizeOptions& options) {
  const Shape size = new_size(call, 1);
  return resize(x, {{1, size[0]}, {2, size[1]}}, options);
}

ResizeOptions::Mapping mapping_of(const Call& call) {
  return call.flag("align_corners")        ? kAlignCorners
         : call.flag("half_pixel_centers") ? kHalfPixel
                                           : kAsymmetric;
}

// The distance in the input between two outputs, in float32 as TensorFlow has it.
Val step_of(const Call& call, const Dim& extent, const Dim& size) {
  const Dim less_one = call.flag("align_corners") ? is_less(1, size) : 0;
  return call.builder().dim_value(extent - less_one, DType::kF32) /
         call.builder().dim_value(size - less_one, DType::kF32);
}

Val counting(Builder& builder, const Dim& extent) { return cast(iota(builder, extent), DType::kF32); }

// TensorFlow's own float32 product decides which pixel a tie takes, so it is repeated here to the bit.
Val resize_nearest(const Call& call) {
  Val x = call.tensor(0, 4);
  const Shape size = new_size(call, 1);
  for (const int axis : {1, 2}) {
    const Dim factor = floor_div(size[axis - 1], x.dim(axis));
    if (!call.flag("align_corners") && factor.is_constant() && factor * x.dim(axis) == size[axis - 1]) {
      x = repeat_each(x, axis, factor);
      continue;
    }
    const Val centers =
        counting(call.builder(), size[axis - 1]) + (call.flag("half_pixel_centers") ? 0.5 : 0);
    // Rounding is done on whole half pixels, since a kernel might fuse the product with an added 0.5.
    const Val halves = cast(centers * (2 * step_of(call, x.dim(axis), size[axis - 1])), DType::kI64);
    const Val places = (halves + (call.flag("align_corners") ? 1 : 0)) / 2;
    x = gather(x, {fold_positions(places, x.dim(axis), Border::kEdge)}, axis, false);
  }
  return x;
}

Val resize_bilinear(const Call& call) {
  return resized(call, cast(call.tensor(0, 4), DType::kF32),
                 {ResizeOptions::Filter::kLinear, mapping_of(call)});
}

// TensorFlow looks the weights up in a table of 1024 places between two pixels.
Val resize_bicubic(const Call& call) {
  constexpr double kPlaces = 1024;
  Val x = cast(call.tensor(0, 4), DType::kF32);
  const Shape size = new_size(call, 1);
  const bool centered = call.flag("half_pixel_centers");
  const double half = centered ? 0.5 : 0;
  for (const int axis : {1, 2}) {
    const Val exact =
        (counting(call.builder(), size[axis - 1]) + half) * step_of(call, x.dim(axis), size[axis - 1]) - half;
    const Val places = map(Fn::kRound, exact * kPlaces) / kPlaces;
    Val sum;
    Val total;
    for (const Tap& tap : clamped(cubic_taps(places, centered ? -0.5 : -0.75), x.dim(axis), !centered)) {
      const Val weight = along(tap.weight, axis, 4);
      const Val part = gather(x, {tap.position}, axis, false) * weight;
      sum = sum ? sum + part : part;
      total = total ? total + weight : weight;
    }
    x = sum / total;
  }
  return x;
}

// Each output is the mean of the stretch of input that it covers. The last pixel reaches on without end.
Val resize_area(const Call& call) {
  Val x = cast(call.tensor(0, 4), DType::kF32);
  const Shape size = new_size(call, 1);
  for (const int axis : {1, 2}) {
    const Val step = step_of(call, x.dim(axis), size[axis - 1]);
    const Dim intervals = max(size[axis - 1] - (call.flag("align_corners") ? 1 : 0), 1);
    const Dim most_pixels = ceil_div(x.dim(axis), intervals) + 1;
    const Val outputs = unsqueeze(counting(call.builder(), size[axis - 1]), 1);
    const Val pixels = map(Fn::kFloor, outputs * step) + counting(call.builder(), most_pixels);
    const Val overlaps = minimum((outputs + 1) * step, pixels + 1) - maximum(outputs * step, pixels);
    const Val shares = reshape(overlaps, joined({overlaps.shape(), Shape(3 - axis, 1)}));
    const Val positions = fold_positions(cast(pixels, DType::kI64), x.dim(axis), Border::kEdge);
    const Val parts = select(less(0, shares), gather(x, {positions}, axis, false) * shares, 0);
    x = squeeze(reduce(Fn::kAdd, parts, {axis + 1}), axis + 1) / step;
  }
  return x;
}

Val crop_and_resize(const Call& call) {
  const Val x = cast(call.tensor(0, 4), DType::kF32);
  const Val boxes = expect_shape(call[1], {call.tensor(2, 1).dim(0), 4}, "the boxes");
  const Shape size = new_size(call, 3);
  std::vector<Taps> taps;
  Val inside;
  for (const int side : {0, 1}) {
    const Val start = along(take(boxes, 1, side), 0, 4);
    const Val end = along(take(boxes, 1, side + 2), 0, 4);
    const Val last = dim_like(x, x.dim(side + 1) - 1);
    const Val gaps = dim_like(x, size[side] - 1);
    const Val steps = along(counting(call.builder(), size[side]), side + 1, 4);
    const Val places = select(less(0, gaps), start * last + steps * ((end - start) * last / gaps),
                              (start + end) * 0.5 * last);
    const Val valid = less_equal(0, places) & less_equal(places, last);
    inside = inside ? inside & valid : valid;
    const bool is_linear = call.choice("method", {"bilinear", "nearest"}) == 0;
    taps.push_back(clamped(is_linear ? linear_taps(places) : Taps{{cast(places + 0.5, DType::kI64)}},
                           x.dim(side + 1), true));
  }
  const Val samples =
      sample(move_axis(x, 3, 1), {along(call[2], 0, 4), iota(call.builder(), x.dim(3), 3, 4)}, taps);
  return select(inside, samples, call.real("extrapolation_value", 0));
}

Val adjust_contrast(const Call& call) {
  const Val x = widened(call[0]);
  const Val average = mean(x, {normalize_axis(-3, x.rank()), x.rank() - 2});
  return cast((x - average) * cast(call.scalar(1), x.dtype()) + average, call[0].dtype());
}

std::vector<Val> channels_of(Val x) { return split(widened(x), normalize_axis(-1, x.rank()), {1, 1, 1}); }

/// A colour as its hue, in turns, and its largest and its range of channels.
struct Colour {
  Val hue, value, range;

  Val saturation() const { return select(less(0, value), range / value, 0); }
};

Colour colour_of(Val image) {
  const std::vector<Val> rgb = channels_of(image);
  const Val value = maximum(maximum(rgb[0], rgb[1]), rgb[2]);
  const Val range = value - minimum(minimum(rgb[0], rgb[1]), rgb[2]);
  const Val sixths =
      select(equal(rgb[0], value), (rgb[1] - rgb[2]) / range,
             select(equal(rgb[1], value), (rgb[2] - rgb[0]) / range + 2, (rgb[0] - rgb[1]) / range + 4));
  const Val hue = select(less(0, range), sixths / 6, 0);
  return {select(less(hue, 0), hue + 1, hue), value, range};
}

Val rgb_of(const Colour& colour, DType dtype) {
  const auto distance = [&](double center) { return map(Fn::kAbs, colour.hue * 6 - center); };
  const Val shares = clamp(concat({distance(3) - 1, 2 - distance(2), 2 - distance(4)}, -1), 0, 1);
  return cast(colour.value - colour.range + shares * colour.range, dtype);
}

Val rgb_to_hsv(const Call& call) {
  const Colour colour = colour_of(call[0]);
  return cast(concat({colour.hue, colour.saturation(), colour.value}, -1), call[0].dtype());
}

Val hsv_to_rgb(const Call& call) {
  const std::vector<Val> hsv = channels_of(call[0]);
  return rgb_of({hsv[0], hsv[2], hsv[1] * hsv[2]}, call[0].dtype());
}

Val adjust_colour(const Call& call) {
  Colour colour = colour_of(call[0]);
  const Val amount = cast(call.scalar(1), colour.hue.dtype());
  if (call.op() == "AdjustHue") {
    colour.hue = floor_mod(colour.hue + amount, scalar_like(amount, 1));
  } else {
    colour.range = clamp(colour.saturation() * amount, 0, 1) * colour.value;
  }
  return rgb_of(colour, call[0].dtype());
}

}  // namespace

Operators image_operators() {
  return {
      {{"AdjustContrastv2"}, adjust_contrast},
      {{"AdjustHue", "AdjustSaturation"}, adjust_colour},
      {{"CropAndResize"}, crop_and_resize},
      {{"HSVToRGB"}, hsv_to_rgb},
      {{"RGBToHSV"}, rgb_to_hsv},
      {{"ResizeArea"}, resize_area},
      {{"ResizeBicubic"}, resize_bicubic},
      {{"ResizeBilinear"}, resize_bilinear},
      {{"ResizeNearestNeighbor"}, resize_nearest},
  };
}

}  // namespace castiron::tensorflow
