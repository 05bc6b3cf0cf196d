// The vector loops of attention.
#pragma once

#include <cstdint>

namespace castiron::cpu {

/// Replaces each score by e^(s - the largest s), where s is `scale` * score + bias, and gives their sum. That
/// is NaN if any s is NaN, or if the largest is infinite. `bias` may be null. `scores` has room for a
/// multiple of 16.
float exponentiate_scores(float* scores, int64_t count, float scale, const float* bias);

/// How many elements are left once those at the end that are below `limit` are dropped.
int64_t count_without_tail(const float* x, int64_t count, float limit);

/// It is infinite if an element is NaN.
float largest_magnitude(const float* x, int64_t count);

}  // namespace castiron::cpu
