// Integers of a few bits in bytes or words, and GGUF's blocks of weights.
#include "frontends/lowerings/packing.h"

#include <bit>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "frontends/lowerings/gguf.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

/// Codes are packed as the digits of numbers in base `radix`, each of `bits` bits.
struct Digits {
  explicit Digits(const Call& call) {
    constexpr int64_t kByteValues = 256;
    radix = call.has("bits") ? int64_t{1} << std::clamp<int64_t>(call.integer("bits"), 0, 9)
                             : call.integer("radix");
    const int64_t count = call.has("bits") ? 1 : call.integer("group_size");
    if (radix < 2 || radix > kByteValues || count < 1)
      fail_invalid("it needs 1 to 8 bits, or a radix from 2 to 256 and a positive group_size");
    int64_t limit = 1;
    while (std::ssize(places) < count) {
      places.push_back(limit);
      if (__builtin_mul_overflow(limit, radix, &limit)) fail_invalid("a group does not fit 63 bits");
    }
    bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(limit - 1)));
  }

  Dim count() const { return std::ssize(places); }
  Val place_values(Builder& builder) const {
    return builder.constant(tensor_of_ints(places, {std::ssize(places)}));
  }

  int64_t radix = 0;
  std::vector<int64_t> places;
  int bits = 0;
};

int word_bits(DType dtype) {
  if (dtype != DType::kU8 && dtype != DType::kU32)
    fail_invalid("words are uint8 or uint32, not {}", name_of(dtype));
  return dtype == DType::kU8 ? 8 : 32;
}

Val pack(const Call& call) {
  const Digits digits(call);
  const int64_t axis = call.integer("axis", -1);
  const Val codes = cast(move_axis(call[0], axis, -1), DType::kI64);
  const int last = codes.rank() - 1;
  const Dim groups = ceil_div(codes.dim(last), digits.count());
  const Val grouped = split_axis(pad_axis(codes, last, 0, groups * digits.count() - codes.dim(last)), last,
                                 {groups, digits.count()});
  const Val numbers =
      squeeze(reduce(Fn::kAdd, grouped * digits.place_values(call.builder()), {last + 1}), -1);
  const DType dtype = call.dtype("output_type", DType::kU8);
  const Dim words = ceil_div(groups * digits.bits, word_bits(dtype));
  return move_axis(regroup_bits(numbers, digits.bits, word_bits(dtype), words, dtype), -1, axis);
}

Val unpack(const Call& call) {
  const Digits digits(call);
  const int64_t axis = call.integer("axis", -1);
  const Val words = move_axis(call[0], axis, -1);
  const int last = words.rank() - 1;
  const Dim count = call.dim(1, "the count of codes");
  const Dim groups = ceil_div(count, digits.count());
  const Dim needed = ceil_div(groups * digits.bits, word_bits(words.dtype()));
  call.builder().require(is_equal(words.dim(last), needed), "{} codes take {} words, not {}",
                         {count, needed, words.dim(last)});
  const Val numbers = regroup_bits(words, word_bits(words.dtype()), digits.bits, groups, DType::kI64);
  const Val codes = map(Fn::kRem, unsqueeze(numbers, -1) / digits.place_values(call.builder()),
                        call.builder().dim_value(digits.radix));
  return move_axis(cast(slice(merge_axes(codes, last, last + 2), last, 0, count), DType::kU8), -1, axis);
}

Val dequantize_packed(const Call& call) {
  constexpr std::string_view kFamily = "gguf:";
  const std::string format = call.text("format");
  if (!format.starts_with(kFamily)) fail_unsupported("the format '{}' is not supported", format);
  if (call[0].dtype() != DType::kU8)
    fail_invalid("its input must be uint8, not {}", name_of(call[0].dtype()));
  return cast(dequantize_gguf(call[0], format.substr(kFamily.size()), to_shape(call.integers("shape"))),
              call.dtype("output_dtype", DType::kF32));
}

}  // namespace

Operators packing_operators() {
  return {
      {"DequantizePacked", dequantize_packed, "Not the formats IQ1, IQ2 and IQ3."},
      {"Pack", pack},
      {"Unpack", unpack},
  };
}

}  // namespace castiron::onnx
