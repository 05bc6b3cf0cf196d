#include "frontends/tensorflow/philox.h"

#include <array>

#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"

namespace castiron::tensorflow {
namespace {

/// Four uint32 tensors of one shape.
using Block = std::array<Val, 4>;

constexpr int kRounds = 10;

Val low_word(Val x) { return cast(x, DType::kU32); }
Val high_word(Val x) { return low_word(map(Fn::kShiftRight, x, scalar_like(x, 32))); }

Val joined_words(Val low, Val high) {
  const Val wide = cast(high, DType::kU64);
  return map(Fn::kShiftLeft, wide, scalar_like(wide, 32)) | cast(low, DType::kU64);
}

// The key and the two halves of the counter are uint64; the key has rank 0.
Block philox_block(Val key, Val counter_low, Val counter_high) {
  // The keys of all rounds are one tensor, so that they take one kernel.
  const Val rounds = cast(iota(key.builder(), kRounds), DType::kU32);
  const Val keys = stack({low_word(key) + rounds * 0x9E3779B9, high_word(key) + rounds * 0xBB67AE85}, 0);
  Block block{low_word(counter_low), high_word(counter_low), low_word(counter_high), high_word(counter_high)};
  for (int round = 0; round < kRounds; ++round) {
    const Val round_keys = take(keys, 1, round);
    const Val first = cast(block[0], DType::kU64) * 0xD2511F53;
    const Val second = cast(block[2], DType::kU64) * 0xCD9E8D57;
    block = {high_word(second) ^ block[1] ^ take(round_keys, 0, 0), low_word(second),
             high_word(first) ^ block[3] ^ take(round_keys, 0, 1), low_word(first)};
  }
  return block;
}

}  // namespace

// One block under a fixed key scrambles the seed.
PhiloxState philox_state(Val seed) {
  Builder& builder = seed.builder();
  seed = cast(expect_shape(seed, {2}, "the seed"), DType::kU64);
  const Val fixed_key =
      joined_words(builder.scalar(0x3EC8F720, DType::kU32), builder.scalar(0x02461E29, DType::kU32));
  const Block mixed = philox_block(fixed_key, take(seed, 0, 0), take(seed, 0, 1));
  return {unsqueeze(joined_words(mixed[0], mixed[1]), 0),
          stack({builder.scalar(0, DType::kU64), joined_words(mixed[2], mixed[3])}, 0)};
}

// Each element computes the block that it lies in, which keeps the whole draw elementwise.
Val philox_bits(const PhiloxState& state, Val positions, int words) {
  const int per_block = 4 / words;
  const Val start = take(state.counter, 0, 0);
  const Val low = start + cast(positions / per_block, DType::kU64);
  const Val high = take(state.counter, 0, 1) + cast(less(low, start), DType::kU64);
  const Block block = philox_block(take(state.key, 0, 0), low, high);
  const Val is_even = equal(positions & 1, 0);
  if (words == 2) return select(is_even, joined_words(block[0], block[1]), joined_words(block[2], block[3]));
  const Val word = select(equal(positions & 2, 0), select(is_even, block[0], block[1]),
                          select(is_even, block[2], block[3]));
  return cast(word, DType::kU64);
}

}  // namespace castiron::tensorflow
