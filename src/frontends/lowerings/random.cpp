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

RandomSite RandomSite::part(uint64_t number) const {
  return {iteration, hash_combine(key, number), is_seeded};
}

Val random_bits(const RandomSite& site, const Shape& shape) {
  Builder& builder = site.iteration.builder();
  const Val counter =
      builder.add(op::Slice{{site.is_seeded ? 1 : 0}, {1}, {1}}, {builder.add(op::RandomState{})});
  const Val of_run =
      split_mix(word(builder, hash_combine(site.is_seeded ? 1 : 0, site.key)), reshape(counter, {}));
  return split_mix(split_mix(of_run, site.iteration), reshape(iota(builder, product(shape)), shape));
}

Val random_uniform(const RandomSite& site, const Shape& shape) {
  constexpr uint64_t kSpareBits = 64 - 24;
  const Val bits = map(Fn::kShiftRight, random_bits(site, shape), word(site.iteration.builder(), kSpareBits));
  return cast(cast(bits, DType::kI32), DType::kF32) * 0x1p-24;
}

Val random_normal(const RandomSite& site, const Shape& shape) {
  // Box and Muller's transform.
  const Val radius = map(Fn::kSqrt, -2 * map(Fn::kLog, 1 - random_uniform(site.part(1), shape)));
  return radius * map(Fn::kCos, 2 * std::numbers::pi * random_uniform(site.part(2), shape));
}

Val random_classes(const RandomSite& site, Val logits, const Dim& count) {
  logits = cast(logits, DType::kF32);
  const Val bounds = unsqueeze(scan(Fn::kAdd, map(Fn::kExp, logits - reduce(Fn::kMax, logits, {1})), 1), 1);
  const Val points = random_uniform(site, {logits.dim(0), count, 1}) * reduce(Fn::kMax, bounds, {2});
  return squeeze(reduce(Fn::kAdd, cast(less_equal(bounds, points), DType::kI32), {2}), 2);
}

}  // namespace castiron
