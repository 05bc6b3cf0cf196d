// The stateful operators draw Castiron's numbers, which have TensorFlow's distributions. The stateless ones
// are functions of their seeds, so they give TensorFlow's very numbers.
#include "frontends/lowerings/random.h"

#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/hash.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"
#include "frontends/tensorflow/philox.h"

namespace castiron::tensorflow {
namespace {

// TensorFlow's numbers for its generators. The automatic choice is Philox.
enum Algorithm : uint8_t { kPhilox = 1, kAutomatic = 3 };

// A float in [0, 1) from as many of the lowest bits as the mantissa of `dtype` has, so that it cannot round
// to 1. A 16-bit float is given in float32.
Val unit_interval(Val bits, DType dtype) {
  if (!is_float(dtype)) fail_invalid("it cannot draw numbers of type {}", name_of(dtype));
  const int mantissa = dtype == DType::kF64 ? 52 : dtype == DType::kF32 ? 23 : dtype == DType::kF16 ? 10 : 7;
  const Val whole =
      cast(bits & (std::ldexp(1, mantissa) - 1), dtype == DType::kF64 ? DType::kI64 : DType::kI32);
  return cast(whole, register_type(dtype)) * std::ldexp(1, -mantissa);
}

// An integer from the scalar `least` up to but without `limit`.
Val in_range(const Call& call, Val bits, Val least, Val limit) {
  call.check(less(least, limit), "minval must be less than maxval");
  const Val start = cast(least, DType::kU64);
  return cast(start + map(Fn::kRem, bits, cast(limit, DType::kU64) - start), least.dtype());
}

// A normal number within two deviations of the mean: Newton's method inverts the distribution function.
Val truncated_normal(Val uniform) {
  constexpr int kSteps = 7;
  const double inverse_slope = std::sqrt(std::numbers::pi / 2);
  const Val target = (2 * uniform - 1) * std::erf(std::numbers::sqrt2);
  Val x = target * inverse_slope;
  for (int step = 1; step < kSteps; ++step)
    x = x + (target - map(Fn::kErf, x / std::numbers::sqrt2)) * map(Fn::kExp, x * x * 0.5) * inverse_slope;
  return clamp(x, -2, 2);
}

// Stateful operators.

RandomSite site_of(const Call& call) {
  const int64_t first = call.integer("seed", 0);
  const int64_t second = call.integer("seed2", 0);
  if (first == 0 && second == 0) return call.random_site();
  return {call.random_site().iteration, hash_combine(hash_combine(0, first), second), true};
}

Shape shape_of(const Call& call) { return call.dims(0, "an extent"); }

Val uniform(const Call& call) {
  const DType dtype = call.dtype("dtype");
  return cast(unit_interval(random_bits(site_of(call), shape_of(call)), dtype), dtype);
}

Val uniform_integers(const Call& call) {
  return in_range(call, random_bits(site_of(call), shape_of(call)), call.scalar(1), call.scalar(2));
}

Val multinomial(const Call& call, const RandomSite& site) {
  return cast(random_classes(site, call.tensor(0, 2), call.dim(1, "the number of samples")),
              call.dtype("output_dtype", DType::kI64));
}

Val shuffle(const Call& call) {
  const RandomSite site = site_of(call);
  const Val x = call[0];
  if (x.rank() == 0) return x;
  const Val keys = cast(random_bits(site, {x.dim(0)}), DType::kI64);
  return gather(x, {top_k(keys, 0, x.dim(0), true).second}, 0, false);
}

// Stateless operators. The first versions take a seed as input 1, and the second a key, a counter and an
// algorithm.

bool takes_key(const Call& call) { return call.op().ends_with("V2"); }

PhiloxState state_of(const Call& call) {
  if (!takes_key(call)) return philox_state(call.seed(1));
  const std::vector<int64_t> algorithm = call.fixed(3);
  if (algorithm.size() != 1 || (algorithm[0] != kPhilox && algorithm[0] != kAutomatic))
    fail_unsupported("its generator is not Philox; export the model with alg='philox'");
  return {cast(flatten(call.seed(1)), DType::kU64), cast(flatten(call.seed(2)), DType::kU64)};
}

Val positions_of(const Call& call) {
  const Shape shape = shape_of(call);
  return reshape(iota(call.builder(), product(shape)), shape);
}

int words_of(DType dtype) { return size_of(dtype) == 8 ? 2 : 1; }

Val stateless_bits(const Call& call, DType dtype) {
  return philox_bits(state_of(call), positions_of(call), words_of(dtype));
}

// Unlike an integer, a float64 takes its high bits from the first of its two words.
Val philox_uniform(const PhiloxState& state, Val positions, DType dtype) {
  const Val bits = philox_bits(state, positions, words_of(dtype));
  if (dtype != DType::kF64) return unit_interval(bits, dtype);
  const Val half = scalar_like(bits, 32);
  return unit_interval(map(Fn::kShiftLeft, bits, half) | map(Fn::kShiftRight, bits, half), dtype);
}

Val stateless_uniform(const Call& call) {
  const DType dtype = call.dtype("dtype", DType::kF32);
  return cast(philox_uniform(state_of(call), positions_of(call), dtype), dtype);
}

Val stateless_integers(const Call& call) {
  const int least = takes_key(call) ? 4 : 2;
  return in_range(call, stateless_bits(call, call[least].dtype()), call.scalar(least),
                  call.scalar(least + 1));
}

Val stateless_words(const Call& call) {
  const DType dtype = call.dtype("dtype", DType::kU64);
  return cast(stateless_bits(call, dtype), dtype);
}

// Box and Muller's transform makes a pair of results, the sine first, of each pair of uniform numbers.
Val stateless_normal(const Call& call) {
  constexpr double kLeastUniform = 1e-7;
  const DType dtype = call.dtype("dtype", DType::kF32);
  const PhiloxState state = state_of(call);
  const Val positions = positions_of(call);
  const auto uniform_at = [&](Val places) { return philox_uniform(state, places, register_type(dtype)); };
  const Val radius = map(Fn::kSqrt, -2 * map(Fn::kLog, maximum(uniform_at(positions & -2), kLeastUniform)));
  const Val angle = uniform_at(positions | 1) * (2 * std::numbers::pi);
  return cast(radius * select(equal(positions & 1, 0), map(Fn::kSin, angle), map(Fn::kCos, angle)), dtype);
}

// For operators whose numbers Castiron cannot repeat. No one can tell if their seed is random itself.
void require_random_seed(const Call& call, int input) {
  if (call.item(input).is_random) return;
  fail_unsupported(
      "its numbers for a given seed would not be TensorFlow's; draw the seed from a Keras SeedGenerator, or "
      "use the stateful operator");
}

Val stateless_truncated_normal(const Call& call) {
  require_random_seed(call, 1);
  const Val values = truncated_normal(philox_uniform(state_of(call), positions_of(call), DType::kF32));
  return cast(values, call.dtype("dtype", DType::kF32));
}

Val stateless_multinomial(const Call& call) {
  require_random_seed(call, 2);
  return multinomial(call, call.random_site());
}

Val philox_algorithm(const Call& call) { return call.builder().scalar(kPhilox, DType::kI32); }

Items key_and_counter(const Call& call) {
  const PhiloxState state = philox_state(call[0]);
  return {state.key, state.counter, philox_algorithm(call)};
}

// Scope has put random numbers in place of the generator's state.
Val read_generator(const Call& call) {
  call.ignore_inputs(2);
  return call[0];
}

}  // namespace

Operators random_operators() {
  constexpr std::string_view kRandomSeed =
      "Only with a seed from a generator whose state the model advances.";
  return {
      {{"Multinomial"}, [](const Call& c) { return multinomial(c, site_of(c)); }},
      {{"RandomShuffle"}, shuffle},
      {{"RandomStandardNormal"},
       [](const Call& c) { return cast(random_normal(site_of(c), shape_of(c)), c.dtype("dtype")); }},
      {{"RandomUniform"}, uniform},
      {{"RandomUniformInt"}, uniform_integers},
      {{"RngReadAndSkip"}, read_generator},
      {{"StatelessMultinomial"}, stateless_multinomial, kRandomSeed},
      {{"StatelessRandomGetAlg"}, philox_algorithm},
      {{"StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg"},
       key_and_counter,
       {"key", "counter", "alg"}},
      {{"StatelessRandomNormal", "StatelessRandomNormalV2"}, stateless_normal},
      {{"StatelessRandomUniform", "StatelessRandomUniformV2"}, stateless_uniform},
      {{"StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2"}, stateless_words},
      {{"StatelessRandomUniformInt", "StatelessRandomUniformIntV2"}, stateless_integers},
      {{"StatelessTruncatedNormal", "StatelessTruncatedNormalV2"}, stateless_truncated_normal, kRandomSeed},
      {{"TruncatedNormal"},
       [](const Call& c) {
         return cast(truncated_normal(random_uniform(site_of(c), shape_of(c))), c.dtype("dtype"));
       }},
  };
}

}  // namespace castiron::tensorflow
