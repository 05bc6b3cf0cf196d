#include "frontends/lowerings/indexing.h"

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

Val import_gather(const Call& call) {
  const Val data = call[0];
  const Val indices = call[1];
  const int64_t given = call.integer("batch_dims", 0);
  const int batch = normalize_axis(given < 0 ? given + indices.rank() : given, indices.rank() + 1);
  const int axis = call.op() == "GatherV2" ? call.axis(2, data.rank()) : batch;
  if (axis < batch) fail_invalid("axis {} is one of its {} batch axes", axis, batch);
  if (batch == 0) return gather(data, {indices}, axis, false);
  const Val spread = replace_axes(indices, batch, batch, Shape(axis - batch, 1));
  std::vector<Val> all;
  for (int i = 0; i < axis; ++i) all.push_back(iota(call.builder(), data.dim(i), i, spread.rank()));
  all.push_back(spread);
  return gather(data, all, 0, false);
}

bool ignores_bad_indices(const Call& call) {
  return call.choice("bad_indices_policy", {"", "DEFAULT", "ERROR", "IGNORE"}) == 3;
}

// Gives each of the axes that `indices` address one more element, a zero, and sends bad indices there.
std::pair<Val, Val> with_spare_elements(Val data, Val indices) {
  if (!indices.dim(-1).is_constant())
    fail_unsupported("the length of its indices is dynamic; fix it with --shape");
  const Shape sizes =
      extents(data, 0, static_cast<int>(std::min<int64_t>(indices.dim(-1).value(), INT32_MAX)));
  for (int axis = 0; axis < count_of(sizes); ++axis) data = pad_axis(data, axis, 0, 1);
  const Val spare = data.builder().dim_values(sizes);
  indices = cast(indices, DType::kI64);
  return {data, select(less(indices, 0), spare, minimum(indices, spare))};
}

Val import_gather_nd(const Call& call) {
  if (!ignores_bad_indices(call)) return gather_nd(call[0], call[1], 0);
  const auto [data, indices] = with_spare_elements(call[0], call[1]);
  return gather_nd(data, indices, 0);
}

Val scatter_by_policy(const Call& call, Val data, Val indices, Val updates, std::optional<Fn> combine) {
  if (!ignores_bad_indices(call)) return scatter_nd(data, indices, updates, combine);
  const auto [larger, moved] = with_spare_elements(data, indices);
  Val result = scatter_nd(larger, moved, updates, combine);
  for (int axis = 0; axis < data.rank(); ++axis) result = slice(result, axis, 0, data.dim(axis));
  return result;
}

Val import_scatter_nd(const Call& call) {
  const Val zeros = full(call.builder(), call.dims(2, "an extent"), 0, call[1].dtype());
  const Val indices = call[0].rank() == 1 ? unsqueeze(call[0], 1) : call[0];
  return scatter_by_policy(call, zeros, indices, call[1], Fn::kAdd);
}

Val import_one_hot(const Call& call) {
  const int axis = normalize_axis(call.integer("axis", -1), call[0].rank() + 1);
  return select(one_hot(call[0], call.dim(1, "the depth"), axis), call.scalar(2), call.scalar(3));
}

Val roll(const Call& call) {
  Val x = call[0];
  const std::vector<int64_t> axes = call.fixed(2);
  const Val shifts = expect_shape(flatten(cast(call[1], DType::kI64)), {std::ssize(axes)}, "the shifts");
  for (int i = 0; i < count_of(axes); ++i) {
    const Dim extent = x.dim(axes[i]);
    const Val positions = iota(call.builder(), extent) - take(shifts, 0, i);
    x = gather(x, {fold_positions(positions, extent, Border::kWrap)}, axes[i], false);
  }
  return x;
}

Val reverse_sequence(const Call& call) {
  const int rank = call[0].rank();
  std::vector<int> order{normalize_axis(call.integer("seq_dim"), rank),
                         normalize_axis(call.integer("batch_dim", 0), rank)};
  for (int axis = 0; axis < rank; ++axis) {
    if (!contains(order, axis)) order.push_back(axis);
  }
  const Val reversed = reverse_prefixes(transpose(call[0], order), call[1]);
  std::vector<int> back(rank);
  for (int axis = 0; axis < rank; ++axis) back[order[axis]] = axis;
  return transpose(reversed, back);
}

Val invert_permutation(const Call& call) {
  const Val order = call.tensor(0, 1);
  return scatter(order, cast(iota(call.builder(), order.dim(0)), order.dtype()), {order}, 0);
}

Items dynamic_partition(const Call& call) {
  const Val rows = merge_axes(call[0], 0, call[1].rank());
  Items parts;
  for (int64_t i = 0; i < std::min<int64_t>(call.integer("num_partitions"), UINT16_MAX); ++i)
    parts.emplace_back(gather(rows, {true_positions(equal(flatten(call[1]), static_cast<double>(i)))}, 0));
  return parts;
}

// Of equal indices the last wins.
Val dynamic_stitch(const Call& call) {
  const int count = call.input_count() / 2;
  std::vector<Val> places;
  std::vector<Val> rows;
  for (int i = 0; i < count; ++i) {
    places.push_back(cast(flatten(call[i]), DType::kI64));
    rows.push_back(merge_axes(call[count + i], 0, call[i].rank()));
  }
  const Val indices = concat(places, 0);
  Builder& builder = call.builder();
  const Dim size =
      builder.read_dims(maximum(reduce(Fn::kMax, indices, {0}), -1) + 1, {.name = "the stitched length"})[0];
  return place_rows(concat(rows, 0), indices, size);
}

Items list_difference(const Call& call) {
  const Val x = call.tensor(0, 1);
  const Val kept = true_positions(~flatten(reduce(Fn::kMax, equal(unsqueeze(x, 1), call.tensor(1, 1)), {1})));
  return {gather(x, {kept}, 0), cast(kept, call.dtype("out_idx", DType::kI32))};
}

Items import_unique(const Call& call) {
  const Unique found = unique(call.tensor(0, 1), 0, false);
  const DType dtype = call.dtype("out_idx", DType::kI32);
  return {found.values, cast(found.inverse, dtype), cast(found.counts, dtype)};
}

Val sparse_to_dense(const Call& call) {
  const Val indices = call[0].rank() < 2 ? unsqueeze(flatten(call[0]), 1) : call[0];
  return scatter_nd(broadcast_to(call.scalar(3), call.dims(1, "an extent")), indices,
                    broadcast_to(call[2], {indices.dim(0)}), std::nullopt);
}

}  // namespace

Operators indexing_operators() {
  return {
      {{"DynamicPartition"}, dynamic_partition},
      {{"DynamicStitch", "ParallelDynamicStitch"}, dynamic_stitch},
      {{"Gather", "GatherV2", "ResourceGather"},
       import_gather,
       "An index out of range is an error, as on TensorFlow's CPU."},
      {{"GatherNd", "ResourceGatherNd"}, import_gather_nd},
      {{"InvertPermutation"}, invert_permutation},
      {{"ListDiff"}, list_difference, {"out", "idx"}},
      {{"OneHot"}, import_one_hot},
      {{"ReverseSequence"}, reverse_sequence},
      {{"Roll"}, roll},
      {{"ScatterNd"}, import_scatter_nd},
      {{"SparseTensorDenseAdd"}, [](const Call& c) { return scatter_nd(c[3], c[0], c[1], Fn::kAdd); }},
      {{"SparseToDense"}, sparse_to_dense},
      {{"TensorScatterAdd"}, [](const Call& c) { return scatter_by_policy(c, c[0], c[1], c[2], Fn::kAdd); }},
      {{"TensorScatterMax"}, [](const Call& c) { return scatter_by_policy(c, c[0], c[1], c[2], Fn::kMax); }},
      {{"TensorScatterMin"}, [](const Call& c) { return scatter_by_policy(c, c[0], c[1], c[2], Fn::kMin); }},
      {{"TensorScatterSub"}, [](const Call& c) { return scatter_by_policy(c, c[0], c[1], -c[2], Fn::kAdd); }},
      {{"TensorScatterUpdate"},
       [](const Call& c) { return scatter_by_policy(c, c[0], c[1], c[2], std::nullopt); }},
      {{"Unique"}, import_unique, {"y", "idx"}},
      {{"UniqueWithCounts"}, import_unique, {"y", "idx", "count"}},
      {{"Where"}, [](const Call& c) { return swap_axes(nonzero(c[0]), 0, 1); }},
  };
}

}  // namespace castiron::tensorflow
