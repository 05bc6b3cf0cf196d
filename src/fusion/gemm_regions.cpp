// The regions of GEMMs, convolutions and attention.
#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "fusion/layout.h"
#include "fusion/loop_emit.h"
#include "fusion/region_former.h"
#include "ir/math.h"

namespace castiron {
namespace {

bool has_unit_stride(const BufferAssignment::AffineAccess& access, int axis) {
  return access.strides[axis] == 1 || access.shape[axis].range().max <= 1;
}

// The stride of an axis with one element is free to choose, and kernels expect 1.
void settle_unit_stride(View& view, int axis) {
  if (view.shape[axis].range().max <= 1) view.strides[axis] = 1;
}

Index joined(Index first, const Index& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool is_packable(const BufferAssignment::AffineAccess& access) {
  return access.is_constant && access.offset.is_constant() && static_shape(access.shape) &&
         static_shape(access.strides);
}

}  // namespace

Region RegionFormer::gemm_region(const Node& node) const {
  const DType a = graph_.type(node.inputs[0]).dtype;
  const Site site = site_of_(node);
  return {.precision = precision_of(a, site.precision),
          .types = is_8_bit(a) ? GemmTypes{a, is_float(a) ? a : DType::kI8, sum_type(a)}
                               : GemmTypes{site.activations, site.activations},
          .has_exact_sums = a == DType::kF8 && site.precision == Precision::kFp32,
          .keeps_fp32 = node.keeps_fp32};
}

View RegionFormer::matrix_view(Region& region, ValueId value, const AccessPattern& pattern,
                               const Order& order) {
  const int last = count_of(pattern.extents) - 1;
  const auto has_lines = [&](const BufferAssignment::AffineAccess& access) {
    return has_unit_stride(access, last);
  };
  View result = view(region, value, pattern, has_lines, region.types.a, order);
  settle_unit_stride(result, last);
  return result;
}

View RegionFormer::weights_view(Region& region, const BufferAssignment::AffineAccess& access, bool may_tie) {
  ensure(is_packable(access), "weights are not constant");
  const auto* literal = graph_.producer(access.base).as<op::Constant>();
  const std::shared_ptr<const Weight> weights =
      literal != nullptr ? std::make_shared<const Weight>(literal->weight)
                         : assignment_.buffer(assignment_.of(access.base).buffer).constant;
  region.weights_name = weights->name();
  if (weights->blocks()) region.block_bytes = static_cast<int64_t>(weights->blocks()->words().byte_size());
  if (region.precision == Precision::kFp32 && !weights->blocks()) region.types.b = weights->element_dtype();
  const bool is_matrix = may_tie && access.shape[0] * access.shape[1] == 1 && product(access.shape) != 0 &&
                         ((access.strides[2] == 1 && surely_at_most(access.shape[2], access.strides[3])) ||
                          (access.strides[3] == 1 && surely_at_most(access.shape[3], access.strides[2])));
  if (analysis_.is_tied[access.base] && is_matrix && access.dtype == region.types.b) {
    return {operand_for(region, assignment_, assignment_.of(access.base).buffer), access.offset, access.shape,
            access.strides};
  }
  region.operands.push_back({-1, weights->element_dtype(), weights->size(), weights});
  return {count_of(region.operands) - 1, access.offset, access.shape, access.strides};
}

LoopProgram RegionFormer::form_epilogue(Region& region, ValueId root, const Shape& extents,
                                        const std::function<Index(const Index&)>& anchor_index) {
  const Epilogue& epilogue = analysis_.epilogues.at(root);
  const std::vector<loop::Axis> axes = make_axes(graph_, extents);
  std::map<ValueId, Index> indices{
      {graph_.nodes[epilogue.anchor].outputs[0], anchor_index(variables_of(axes))}};
  for (const NodeId member : epilogue.members) {
    const Node& node = graph_.nodes[member];
    const ValueId input =
        *std::ranges::find_if(node.inputs, [&](ValueId each) { return indices.contains(each); });
    Index index = indices.at(input);
    if (node.is<op::Reshape>())
      index = reshape_index(index, graph_.type(input).shape, graph_.type(node.outputs[0]).shape);
    if (const auto* transpose = node.as<op::Transpose>()) {
      for (size_t axis = 0; axis < index.size(); ++axis)
        index[axis] = indices.at(input)[transpose->permutation[axis]];
    }
    indices[node.outputs[0]] = std::move(index);
  }
  const LoopGoal goal{root, indices.at(root), axes, true, analysis_.device[node_], &epilogue};
  const auto view_of = [&](ValueId value) {
    return view(region, value, as_it_is(value), nullptr, std::nullopt, analysis_.orders[value]);
  };
  return emit_loop(assignment_, goal, BufferSlice(assignment_.of(root)), view_of, region);
}

void RegionFormer::form_matmul(ValueId root, const Node& node) {
  const ValueId a = node.inputs[0];
  const ValueId b = node.inputs[1];
  const Shape& shape = graph_.type(node.outputs[0]).shape;
  const int rank = count_of(shape);
  const Shape batch(shape.begin(), shape.end() - 2);
  const Dim size_k = graph_.type(a).shape.back();
  const Dim& size_n = shape.back();

  // Where all of the batch shares one b, the batch is just more rows.
  const std::optional<BufferAssignment::AffineAccess> whole_b = affine_access(b, as_it_is(b));
  const bool shares_b = whole_b && std::all_of(whole_b->strides.begin(), whole_b->strides.end() - 2,
                                               [](const Dim& stride) { return stride == 0; });
  const Shape rows(shape.begin() + (shares_b ? 0 : rank - 2), shape.end() - 1);
  const auto batched = [&](int split, const Dim& height, const Dim& width) {
    const Shape first(batch.begin(), batch.begin() + split);
    const Shape second(batch.begin() + split, batch.end());
    return AccessPattern{{product(first), product(second), height, width}, [=](const Index& p) {
                           return joined(joined(unravel(p[0], first), unravel(p[1], second)), {p[2], p[3]});
                         }};
  };
  AccessPattern left{{1, 1, product(rows), size_k},
                     [&](const Index& p) { return joined(unravel(p[2], rows), {p[3]}); }};
  AccessPattern right{{1, 1, size_k, size_n},
                      [&](const Index& p) { return joined(Index(batch.size()), {p[2], p[3]}); }};
  for (int split = count_of(batch); !shares_b && split >= 0; --split) {
    left = batched(split, rows[0], size_k);
    right = batched(split, size_k, size_n);
    if (affine_access(a, left) && affine_access(b, right)) break;
  }

  Region region = gemm_region(node);
  MatMulRegion work;
  work.a = matrix_view(region, a, left, axis_range(0, rank));
  const std::optional<BufferAssignment::AffineAccess> found = affine_access(b, right);
  if (shares_b && found && is_packable(*found)) {
    work.b = weights_view(region, *found, true);
    work.is_tied = region.operands[work.b.operand].buffer >= 0;
  } else {
    const auto has_lines = [](const BufferAssignment::AffineAccess& access) {
      return has_unit_stride(access, 2) || has_unit_stride(access, 3);
    };
    work.b = view(region, b, right, has_lines, region.types.b, axis_range(0, rank));
    if (!(work.b.strides[2] == 1) && !(work.b.strides[3] == 1))
      settle_unit_stride(work.b, size_n.range().max <= 1 ? 3 : 2);
  }
  const Shape matrices = shares_b ? Shape() : batch;
  work.epilogue = form_epilogue(
      region, root, {product(matrices), product(rows), size_n},
      [&](const Index& p) { return joined(joined(unravel(p[0], matrices), unravel(p[1], rows)), {p[2]}); });
  region.work = std::move(work);
  add_region(std::move(region));
}

void RegionFormer::form_conv(ValueId root, const Node& node) {
  const op::Conv& attributes = *node.as<op::Conv>();
  const Shape& shape = graph_.type(node.outputs[0]).shape;
  const int rank = count_of(shape);
  const Order channels_last = with_fastest(1, rank);
  Shape pixels = shape;
  pixels.erase(pixels.begin() + 1);
  Region region = gemm_region(node);
  ConvRegion work;
  work.x = matrix_view(region, node.inputs[0], in_order(node.inputs[0], channels_last), channels_last);
  work.weights = weights_view(
      region, affine_access(node.inputs[1], in_order(node.inputs[1], channels_last)).value(), false);
  work.attributes = in_plane(attributes);
  work.output_height = shape[rank - 2];
  work.output_width = shape[rank - 1];
  if (rank == 5) {
    const int64_t taps = work.weights.shape[1].value();
    work.depth = {
        work.x.shape[1],         work.x.strides[1],    shape[2],           taps, attributes.strides[0],
        attributes.dilations[0], attributes.before[0], attributes.after[0]};
    // The weights are a dense constant, so their planes and rows are one axis.
    if (work.weights.shape[2] == 1) work.weights.strides[2] = work.weights.strides[1];
    work.weights.shape[2] = work.weights.shape[2] * taps;
    for (View* each : {&work.x, &work.weights}) {
      each->shape.erase(each->shape.begin() + 1);
      each->strides.erase(each->strides.begin() + 1);
      if (!each->broadcast_axes.empty()) each->broadcast_axes = {0};
    }
  }
  work.epilogue = form_epilogue(region, root, {product(pixels), shape[1]}, [&](const Index& p) {
    Index index = unravel(p[0], pixels);
    index.insert(index.begin() + 1, p[1]);
    return index;
  });
  region.work = std::move(work);
  add_region(std::move(region));
}

// Grouped-query attention repeats each head of its keys and values. This gives a view of the heads before
// that, and how often each is repeated.
std::pair<View, int64_t> RegionFormer::shared_heads(Region& region, ValueId value) {
  const Order by_token{0, 2, 1, 3};
  const Shape& shape = graph_.type(value).shape;
  const int64_t heads =
      shape[1].is_constant() && !affine_access(value, as_it_is(value)) ? shape[1].value() : 0;
  for (int64_t sharers = heads / 2; sharers > 1; --sharers) {
    if (heads % sharers != 0) continue;
    const auto found = affine_access(
        value, {{shape[0], heads / sharers, sharers, shape[2], shape[3]},
                [&](const Index& p) { return Index{p[0], p[1] * sharers + p[2], p[3], p[4]}; }});
    if (!found || found->strides[2] != 0) continue;
    const AccessPattern firsts{{shape[0], heads / sharers, shape[2], shape[3]},
                               [&](const Index& p) { return Index{p[0], p[1] * sharers, p[2], p[3]}; }};
    return {matrix_view(region, value, firsts, by_token), sharers};
  }
  return {matrix_view(region, value, as_it_is(value), by_token), 1};
}

void RegionFormer::form_attention(const Node& node) {
  enum Input : uint8_t { kQueries, kKeys, kValues, kBias, kSpans };
  Region region = gemm_region(node);
  AttentionRegion work;
  work.attributes = *node.as_composite<op::Attention>();
  work.q = matrix_view(region, node.inputs[kQueries], as_it_is(node.inputs[kQueries]), {0, 2, 1, 3});
  std::tie(work.k, work.k_sharers) = shared_heads(region, node.inputs[kKeys]);
  std::tie(work.v, work.v_sharers) = shared_heads(region, node.inputs[kValues]);
  if (node.inputs.size() > kBias && !work.attributes.spans_suffice) {
    const std::vector<loop::Axis> axes = make_axes(graph_, graph_.type(node.inputs[kBias]).shape);
    const LoopGoal goal{.root = node.inputs[kBias],
                        .index = variables_of(axes),
                        .axes = axes,
                        .owns_root = false,
                        .device = analysis_.device[node_],
                        .is_bias = true};
    work.bias = emit_loop(assignment_, goal, std::nullopt, nullptr, region);
    region.sources = node.sources;
  }
  if (node.inputs.size() > kSpans)
    work.spans = view(region, node.inputs[kSpans], as_it_is(node.inputs[kSpans]), nullptr, std::nullopt,
                      axis_range(0, 4));
  const BufferSlice& result = assignment_.of(node.outputs[0]);
  work.result = {operand_for(region, assignment_, result.buffer, true), result.offset,
                 graph_.type(node.outputs[0]).shape, result.strides};
  region.work = std::move(work);
  add_region(std::move(region));
}

}  // namespace castiron
