// Random numbers as a hash of op::RandomState and the element's position, so every device draws the same.
#pragma once

#include "ir/math.h"

namespace castiron {

/// Where in a model numbers are drawn. Draws that differ in any field are independent.
struct RandomSite {
  /// A rank-0 int64 that differs between the iterations of the loops around the node.
  Val iteration;
  /// The node's own seed if `is_seeded`, and else a number that no other node of the model has.
  uint64_t key = 0;
  /// A node with a seed of its own draws the same sequence of runs in every engine.
  bool is_seeded = false;

  /// For a node that draws several times.
  RandomSite part(uint64_t number) const;
};

/// uint64 with every bit random.
Val random_bits(const RandomSite& site, const Shape& shape);
/// float32 in [0, 1).
Val random_uniform(const RandomSite& site, const Shape& shape);
/// float32 with mean 0 and deviation 1.
Val random_normal(const RandomSite& site, const Shape& shape);
/// For each row of the [rows, classes] logits, `count` int32 classes drawn with their softmax as the odds.
Val random_classes(const RandomSite& site, Val logits, const Dim& count);

}  // namespace castiron
