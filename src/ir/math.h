// Tensor operations for importers and passes. They broadcast as NumPy does, take negative axes, add the
// run-time checks that symbolic extents need, and return their operand where they would do nothing.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ir/builder.h"

namespace castiron {

int normalize_axis(int64_t axis, int rank);
/// Sorted and without repeats.
std::vector<int> normalize_axes(std::span<const int64_t> axes, int rank);
/// first, first + 1, ..., end - 1
std::vector<int> axis_range(int first, int end);

// Scalar functions. Operands must have one type; a number takes the type of the other operand.

Val map(Fn fn, std::vector<Val> operands);
Val map(Fn fn, Val x);
Val map(Fn fn, Val a, Val b);
Val cast(Val x, DType dtype);
Val bitcast(Val x, DType dtype);
/// See Fn::kSaturate.
Val saturate(Val x, DType dtype);
inline Val scalar_like(Val x, double value) { return x.builder().scalar(value, x.dtype()); }
inline Val select(Val condition, Val a, Val b) { return map(Fn::kSelect, {condition, a, b}); }

#define CASTIRON_BINARY(name, fn)                                            \
  inline Val name(Val a, Val b) { return map(fn, a, b); }                    \
  inline Val name(Val a, double b) { return map(fn, a, scalar_like(a, b)); } \
  inline Val name(double a, Val b) { return map(fn, scalar_like(b, a), b); }
CASTIRON_BINARY(operator+, Fn::kAdd)
CASTIRON_BINARY(operator-, Fn::kSub)
CASTIRON_BINARY(operator*, Fn::kMul)
CASTIRON_BINARY(operator/, Fn::kDiv)
CASTIRON_BINARY(operator&, Fn::kAnd)
CASTIRON_BINARY(operator|, Fn::kOr)
CASTIRON_BINARY(operator^, Fn::kXor)
CASTIRON_BINARY(minimum, Fn::kMin)
CASTIRON_BINARY(maximum, Fn::kMax)
CASTIRON_BINARY(equal, Fn::kEqual)
CASTIRON_BINARY(less, Fn::kLess)
CASTIRON_BINARY(less_equal, Fn::kLessEqual)
#undef CASTIRON_BINARY

inline Val operator-(Val x) { return map(Fn::kNeg, x); }
inline Val operator~(Val x) { return map(Fn::kNot, x); }

// Moving elements.

/// `shape` has no -1 or other marker.
Val reshape(Val x, Shape shape);
/// Inserts or removes an axis of extent 1.
Val unsqueeze(Val x, int64_t axis);
Val squeeze(Val x, int64_t axis);
Val transpose(Val x, std::vector<int> permutation);
Val swap_axes(Val x, int64_t a, int64_t b);
Val move_axis(Val x, int64_t from, int64_t to);
Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b);
Val broadcast_to(Val x, const Shape& shape);
/// `count` elements from `start` on. The caller has made sure that they lie inside the axis.
Val slice(Val x, int64_t axis, const Dim& start, const Dim& count, int64_t step = 1);
Val pad(Val x, Shape before, Shape after, Val fill);
Val concat(std::vector<Val> parts, int64_t axis);
Val window(Val x, std::vector<op::Window::Axis> axes);
/// The indices may be of any integer type, and are broadcast together.
Val gather(Val data, std::vector<Val> indices, int64_t axis, bool wraps = true);
Val scatter(Val data, Val updates, std::vector<Val> indices, int64_t axis,
            std::optional<Fn> combine = std::nullopt);
/// 0, 1, ... as int64, along `axis` of a tensor whose other `rank - 1` extents are 1.
Val iota(Builder& builder, const Dim& extent, int axis = 0, int rank = 1);

// Reductions keep their axes, with extent 1.

Val reduce(Fn fn, Val x, std::vector<int> axes);
Val mean(Val x, const std::vector<int>& axes);
Val softmax(Val x, const std::vector<int>& axes);
Val scan(Fn fn, Val x, int64_t axis);
std::pair<Val, Val> top_k(Val x, int64_t axis, const Dim& k, bool largest);

/// NumPy's matmul: vectors count as one row or column, and batch axes broadcast.
Val matmul(Val a, Val b);
/// Negative padding crops.
Val conv(Val x, Val w, op::Conv attributes);

/// The attributes of a convolution's last two axes.
op::Conv in_plane(op::Conv attributes);

// Composites, with their definitions.

Val normalize(Val x, op::Normalize attributes);
Val moments(Val x, op::Moments attributes);
/// `bias` and `spans` may be empty; otherwise they are broadcast.
Val attention(Val q, Val k, Val v, Val bias, op::Attention attributes, Val spans = {});

/// `define` maps the operands to the result, in a graph of their own.
Val composite(decltype(op::Composite::kind) kind, const std::vector<Val>& operands,
              const std::function<Val(std::vector<Val>)>& define);

}  // namespace castiron
