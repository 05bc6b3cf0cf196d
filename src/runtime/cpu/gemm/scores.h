// The vector loops of attention.
#pragma once

#include <cstdint>

namespace castiron::cpu {

/// Turns a dot product p into the score `scale` * p + bias, or into the bias alone where that is at most
/// `fill_limit`.
struct ScoreTerms {
  float scale = 1;
  const float* bias = nullptr;  ///< May be null.
  float fill_limit = 0;         ///< Negative, or 0 for none.
};

/// Replaces each dot product by e^(its score - the largest score), and gives their sum. That is NaN if any
/// score is NaN, or if the largest is infinite. `scores` has room for a multiple of 16.
float exponentiate_scores(float* scores, int64_t count, const ScoreTerms& terms);

/// How many elements are left once those at the end that are below `limit` are dropped.
int64_t count_without_tail(const float* x, int64_t count, float limit);

/// It is infinite if an element is NaN.
float largest_magnitude(const float* x, int64_t count);

}  // namespace castiron::cpu
