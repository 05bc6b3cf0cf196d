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

// A block of channels is contiguous in every layout but kRows, apart from the swizzle.
template <class T>
Tensor pack(const Product& product, WeightLayout layout) {
  using Kind = WeightLayout::Kind;
  const int64_t channels = product.b.shape[product.conv != nullptr ? 3 : 2].value();
  const int64_t depth = product.taps() * channels;
  const int64_t columns = product.stored_columns();
  const int64_t channel_steps = ceil_div(channels, kStep);
  const int64_t size = layout.kind == Kind::kSwizzled
                           ? (product.taps() * channel_steps * columns + kWidestTile) * kStep
                           : columns * round_up(depth, 8);
  Tensor result(product.target.matrix_dtype, {size});
  T* const out = result.values<T>().data();
  for_each_weight(product, [&](int64_t column, int64_t tap, int64_t first, int64_t end, const float* line,
                               int64_t stride) {
    const int64_t place = permuted(column, layout.run);
    const int64_t start = layout.kind == Kind::kSwizzled
                              ? ((tap * channel_steps + first / kStep) * columns + place) * kStep
                          : layout.kind == Kind::kColumns ? place * round_up(depth, 8) + tap * channels
                                                          : tap * channels * columns + place;
    for (int64_t channel = first; channel < end; ++channel) {
      const int64_t offset = layout.kind == Kind::kSwizzled  ? (channel & (kStep - 1)) ^ (place & 7) << 3
                             : layout.kind == Kind::kColumns ? channel
                                                             : channel * columns;
      out[start + offset] = convert<T>(line[channel * stride]);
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
      batches(conv != nullptr ? 1 : epilogue.outer[0].extent),
      rows(epilogue.outer.end()[-2].extent),
      columns(epilogue.outer.back().extent),
      depth(channels() * taps()) {}

int64_t Product::taps() const { return conv != nullptr ? b.shape[1].value() * b.shape[2].value() : 1; }

int64_t Product::stored_columns() const { return round_up(columns.value(), kWidestRunGroup); }

Tensor Product::weights(WeightLayout layout) const {
  const std::scoped_lock lock(mutex_);
  const auto [entry, added] = packed_.try_emplace(layout);
  if (added) {
    const DType dtype = target.matrix_dtype;
    entry->second = dtype == DType::kF16    ? pack<Half>(*this, layout)
                    : dtype == DType::kBF16 ? pack<BFloat16>(*this, layout)
                                            : pack<float>(*this, layout);
  }
  return entry->second;
}

bool Product::is_aligned(const View& view, int axis) {
  for (int other = 0; other < count_of(view.shape); ++other) {
    if (other != axis && !surely_multiple(view.strides[other], 8)) return false;
  }
  return view.strides[axis] == 1 && surely_multiple(view.shape[axis], 8) && surely_multiple(view.offset, 8);
}

Tactics product_tactics(const Region& region, const TargetOptions& target) {
  const auto product = std::make_shared<const Product>(region, target);
  Tactics tactics;
  // Where wgmma applies it is always the faster, so the families are not mixed.
  for (const auto family : {wgmma_candidates, mma_candidates, simt_candidates}) {
    std::vector<Candidate> candidates = family(product);
    std::ranges::stable_sort(candidates, {}, &Candidate::cycles);
    for (Candidate& candidate : candidates) tactics.push_back(std::move(candidate.tactic));
  }
  return tactics;
}

}  // namespace castiron::cuda
