#include "frontends/lowerings/lookup.h"

#include <bit>

#include "base/error.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {

// A binary search of the sorted keys, in which every element takes the same number of steps.
Val look_up(Val x, Val keys, Val values, Val fallback) {
  Builder& builder = x.builder();
  if (keys.rank() != 1 || !builder.is_constant(keys))
    fail_unsupported("the keys must be a vector of constants");
  if (keys.dtype() != x.dtype())
    fail_invalid("the keys are {}, but the input is {}", name_of(keys.dtype()), name_of(x.dtype()));
  const int64_t count = keys.dim(0).value();
  const Shape row = extents(values, 1, values.rank());
  const Shape shape = joined({x.shape(), row});
  values = expect_shape(values, joined({{count}, row}), "the values");
  if (count == 0) return broadcast_to(fallback, shape);
  const auto [ascending, order] = top_k(keys, 0, count, false);
  const Val sorted = builder.fold(ascending);
  const Val is_nan = is_float(x.dtype()) ? map(Fn::kIsNan, x) : builder.scalar(0, DType::kBool);
  // The last key that is at most the element, or the first key. NaN sorts last.
  Val place = full(builder, x.shape(), 0, DType::kI64);
  for (uint64_t step = std::bit_floor(static_cast<uint64_t>(count)); step > 0; step /= 2) {
    const Val further = minimum(place + static_cast<double>(step), static_cast<double>(count - 1));
    place = select(less_equal(gather(sorted, {further}, 0, false), x) | is_nan, further, place);
  }
  const Val key = gather(sorted, {place}, 0, false);
  const Val found = is_float(x.dtype()) ? equal(key, x) | (is_nan & map(Fn::kIsNan, key)) : equal(key, x);
  const Val rows = gather(gather(values, {builder.fold(order)}, 0, false), {place}, 0, false);
  return select(reshape(found, joined({x.shape(), Shape(row.size(), 1)})), rows, fallback);
}

}  // namespace castiron
