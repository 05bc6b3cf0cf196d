#include "precision/error_feedback.h"

#include <algorithm>
#include <cmath>

#include "base/interrupt.h"
#include "precision/lanes.h"

namespace castiron {
namespace {

// Cholesky's method from the last column to the first, a panel at a time: the upper triangle of `matrix`
// becomes R, with R Rᵀ what it was. False unless that was positive definite.
bool factorize(float* matrix, int64_t size) {
  std::vector<Lanes> done;
  for (int64_t end = size; end > 0; end -= kLaneCount) {
    check_interrupt();
    const int64_t first = std::max<int64_t>(end - kLaneCount, 0);
    done.assign(size - end, {});
    for (int64_t k = first; k < end; ++k) {
      for (int64_t later = end; later < size; ++later)
        done[later - end][k - first] = matrix[k * size + later];
    }
    for (int64_t j = end - 1; j >= 0; --j) {
      float* const row = matrix + j * size;
      const Lanes known = add_multiples({}, row + end, done);
      for (int64_t k = end - 1; k >= std::max(first, j); --k) {
        const float* const pivot_row = matrix + k * size;
        float rest = row[k] - known[k - first];
        for (int64_t later = k + 1; later < end; ++later) rest -= row[later] * pivot_row[later];
        if (k == j && (!(rest > 0) || std::isinf(rest))) return false;
        row[k] = k == j ? std::sqrt(rest) : rest / pivot_row[k];
      }
    }
  }
  return true;
}

}  // namespace

std::optional<ErrorFeedback> find_error_feedback(Tensor moments) {
  // Adding this share of the mean square to each input's keeps few samples from being followed too closely.
  constexpr double kDamping = 0.01;
  const int64_t size = moments.shape()[0];
  float* const matrix = moments.values<float>().data();
  double trace = 0;
  for (int64_t k = 0; k < size; ++k) trace += matrix[k * size + k];
  for (int64_t k = 0; k < size; ++k)
    matrix[k * size + k] += static_cast<float>(kDamping * trace / static_cast<double>(size));
  if (!factorize(matrix, size)) return std::nullopt;
  ErrorFeedback feedback{std::move(moments)};
  for (int64_t k = 0; k < size; ++k) {
    const float pivot = matrix[k * size + k];
    feedback.costs.push_back(pivot * pivot);
    for (int64_t j = 0; j < k; ++j) matrix[k * size + j] = matrix[j * size + k] / pivot;
  }
  return feedback;
}

}  // namespace castiron
