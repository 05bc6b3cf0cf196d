// Runs the regions of a graph through the CPU's kernels alone, in every way that they can be run here.
#pragma once

#include <set>

#include "support/data.h"

namespace castiron::test {

/// The values of a graph's symbols follow from these.
using Feeds = std::vector<Tensor>;

/// Seeded values for the inputs, with `extent` for each symbol in their shapes.
Feeds random_feeds(const Graph& graph, int64_t extent = 1);

struct CpuRun {
  std::vector<Tensor> outputs;
  /// The messages of the checks that failed.
  std::vector<std::string> failures;
  std::set<std::string> tactics;
  size_t most_tactics = 0;
};

/// Each region uses tactic number `tactic`, or its last. Buffers end at their last element and start out
/// poisoned.
CpuRun run_on_cpu(const Graph& graph, const Feeds& feeds, size_t tactic = 0, int threads = 1);

/// Calls `action` with each of the compiled instruction sets that this machine has forced in turn.
void for_each_instruction_set(const std::function<void()>& action);

/// Compares every tactic and instruction set, on one thread and on several, with the reference evaluator.
void expect_right(const Graph& graph, const Feeds& feeds, double tolerance = 1e-5);

/// The graph whose one output `define` makes.
Graph graph_of(const std::function<Val(Builder&)>& define);

inline void expect_right(const std::function<Val(Builder&)>& define, double tolerance = 1e-5) {
  const Graph graph = graph_of(define);
  expect_right(graph, random_feeds(graph), tolerance);
}

inline Val input(Builder& builder, Shape shape, DType dtype = DType::kF32) {
  return builder.input("x" + std::to_string(builder.graph().inputs.size()), {dtype, std::move(shape)});
}

}  // namespace castiron::test
