// Builds one graph, and checks a pass on it against the reference evaluator.
#pragma once

#include <map>

#include "ir/print.h"
#include "passes/passes.h"
#include "support/data.h"

namespace castiron::test {

using Pass = std::function<std::optional<Graph>(const Graph&)>;

/// Each test runs with static and with symbolic extents.
class PassTest : public testing::TestWithParam<bool> {
 protected:
  /// An extent that is `value` when the graph is evaluated.
  Dim extent(const std::string& name, int64_t value);
  /// An input with random elements, or with those of `data`.
  Val input(Shape shape, DType dtype = DType::kF32);
  Val input(Shape shape, Tensor data);
  Val weights(std::vector<int64_t> shape, DType dtype = DType::kF32);

  /// Finishes the graph, and gives what `pass` makes of it, which must have the same results.
  Graph check(const Pass& pass, const std::vector<Val>& outputs, double tolerance = 1e-5);

  Builder builder_;

 private:
  std::map<int, int64_t> extents_;
  std::vector<Tensor> feed_;
};

inline std::string kind_of_extents(const testing::TestParamInfo<bool>& each) {
  return each.param ? "symbolic" : "static";
}

#define CASTIRON_PASS_SUITE(name)                                 \
  using name = PassTest; /* NOLINT(bugprone-macro-parentheses) */ \
  INSTANTIATE_TEST_SUITE_P(, name, testing::Bool(), kind_of_extents)

/// The whole pipeline.
Graph optimized(Graph graph);

/// The first word of each node but inputs, constants and checks, such as "reshape transpose add".
std::string outline(const Graph& graph);
/// The same without views, Iotas and DimValues.
std::string work_outline(const Graph& graph);

/// The first node whose outline is `word`.
const Node& find_node(const Graph& graph, std::string_view word);

}  // namespace castiron::test
