// TensorFlow's stateless generator, Philox 4x32 with 10 rounds (Salmon et al., 2011), to the bit.
#pragma once

#include "ir/math.h"

namespace castiron::tensorflow {

/// The uint64 vectors of one and two elements that select a stream of random words.
struct PhiloxState {
  Val key, counter;
};

/// The state that TensorFlow makes of a seed of two integers.
PhiloxState philox_state(Val seed);

/// The elements of the stream at the int64 `positions`, as uint64. An element is `words` (1 or 2) words of 32
/// bits, the lowest first.
Val philox_bits(const PhiloxState& state, Val positions, int words);

}  // namespace castiron::tensorflow
