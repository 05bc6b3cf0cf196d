// The layouts are those of ONNX's specification of DequantizePacked.
#include "frontends/lowerings/gguf.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/packing.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

Val shifted_left(Val x, int bits) { return map(Fn::kShiftLeft, x, scalar_like(x, bits)); }
Val shifted_right(Val x, int bits) { return map(Fn::kShiftRight, x, scalar_like(x, bits)); }

/// The fields of all blocks at once. Each is [blocks, values], and integers are int32.
struct Blocks {
  Val all;

  Val bytes(int offset, int count) const { return cast(slice(all, 1, offset, count), DType::kI32); }
  Val signed_bytes(int offset, int count) const { return (bytes(offset, count) ^ 128) - 128; }
  Val half(int offset) const { return real(offset, DType::kU16, DType::kF16); }
  Val single(int offset) const { return real(offset, DType::kU32, DType::kF32); }

  /// The fields of `bits` bits in `count` bytes. Within each `group` of bytes, the lowest field of every byte
  /// comes first, then the next of every byte.
  Val planes(int offset, int count, int bits, int group) const {
    const Val groups = split_axis(bytes(offset, count), 1, {count / group, 1, group});
    const Val shifts = cast(iota(all.builder(), 8 / bits, 0, 2), DType::kI32) * bits;
    return merge_axes(map(Fn::kShiftRight, groups, shifts) & ((1 << bits) - 1), 1, 4);
  }

 private:
  Val real(int offset, DType word, DType dtype) const {
    const auto size = static_cast<int>(size_of(word));
    return cast(bitcast(regroup_bits(slice(all, 1, offset, size), 8, 8 * size, 1, word), dtype), DType::kF32);
  }
};

// Each scale covers an equal share of a block's steps.
Val scaled(Val scales, Val steps) {
  return repeat_each(scales, 1, floor_div(steps.dim(1), scales.dim(1))) * cast(steps, DType::kF32);
}

Val less_minima(Val values, Val minima) {
  return values - repeat_each(minima, 1, floor_div(values.dim(1), minima.dim(1)));
}

Val from_table(Val codes, const std::array<double, 16>& table) {
  return gather(codes.builder().constant(tensor_of_doubles(table, {16})), {codes}, 0, false);
}

Val nonlinear_steps(Val codes) {
  return from_table(codes, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
}

// Twice the values of float4 E2M1.
Val float4_steps(Val codes) {
  return from_table(codes, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
}

Val five_bits(const Blocks& b, int offset) {
  return b.planes(offset + 4, 16, 4, 16) | shifted_left(b.planes(offset, 4, 1, 1), 4);
}

Val q2_k(const Blocks& b) {
  return less_minima(scaled(scaled(b.half(80), b.bytes(0, 16) & 15), b.planes(16, 64, 2, 32)),
                     scaled(b.half(82), shifted_right(b.bytes(0, 16), 4)));
}

Val q3_k(const Blocks& b) {
  const Val scales = (b.planes(96, 8, 4, 8) | shifted_left(b.planes(104, 4, 2, 4), 4)) - 32;
  return scaled(scaled(b.half(108), scales), b.planes(32, 64, 2, 32) + 4 * b.planes(0, 32, 1, 32) - 4);
}

// Q4_K and Q5_K. Of eight 6-bit scales, and of as many minima, the last four have their top bits in the bytes
// of the first four.
Val with_six_bit_scales(const Blocks& b, Val steps) {
  const auto eight = [&](int offset, Val low_bits) {
    return concat({b.bytes(offset, 4) & 63, low_bits | shifted_left(shifted_right(b.bytes(offset, 4), 6), 4)},
                  1);
  };
  return less_minima(scaled(scaled(b.half(0), eight(4, b.bytes(12, 4) & 15)), steps),
                     scaled(b.half(2), eight(8, shifted_right(b.bytes(12, 4), 4))));
}

Val q5_k(const Blocks& b) {
  return with_six_bit_scales(b, b.planes(48, 128, 4, 32) | shifted_left(b.planes(16, 32, 1, 32), 4));
}

Val q6_k(const Blocks& b) {
  const Val steps = (b.planes(0, 128, 4, 64) | shifted_left(b.planes(128, 64, 2, 32), 4)) - 32;
  return scaled(scaled(b.half(208), b.signed_bytes(192, 16)), steps);
}

Val iq4_xs(const Blocks& b) {
  const Val scales = (b.planes(4, 4, 4, 1) | shifted_left(b.planes(2, 2, 2, 1), 4)) - 32;
  return scaled(scaled(b.half(0), scales), nonlinear_steps(b.planes(8, 128, 4, 16)));
}

// A byte is a fraction of 256 whose digits in base 3 are the steps.
Val tq1_0(const Blocks& b) {
  const auto digits = [&](int offset, int count, int places) {
    const Val powers = power(b.all.builder().scalar(3, DType::kI32), iota(b.all.builder(), places, 0, 2));
    return merge_axes(shifted_right(((unsqueeze(b.bytes(offset, count), 1) * powers) & 255) * 3, 8), 1, 3);
  };
  return scaled(b.half(52), concat({digits(0, 32, 5), digits(32, 16, 5), digits(48, 4, 4)}, 1) - 1);
}

// The scale is 2 to the power of its byte less 128, which for the first two bytes is subnormal.
Val mxfp4(const Blocks& b) {
  constexpr int kMantissaBits = 23;
  const Val exponent = b.bytes(0, 1);
  const Val bits = select(less(exponent, 2), shifted_left(exponent + 1, kMantissaBits - 2),
                          shifted_left(exponent - 1, kMantissaBits));
  return scaled(bitcast(bits, DType::kF32), float4_steps(b.planes(1, 16, 4, 16)));
}

// The scales are halves of unsigned float8 E4M3 numbers, whose NaN stands for 0.
Val nvfp4(const Blocks& b) {
  const Val code = select(equal(b.bytes(0, 4), 127), 0, b.bytes(0, 4));
  const Val exponent = shifted_right(code, 3) & 15;
  const Val whole = select(equal(exponent, 0), code & 7, map(Fn::kShiftLeft, (code & 7) + 8, exponent - 1));
  return scaled(cast(whole, DType::kF32) / 1024, float4_steps(b.planes(4, 32, 4, 8)));
}

struct BlockFormat {
  std::string_view name;
  int elements, bytes;
  Val (*decode)(const Blocks&);
};

constexpr auto kBlockFormats = std::to_array<BlockFormat>({
    {"q1_0", 128, 18, [](const Blocks& b) { return scaled(b.half(0), 2 * b.planes(2, 16, 1, 1) - 1); }},
    {"q2_0", 64, 18, [](const Blocks& b) { return scaled(b.half(0), b.planes(2, 16, 2, 1) - 1); }},
    {"q4_0", 32, 18, [](const Blocks& b) { return scaled(b.half(0), b.planes(2, 16, 4, 16) - 8); }},
    {"q4_1", 32, 20, [](const Blocks& b) { return scaled(b.half(0), b.planes(4, 16, 4, 16)) + b.half(2); }},
    {"q5_0", 32, 22, [](const Blocks& b) { return scaled(b.half(0), five_bits(b, 2) - 16); }},
    {"q5_1", 32, 24, [](const Blocks& b) { return scaled(b.half(0), five_bits(b, 4)) + b.half(2); }},
    {"q8_0", 32, 34, [](const Blocks& b) { return scaled(b.half(0), b.signed_bytes(2, 32)); }},
    {"q8_1", 32, 36, [](const Blocks& b) { return scaled(b.half(0), b.signed_bytes(4, 32)); }},
    {"q2_k", 256, 84, q2_k},
    {"q3_k", 256, 110, q3_k},
    {"q4_k", 256, 144, [](const Blocks& b) { return with_six_bit_scales(b, b.planes(16, 128, 4, 32)); }},
    {"q5_k", 256, 176, q5_k},
    {"q6_k", 256, 210, q6_k},
    {"q8_k", 256, 292, [](const Blocks& b) { return scaled(b.single(0), b.signed_bytes(4, 256)); }},
    {"iq4_nl", 32, 18,
     [](const Blocks& b) { return scaled(b.half(0), nonlinear_steps(b.planes(2, 16, 4, 16))); }},
    {"iq4_xs", 256, 136, iq4_xs},
    {"tq1_0", 256, 54, tq1_0},
    {"tq2_0", 256, 66, [](const Blocks& b) { return scaled(b.half(64), b.planes(0, 64, 2, 32) - 1); }},
    {"mxfp4", 32, 17, mxfp4},
    {"nvfp4", 64, 36, nvfp4},
});

}  // namespace

Val dequantize_gguf(Val bytes, std::string_view format, const Shape& shape) {
  const auto* known = std::ranges::find(kBlockFormats, format, &BlockFormat::name);
  if (known == kBlockFormats.end()) {
    fail_unsupported("the format '{}' is not supported; quantize the model to one of {}", format,
                     join(kBlockFormats, ", ", [](const BlockFormat& each) { return each.name; }));
  }
  if (shape.empty() || floor_mod(shape.back(), known->elements) != 0)
    fail_invalid("the rows of {} are no whole blocks of {} elements", to_string(shape), known->elements);
  const Dim count = floor_div(product(shape), known->elements);
  const Val blocks = reshape(expect_shape(bytes, {count * known->bytes}, "the bytes"), {count, known->bytes});
  return reshape(known->decode({blocks}), shape);
}

}  // namespace castiron
