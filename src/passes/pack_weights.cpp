// Moves a model's own codes, scales and zero points into a BlockMatrix. No weight changes its value.
#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/dtype.h"
#include "base/parallel.h"
#include "base/tensor_ops.h"
#include "passes/passes.h"
#include "passes/weight_matrices.h"

namespace castiron {
namespace {

// How the stored codes become a BlockMatrix's.
struct Recoding {
  WeightFormat format = WeightFormat::kInt8;
  int stored_bits = 8;
  // What is added to each integer and to its zero point, so that none is negative.
  int shift = 0;
  // By the stored code. -1 stands for a NaN.
  std::vector<int> codes;
};

std::optional<Recoding> find_recoding(const Weight& weight) {
  Tensor every_byte(DType::kU8, {256});
  for (int code = 0; code < every_byte.size(); ++code) every_byte.values<uint8_t>()[code] = code;
  const std::optional<Codes>& own = weight.codes();
  if (!own && !is_8_bit_integer(weight.stored().dtype())) return std::nullopt;
  const std::vector<double> values =
      to_doubles(own ? own->table : converted(every_byte, weight.stored().dtype()));
  Recoding recoding{.stored_bits = own ? own->bits : 8};
  if (own && own->type_name == "float8e4m3fn") {
    recoding.format = WeightFormat::kFp8;
    for (const double value : values)
      recoding.codes.push_back(std::isnan(value) ? -1 : count_of(recoding.codes));
    return recoding;
  }
  if (own && is_float(own->table.dtype())) return std::nullopt;
  recoding.format = recoding.stored_bits <= 4 ? WeightFormat::kInt4 : WeightFormat::kInt8;
  recoding.shift = -static_cast<int>(std::ranges::min(values));
  for (const double value : values) recoding.codes.push_back(static_cast<int>(value) + recoding.shift);
  return recoding;
}

class Packer {
 public:
  Packer(const WeightMatrix& matrix, Recoding recoding)
      : matrix_(matrix),
        weight_(*matrix.weight),
        scales_(*weight_.scales()),
        scale_strides_(dense_strides(scales_.scales.shape())),
        recoding_(std::move(recoding)) {}

  std::optional<BlockMatrix> run() const {
    constexpr int64_t kColumnsAtOnce = 256;
    const std::optional<BlockLayout> layout = find_layout();
    if (!layout) return std::nullopt;
    BlockMatrix packed(*layout);
    std::atomic<bool> fits = true;
    run_in_parallel(ceil_div(matrix_.columns, kColumnsAtOnce), [&](size_t part) {
      BlockColumn content(*layout);
      const int64_t first = static_cast<int64_t>(part) * kColumnsAtOnce;
      for (int64_t column = first; fits && column < std::min(first + kColumnsAtOnce, matrix_.columns);
           ++column) {
        if (!read(*layout, column, content)) fits = false;
        packed.write(column, content);
      }
    });
    return fits ? std::optional(packed) : std::nullopt;
  }

 private:
  int64_t element(int64_t k, int64_t column) const {
    return matrix_.offset + k * matrix_.k_stride + column * matrix_.column_stride;
  }

  int64_t scale_number(int64_t k, int64_t column) const {
    int64_t number = 0;
    int64_t rest = element(k, column);
    for (size_t axis = scale_strides_.size(); axis-- > 0; rest /= weight_.shape()[axis])
      number += rest % weight_.shape()[axis] / scales_.block[axis] * scale_strides_[axis];
    return number;
  }

  std::optional<BlockLayout> find_layout() const {
    BlockLayout layout{recoding_.format, matrix_.size_k, matrix_.columns, 1};
    while (layout.block < layout.size_k && scale_number(layout.block, 0) == scale_number(0, 0))
      ++layout.block;
    if (layout.block == layout.size_k) {
      // Eight bits with one scale for a column are what is left of a model that is quantized for speed.
      if (layout.bits() == 8) return std::nullopt;
      layout.block = layout.padded_k();
    }
    if (layout.block % BlockLayout::kBlockUnit != 0) return std::nullopt;
    for (const DType narrow : {DType::kBF16, DType::kF16}) {
      if (identical(converted(converted(scales_.scales, narrow), DType::kF32), scales_.scales))
        layout.scale_dtype = narrow;
    }
    const bool is_fp8 = layout.format == WeightFormat::kFp8;
    for (const float own : scales_.zero_points.values<float>()) {
      const float zero = own + static_cast<float>(recoding_.shift);
      if (zero != std::floor(zero) || zero < 0 || zero >= static_cast<float>(is_fp8 ? 1 : 1 << layout.bits()))
        return std::nullopt;
      layout.has_zero_points = layout.has_zero_points || static_cast<int>(zero) != layout.usual_zero_point();
    }
    return layout;
  }

  // False if a block has several scales, or a weight is not finite.
  bool read(const BlockLayout& layout, int64_t column, BlockColumn& content) const {
    const auto* bytes = reinterpret_cast<const uint8_t*>(weight_.stored().data());
    const int bits = recoding_.stored_bits;
    for (int64_t first = 0, block = 0; first < layout.size_k; first += layout.block, ++block) {
      const int64_t end = std::min(first + layout.block, layout.size_k);
      const int64_t number = scale_number(first, column);
      content.scales[block] = scales_.scales.values<float>()[number];
      content.zero_points[block] =
          static_cast<int>(scales_.zero_points.values<float>()[number]) + recoding_.shift;
      if (scale_number(end - 1, column) != number || !std::isfinite(content.scales[block])) return false;
      for (int64_t k = first; k < std::min(first + layout.block, layout.padded_k()); ++k) {
        const int64_t bit = element(k, column) * bits;
        const int code = k < end ? recoding_.codes[bytes[bit / 8] >> bit % 8 & ((1 << bits) - 1)]
                                 : content.zero_points[block];
        if (code < 0) return false;
        content.codes[k] = code;
      }
    }
    return true;
  }

  const WeightMatrix& matrix_;
  const Weight& weight_;
  const Scales& scales_;
  std::vector<int64_t> scale_strides_;
  Recoding recoding_;
};

}  // namespace

std::optional<Graph> pack_weights(const Graph& graph) {
  return with_block_matrices(graph, [](const WeightMatrix& matrix) -> std::optional<BlockMatrix> {
    std::optional<Recoding> recoding = matrix.weight->scales() ? find_recoding(*matrix.weight) : std::nullopt;
    return recoding && matrix.size_k * matrix.columns > 0 ? Packer(matrix, *std::move(recoding)).run()
                                                          : std::nullopt;
  });
}

}  // namespace castiron
