#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/networks.h"
#include "support/allocations.h"

namespace castiron::test {
namespace {

TEST(CpuRuns, AllocateNothingOnceShapesAreBound) {
  for (const Graph& graph :
       {residual_block(), dense_layer(70, 64, 48), attention_layer(32, Mask::kPadding), reductions(0),
        conv_layer({24, 24, 3, 1, 1, 24}), integer_conv_layer({32, 32}, DType::kU8)}) {
    Context context(Engine(compile_graph(graph, options_for("cpu")), {.threads = 2}));
    const std::map<std::string, Tensor> feed = by_name(graph, random_feed(graph));
    for (const auto& [name, tensor] : feed)
      context.set_input(name, {tensor.dtype(), tensor.shape(), tensor.data()});
    context.enqueue();
    const int64_t before = allocations_of_process();
    context.enqueue();
    context.synchronize();
    EXPECT_EQ(allocations_of_process() - before, 0);
  }
}

}  // namespace
}  // namespace castiron::test
