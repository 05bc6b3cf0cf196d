#include "frontends/tensorflow/complex.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"
#include "frontends/lowerings/shapes.h"

namespace castiron::tensorflow {
namespace {

// These work on each part alone.
constexpr std::string_view kLinearOperators =
    "Add AddN AddV2 BroadcastTo Concat ConcatV2 Cumsum ExpandDims Fill Gather GatherNd GatherV2 Mean "
    "MirrorPad Neg Pack "
    "Pad PadV2 Reshape ReverseV2 Roll Select SelectV2 Slice Split SplitV Squeeze StridedSlice Sub Sum Tile "
    "Transpose "
    "Unpack ZerosLike";
constexpr std::string_view kProducts = "BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum MatMul Mul";
constexpr std::string_view kShapeReaders = "Rank Shape ShapeN Size";
constexpr std::string_view kPassingOperators =
    "*Case *If *While *PartitionedCall DeepCopy Enter Identity* NextIteration Print *Gradient Snapshot";

bool is_among(std::string_view patterns, std::string_view op) {
  return std::ranges::any_of(split(patterns, ' '),
                             [&](std::string_view each) { return matches_wildcard(each, op); });
}

// The results for the real or the imaginary parts of the complex inputs. `is_imaginary` tells which, by
// position.
Items on_parts(const Operator& known, const Call& call, const std::function<bool(int input)>& is_imaginary) {
  Items inputs = call.items();
  for (int i = 0; i < count_of(inputs); ++i) {
    if (inputs[i].is_complex)
      inputs[i] = is_imaginary(i) ? parts_of(inputs[i]).imaginary : parts_of(inputs[i]).real;
  }
  return known.import(call.with_inputs(std::move(inputs)));
}

Item product_of(const Operator& known, const Call& call) {
  const auto part = [&](bool first, bool second) {
    const bool flips = (first && call.flag("adj_x")) != (second && call.flag("adj_y"));
    const Val y = on_parts(known, call, [&](int input) { return input == 0 ? first : second; })[0].value();
    return flips ? -y : y;
  };
  const Val real = part(false, false) - part(true, true);
  return complex_item({real, part(false, true) + part(true, false)});
}

Item cast_with_complex(const Call& call) {
  const Complex x = parts_of(call.item(0));
  const std::optional<DType> part = call.part_dtype("DstT");
  call.flag("Truncate");
  if (!part) return cast(x.real, call.dtype("DstT"));
  return complex_item(x.each([&](Val each) { return cast(each, *part); }));
}

}  // namespace

Complex parts_of(const Item& item) {
  if (!item.is_complex || item.fault != nullptr) return {item.value()};
  return {take(item.tensor, 0, 0), take(item.tensor, 0, 1)};
}

Item complex_item(const Complex& x) {
  const Val imaginary = x.imaginary_or_zeros();
  const Shape shape = broadcast_shapes(x.real.builder(), x.real.shape(), imaginary.shape());
  Item item = stack({broadcast_to(x.real, shape), broadcast_to(imaginary, shape)}, 0);
  item.is_complex = true;
  return item;
}

std::optional<Items> import_on_complex(const Operator& known, const Call& call) {
  const std::string& op = call.op();
  if (op == "Cast" && call.part_dtype("DstT")) return Items{cast_with_complex(call)};
  if (!call.reads_complex() || known.takes_complex || is_among(kPassingOperators, op)) return std::nullopt;
  if (op == "Cast") return Items{cast_with_complex(call)};
  const auto parts = [&](bool imaginary) { return on_parts(known, call, [=](int) { return imaginary; }); };
  if (is_among(kShapeReaders, op)) return parts(false);
  if (is_among(kProducts, op) && call.input_count() == 2) return Items{product_of(known, call)};
  if (is_among(kLinearOperators, op) || op == "Einsum") {
    Items results = parts(false);
    const Items imaginary = parts(true);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = complex_item({results[i].value(), imaginary[i].value()});
    return results;
  }
  const Complex x = parts_of(call.item(0));
  if (op == "Square") return Items{complex_item(x * x)};
  if (op == "Exp") {
    const Val size = map(Fn::kExp, x.real);
    return Items{complex_item({size * map(Fn::kCos, x.imaginary), size * map(Fn::kSin, x.imaginary)})};
  }
  if (op != "RealDiv" && op != "Div") fail_unsupported("it is not supported on complex numbers");
  const Complex y = parts_of(call.item(1));
  const Val square = (y * conjugate(y)).real;
  return Items{complex_item((x * conjugate(y)).each([&](Val part) { return part / square; }))};
}

}  // namespace castiron::tensorflow
