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

struct SoftmaxSums {
  float largest = 0;
  /// NaN if any score is NaN, or if the largest is infinite.
  float sum = 0;
};

/// Replaces each dot product by e^(its score - the largest score). `scores` has room for a multiple of 16.
SoftmaxSums exponentiate_scores(float* scores, int64_t count, const ScoreTerms& terms);

/// Some rows of `depth` elements.
struct HeadRows {
  const float* data = nullptr;
  int64_t count = 0, stride = 0, depth = 0;
};

/// The most queries that the next two take. They read keys and values as they lie, once for all the queries.
constexpr int64_t kMostStreamedQueries = 4;

/// Writes a row of dot products for each query, `stride` apart.
void score_keys(const HeadRows& queries, const HeadRows& keys, float* scores, int64_t stride);
/// Writes, `stride` apart, the sum of the values for each row of weights.
void mix_values(const HeadRows& weights, const HeadRows& values, float* results, int64_t stride);

/// How many elements are left once those at the end that are below `limit` are dropped.
int64_t count_without_tail(const float* x, int64_t count, float limit);

/// It is infinite if an element is NaN.
float largest_magnitude(const float* x, int64_t count);

}  // namespace castiron::cpu
