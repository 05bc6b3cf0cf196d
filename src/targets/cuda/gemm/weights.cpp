#include "targets/cuda/gemm/weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <sstream>

#include <array>
#include "base/error.h"
#include "base/numeric.h"
#include "base/parallel.h"
#include "base/tensor_ops.h"
#include "targets/cuda/gemm/operands.h"

namespace castiron::cuda {
namespace {

using Kind = WeightLayout::Kind;

// A tile is loaded whole, even where N ends within it, so swizzled weights end with this many columns.
constexpr int64_t kWidestTile = 256;

// Where a column of the weights is stored. Lane l of a quad is to get the columns from l * run on, and an MMA
// gives it those at 2 * l and 2 * l + 1 of every eight. Along K, it takes a word's `neighbours` from each
// lane.
int64_t permuted(int64_t column, int run, int neighbours = kNativeRun) {
  const int64_t within = column % (4 * run);
  return column - within + (within % run / neighbours * 4 + within / run) * neighbours + within % neighbours;
}

// The column of B that is the GEMM's `column`, once pairs lie side by side.
int64_t source_column(const Gemm& gemm, int64_t column) {
  return gemm.pairing() == 1 ? column
                             : product_column(*gemm.matmul, column / 2, static_cast<int>(column % 2)).value();
}

// Some channels of one tap of one column.
template <class Source>
struct ChannelRun {
  int64_t column, tap, first, end;
  const Source* line;
  int64_t stride;

  Source operator[](int64_t channel) const { return line[channel * stride]; }
};

// Visits all weights, in blocks that suit both a K-major and an N-major source.
template <class Source, class Visit>
void for_each_run(const Gemm& gemm, const Tensor& weights, Visit visit) {
  constexpr int64_t kBlock = 32;
  const bool is_conv = gemm.conv != nullptr;
  const std::vector<int64_t> strides = static_shape(gemm.b.strides).value();
  const Source* source = weights.values<Source>().data() + gemm.b.offset.value();
  const int64_t columns = gemm.n.value();
  const int64_t channels = gemm.b.shape[is_conv ? 3 : 2].value();
  const int64_t width = is_conv ? gemm.b.shape[2].value() : 1;
  const int64_t taps = gemm.taps();
  const auto visit_block = [&](size_t block) {
    const int64_t first_column = static_cast<int64_t>(block) * kBlock;
    std::array<int64_t, kBlock> sources{};
    for (int64_t i = 0; i < kBlock; ++i) sources.at(i) = source_column(gemm, first_column + i);
    for (int64_t first = 0; first < channels; first += kBlock) {
      for (int64_t column = first_column; column < std::min(first_column + kBlock, columns); ++column) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          const int64_t start =
              is_conv ? column * strides[0] + tap / width * strides[1] + tap % width * strides[2]
                      : sources.at(column - first_column) * strides[3];
          visit(ChannelRun<Source>{column, tap, first, std::min(first + kBlock, channels), source + start,
                                   strides[is_conv ? 3 : 2]});
        }
      }
    }
  };
  constexpr int64_t kWorthThreads = 1 << 22;
  const auto blocks = static_cast<size_t>(ceil_div(columns, kBlock));
  if (columns * channels * taps >= kWorthThreads) return run_in_parallel(blocks, visit_block);
  for (size_t block = 0; block < blocks; ++block) visit_block(block);
}

// To the nearest float with ten bits of fraction, since the tensor cores truncate.
float rounded_to_tf32(float x) {
  return std::isfinite(x) ? std::bit_cast<float>((std::bit_cast<uint32_t>(x) + 0x1000) & 0xffffe000) : x;
}

template <class T, class Source>
Tensor pack(const Gemm& gemm, const Tensor& weights, const WeightLayout& layout, DType dtype) {
  constexpr int64_t kChunk = kChunkBytes / sizeof(T);
  const int64_t own_channels = gemm.b.shape[gemm.conv != nullptr ? 3 : 2].value();
  const int64_t channels = gemm.block ? gemm.block->channels : own_channels;
  const int64_t group_filters = gemm.block ? gemm.n.value() / gemm.conv->attributes.groups : 0;
  const int64_t k = round_up(gemm.taps() * channels, kChunk);
  const int64_t n = packed_n(gemm);
  const int64_t step = std::max<int64_t>(layout.row_bytes / sizeof(T), 1);
  const int step_bits = std::countr_zero(static_cast<uint64_t>(step));
  // Where each tap starts along K.
  const int64_t tap_pitch = layout.joins_taps ? channels : round_up(channels, step);
  const bool rounds = gemm.region.precision == Precision::kTf32 && layout.kind != Kind::kNMajor;
  Tensor result(dtype, {layout.kind == Kind::kSwizzled
                            ? (ceil_div(gemm.taps() * tap_pitch, step) * n + kWidestTile) * step
                            : n * k});
  const bool has_factors = gemm.matmul != nullptr && gemm.matmul->row_factors;
  const float* factors = has_factors ? gemm.matmul->row_factors->values<float>().data() : nullptr;
  T* const out = result.values<T>().data();
  for_each_run<Source>(gemm, weights, [&](const ChannelRun<Source>& run) {
    const int64_t column = permuted(run.column, layout.run);
    // In a block of several groups, a filter's channels start behind those of the groups before it.
    const int64_t shift = gemm.block ? run.column % gemm.block->filters / group_filters * own_channels : 0;
    const auto put = [&](auto offset_of) {
      for (int64_t channel = run.first; channel < run.end; ++channel) {
        T value = factors == nullptr ? convert<T>(run[channel])
                                     : convert<T>(convert<float>(run[channel]) * factors[channel]);
        if constexpr (std::is_same_v<T, float>) value = rounds ? rounded_to_tf32(value) : value;
        out[offset_of(shift + (layout.k_run == kNativeRun
                                   ? channel
                                   : permuted(channel, layout.k_run, 4 / sizeof(T))))] = value;
      }
    };
    if (layout.kind == Kind::kSwizzled) {
      // The swizzle that wgmma expects. With rows of 128 bytes, a chunk's index in its row is XORed with the
      // row's index modulo 8; with rows of 64 bytes, with half of that, and so on.
      const int64_t swizzle = column % 8 * layout.row_bytes / 128 * kChunk;
      put([&](int64_t c) {
        const int64_t place = run.tap * tap_pitch + c;
        return ((place >> step_bits) * n + column) * step + ((place & (step - 1)) ^ swizzle);
      });
    } else if (layout.kind == Kind::kKMajor) {
      put([&](int64_t c) { return column * k + run.tap * channels + c; });
    } else {
      put([&](int64_t c) { return (run.tap * channels + c) * n + column; });
    }
  });
  return result;
}

template <class Visitor>
Tensor visit_float(DType dtype, Visitor visitor) {
  return dtype == DType::kF16 ? visitor(Half()) : dtype == DType::kBF16 ? visitor(BFloat16()) : visitor(0.0F);
}

Tensor elements_of(const Gemm& gemm) {
  return gemm.region.operands[gemm.b.operand].constant->current_elements();
}

Tensor pack_own(const Gemm& gemm, const WeightLayout& layout) {
  const Tensor weights = elements_of(gemm);
  if (is_8_bit_integer(gemm.types.b)) return pack<int8_t, int8_t>(gemm, weights, layout, DType::kI8);
  if (gemm.types.b == DType::kF8) return pack<Float8, Float8>(gemm, weights, layout, DType::kF8);
  const DType dtype = packed_dtype(gemm, layout);
  return visit_float(dtype, [&]<class T>(T) {
    return visit_float(weights.dtype(),
                       [&]<class Source>(Source) { return pack<T, Source>(gemm, weights, layout, dtype); });
  });
}

}  // namespace

std::string WeightLayout::name() const {
  return fmt::format("{} {} {} {} {}", static_cast<int>(kind), run, row_bytes, k_run, joins_taps);
}

WeightLayout WeightLayout::named(const std::string& name) {
  WeightLayout layout;
  if (name.empty()) return layout;
  int kind = 0;
  std::istringstream(name) >> kind >> layout.run >> layout.row_bytes >> layout.k_run >> std::boolalpha >>
      layout.joins_taps;
  layout.kind = static_cast<Kind>(kind);
  return layout;
}

int widest_run(const Gemm& gemm) {
  const auto is_wide_result = [](const Operand& operand) {
    return operand.written && size_of(operand.dtype) > 1;
  };
  const bool stores_bytes =
      is_8_bit(gemm.types.a) && std::ranges::none_of(gemm.region.operands, is_wide_result);
  return stores_bytes && surely_multiple(gemm.n, kChunkBytes) ? kChunkBytes
                                                              : kChunkBytes / 2 * gemm.pairing();
}

int run_for(const Gemm& gemm, int columns) {
  return gemm.packs_weights() ? std::gcd(columns / 4, widest_run(gemm)) : kNativeRun;
}

int64_t packed_n(const Gemm& gemm) { return round_up(gemm.n.value(), 4 * widest_run(gemm)); }

int64_t packed_k(const Gemm& gemm, const WeightLayout& layout) {
  const int64_t bytes = layout.kind == Kind::kSwizzled ? layout.row_bytes : kChunkBytes;
  return round_up(gemm.b.shape[2].value(), bytes / static_cast<int64_t>(size_of(gemm.types.b)));
}

DType packed_dtype(const Gemm& gemm, const WeightLayout& layout) {
  const bool keeps_type = layout.kind == Kind::kNMajor && is_float(gemm.types.b);
  return keeps_type ? gemm.region.operands[gemm.b.operand].dtype : gemm.types.b;
}

Tensor packed_weights(const Gemm& gemm, const WeightLayout& layout) {
  return gemm.region.packed->get(fmt::format("{} of #{}", layout.name(), gemm.b.operand), [&] {
    Tensor own = pack_own(gemm, layout);
    if (!gemm.addend()) return own;
    // Its steps follow in place of the padding.
    const Tensor more = pack_own(*gemm.addend(), layout);
    const size_t own_bytes = own.byte_size() - kWidestTile * layout.row_bytes;
    Tensor both(own.dtype(), {static_cast<int64_t>(own_bytes / size_of(own.dtype())) + more.size()});
    std::copy_n(more.data(), more.byte_size(), std::copy_n(own.data(), own_bytes, both.data()));
    return both;
  });
}

std::string print_line_layout(const Gemm& gemm, const WeightLayout& layout) {
  const bool is_tied = !gemm.packs_weights();
  const int64_t pitch = is_tied ? gemm.b.strides[3].value() : packed_k(gemm, layout);
  return fmt::format("LineLayout<{}, {}, {}, {}, {}, {}>", type_name(gemm.types.b),
                     is_tied ? gemm.n.value() : packed_n(gemm), is_tied ? gemm.b.shape[2].value() : pitch,
                     pitch, layout.kind == Kind::kSwizzled ? layout.row_bytes : 0, layout.run);
}

std::string print_block_weights(KernelSource& source, const Gemm& gemm) {
  const BlockMatrix& blocks = *gemm.blocks();
  const BlockLayout& layout = blocks.layout();
  const Tensor words = gemm.pairing() == 1 ? blocks.words() : gemm.region.packed->get("paired blocks", [&] {
    std::vector<ColumnOf> columns;
    for (int64_t column = 0; column < layout.columns; ++column)
      columns.push_back({&blocks, source_column(gemm, column)});
    return join_columns(columns).words();
  });
  return fmt::format("BlockWeights<BlockFormat::{}, {}, {}, {}, {}, {}>{{{}}}",
                     layout.format == WeightFormat::kFp8 ? "kFp8" : fmt::format("kInt{}", layout.bits()),
                     type_name(layout.scale_dtype), layout.has_zero_points, layout.panels(),
                     layout.padded_k(), layout.block, source.constant(words));
}

std::string print_weights(KernelSource& source, const Gemm& gemm, const WeightLayout& layout) {
  constexpr int kThreads = 256;
  constexpr int64_t kWeightsPerBlock = 32 * 64;
  if (gemm.blocks() == nullptr) return source.constant(packed_weights(gemm, layout));
  const int64_t k = packed_k(gemm, layout);
  const int64_t beyond = kWidestTile * layout.row_bytes / static_cast<int64_t>(size_of(gemm.types.b));
  const std::string lines = source.scratch(packed_n(gemm) * k + beyond, gemm.types.b);
  source.run_first({.entry = "unpack_weights_kernel",
                    .headers = {"hopper.cuh", "weight_layouts.cuh"},
                    .body = fmt::format("unpack_weights<{}>({}, {});\n", print_line_layout(gemm, layout),
                                        print_block_weights(source, gemm), lines),
                    .blocks = packed_n(gemm) * round_up(k, 64) / kWeightsPerBlock,
                    .threads = kThreads});
  return lines;
}

std::string print_exact_conv(KernelSource& source, const Gemm& gemm) {
  const op::Conv& conv = gemm.conv->attributes;
  const int64_t channels = gemm.b.shape[3].value();
  const int64_t filters = gemm.n.value();
  // A term is an element of a filter that the model has.
  std::vector<int64_t> k_of_term;
  std::vector<int64_t> term_of_k(gemm.taps() * channels, -1);
  for (int64_t k = 0; k < count_of(term_of_k); ++k) {
    if (!conv.ignored.empty() && conv.ignored[k % channels * gemm.taps() + k / channels]) continue;
    term_of_k[k] = count_of(k_of_term);
    k_of_term.push_back(k);
  }
  const Tensor weights = gemm.region.packed->get("terms", [&] {
    Tensor terms(DType::kF32, {count_of(k_of_term), filters});
    for_each_run<float>(gemm, converted(elements_of(gemm), DType::kF32), [&](const ChannelRun<float>& run) {
      for (int64_t channel = run.first; channel < run.end; ++channel) {
        const int64_t term = term_of_k[run.tap * channels + channel];
        if (term >= 0) terms.values<float>()[term * filters + run.column] = run[channel];
      }
    });
    return converted(terms, gemm.types.a);
  });
  const std::string image = print_im2col(source, gemm, channels);
  const std::string weights_name = source.constant(weights);
  const std::string terms_name =
      source.constant(tensor_of_ints(k_of_term, {count_of(k_of_term)}, DType::kI32));
  return fmt::format("ExactConv<{}>{{{}, {}, {}, {}}}", type_name(gemm.types.a), image, weights_name,
                     terms_name, source.sizes({count_of(k_of_term), filters, filters / conv.groups}));
}

}  // namespace castiron::cuda
