// Arithmetic on weights that a refit can repeat. Elementwise operands broadcast as in NumPy.
#pragma once

#include <functional>

#include "base/recipe.h"

namespace castiron {

/// A rank-0 literal of the type of `like`.
Recipe number_like(const Recipe& like, double value);

/// Element `index` is element `offset + index · strides` of `x`.
Recipe view(const Recipe& x, Recipe::Extents shape, Recipe::Extents strides, int64_t offset = 0);
Recipe reshape(const Recipe& x, const Recipe::Extents& shape);
Recipe transpose(const Recipe& x, std::span<const int> permutation);
Recipe broadcast_to(const Recipe& x, const Recipe::Extents& shape);
Recipe concatenate(std::vector<Recipe> parts, int axis);

/// Each of `places` is 0 for a zero, or else 1 plus the number of an element of all the `parts` in a row.
/// The result depends only on the parts that it uses.
Recipe rearrange(std::span<const Recipe> parts, std::span<const uint32_t> places, Recipe::Extents shape);

/// `dtype` is the result's.
Recipe map(Fn fn, DType dtype, std::vector<Recipe> operands);
inline Recipe map(Fn fn, const Recipe& x) { return map(fn, x.dtype(), {x}); }
inline Recipe operator+(const Recipe& a, const Recipe& b) { return map(Fn::kAdd, a.dtype(), {a, b}); }
inline Recipe operator-(const Recipe& a, const Recipe& b) { return map(Fn::kSub, a.dtype(), {a, b}); }
inline Recipe operator*(const Recipe& a, const Recipe& b) { return map(Fn::kMul, a.dtype(), {a, b}); }
inline Recipe operator/(const Recipe& a, const Recipe& b) { return map(Fn::kDiv, a.dtype(), {a, b}); }
/// If the floats fit a narrower type now, a refit is refused unless the new ones do too.
Recipe cast(const Recipe& x, DType dtype);
/// The axis stays, with extent 1.
Recipe reduce(Fn fn, const Recipe& x, int axis);

/// Whether `predicate` holds for each element as it is now.
bool holds_for_all(const Recipe& x, const std::function<bool(double)>& predicate);
/// Whether each element is `value`, and no refit can change that.
bool stays_equal(const Recipe& x, double value);

/// `x`. If none of its finite elements exceeds `limit` in magnitude now, a refit that makes one do so is
/// refused.
Recipe keep_within(const Recipe& x, double limit);
/// The same, but `x` may be any value: it is `condition` that is bounded.
Recipe keep_within(const Recipe& x, const Recipe& condition, double limit);

}  // namespace castiron
