// Plans in the caller's bytes, and runs in the caller's memory.
#include <algorithm>
#include <map>

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/networks.h"
#include "runtime/cuda/device.h"

namespace castiron::test {
namespace {

// Gives memory of either kind that is deliberately misaligned, and keeps count.
class Ledger {
 public:
  Allocator allocator() {
    return {[this](size_t bytes, Memory memory) { return allocate(bytes, memory); },
            [this](void* data, Memory) { EXPECT_EQ(blocks_.erase(data), 1); }};
  }

  void* allocate(size_t bytes, Memory memory) {
    if (is_exhausted) return nullptr;
    total += bytes;
    return memory == Memory::kDevice ? keep(std::make_shared<cuda::Buffer>(bytes + kSkew))
                                     : keep(std::make_shared<std::vector<std::byte>>(bytes + kSkew));
  }

  size_t outstanding() const { return blocks_.size(); }

  size_t total = 0;
  bool is_exhausted = false;

 private:
  static constexpr size_t kSkew = 4;

  template <class Block>
  void* keep(std::shared_ptr<Block> block) {
    void* data = block->data() + kSkew;
    blocks_[data] = std::move(block);
    return data;
  }

  std::map<void*, std::shared_ptr<void>> blocks_;
};

void set_inputs(Context& context, const std::map<std::string, Tensor>& feed) {
  for (const auto& [name, tensor] : feed)
    context.set_input(name, {tensor.dtype(), tensor.shape(), tensor.data()});
}

CASTIRON_TEST_ON_EACH_DEVICE(CallersMemory);

TEST_P(CallersMemory, APlanGoesToBytesAndBack) {
  const Graph graph = residual_block();
  const Plan built = compile_graph(graph, options());
  std::vector<std::byte> bytes = built.to_bytes();
  ASSERT_EQ(bytes.size(), built.byte_size());
  const Plan plan = Plan::from_bytes(bytes);
  EXPECT_EQ(plan.to_bytes(), bytes);
  EXPECT_TRUE(is_refused([&] { Plan::from_bytes(std::span(bytes).first(bytes.size() - 1)); }, {"plan"}));
  EXPECT_TRUE(is_refused([&] { plan.to_bytes(std::span(bytes).first(100)); }, {"100"}));
  std::ranges::fill(bytes, std::byte{0});
  EXPECT_TRUE(plan_matches_reference(plan, graph, {random_feed(graph)}));
}

TEST_P(CallersMemory, AnAllocatorServesARunAndGetsAllBack) {
  const Graph graph = residual_block();
  const Plan plan = compile_graph(graph, options());
  Ledger ledger;
  EXPECT_TRUE(plan_matches_reference(plan, graph,
                                     {random_feed(graph, {{"batch", 1}}), random_feed(graph, {{"batch", 8}})},
                                     1e-4, {.allocator = ledger.allocator()}));
  EXPECT_GE(ledger.total, summarize(plan).variants.at(0).arena_bytes);
  EXPECT_EQ(ledger.outstanding(), 0);
}

TEST_P(CallersMemory, AContextOutlivesARefusalOfItsAllocator) {
  const Graph graph = residual_block();
  const Plan plan = compile_graph(graph, options());
  const auto feed = by_name(graph, random_feed(graph));
  Ledger ledger;
  Context context(Engine(plan, {.allocator = ledger.allocator()}));
  ledger.is_exhausted = true;
  EXPECT_TRUE(is_refused([&] { context.run(feed); }, {"allocator"}));
  ledger.is_exhausted = false;
  EXPECT_TRUE(identical(context.run(feed).at("y"), Context(Engine(plan)).run(feed).at("y")));
}

TEST_P(CallersMemory, ContextsShareAWorkspace) {
  const Graph graph = residual_block();
  Ledger ledger;
  const Engine engine(compile_graph(graph, options()), {.allocator = ledger.allocator()});
  const cuda::DeviceScope scope(engine.cuda_device());
  const auto feed = by_name(graph, random_feed(graph));
  size_t before = ledger.total;
  const Tensor expected = Context(engine).run(feed).at("y");
  const size_t on_its_own = ledger.total - before;

  Context first(engine);
  set_inputs(first, feed);
  const size_t bytes = first.workspace_bytes();
  ASSERT_GT(bytes, 0);
  Ledger own;
  void* workspace = own.allocate(bytes, engine.cuda_device() ? Memory::kDevice : Memory::kHost);
  first.set_workspace(workspace, bytes / 2);
  EXPECT_TRUE(is_refused([&] { first.run(feed); }, {"workspace"}));
  first.set_workspace(workspace, bytes);
  EXPECT_TRUE(identical(first.run(feed).at("y"), expected));

  before = ledger.total;
  Context second(engine);
  second.set_workspace(workspace, bytes);
  EXPECT_TRUE(identical(second.run(feed).at("y"), expected));
  EXPECT_LT(ledger.total - before, on_its_own);
  EXPECT_TRUE(identical(first.run(feed).at("y"), expected));
  first.set_workspace(nullptr, 0);
  EXPECT_TRUE(identical(first.run(feed).at("y"), expected));
}

}  // namespace
}  // namespace castiron::test
