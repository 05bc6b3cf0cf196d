#pragma once

#include <cstdint>

namespace castiron::cpu {

/// Replaces each score by e^(s - the largest s), where s is `scale` * score + bias, and gives their sum. That is NaN
/// if any s is NaN, or if the largest is infinite. `bias` may be null. `scores` has room for a multiple of 16.
float exponentiate_scores(float* scores, int64_t count, float scale, const float* bias);

}  // namespace castiron::cpu
