#include <cfloat>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

template <class Reduce>
Val over_axes(const Call& call, Reduce apply) {
  const std::vector<int> axes = normalize_axes(call.fixed(1), call[0].rank());
  const Val kept = apply(call[0], axes);
  return call.flag("keep_dims") ? kept : drop_axes(kept, axes);
}

template <Fn kFn>
Val reduction(const Call& call) {
  return over_axes(call, [](Val x, const std::vector<int>& axes) { return reduce(kFn, x, axes); });
}

Val average(Val x, const std::vector<int>& axes) {
  return is_float(x.dtype()) ? mean(x, axes) : cast(mean(cast(x, DType::kI64), axes), x.dtype());
}

template <Fn kFn>
Val position_of(const Call& call) {
  const int axis = call.axis(1, call[0].rank());
  call.builder().require(is_less(0, call[0].dim(axis)), "its axis is empty");
  return cast(squeeze(arg_extreme(kFn, call[0], axis), axis), call.dtype("output_type", DType::kI64));
}

template <Fn kFn>
Val cumulative(const Call& call) {
  return running_total(kFn, call[0], call.axis(1, call[0].rank()), call.flag("exclusive"),
                       call.flag("reverse"));
}

Items import_top_k(const Call& call) {
  const auto [values, indices] =
      top_k(call[0], -1, call.op() == "TopK" ? call.integer("k") : call.dim(1, "k"), true);
  return {values, cast(indices, call.dtype("index_type", DType::kI32))};
}

Val nth_element(const Call& call) {
  const Dim n = call.dim(1, "n");
  return take(top_k(call[0], -1, n + 1, call.flag("reverse")).first, call[0].rank() - 1, n);
}

Val in_top_k(const Call& call) {
  const Val scores = call.tensor(0, 2);
  const Val targets = unsqueeze(cast(call.tensor(1, 1), DType::kI64), 1);
  const Val inside = fold_positions(targets, scores.dim(1), Border::kEdge);
  const Val better =
      reduce(Fn::kAdd, cast(less(gather_elements(scores, inside, 1), scores), DType::kI64), {1});
  const Val finite = reduce(Fn::kMin, less_equal(map(Fn::kAbs, scores), FLT_MAX), {1});
  const Dim k = call.op() == "InTopK" ? call.integer("k") : call.dim(2, "k");
  return flatten(equal(inside, targets) & finite & less(better, dim_like(better, k)));
}

// Rows with a negative id are dropped, by way of one spare segment.
Val combine_segments(Fn fn, Val data, Val ids, const Dim& count) {
  Builder& builder = data.builder();
  const Shape shape = joined({{count + 1}, extents(data, ids.rank(), data.rank())});
  const Val start = broadcast_to(builder.constant(identity_of(fn, data.dtype())), shape);
  const Val places = cast(ids, DType::kI64);
  const Val spare = builder.dim_value(count);
  // An id that is too large stays out of range.
  const Val moved = select(less(places, 0), spare, select(less(places, spare), places, places + 1));
  return slice(scatter(start, data, {moved}, 0, fn), 0, 0, count);
}

Val segment_sizes(Val like, Val ids, const Dim& count) {
  return along(combine_segments(Fn::kAdd, full(ids.builder(), ids.shape(), 1, DType::kI32), ids, count), 0,
               like.rank());
}

double largest_finite(DType dtype) {
  return dtype == DType::kF64   ? DBL_MAX
         : dtype == DType::kF32 ? FLT_MAX
         : dtype == DType::kF16 ? 65504
                                : 0x1.fep127;
}

template <Fn kFn>
Val unsorted_segments(const Call& call) {
  const Val result = combine_segments(kFn, call[0], call[1], call.dim(2, "the number of segments"));
  if (!is_float(result.dtype()) || kFn == Fn::kAdd || kFn == Fn::kMul) return result;
  const double limit = largest_finite(result.dtype());
  return kFn == Fn::kMax ? maximum(result, -limit) : minimum(result, limit);
}

template <Fn kFn>
Val sorted_segments(const Call& call) {
  const bool sparse = call.op().starts_with("Sparse");
  const Val ids = call.tensor(sparse ? 2 : 1, 1);
  const Val last = maximum(reduce(Fn::kMax, cast(ids, DType::kI64), {0}), -1);
  const Dim count = call.builder().read_dims(last + 1, {.name = "the number of segments"})[0];
  const Val result =
      combine_segments(kFn, sparse ? gather(call[0], {call[1]}, 0, false) : call[0], ids, count);
  const Val sizes = segment_sizes(result, ids, count);
  if (call.op().ends_with("Mean")) return result / cast(maximum(sizes, 1), result.dtype());
  return kFn == Fn::kMin || kFn == Fn::kMax ? select(less(0, sizes), result, 0) : result;
}

Val bincount(const Call& call) {
  const Val values = flatten(call[0]);
  const Val weights = product(call[2].shape()) == 0 ? full(call.builder(), values.shape(), 1, call[2].dtype())
                                                    : flatten(call[2]);
  const Dim size = call.dim(1, "the number of bins");
  return combine_segments(Fn::kAdd, weights, select(less(values, dim_like(values, size)), values, -1), size);
}

Val histogram(const Call& call) {
  const Val range = cast(call.tensor(1, 1), DType::kF64);
  const Dim bins = call.dim(2, "the number of bins", 1);
  const Val width = (take(range, 0, 1) - take(range, 0, 0)) / dim_like(range, bins);
  const Val places = cast((cast(flatten(call[0]), DType::kF64) - take(range, 0, 0)) / width, DType::kI64);
  return cast(segment_sizes(places, fold_positions(places, bins, Border::kEdge), bins),
              call.dtype("dtype", DType::kI32));
}

}  // namespace

Operators reduction_operators() {
  return {
      {{"All", "Min"}, reduction<Fn::kMin>},
      {{"Any", "Max"}, reduction<Fn::kMax>},
      {{"ArgMax"}, position_of<Fn::kMax>},
      {{"ArgMin"}, position_of<Fn::kMin>},
      {{"Bincount"}, bincount},
      {{"Cumprod"}, cumulative<Fn::kMul>},
      {{"Cumsum"}, cumulative<Fn::kAdd>},
      {{"EuclideanNorm"},
       [](const Call& c) {
         return over_axes(c, [](Val x, const std::vector<int>& axes) { return lp_norm(x, axes, 2); });
       }},
      {{"HistogramFixedWidth"}, histogram},
      {{"InTopK", "InTopKV2"}, in_top_k},
      {{"L2Loss"},
       [](const Call& c) { return reshape(reduce(Fn::kAdd, flatten(c[0] * c[0]), {0}), {}) / 2; }},
      {{"Mean"}, [](const Call& c) { return over_axes(c, average); }},
      {{"NthElement"}, nth_element},
      {{"Prod"}, reduction<Fn::kMul>},
      {{"SegmentMax"}, sorted_segments<Fn::kMax>},
      {{"SegmentMin"}, sorted_segments<Fn::kMin>},
      {{"SegmentProd"}, sorted_segments<Fn::kMul>},
      {{"SegmentSum", "SegmentMean", "SparseSegmentSum", "SparseSegmentMean"}, sorted_segments<Fn::kAdd>},
      {{"Sum"}, reduction<Fn::kAdd>},
      {{"TopK", "TopKV2"}, import_top_k, {"values", "indices"}, "The result is always sorted."},
      {{"UnsortedSegmentMax"}, unsorted_segments<Fn::kMax>},
      {{"UnsortedSegmentMin"}, unsorted_segments<Fn::kMin>},
      {{"UnsortedSegmentProd"}, unsorted_segments<Fn::kMul>},
      {{"UnsortedSegmentSum"}, unsorted_segments<Fn::kAdd>},
  };
}

}  // namespace castiron::tensorflow
