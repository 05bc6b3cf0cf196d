// Branches and loops over tensors and lists, for the control flow of both TensorFlow 1 and 2.
#pragma once

#include <functional>

#include "frontends/tensorflow/call.h"

namespace castiron::tensorflow {

/// The truth of a predicate, if it is known at build time. A tensor with axes is true unless it is empty.
std::optional<bool> known_truth(Val predicate);

/// `side` imports one branch into `nested`. If the predicate is known, only that branch is, with `nested`
/// null.
Items choose(Val predicate, const std::function<Items(bool value, Nested* nested)>& side);

/// Imports a part of a loop into `nested`, or, if that is null, before the loop. It may be called many times.
using LoopPart = std::function<Items(Nested* nested, const Items& variables)>;

/// The last values of the variables. Those marked `invariant`, which may be empty, are not carried, so that
/// weights stay constants.
Items repeat_while(Items initial, std::vector<bool> invariant, const LoopPart& condition,
                   const LoopPart& body);

}  // namespace castiron::tensorflow
