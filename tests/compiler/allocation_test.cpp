// Replaces the program's operator new with one that counts. It is weak, since a sanitizer has its own.
#include <atomic>
#include <cstdlib>

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/networks.h"

namespace {
std::atomic<int64_t> allocations = 0;
}

[[gnu::weak]] void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(std::max<size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}
[[gnu::weak]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::weak]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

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
    const int64_t before = allocations;
    ASSERT_GT(before, 0) << "another operator new is in use";
    context.enqueue();
    context.synchronize();
    EXPECT_EQ(allocations - before, 0);
  }
}

}  // namespace
}  // namespace castiron::test
