#include "passes/harness.h"

#include "base/text.h"
#include "ir/evaluate.h"
#include "ir/infer.h"
#include "passes/pipeline.h"

namespace castiron::test {
namespace {

std::string word_of(const Node& node) {
  const std::string text = to_string(node.op);
  return text.substr(0, text.find(' '));
}

std::string outline_of(const Graph& graph, bool with_free_nodes) {
  std::vector<std::string> words;
  for (const Node& node : graph.nodes) {
    if (node.is<op::Input, op::Constant, op::Require>()) continue;
    if (with_free_nodes || !(node.is_view() || node.is<op::Iota, op::DimValue>()))
      words.push_back(word_of(node));
  }
  return join(words, " ");
}

}  // namespace

Dim PassTest::extent(const std::string& name, int64_t value) {
  if (!GetParam()) return value;
  Dim symbol = new_symbol(builder_, name);
  extents_[symbol.symbol()->id] = value;
  return symbol;
}

Val PassTest::input(Shape shape, DType dtype) {
  std::vector<int64_t> extents;
  for (const Dim& dim : shape)
    extents.push_back(dim.evaluate([&](const Symbol& s) { return extents_.at(s.id); }));
  return input(std::move(shape), random_tensor(dtype, extents, feed_.size(), is_float(dtype) ? 1 : 3));
}

Val PassTest::input(Shape shape, Tensor data) {
  feed_.push_back(std::move(data));
  return builder_.input("x" + std::to_string(feed_.size()), {feed_.back().dtype(), std::move(shape)});
}

Val PassTest::weights(std::vector<int64_t> shape, DType dtype) {
  return builder_.constant(random_tensor(dtype, std::move(shape), 100 + builder_.graph().nodes.size(), 0.5));
}

Graph PassTest::check(const Pass& pass, const std::vector<Val>& outputs, double tolerance) {
  for (const Val output : outputs) builder_.add_output("y", output);
  const Graph before = builder_.finish();
  Graph after = pass(before).value_or(before);
  verify(after, "the pass");
  const std::vector<Tensor> expected = evaluate(before, feed_);
  const std::vector<Tensor> actual = evaluate(after, feed_);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(is_close(actual.at(i), expected[i], tolerance)) << "output " << i << " of\n"
                                                                << to_string(after);
  return after;
}

Graph optimized(Graph graph) { return optimize(std::move(graph)); }

std::string outline(const Graph& graph) { return outline_of(graph, true); }

std::string work_outline(const Graph& graph) { return outline_of(graph, false); }

const Node& find_node(const Graph& graph, std::string_view word) {
  for (const Node& node : graph.nodes) {
    if (word_of(node) == word) return node;
  }
  throw std::runtime_error("no " + std::string(word) + " in\n" + to_string(graph));
}

}  // namespace castiron::test
