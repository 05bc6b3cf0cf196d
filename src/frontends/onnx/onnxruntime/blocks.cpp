// Weights of a few bits with a scale for each block, as ONNX Runtime's weight-only quantizers write them.
#include "frontends/onnx/onnxruntime/blocks.h"

#include <array>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/packing.h"
#include "frontends/lowerings/quantization.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

int64_t positive(const Call& call, std::string_view name, std::optional<int64_t> fallback = std::nullopt) {
  const int64_t value = call.integer(name, fallback);
  if (value < 1 || value > INT32_MAX) fail_invalid("its {} cannot be {}", name, value);
  return value;
}

Codes unsigned_codes(int64_t bits) {
  if (bits < 2 || bits > 8) fail_unsupported("weights of {} bits are not supported", bits);
  return {fmt::format("uint{}", bits), static_cast<int>(bits)};
}

// The scales and the zero points, as [rows, blocks] or one for all.
QuantizationParameters parameters_of(const PackedRows& packed, const Dim& rows, const Dim& length) {
  const int bits = unsigned_codes(packed.bits).bits;
  const Shape blocks{rows, ceil_div(length, packed.block)};
  const Val scales = reshape(expect_shape(flatten(packed.scales), {product(blocks)}, "the scales"), blocks);
  Val zeros = packed.zero_points;
  if (!zeros) {
    zeros = scales.builder().scalar(1 << (bits - 1), DType::kU8);
  } else if (zeros.dtype() == DType::kU8) {
    zeros =
        regroup_bits(reshape(zeros, {rows, ceil_div(blocks[1] * bits, 8)}), 8, bits, blocks[1], DType::kU8);
  } else {
    zeros = reshape(zeros, blocks);
  }
  return {scales, zeros, 1, packed.block};
}

// GPTQ may put each column in any block.
Val dequantize_reordered(const PackedRows& packed, const Dim& rows, const Dim& length, Val block_of_column) {
  const QuantizationParameters blocks = parameters_of(packed, rows, length);
  const auto of_columns = [&](Val x) { return x.rank() == 0 ? x : gather(x, {block_of_column}, 1, false); };
  const Val codes = decode_bytes(packed.bytes, unsigned_codes(packed.bits), {rows, length});
  return dequantize(python_slice(codes, 1, 0, block_of_column.dim(0), 1),
                    {of_columns(blocks.scale), of_columns(blocks.zero_point)}, packed.scales.dtype());
}

Val matmul_n_bits(const Call& call) {
  enum Input : uint8_t { kData, kBytes, kScales, kZeroPoints, kBlockOfColumn, kBias };
  call.expect("weight_prepacked", 0);
  const Dim depth = positive(call, "K");
  const Dim width = positive(call, "N");
  const PackedRows packed{call[kBytes], call[kScales], call.optional(kZeroPoints),
                          unsigned_codes(call.integer("bits", 4)).bits, positive(call, "block_size")};
  const Dim padded = ceil_div(depth, packed.block) * packed.block;
  const Val weights = call.has(kBlockOfColumn)
                          ? dequantize_reordered(packed, width, padded, call.tensor(kBlockOfColumn, 1))
                          : dequantize_rows(packed, width, padded);
  const Val y = matmul(call[kData], swap_axes(python_slice(weights, 1, 0, depth, 1), 0, 1));
  return call.has(kBias) ? y + call[kBias] : y;
}

// The two code books of bitsandbytes.
constexpr std::array<double, 16> kFloat4 = {0,  1.0 / 192,  2.0 / 3,  1,  1.0 / 3,  0.5,  1.0 / 6,  0.25,
                                            -0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25};
constexpr std::array<double, 16> kNormalFloat4 = {-1,
                                                  -0.6961928009986877,
                                                  -0.5250730514526367,
                                                  -0.39491748809814453,
                                                  -0.28444138169288635,
                                                  -0.18477343022823334,
                                                  -0.09105003625154495,
                                                  0,
                                                  0.07958029955625534,
                                                  0.16093020141124725,
                                                  0.24611230194568634,
                                                  0.33791524171829224,
                                                  0.44070982933044434,
                                                  0.5626170039176941,
                                                  0.7229568362236023,
                                                  1};

// Blocks run on across the rows, and a byte's first code is its high half.
Val matmul_bnb4(const Call& call) {
  Builder& builder = call.builder();
  const Shape shape{positive(call, "N"), positive(call, "K")};
  const int64_t block = positive(call, "block_size");
  const Val four = scalar_like(call[1], 4);
  Val bytes = map(Fn::kShiftLeft, call[1], four) | map(Fn::kShiftRight, call[1], four);
  if (builder.can_fold(bytes)) bytes = builder.fold(bytes);
  const bool is_normal = call.flag("quant_type");
  const Codes codes{is_normal ? "nf4" : "fp4", 4,
                    tensor_of_doubles(is_normal ? kNormalFloat4 : kFloat4, {16})};
  const Val scales = expect_shape(flatten(call[2]), {ceil_div(product(shape), block)}, "absmax");
  const Val weights = reshape(
      dequantize(decode_bytes(bytes, codes, {product(shape)}), {scales, {}, 0, block}, scales.dtype()),
      shape);
  return matmul(call[0], swap_axes(weights, 0, call.flag("transB", true) ? 1 : 0));
}

Val block_quantized_table(const Call& call) {
  const Val data = call[0];
  const int axis = normalize_axis(call.integer("quantize_axis", 1), data.rank());
  if (call.element(0).name != "uint8") {
    const bool is_one_block = call.integer("block_size", 128) == 0;
    const int64_t block = is_one_block ? 1 : positive(call, "block_size", 128);
    return dequantize(data, {call[2], call.optional(3), axis, block}, call[2].dtype());
  }
  if (axis != data.rank() - 1) fail_unsupported("bytes must be quantized along their last axis");
  const PackedRows packed{data, call[2], call.optional(3), unsigned_codes(call.integer("bits", 4)).bits,
                          positive(call, "block_size", 128)};
  const Shape rows = extents(data, 0, axis);
  const Dim length = floor_div(data.dim(axis) * 8, packed.bits);
  return reshape(dequantize_rows(packed, product(rows), length), joined({rows, {length}}));
}

// An index out of range gives zeros.
Val gather_block_quantized(const Call& call) {
  const Val table = block_quantized_table(call);
  const int axis = normalize_axis(call.integer("gather_axis", 0), table.rank());
  const Val indices = cast(call[1], DType::kI64);
  const Val extent = dim_like(indices, table.dim(axis));
  const Val inside = less_equal(-extent, indices) & less(indices, extent);
  return select(reshape(inside, joined({inside.shape(), Shape(table.rank() - axis - 1, 1)})),
                gather(table, {select(inside, indices, 0)}, axis), 0);
}

}  // namespace

Val dequantize_rows(const PackedRows& packed, const Dim& rows, const Dim& length) {
  return dequantize(decode_bytes(packed.bytes, unsigned_codes(packed.bits), {rows, length}),
                    parameters_of(packed, rows, length), packed.scales.dtype());
}

Operators ort_block_operators() {
  return {
      {"GatherBlockQuantized", gather_block_quantized},
      {"MatMulBnb4", matmul_bnb4},
      {"MatMulNBits", matmul_n_bits,
       "Not `weight_prepacked`. The activations stay floats at every `accuracy_level`."},
  };
}

}  // namespace castiron::onnx
