#include "targets/cuda/gemm/gemm.h"

#include <algorithm>
#include <bit>
#include <cmath>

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
template <class S, class Put>
void for_each_weight(const Gemm& gemm, Put put) {
  constexpr int64_t kBlock = 32;
  const bool is_conv = gemm.conv != nullptr;
  const std::vector<int64_t> strides = static_shape(gemm.b.strides).value();
  const S* source = gemm.region.operands[gemm.b.operand].constant->values<S>().data() + gemm.b.offset.value();
  const int64_t column_stride = strides[is_conv ? 0 : 3];
  const int64_t channel_stride = strides[is_conv ? 3 : 2];
  const int64_t columns = gemm.columns.value();
  const int64_t channels = gemm.b.shape[is_conv ? 3 : 2].value();
  const int64_t width = is_conv ? gemm.b.shape[2].value() : 1;
  for (int64_t first = 0; first < columns; first += kBlock) {
    for (int64_t first_channel = 0; first_channel < channels; first_channel += kBlock) {
      for (int64_t column = first; column < std::min(first + kBlock, columns); ++column) {
        for (int64_t tap = 0; tap < gemm.taps(); ++tap) {
          const S* line = source + column * column_stride +
                          (is_conv ? tap / width * strides[1] + tap % width * strides[2] : 0);
          put(column, tap, first_channel, std::min(first_channel + kBlock, channels), line, channel_stride);
        }
      }
    }
  }
}

// To the nearest float with ten bits of fraction, since the tensor cores truncate.
float rounded_to_tf32(float x) {
  return std::isfinite(x) ? std::bit_cast<float>((std::bit_cast<uint32_t>(x) + 0x1000) & 0xffffe000) : x;
}

template <class T, class S = float>
Tensor pack(const Gemm& gemm, WeightLayout layout, DType dtype) {
  using Kind = WeightLayout::Kind;
  constexpr int64_t kPiece = 16 / sizeof(T);
  const int64_t own_channels = gemm.b.shape[gemm.conv != nullptr ? 3 : 2].value();
  const int64_t channels = gemm.block ? gemm.block->channels : own_channels;
  const int64_t group_filters = gemm.block ? gemm.columns.value() / gemm.conv->attributes.groups : 0;
  const int64_t depth = round_up(gemm.taps() * channels, kPiece);
  const int64_t columns = gemm.stored_columns();
  const int64_t step = std::max<int64_t>(layout.row_bytes / sizeof(T), 1);
  const int step_bits = std::countr_zero(static_cast<uint64_t>(step));
  const int64_t channel_steps = ceil_div(channels, step);
  const bool rounds = gemm.region.precision == Precision::kTf32 && layout.kind != Kind::kRows;
  Tensor result(dtype,
                {layout.kind == Kind::kSwizzled ? (gemm.taps() * channel_steps * columns + kWidestTile) * step
                                                : columns * depth});
  T* const out = result.values<T>().data();
  for_each_weight<S>(
      gemm, [&](int64_t column, int64_t tap, int64_t first, int64_t end, const S* line, int64_t stride) {
        const int64_t place = permuted(column, layout.run);
        const int64_t shift = gemm.block ? column % gemm.block->filters / group_filters * own_channels : 0;
        const auto put = [&](auto offset_of) {
          for (int64_t channel = first; channel < end; ++channel) {
            T value = convert<T>(line[channel * stride]);
            if constexpr (std::is_same_v<T, float>) value = rounds ? rounded_to_tf32(value) : value;
            out[offset_of(shift + channel)] = value;
          }
        };
        if (layout.kind == Kind::kSwizzled) {
          // A piece's place in its row is turned by the number of its 128 bytes in the block of eight rows.
          const int64_t turn = place % 8 * layout.row_bytes / 128 * kPiece;
          put([&](int64_t c) {
            return ((tap * channel_steps + (c >> step_bits)) * columns + place) * step +
                   ((c & (step - 1)) ^ turn);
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

Gemm::Gemm(const Region& source, const TargetOptions& options)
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
                       block.channels % 16 == 0 && block.channels > kStep / 2;
    if (tiles || count == groups) return block;
  }
  return std::nullopt;
}

bool Gemm::is_depthwise() const {
  return conv != nullptr && conv->attributes.groups > 1 && b.shape[3] == 1 &&
         b.shape[0] == conv->attributes.groups;
}

int64_t Gemm::taps() const { return conv != nullptr ? b.shape[1].value() * b.shape[2].value() : 1; }

int64_t Gemm::stored_columns() const { return round_up(columns.value(), 4 * widest_run()); }

int Gemm::widest_run() const {
  const auto is_wide_result = [](const Operand& operand) {
    return operand.written && size_of(operand.dtype) > 1;
  };
  return is_byte(dtype) && surely_multiple(columns, 16) &&
                 std::ranges::none_of(region.operands, is_wide_result)
             ? 16
             : 8;
}

Tensor Gemm::weights(WeightLayout layout) const {
  const std::scoped_lock lock(mutex_);
  const auto [entry, added] = packed_.try_emplace(layout);
  if (added) {
    const bool in_floats = layout.kind == WeightLayout::Kind::kRows || dtype == DType::kF32;
    entry->second = is_byte(dtype)         ? pack<int8_t, int8_t>(*this, layout, DType::kI8)
                    : in_floats            ? pack<float>(*this, layout, DType::kF32)
                    : dtype == DType::kF16 ? pack<Half>(*this, layout, dtype)
                                           : pack<BFloat16>(*this, layout, dtype);
  }
  return entry->second;
}

std::string print_exact_conv(KernelSource& source, const Gemm& gemm) {
  const op::Conv& conv = gemm.conv->attributes;
  const int64_t channels = gemm.b.shape[3].value();
  const int64_t filters = gemm.columns.value();
  std::vector<int64_t> depths;
  std::vector<int64_t> term_at(gemm.taps() * channels, -1);
  for (int64_t depth = 0; depth < count_of(term_at); ++depth) {
    if (!conv.ignored.empty() && conv.ignored[depth % channels * gemm.taps() + depth / channels]) continue;
    term_at[depth] = count_of(depths);
    depths.push_back(depth);
  }
  Tensor weights(DType::kF32, {count_of(depths), filters});
  for_each_weight<float>(
      gemm, [&](int64_t filter, int64_t tap, int64_t first, int64_t end, const float* line, int64_t stride) {
        for (int64_t channel = first; channel < end; ++channel) {
          const int64_t term = term_at[tap * channels + channel];
          if (term >= 0) weights.values<float>()[term * filters + filter] = line[channel * stride];
        }
      });
  const std::string windows = print_windows(source, gemm, channels);
  const std::string weights_name = source.constant(converted(weights, gemm.dtype));
  const std::string depths_name = source.constant(tensor_of_ints(depths, {count_of(depths)}, DType::kI32));
  return fmt::format("ExactConv<{}>{{{}, {}, {}, {}}}", type_name(gemm.dtype), windows, weights_name,
                     depths_name, source.sizes({count_of(depths), filters, filters / conv.groups}));
}

bool is_aligned(const View& view, int axis, DType dtype) {
  const auto piece = static_cast<int64_t>(16 / size_of(dtype));
  for (int other = 0; other < count_of(view.shape); ++other) {
    if (other != axis && !surely_multiple(view.strides[other], piece)) return false;
  }
  return view.strides[axis] == 1 && surely_multiple(view.shape[axis], piece) &&
         surely_multiple(view.offset, piece);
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
  // Multiplying the zeros between groups pays only on tensor cores.
  return precision != Precision::kFp32 && block_of_groups(conv.groups, w[0], w[1]).has_value();
}

Tactics gemm_tactics(const Region& region, const TargetOptions& target) {
  const auto gemm = std::make_shared<const Gemm>(region, target);
  Tactics tactics;
  // Where wgmma applies it is always the faster, so the families are not mixed.
  for (const auto family : gemm->is_depthwise()
                               ? std::vector{depthwise_candidates}
                               : std::vector{wgmma_candidates, mma_candidates, simt_candidates}) {
    std::vector<Candidate> candidates = family(gemm);
    std::ranges::stable_sort(candidates, {}, &Candidate::cycles);
    for (Candidate& candidate : candidates) tactics.push_back(std::move(candidate.tactic));
  }
  std::ranges::move(library_tactics(gemm), std::back_inserter(tactics));
  return tactics;
}

}  // namespace castiron::cuda
