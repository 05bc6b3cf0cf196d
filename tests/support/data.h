// Seeded test data, and comparisons that say where they fail.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "base/tensor_ops.h"
#include "ir/math.h"

namespace castiron::test {

/// Floats are normal with deviation `scale`, integers uniform in [0, scale), and bools even odds.
Tensor random_tensor(DType dtype, std::vector<int64_t> shape, unsigned seed, double scale = 1);

/// A float32 constant, seeded by its place in the graph.
Val random_weights(Builder& builder, std::vector<int64_t> shape, double scale = 1);

/// A dynamic extent.
Dim new_symbol(Builder& builder, std::string name, int64_t min = 0, int64_t max = kUnbounded,
               int64_t opt = 8);

/// Types and shapes must be equal, and integers too. Floats may differ by `tolerance` times the sum of the
/// element's size and the tensor's root mean square. NaNs and infinities must be in the same places.
testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5);

/// Whether `action` throws an Error, not an internal one, whose message holds every one of `parts`.
testing::AssertionResult is_refused(const std::function<void()>& action,
                                    const std::vector<std::string>& parts);

/// How many nodes of the graph are a `T`.
template <class T>
int count_nodes(const Graph& graph) {
  int count = 0;
  for (const Node& node : graph.nodes) count += node.is<T>() ? 1 : 0;
  return count;
}

}  // namespace castiron::test
