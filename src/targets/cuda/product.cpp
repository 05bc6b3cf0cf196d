#include "targets/cuda/product.h"

#include <algorithm>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "targets/cuda/families.h"

namespace castiron::cuda {
namespace {

constexpr int64_t kStep = 64;
constexpr int64_t kWidestRunGroup = 32;
constexpr int64_t kWidestTile = 256;

// The stored column that holds a column of the weights.
int64_t permuted(int64_t column, int run) {
  const int64_t within = column % (4 * run);
  return column - within + within % run / 2 * 8 + within / run * 2 + within % 2;
}

// Calls `put(column, tap, first channel, end channel, line, stride)`, in blocks that suit both memory orders.
template <class Put>
void for_each_weight(const Product& product, Put put) {
  constexpr int64_t kBlock = 32;
  const bool is_conv = product.conv != nullptr;
  const std::vector<int64_t> strides = static_shape(product.b.strides).value();
  const float* source =
      product.region.operands[product.b.operand].constant->values<float>().data() + product.b.offset.value();
  const int64_t column_stride = strides[is_conv ? 0 : 3];
  const int64_t channel_stride = strides[is_conv ? 3 : 2];
  const int64_t columns = product.columns.value();
  const int64_t channels = product.b.shape[is_conv ? 3 : 2].value();
  const int64_t width = is_conv ? product.b.shape[2].value() : 1;
  for (int64_t first = 0; first < columns; first += kBlock) {
    for (int64_t first_channel = 0; first_channel < channels; first_channel += kBlock) {
      for (int64_t column = first; column < std::min(first + kBlock, columns); ++column) {
        for (int64_t tap = 0; tap < product.taps(); ++tap) {
          const float* line = source + column * column_stride +
                              (is_conv ? tap / width * strides[1] + tap % width * strides[2] : 0);
          put(column, tap, first_channel, std::min(first_channel + kBlock, channels), line, channel_stride);
        }
      }
    }
  }
}

template <class T>
Tensor pack(const Product& product, WeightLayout layout, DType dtype) {
  using Kind = WeightLayout::Kind;
  const int64_t own_channels = product.b.shape[product.conv != nullptr ? 3 : 2].value();
  const int64_t channels = product.block ? product.block->channels : own_channels;
  const int64_t group_filters = product.block ? product.columns.value() / product.conv->attributes.groups : 0;
  const int64_t depth = round_up(product.taps() * channels, 8);
  const int64_t columns = product.stored_columns();
  const int64_t channel_steps = ceil_div(channels, kStep);
  Tensor result(dtype, {layout.kind == Kind::kSwizzled
                            ? (product.taps() * channel_steps * columns + kWidestTile) * kStep
                            : columns * depth});
  T* const out = result.values<T>().data();
  for_each_weight(product, [&](int64_t column, int64_t tap, int64_t first, int64_t end, const float* line,
                               int64_t stride) {
    const int64_t place = permuted(column, layout.run);
    const int64_t shift = product.block ? column % product.block->filters / group_filters * own_channels : 0;
    const auto put = [&](auto offset_of) {
      for (int64_t channel = first; channel < end; ++channel)
        out[offset_of(shift + channel)] = convert<T>(line[channel * stride]);
    };
    if (layout.kind == Kind::kSwizzled) {
      put([&](int64_t c) {
        return ((tap * channel_steps + c / kStep) * columns + place) * kStep + (c % kStep ^ place % 8 * 8);
      });
    } else if (layout.kind == Kind::kColumns) {
      put([&](int64_t c) { return place * depth + tap * channels + c; });
    } else {
      put([&](int64_t c) { return (tap * channels + c) * columns + place; });
    }
  });
  return result;
}

}  // namespace

Product::Product(const Region& source, const TargetOptions& options)
    : region(source),
      target(options),
      matmul(std::get_if<MatMulRegion>(&source.work)),
      conv(std::get_if<ConvRegion>(&source.work)),
      epilogue(conv != nullptr ? conv->epilogue : matmul->epilogue),
      a(conv != nullptr ? conv->x : matmul->a),
      b(conv != nullptr ? conv->weights : matmul->b),
      dtype(source.operands[a.operand].dtype),
      block(conv == nullptr || conv->attributes.groups == 1 || is_depthwise()
                ? std::nullopt
                : block_of_groups(conv->attributes.groups, b.shape[0].value(), b.shape[3].value())),
      batches(conv != nullptr ? 1 : epilogue.outer[0].extent),
      rows(epilogue.outer.end()[-2].extent),
      columns(epilogue.outer.back().extent),
      depth(channels() * taps()) {}

std::optional<GroupBlock> block_of_groups(int64_t groups, int64_t filters, int64_t channels) {
  constexpr int64_t kMostWaste = 4;
  const int64_t group_filters = filters / groups;
  for (int64_t count = 1; count <= groups; ++count) {
    const GroupBlock block{count * channels, count * group_filters};
    if (block.channels > kMostWaste * std::max(channels, kStep)) break;
    const bool tiles = groups % count == 0 && block.filters % kWidestRunGroup == 0 &&
                       block.channels % 8 == 0 && block.channels > kStep / 2;
    if (tiles || count == groups) return block;
  }
  return std::nullopt;
}

bool Product::is_depthwise() const {
  return conv != nullptr && conv->attributes.groups > 1 && b.shape[3] == 1 &&
         b.shape[0] == conv->attributes.groups;
}

int64_t Product::taps() const { return conv != nullptr ? b.shape[1].value() * b.shape[2].value() : 1; }

int64_t Product::stored_columns() const { return round_up(columns.value(), kWidestRunGroup); }

Tensor Product::weights(WeightLayout layout) const {
  const std::scoped_lock lock(mutex_);
  const auto [entry, added] = packed_.try_emplace(layout);
  if (added) {
    const DType stored = layout.kind == WeightLayout::Kind::kRows ? DType::kF32 : dtype;
    entry->second = stored == DType::kF16    ? pack<Half>(*this, layout, stored)
                    : stored == DType::kBF16 ? pack<BFloat16>(*this, layout, stored)
                                             : pack<float>(*this, layout, stored);
  }
  return entry->second;
}

bool Product::is_aligned(const View& view, int axis) {
  for (int other = 0; other < count_of(view.shape); ++other) {
    if (other != axis && !surely_multiple(view.strides[other], 8)) return false;
  }
  return view.strides[axis] == 1 && surely_multiple(view.shape[axis], 8) && surely_multiple(view.offset, 8);
}

bool can_convolve(const Graph& graph, const Node& node, Precision precision) {
  constexpr int64_t kMostDepthwiseTaps = 81;
  const op::Conv& conv = *node.as<op::Conv>();
  const std::vector<int64_t> w = static_shape(graph.type(node.inputs[1]).shape).value();
  if (element_count(w) == 0 || conv.groups == 1) return element_count(w) != 0;
  if (w[0] == conv.groups && w[1] == 1) {
    // The kernel unrolls the whole span of a window.
    const auto span = [&](int axis) { return (w[axis + 2] - 1) * conv.dilations[axis] + conv.strides[axis]; };
    return w[2] * w[3] <= kMostDepthwiseTaps && span(0) * span(1) <= 4 * kMostDepthwiseTaps;
  }
  // The zeros between groups would carry a NaN from one to another, which exact arithmetic must not.
  return matrix_dtype_of(precision) != DType::kF32 && block_of_groups(conv.groups, w[0], w[1]).has_value();
}

Tactics product_tactics(const Region& region, const TargetOptions& target) {
  const auto product = std::make_shared<const Product>(region, target);
  Tactics tactics;
  // Where wgmma applies it is always the faster, so the families are not mixed.
  for (const auto family : product->is_depthwise()
                               ? std::vector{depthwise_candidates}
                               : std::vector{wgmma_candidates, mma_candidates, simt_candidates}) {
    std::vector<Candidate> candidates = family(product);
    std::ranges::stable_sort(candidates, {}, &Candidate::cycles);
    for (Candidate& candidate : candidates) tactics.push_back(std::move(candidate.tactic));
  }
  return tactics;
}

}  // namespace castiron::cuda
