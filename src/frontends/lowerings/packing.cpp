#include "frontends/lowerings/packing.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {

// Both widths are cut into pieces of their greatest common divisor.
Val regroup_bits(Val x, int from, int to, const Dim& count, DType dtype) {
  const int piece = std::gcd(from, to);
  const int last = normalize_axis(-1, x.rank());
  const auto shifts = [&](int width, DType type) {
    return cast(iota(x.builder(), width / piece), type) * piece;
  };
  if (from > piece) {
    const Val shifted = map(Fn::kShiftRight, unsqueeze(x, last + 1), shifts(from, x.dtype()));
    x = merge_axes(shifted & (std::ldexp(1, piece) - 1), last, last + 2);
  }
  x = cast(pad_axis(x, last, 0, count * (to / piece) - x.dim(last)), dtype);
  if (to == piece) return x;
  const Val placed = map(Fn::kShiftLeft, split_axis(x, last, {count, to / piece}), shifts(to, dtype));
  return squeeze(reduce(Fn::kAdd, placed, {last + 1}), -1);
}

Val decode_bytes(Val bytes, Codes codes, const Shape& shape) {
  constexpr int kByte = 8;
  Builder& builder = bytes.builder();
  if (bytes.dtype() != DType::kU8)
    fail_invalid("packed weights must be uint8, not {}", name_of(bytes.dtype()));
  const Dim needed = ceil_div(product(shape) * codes.bits, kByte);
  builder.require(is_equal(product(bytes.shape()), needed),
                  "the packed weights have {} bytes where {} are needed", {product(bytes.shape()), needed});
  const bool is_plain = codes.table.size() == 0;
  const std::optional<std::vector<int64_t>> sizes = static_shape(shape);
  Val whole = bytes;
  while (whole.node().is<op::Reshape>()) whole = whole.operand(0);
  if (whole.node().is<op::Constant>() && sizes && kByte % codes.bits == 0 && codes.bits > 1) {
    const Weight stored = whole.node().as<op::Constant>()->weight;
    if (is_plain && codes.bits == kByte)
      return builder.constant(stored.values().reshaped(*sizes), stored.name());
    if (is_plain) codes.table = builder.compute(cast(iota(builder, 1 << codes.bits), DType::kU8));
    Weight weight(stored.values(), std::move(codes), *sizes);
    weight.set_name(stored.name());
    return builder.constant(std::move(weight));
  }
  const Val values =
      reshape(regroup_bits(flatten(bytes), kByte, codes.bits, product(shape), DType::kU8), shape);
  return is_plain ? values : gather(builder.constant(codes.table), {values}, 0, false);
}

}  // namespace castiron
