// Constants, ranges and random numbers.
#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/pytorch/operators.h"

namespace castiron::pytorch {
namespace {

// The forms "like" and "new" start with a tensor, of which at most the shape counts.
Shape shape_of_new(const Call& call) {
  call.item("stride");
  if (!call.has("size")) return call.self().shape();
  call.item("self");
  return call.dims("size");
}

template <int kValue>
Val filled_with(const Call& call) {
  return full(call.builder(), shape_of_new(call), kValue, call.dtype());
}

Val import_arange(const Call& call) {
  // PyTorch counts the elements in float64.
  const auto is_real = [&](std::string_view name) { return call.item(name).kind == Item::Kind::kReal; };
  const DType dtype = is_real("start") || is_real("end") || is_real("step") ? DType::kF64 : DType::kI64;
  const auto bound = [&](std::string_view name, double otherwise) {
    return call.has(name) ? call.item(name).tensor(call.builder(), dtype)
                          : call.builder().scalar(otherwise, dtype);
  };
  return arange(bound("start", 0), bound("end", 0), bound("step", 1));
}

// The second half counts back from the end, so that both ends are exact.
Val linspace(const Call& call) {
  const DType dtype = is_float(call.dtype()) ? call.dtype() : DType::kF64;
  const Dim count = call.dim("steps");
  const Val start = cast(call["start"], dtype);
  const Val end = cast(call["end"], dtype);
  const Val step = (end - start) / dim_like(start, max(count - 1, 1));
  const Val i = cast(iota(call.builder(), count), dtype);
  return select(less(i, dim_like(i, max(floor_div(count, 2), 1))), start + step * i,
                end - step * (dim_like(i, count - 1) - i));
}

Val eye(const Call& call) {
  return equal(iota(call.builder(), call.dim("n"), 0, 2),
               iota(call.builder(), call.dim("m", call.dim("n")), 1, 2));
}

Val uniform_floats(const Call& call, const Shape& shape) {
  return cast(random_uniform(call.random_site(), shape), call.dtype());
}

Val uniform(const Call& call) {
  const Val least = call.value("from", 0);
  return uniform_floats(call, shape_of_new(call)) * (call.value("to", 1) - least) + least;
}

Val normal(const Call& call) {
  const Val average = call.value("mean", 0);
  const Val deviation = call.value("std", 1);
  const Shape shape = call.has("size") || call.has("self")
                          ? shape_of_new(call)
                          : broadcast_shapes(call.builder(), average.shape(), deviation.shape());
  return cast(random_normal(call.random_site(), shape), call.dtype()) * deviation + average;
}

Val random_integers(const Call& call) {
  const Val least = call.builder().dim_value(call.dim("low", 0));
  const Val count = cast(dim_like(least, call.dim("high")) - least, DType::kU64);
  return cast(map(Fn::kRem, random_bits(call.random_site(), shape_of_new(call)), count), DType::kI64) + least;
}

Val bernoulli(const Call& call) {
  const Val odds = cast(call.has("p") ? call["p"] : call.self(), DType::kF32);
  return less(random_uniform(call.random_site(), call.self().shape()), odds);
}

Val multinomial(const Call& call) {
  const Val odds = cast(call.self(), DType::kF32);
  const Dim count = call.dim("num_samples");
  if (!call.flag("replacement") && count != 1)
    fail_unsupported("it draws several samples without replacement");
  const Val logits = map(Fn::kLog, odds.rank() == 1 ? unsqueeze(odds, 0) : odds);
  const Val classes = random_classes(call.random_site(), logits, count);
  return odds.rank() == 1 ? squeeze(classes, 0) : classes;
}

std::vector<Val> dropped(const Call& call, const Shape& shape) {
  const double ratio = call.real("p");
  if (!call.flag("train") || ratio == 0) return {call.x(), full(call.builder(), shape, 1, DType::kBool)};
  const Val kept = less_equal(ratio, random_uniform(call.random_site(), shape));
  return {select(kept, call.x() / (1 - ratio), 0), kept};
}

// When it drops nothing, it gives its operand itself.
template <bool kDropsChannels>
Item dropout(const Call& call) {
  Shape shape = call.self().shape();
  for (size_t axis = 2; kDropsChannels && axis < shape.size(); ++axis) shape[axis] = 1;
  const Val result = dropped(call, shape)[0];
  return result == call.x() ? call.first() : result;
}

Item alpha_dropout(const Call& call) {
  if (call.real("p") != 0 && call.flag("train"))
    fail_unsupported("it is in training mode; call eval() on the module");
  call.item("train");
  return call.first();
}

}  // namespace

Operators generator_operators() {
  constexpr Operator::Kind kPlain = Operator::Kind::kPlain;
  return {
      {"alpha_dropout feature_alpha_dropout", alpha_dropout, kPlain, "Not in training mode."},
      {"arange", import_arange},
      {"bernoulli", bernoulli},
      {"dropout", dropout<false>},
      {"empty empty_like empty_strided new_empty new_empty_strided zeros zeros_like new_zeros zero",
       filled_with<0>},
      {"eye", eye},
      {"feature_dropout", dropout<true>},
      {"fill", [](const Call& c) { return broadcast_to(c.value("value"), c.self().shape()); }},
      {"full full_like new_full",
       [](const Call& c) { return broadcast_to(c.value("fill_value"), shape_of_new(c)); }},
      {"linspace", linspace},
      {"multinomial", multinomial, kPlain, "Several samples need replacement."},
      {"native_dropout", [](const Call& c) { return dropped(c, c.self().shape()); }},
      {"normal randn randn_like", normal},
      {"ones ones_like new_ones", filled_with<1>},
      {"rand rand_like uniform", uniform, kPlain,
       "Like all random operators, it draws from the engine's `--seed`, and not from PyTorch's generator."},
      {"randint randint_like", random_integers},
      {"scalar_tensor", [](const Call& c) { return c.x(); }},
  };
}

}  // namespace castiron::pytorch
