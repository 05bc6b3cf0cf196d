#include "ir/math.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/infer.h"

namespace castiron {
namespace {

// Gives `x` the extents `shape`, which the run checks to be the same numbers.
Val with_extents(Val x, const Shape& shape, std::string_view what) {
  if (x.rank() != count_of(shape))
    fail_invalid("{} have shape {} where {} is needed", what, to_string(x.shape()), to_string(shape));
  for (int axis = 0; axis < x.rank(); ++axis) {
    x.builder().require(is_equal(x.dim(axis), shape[axis]),
                        fmt::format("{} have extent {{}} on axis {} where {{}} is needed", what, axis),
                        {x.dim(axis), shape[axis]});
  }
  return x.shape() == shape ? x : x.builder().add(op::Reshape{shape}, {x});
}

// The extents of `x` are known to be 1 or those of `shape`.
Val expand(Val x, const Shape& shape) {
  Shape aligned = x.shape();
  aligned.insert(aligned.begin(), shape.size() - aligned.size(), 1);
  x = reshape(x, aligned);
  return aligned == shape ? x : x.builder().add(op::Broadcast{shape}, {x});
}

void broadcast_together(std::vector<Val>& values) {
  Shape shape = values.at(0).shape();
  for (const Val value : values) shape = broadcast_shapes(value.builder(), shape, value.shape());
  for (Val& value : values) value = expand(value, shape);
}

void prepare_indices(std::vector<Val>& indices) {
  for (Val& index : indices) {
    if (!is_integer(index.dtype())) fail_invalid("indices must be integers, not {}", name_of(index.dtype()));
    index = cast(index, DType::kI64);
  }
  broadcast_together(indices);
}

void require_window_fits(Builder& builder, const Dim& extent, const op::Window::Axis& window) {
  const Dim count = window_count(extent, window.size, window.stride, window.dilation);
  builder.require(is_less(-1, count), "a window of {} elements does not fit an axis of {}, padding included",
                  {(window.size - 1) * window.dilation + 1, extent});
}

}  // namespace

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail_invalid("axis {} does not exist in a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> normalize_axes(std::span<const int64_t> axes, int rank) {
  std::vector<int> result;
  for (const int64_t axis : axes) result.push_back(normalize_axis(axis, rank));
  std::ranges::sort(result);
  result.erase(std::unique(result.begin(), result.end()), result.end());
  return result;
}

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Val map(Fn fn, std::vector<Val> operands) {
  broadcast_together(operands);
  return operands[0].builder().add(op::Map{fn, gives_bool(fn) ? DType::kBool : operands.back().dtype()},
                                   operands);
}

Val map(Fn fn, Val x) { return map(fn, std::vector{x}); }
Val map(Fn fn, Val a, Val b) { return map(fn, std::vector{a, b}); }

Val saturate(Val x, DType dtype) { return x.builder().add(op::Map{Fn::kSaturate, dtype}, {x}); }

Val cast(Val x, DType dtype) {
  return x.dtype() == dtype ? x : x.builder().add(op::Map{Fn::kCast, dtype}, {x});
}

Val bitcast(Val x, DType dtype) {
  return x.dtype() == dtype ? x : x.builder().add(op::Map{Fn::kBitcast, dtype}, {x});
}

Val reshape(Val x, Shape shape) {
  if (x.shape() == shape) return x;
  const Dim have = product(x.shape());
  const Dim want = product(shape);
  const Val result = x.builder().add(op::Reshape{std::move(shape)}, {x});
  x.builder().require(is_equal(have, want), "cannot reshape {} elements to a shape of {} elements",
                      {have, want});
  return result;
}

Val unsqueeze(Val x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + normalize_axis(axis, x.rank() + 1), 1);
  return reshape(x, std::move(shape));
}

Val squeeze(Val x, int64_t axis) {
  x.builder().require(is_equal(x.dim(axis), 1), "cannot squeeze an axis of extent {}", {x.dim(axis)});
  Shape shape = x.shape();
  shape.erase(shape.begin() + normalize_axis(axis, x.rank()));
  return x.builder().add(op::Reshape{std::move(shape)}, {x});
}

Val transpose(Val x, std::vector<int> permutation) {
  return permutation == axis_range(0, x.rank()) ? x
                                                : x.builder().add(op::Transpose{std::move(permutation)}, {x});
}

Val swap_axes(Val x, int64_t a, int64_t b) {
  std::vector<int> permutation = axis_range(0, x.rank());
  std::swap(permutation[normalize_axis(a, x.rank())], permutation[normalize_axis(b, x.rank())]);
  return transpose(x, std::move(permutation));
}

Val move_axis(Val x, int64_t from, int64_t to) {
  std::vector<int> permutation = axis_range(0, x.rank());
  const int moved = normalize_axis(from, x.rank());
  permutation.erase(permutation.begin() + moved);
  permutation.insert(permutation.begin() + normalize_axis(to, x.rank()), moved);
  return transpose(x, std::move(permutation));
}

Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(builder, b, a);
  Shape result = a;
  for (size_t i = 0; i < b.size(); ++i) {
    Dim& extent = result[a.size() - b.size() + i];
    if (extent == b[i] || b[i] == 1) continue;
    const Dim fits = max(is_equal(extent, b[i]), max(is_equal(extent, 1), is_equal(b[i], 1)));
    if (fits == 0)
      fail_invalid("the shapes {} and {} cannot be broadcast together", to_string(a), to_string(b));
    builder.require(fits, "the extents {} and {} cannot be broadcast together", {extent, b[i]});
    extent = broadcast_extent(extent, b[i]);
  }
  return result;
}

Val broadcast_to(Val x, const Shape& shape) {
  for (int axis = 1; axis <= x.rank(); ++axis) {
    const Dim have = x.dim(-axis);
    const Dim want = axis <= count_of(shape) ? shape[shape.size() - axis] : Dim(-1);
    const Dim fits = want == -1 ? Dim(0) : max(is_equal(have, want), is_equal(have, 1));
    if (fits == 0)
      fail_invalid("the shape {} cannot be broadcast to {}", to_string(x.shape()), to_string(shape));
    x.builder().require(fits, "the extent {} cannot be broadcast to {}", {have, want});
  }
  return expand(x, shape);
}

Val slice(Val x, int64_t axis, const Dim& start, const Dim& count, int64_t step) {
  const int chosen = normalize_axis(axis, x.rank());
  if (start == 0 && step == 1 && count == x.dim(chosen)) return x;
  op::Slice op{Shape(x.rank(), 0), std::vector<int64_t>(x.rank(), 1), x.shape()};
  op.starts[chosen] = start;
  op.steps[chosen] = count.range().max <= 1 ? 1 : step;
  op.shape[chosen] = count;
  return x.builder().add(std::move(op), {x});
}

Val pad(Val x, Shape before, Shape after, Val fill) {
  if (before == Shape(x.rank(), 0) && after == before) return x;
  const Val result = x.builder().add(op::Pad{before, after}, {x, reshape(fill, {})});
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis].range().min >= 0 && after[axis].range().min >= 0) continue;
    x.builder().require(is_less(-1, result.dim(axis)),
                        "negative padding crops more than the axis's {} elements", {x.dim(axis)});
  }
  return result;
}

Val concat(std::vector<Val> parts, int64_t axis) {
  if (parts.empty()) fail_invalid("there is nothing to concatenate");
  const int joined = normalize_axis(axis, parts[0].rank());
  Shape shape = parts[0].shape();
  for (const Val part : parts) {
    for (int i = 0; i < std::min(part.rank(), count_of(shape)); ++i) {
      if (part.dim(i).is_constant() && !shape[i].is_constant()) shape[i] = part.dim(i);
    }
  }
  for (Val& part : parts) {
    shape[joined] = joined < part.rank() ? part.dim(joined) : 0;
    part = with_extents(part, shape, "the tensors to concatenate");
  }
  const Val first = parts[0];
  std::erase_if(parts, [&](Val part) { return part.dim(joined) == 0; });
  if (parts.size() <= 1) return parts.empty() ? first : parts[0];
  return first.builder().add(op::Concat{joined}, parts);
}

Val window(Val x, std::vector<op::Window::Axis> axes) {
  for (const op::Window::Axis& each : axes) require_window_fits(x.builder(), x.dim(each.axis), each);
  return x.builder().add(op::Window{std::move(axes)}, {x});
}

Val gather(Val data, std::vector<Val> indices, int64_t axis, bool wraps) {
  prepare_indices(indices);
  indices.insert(indices.begin(), data);
  return data.builder().add(op::Gather{normalize_axis(axis, data.rank()), wraps}, indices);
}

Val scatter(Val data, Val updates, std::vector<Val> indices, int64_t axis, std::optional<Fn> combine) {
  prepare_indices(indices);
  const int first = normalize_axis(axis, data.rank());
  normalize_axis(first + count_of(indices) - 1, data.rank());
  Shape shape = data.shape();
  const Shape indexed = indices[0].shape();
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + first + count_of(indices)), indexed.begin(),
               indexed.end());
  indices.insert(indices.begin(), {data, with_extents(updates, shape, "the updates")});
  return data.builder().add(op::Scatter{first, combine}, indices);
}

Val iota(Builder& builder, const Dim& extent, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = extent;
  return reshape(builder.add(op::Iota{extent}), std::move(shape));
}

Val reduce(Fn fn, Val x, std::vector<int> axes) {
  std::ranges::sort(axes);
  std::erase_if(axes, [&](int axis) { return x.dim(axis) == 1; });
  if (axes.empty()) return x;
  const Val result = x.builder().add(op::Reduce{fn, std::move(axes)}, {x});
  // A loop over no elements has no variable, so a kernel would read the operand outside that loop.
  return contains(x.shape(), 0)
             ? broadcast_to(x.builder().constant(identity_of(fn, x.dtype())), result.shape())
             : result;
}

Val mean(Val x, const std::vector<int>& axes) {
  if (size_of(x.dtype()) < 4 && is_float(x.dtype())) return cast(mean(cast(x, DType::kF32), axes), x.dtype());
  Dim count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  return count == 1 ? x : reduce(Fn::kAdd, x, axes) / x.builder().dim_value(count, x.dtype());
}

Val softmax(Val x, const std::vector<int>& axes) {
  const Val wide = cast(x, register_type(x.dtype()));
  const Val weights = map(Fn::kExp, wide - reduce(Fn::kMax, wide, axes));
  return cast(weights / reduce(Fn::kAdd, weights, axes), x.dtype());
}

Val scan(Fn fn, Val x, int64_t axis) {
  return x.dim(axis) == 1 ? x : x.builder().add(op::Scan{fn, normalize_axis(axis, x.rank())}, {x});
}

std::pair<Val, Val> top_k(Val x, int64_t axis, const Dim& k, bool largest) {
  x.builder().require(is_less(-1, k) * (1 - is_less(x.dim(axis), k)), "k is {}, but the axis has {} elements",
                      {k, x.dim(axis)});
  const std::vector<Val> results =
      x.builder().add_multi(op::TopK{normalize_axis(axis, x.rank()), k, largest}, {&x, 1});
  return {results[0], results[1]};
}

Val matmul(Val a, Val b) {
  if (a.rank() == 0 || b.rank() == 0) fail_invalid("a matrix product needs operands of rank 1 or more");
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), b.rank() == 1 ? -1 : -2);
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  const Shape left = a.shape();
  const Shape right = b.shape();
  const Dim depth = b.dim(-2).is_constant() ? b.dim(-2) : a.dim(-1);
  const Dim fits = is_equal(a.dim(-1), b.dim(-2));
  if (fits == 0)
    fail_invalid("cannot multiply matrices of shapes {} and {}", to_string(left), to_string(right));
  a.builder().require(fits, "cannot multiply rows of {} elements by columns of {}", {a.dim(-1), b.dim(-2)});
  const Shape batch =
      broadcast_shapes(a.builder(), {left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  const auto fit = [&](Val x, const Dim& rows, const Dim& columns) {
    Shape own = x.shape();
    own.end()[-2] = rows;
    own.back() = columns;
    Shape whole = batch;
    whole.insert(whole.end(), {rows, columns});
    return expand(with_extents(x, own, "the matrices"), whole);
  };
  const Val rows = fit(a, a.dim(-2), depth);
  return cast(a.builder().add(op::MatMul{}, {rows, fit(b, depth, b.dim(-1))}), a.dtype());
}

Val conv(Val x, Val w, op::Conv attributes) {
  const int spatial = count_of(attributes.strides);
  if (x.rank() != spatial + 2 || w.rank() != x.rank() || count_of(attributes.dilations) != spatial ||
      count_of(attributes.before) != spatial || count_of(attributes.after) != spatial) {
    fail_invalid("an input of shape {} and weights of shape {} do not fit the strides, dilations and pads",
                 to_string(x.shape()), to_string(w.shape()));
  }
  if (!static_shape(w.shape())) {
    fail_unsupported("the weights have the dynamic shape {}; fix it with --shape", to_string(w.shape()));
  }
  Shape shape = x.shape();
  if (!shape[1].is_constant()) shape[1] = w.dim(1) * attributes.groups;
  x = with_extents(x, shape, "the images");
  Shape crop_before(x.rank(), 0);
  Shape crop_after(x.rank(), 0);
  for (int i = 0; i < spatial; ++i) {
    require_window_fits(x.builder(), attributes.before[i] + shape[i + 2] + attributes.after[i],
                        {i + 2, w.dim(i + 2), attributes.strides[i], attributes.dilations[i]});
    const int64_t least_before = attributes.before[i].range().min;
    const int64_t least_after = attributes.after[i].range().min;
    // A crop that may take more than the input has must come together with the padding of the other side.
    const bool together = std::min(least_before, least_after) < -shape[i + 2].range().min;
    if (least_before < 0 || together) std::swap(attributes.before[i], crop_before[i + 2]);
    if (least_after < 0 || together) std::swap(attributes.after[i], crop_after[i + 2]);
  }
  const Val cropped = pad(x, crop_before, crop_after, scalar_like(x, 0));
  return cast(x.builder().add(std::move(attributes), {cropped, w}), x.dtype());
}

op::Conv in_plane(op::Conv attributes) {
  const auto keep_two = [](auto& list) { list.erase(list.begin(), list.end() - 2); };
  keep_two(attributes.strides);
  keep_two(attributes.dilations);
  keep_two(attributes.before);
  keep_two(attributes.after);
  return attributes;
}

Val composite(decltype(op::Composite::kind) kind, const std::vector<Val>& operands,
              const std::function<Val(std::vector<Val>)>& define) {
  Builder& outer = operands[0].builder();
  Builder body(outer.graph().symbols);
  body.set_sources(outer.sources());
  body.set_quantizes(std::holds_alternative<op::Quantize>(kind) ||
                     std::holds_alternative<op::Dequantize>(kind));
  std::vector<Val> inputs;
  for (const Val operand : operands) inputs.push_back(body.input("", operand.type()));
  body.add_output("", define(inputs));
  return outer.add(op::Composite{std::move(kind), std::make_shared<const Graph>(body.finish())}, operands);
}

Val normalize(Val x, op::Normalize attributes) {
  return composite(attributes, {x}, [&](const std::vector<Val>& inputs) {
    Val y = cast(inputs[0], register_type(x.dtype()));
    if (attributes.centered) y = y - mean(y, attributes.axes);
    return cast(y * map(Fn::kRsqrt, mean(y * y, attributes.axes) + attributes.epsilon), x.dtype());
  });
}

Val moments(Val x, op::Moments attributes) {
  return composite(attributes, {x}, [&](const std::vector<Val>& inputs) {
    const Dim members = floor_div(x.dim(2), attributes.groups);
    const Val grouped = reshape(inputs[0], {x.dim(0), x.dim(1), attributes.groups, members});
    const Val center = mean(grouped, {1, 3});
    const Val deviation = grouped - center;
    const Val factor = map(Fn::kRsqrt, mean(deviation * deviation, {1, 3}) + attributes.epsilon);
    return reshape(broadcast_to(concat({center, factor}, 0), {2 * x.dim(0), 1, attributes.groups, members}),
                   {2, x.dim(0), 1, x.dim(2)});
  });
}

Val attention(Val q, Val k, Val v, Val bias, op::Attention attributes, Val spans) {
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4)
    fail_invalid("attention needs queries, keys and values of rank 4");
  std::vector<Val> operands{q, with_extents(k, {q.dim(0), q.dim(1), k.dim(2), q.dim(3)}, "the keys"),
                            with_extents(v, {q.dim(0), q.dim(1), k.dim(2), v.dim(3)}, "the values")};
  if (bias) operands.push_back(broadcast_to(bias, {q.dim(0), q.dim(1), q.dim(2), k.dim(2)}));
  if (spans) operands.push_back(broadcast_to(spans, {q.dim(0), q.dim(1), q.dim(2), 1}));
  return composite(attributes, operands, [&](std::vector<Val> inputs) {
    if (spans) inputs.pop_back();
    for (Val& input : inputs) input = cast(input, register_type(q.dtype()));
    Val scores = matmul(inputs[0], swap_axes(inputs[1], 2, 3)) * attributes.scale;
    if (attributes.soft_cap) scores = map(Fn::kTanh, scores) * *attributes.soft_cap;
    if (bias) scores = scores + inputs[3];
    if (attributes.fill_limit)
      scores =
          select(less_equal(inputs[3], scalar_like(inputs[3], *attributes.fill_limit)), inputs[3], scores);
    Val weights = softmax(scores, {3});
    if (attributes.zero_if_masked)
      weights = select(map(Fn::kIsNan, weights), scalar_like(weights, 0), weights);
    const Val result = matmul(weights, inputs[2]);
    return cast(attributes.value_scale == 1 ? result : result * attributes.value_scale, sum_type(q.dtype()));
  });
}

}  // namespace castiron
