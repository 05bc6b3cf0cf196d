#include "frontends/lowerings/resize.h"

#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/interpolation.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

using enum ResizeOptions::Filter;
using enum ResizeOptions::Mapping;
using enum ResizeOptions::Rounding;

class AxisResizer {
 public:
  AxisResizer(Val x, const ResizedAxis& axis, const ResizeOptions& options)
      : x_(x),
        axis_(axis),
        options_(options),
        builder_(x.builder()),
        extent_(x.dim(axis.axis)),
        ratio_(axis.ratio.value_or(Ratio{axis.size, extent_})) {}

  Val resized() const {
    const std::optional<int64_t> factor = whole_factor();
    if (factor == 1 && options_.mapping < kHalfPixelForNearest) return x_;
    if (factor && nearest_repeats()) return repeat_each(x_, axis_.axis, *factor);
    if (options_.filter == kNearest) return elements_at(fold_positions(nearest(), extent_, Border::kEdge));
    return options_.antialias ? widely_filtered() : filtered();
  }

  /// Whether each output element lies inside the input.
  Val inside() const {
    const Val place = coordinates();
    return on_axis(less_equal(0, place) & less_equal(place, number(extent_ - 1)));
  }

 private:
  Val number(const Dim& dim) const { return builder_.dim_value(dim, DType::kF32); }
  Val scale() const { return axis_.scale ? axis_.scale : number(ratio_.output) / number(ratio_.input); }
  Val on_axis(Val vector) const { return along(vector, axis_.axis, x_.rank()); }
  Val elements_at(Val positions) const { return gather(x_, {positions}, axis_.axis, false); }

  std::optional<int64_t> whole_factor() const {
    const Dim factor = axis_.size == extent_ ? 1 : floor_div(axis_.size, extent_);
    if (!factor.is_constant() || factor * extent_ != axis_.size) return std::nullopt;
    const std::optional<Tensor> given = axis_.scale ? builder_.constant_of(axis_.scale) : std::nullopt;
    if (axis_.scale && (!given || to_doubles(*given)[0] != static_cast<double>(factor.value())))
      return std::nullopt;
    if (axis_.ratio && ratio_.output != factor * ratio_.input) return std::nullopt;
    return factor.value();
  }

  // Whether enlarging by a whole factor repeats each element.
  bool nearest_repeats() const {
    if (options_.filter != kNearest) return false;
    if (options_.mapping <= kPytorchHalfPixel) return options_.rounding <= kHalfUp;
    return (options_.rounding == kFloor || options_.rounding == kByScale) &&
           (options_.mapping == kAsymmetric || options_.mapping == kHalfPixelForNearest);
  }

  Val coordinates() const {
    const Val i = cast(iota(builder_, axis_.size), DType::kF32);
    const Val last = number(extent_ - 1);
    const Val length = number(axis_.size);
    const Val is_single = less_equal(length, 1);
    const Val centered = (i + 0.5) / scale() - 0.5;
    switch (options_.mapping) {
      case kHalfPixel: return centered;
      case kHalfPixelSymmetric: return (last + (2 * i - number(axis_.size - 1)) / scale()) / 2;
      case kPytorchHalfPixel: return select(less(1, number(axis_.size)), centered, 0);
      case kAlignCorners: return select(is_single, 0, i * last / (length - 1));
      case kAsymmetric: return i / scale();
      case kHalfPixelForNearest: return (i + 0.5) / scale();
      default:
        return select(is_single, (axis_.start + axis_.end) / 2 * last,
                      axis_.start * last + i * (axis_.end - axis_.start) * last / (length - 1));
    }
  }

  /// Output i lies at (slope * i + offset) / denominator.
  struct ExactCoordinates {
    Dim slope, offset, denominator;
  };

  // The formulas of coordinates(), where they hold only whole numbers.
  std::optional<ExactCoordinates> exact_coordinates() const {
    if (options_.mapping == kAlignCorners) return {{extent_ - 1, 0, axis_.size - 1}};
    if (axis_.scale) return std::nullopt;
    const auto& [output, input] = ratio_;
    switch (options_.mapping) {
      case kHalfPixel: return {{2 * input, input - output, 2 * output}};
      case kHalfPixelSymmetric:
        return {{2 * input, (extent_ - 1) * output - (axis_.size - 1) * input, 2 * output}};
      case kPytorchHalfPixel: return {{2 * input, (input - output) * is_less(1, axis_.size), 2 * output}};
      case kAsymmetric: return {{input, 0, output}};
      case kHalfPixelForNearest: return {{2 * input, input, 2 * output}};
      default: return std::nullopt;
    }
  }

  // In floating point, a coordinate that lies exactly on a pixel, or between two, may come out on the wrong
  // side. A scale that the model gives in float32 is inexact already, and is applied in float32.
  Val nearest() const {
    const std::optional<ExactCoordinates> exact = exact_coordinates();
    if (!exact || options_.rounding == kByScale) return cast(rounded(coordinates()), DType::kI64);
    // With both sides doubled, every rounding is a floor after a shift by a whole number.
    const Dim half = max(exact->denominator, 1);
    const Dim shift = options_.rounding == kHalfDown ? half - 1
                      : options_.rounding == kHalfUp ? half
                      : options_.rounding == kCeil   ? 2 * half - 1
                                                     : 0;
    const Val numerators = iota(builder_, axis_.size) * builder_.dim_value(2 * exact->slope) +
                           builder_.dim_value(2 * exact->offset + shift);
    return maximum(numerators, 0) / builder_.dim_value(2 * half);
  }

  Val rounded(Val place) const {
    switch (options_.rounding) {
      case kHalfDown: return map(Fn::kCeil, place - 0.5);
      case kHalfUp: return map(Fn::kFloor, place + 0.5);
      case kFloor: return map(Fn::kFloor, place);
      case kCeil: return map(Fn::kCeil, place);
      default: return select(less(scale(), 1), map(Fn::kCeil, place), map(Fn::kFloor, place));
    }
  }

  Val filtered() const {
    const Val place = coordinates();
    const Taps taps =
        clamped(options_.filter == kLinear ? linear_taps(place) : cubic_taps(place, options_.sharpness),
                extent_, !options_.exclude_outside);
    Val total = taps[0].weight;
    for (size_t i = 1; i < taps.size(); ++i) total = total + taps[i].weight;
    Val y;
    for (const Tap& tap : taps) {
      const Val weight = options_.exclude_outside ? tap.weight / total : tap.weight;
      const Val part = elements_at(tap.position) * on_axis(cast(weight, x_.dtype()));
      y = y ? y + part : part;
    }
    return y;
  }

  Val widely_filtered() const {
    const Val shrink = minimum(scale(), 1);
    const Val radius = cast(map(Fn::kCeil, (options_.filter == kLinear ? 1 : 2) / shrink), DType::kI64);
    const Val bounded = select(less(0, number(axis_.size)), radius, 1);
    const Dim reach = builder_.read_dims(bounded, {.name = "the filter's radius", .min = 1, .opt = 2})[0];
    const Val place = unsqueeze(coordinates(), 1);
    const Val positions =
        cast(map(Fn::kFloor, place), DType::kI64) + iota(builder_, 2 * reach) - builder_.dim_value(reach - 1);
    const Val distance = (cast(positions, DType::kF32) - place) * shrink;
    const Val weight =
        options_.filter == kLinear ? linear_weight(distance) : cubic_weight(distance, options_.sharpness);
    const Tap taps = clamped({{positions, weight}}, extent_, !options_.exclude_outside)[0];
    const Val shares = cast(taps.weight / reduce(Fn::kAdd, taps.weight, {1}), x_.dtype());
    const Val aligned = reshape(shares, joined({shares.shape(), Shape(x_.rank() - axis_.axis - 1, 1)}));
    return squeeze(reduce(Fn::kAdd, elements_at(taps.position) * aligned, {axis_.axis + 1}), axis_.axis + 1);
  }

  Val x_;
  const ResizedAxis& axis_;
  const ResizeOptions& options_;
  Builder& builder_;
  Dim extent_;
  Ratio ratio_;  ///< Means nothing if the axis has a scale.
};

}  // namespace

Val resize(Val x, const std::vector<ResizedAxis>& axes, const ResizeOptions& options) {
  Val y = options.filter == kNearest ? x : widened(x);
  Val inside;
  for (const ResizedAxis& axis : axes) {
    const AxisResizer resizer(y, axis, options);
    if (options.mapping == kCropAndResize) inside = inside ? inside & resizer.inside() : resizer.inside();
    y = resizer.resized();
  }
  if (inside) y = select(inside, y, options.fill);
  if (is_float(x.dtype()) || !is_float(y.dtype())) return cast(y, x.dtype());
  const double least = to_doubles(lowest_value(x.dtype()))[0];
  return cast(clamp(map(Fn::kRound, y), least, to_doubles(highest_value(x.dtype()))[0]), x.dtype());
}

}  // namespace castiron
