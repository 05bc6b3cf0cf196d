#include "frontends/lowerings/random.h"

#include <numbers>

#include "base/hash.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

Val word(Builder& builder, uint64_t value) {
  return builder.constant(tensor_of_ints(std::vector{static_cast<int64_t>(value)}, {}, DType::kU64));
}

// SplitMix64's output for the generator `state` after `steps` steps.
Val split_mix(Val state, Val steps) {
  Builder& builder = state.builder();
  const auto fold = [&](Val x, uint64_t shift) { return x ^ map(Fn::kShiftRight, x, word(builder, shift)); };
  Val x = state + cast(steps, DType::kU64) * word(builder, 0x9e3779b97f4a7c15U);
  x = fold(x, 30) * word(builder, 0xbf58476d1ce4e5b9U);
  x = fold(x, 27) * word(builder, 0x94d049bb133111ebU);
  return fold(x, 31);
}

}  // namespace

Val random_uniform(Val stream, const Shape& shape, uint64_t seed) {
  constexpr uint64_t kSpareBits = 64 - 24;
  Builder& builder = stream.builder();
  const Val state = split_mix(word(builder, hash_combine(0, seed)), stream);
  const Val bits = split_mix(state, reshape(iota(builder, product(shape)), shape));
  return cast(cast(map(Fn::kShiftRight, bits, word(builder, kSpareBits)), DType::kI32), DType::kF32) *
         0x1p-24;
}

Val random_normal(Val stream, const Shape& shape, uint64_t seed) {
  // Box and Muller's transform.
  const Val radius =
      map(Fn::kSqrt, -2 * map(Fn::kLog, 1 - random_uniform(stream, shape, hash_combine(seed, 1))));
  return radius * map(Fn::kCos, 2 * std::numbers::pi * random_uniform(stream, shape, hash_combine(seed, 2)));
}

}  // namespace castiron
