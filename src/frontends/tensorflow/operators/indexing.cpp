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

Val import_scatter_nd(const Call& call) {
  const Val zeros = full(call.builder(), call.dims(2, "an extent"), 0, call[1].dtype());
  const Val indices = call[0].rank() == 1 ? unsqueeze(call[0], 1) : call[0];
  return scatter_nd(zeros, indices, call[1], Fn::kAdd);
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
  const Val winners = scatter(full(builder, {size}, 0, DType::kI64), iota(builder, indices.dim(0)) + 1,
                              {indices}, 0, Fn::kMax);
  return gather(pad_axis(concat(rows, 0), 0, 1, 0), {winners}, 0);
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
      {{"GatherNd", "ResourceGatherNd"}, [](const Call& c) { return gather_nd(c[0], c[1], 0); }},
      {{"InvertPermutation"}, invert_permutation},
      {{"ListDiff"}, list_difference, {"out", "idx"}},
      {{"OneHot"}, import_one_hot},
      {{"ReverseSequence"}, reverse_sequence},
      {{"Roll"}, roll},
      {{"ScatterNd"}, import_scatter_nd},
      {{"SparseTensorDenseAdd"}, [](const Call& c) { return scatter_nd(c[3], c[0], c[1], Fn::kAdd); }},
      {{"SparseToDense"}, sparse_to_dense},
      {{"TensorScatterAdd"}, [](const Call& c) { return scatter_nd(c[0], c[1], c[2], Fn::kAdd); }},
      {{"TensorScatterMax"}, [](const Call& c) { return scatter_nd(c[0], c[1], c[2], Fn::kMax); }},
      {{"TensorScatterMin"}, [](const Call& c) { return scatter_nd(c[0], c[1], c[2], Fn::kMin); }},
      {{"TensorScatterSub"}, [](const Call& c) { return scatter_nd(c[0], c[1], -c[2], Fn::kAdd); }},
      {{"TensorScatterUpdate"}, [](const Call& c) { return scatter_nd(c[0], c[1], c[2], std::nullopt); }},
      {{"Unique"}, import_unique, {"y", "idx"}},
      {{"UniqueWithCounts"}, import_unique, {"y", "idx", "count"}},
      {{"Where"}, [](const Call& c) { return swap_axes(nonzero(c[0]), 0, 1); }},
  };
}

}  // namespace castiron::tensorflow
