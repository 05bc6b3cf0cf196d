// What a program around the runtime may do: fork, exit, and use CUDA streams and graphs of its own.
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "base/interrupt.h"
#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/networks.h"
#include "frontends/lowerings/random.h"
#include "ir/evaluate.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"

namespace castiron::test {
namespace {

// Whether `work` gives true in a forked child, which is killed if it hangs.
bool holds_in_child(const std::function<bool()>& work) {
  constexpr unsigned kPatienceSeconds = 60;
  const pid_t child = fork();
  if (child == 0) {
    alarm(kPatienceSeconds);
    _exit(work() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

int64_t count_threads() {
  const std::filesystem::directory_iterator tasks("/proc/self/task");
  return std::distance(begin(tasks), end(tasks));
}

TEST(AfterFork, ACpuEngineRunsOnNewWorkersOrIsFreed) {
  const Graph graph = dense_layer(512, 256, 256);
  const std::map<std::string, Tensor> feed = by_name(graph, random_feed(graph));
  std::optional<Context> context(Engine(compile_graph(graph, options_for("cpu")), {.threads = 3}));
  const Tensor expected = context->run(feed).at("y");
  EXPECT_TRUE(holds_in_child([&] {
    const bool runs = identical(context->run(feed).at("y"), expected) && count_threads() == 3;
    context.reset();
    return runs;
  }));
  EXPECT_TRUE(holds_in_child([&] {
    context.reset();
    return true;
  }));
}

Graph noise() {
  Builder b;
  b.add_output("y", b.input("x", {DType::kF32, {64}}) + random_uniform({b.scalar(0, DType::kI64)}, {64}));
  return b.finish();
}

TEST(AfterFork, TheChildDrawsNumbersOfItsOwn) {
  Context context((Engine(compile_graph(noise(), options_for("cpu")))));
  const auto draw = [&] { return context.run({{"x", Tensor(DType::kF32, {64})}}).at("y"); };
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  ASSERT_TRUE(holds_in_child([&] { return write(ends[1], draw().data(), 256) == 256; }));
  Tensor of_child(DType::kF32, {64});
  ASSERT_EQ(read(ends[0], of_child.data(), 256), 256);
  EXPECT_FALSE(identical(of_child, draw()));
  for (const int end : ends) close(end);
}

TEST(Interrupt, EndsARunAndLeavesTheContextUsable) {
  const Graph graph = dense_layer(4, 16, 8);
  const std::vector<Tensor> feed = random_feed(graph);
  Context context((Engine(compile_graph(graph, options_for("cpu")))));
  {
    const InterruptScope scope([] { throw std::range_error("stop"); });
    EXPECT_THROW(context.run(by_name(graph, feed)), std::range_error);
  }
  EXPECT_TRUE(is_close(context.run(by_name(graph, feed)).at("y"), evaluate(graph, feed)[0]));
}

// y = 2 * (x + 1) + the sum of x + 1, which takes working memory.
Graph shifted() {
  Builder b;
  const Val x = b.input("x", {DType::kF32, {new_symbol(b, "count", 1, kUnbounded, 64)}});
  b.add_output("y", (x + 1) * 2 + slice(scan(Fn::kAdd, x + 1, 0), 0, x.dim(0) - 1, 1));
  return b.finish();
}

// A CUDA graph of the caller's.
class CapturedGraph {
 public:
  CapturedGraph(void* stream, const std::function<void()>& work) : stream_(static_cast<CUstream>(stream)) {
    cuda::check(cuda::driver().cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL), "capturing");
    work();
    cuda::check(cuda::driver().cuStreamEndCapture(stream_, &graph_), "capturing");
    cuda::check(cuda::driver().cuGraphInstantiateWithFlags(&executable_, graph_, 0), "capturing");
  }
  CapturedGraph(const CapturedGraph&) = delete;
  CapturedGraph& operator=(const CapturedGraph&) = delete;
  ~CapturedGraph() {
    cuda::driver().cuGraphExecDestroy(executable_);
    cuda::driver().cuGraphDestroy(graph_);
  }

  void replay() const {
    cuda::check(cuda::driver().cuGraphLaunch(executable_, stream_), "replaying");
    cuda::synchronize(stream_);
  }

 private:
  CUstream stream_;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
};

class GpuHosting : public testing::Test {
 protected:
  static constexpr int64_t kCount = 64;
  static constexpr size_t kBytes = kCount * sizeof(float);

  void SetUp() override {
    CASTIRON_REQUIRE_GPU();
    scope_ = std::make_unique<cuda::DeviceScope>(0);
    x_ = std::make_unique<cuda::Buffer>(kBytes);
    y_ = std::make_unique<cuda::Buffer>(kBytes);
    set_x(0);
  }

  static Tensor filled(double value) {
    return tensor_of_doubles(std::vector(kCount, value), {kCount}, DType::kF32);
  }
  static float shifted_result(float x) { return (x + 1) * (kCount + 2); }

  Context bound_context(const Graph& graph) const {
    Context context((Engine(compile_graph(graph, options_for("cuda")))));
    bind(context);
    return context;
  }
  void bind(Context& context) const {
    context.set_input("x", {DType::kF32, {&kCount, 1}, x_->data(), Memory::kDevice});
    context.set_output("y", y_->data(), kBytes, Memory::kDevice);
  }
  void set_x(double value) const { x_->upload(bytes_of(filled(value))); }
  float y() const {
    float first = 0;
    y_->download(std::as_writable_bytes(std::span(&first, 1)));
    return first;
  }

  // Keeps a stream busy for some milliseconds, and then has it set x.
  void set_x_late(double value, void* stream) {
    constexpr size_t kLarge = size_t{256} << 20U;
    if (!ballast_) ballast_ = std::make_unique<cuda::Buffer>(2 * kLarge + kBytes);
    ballast_->upload(bytes_of(filled(value)), 2 * kLarge);
    for (int i = 0; i < 100; ++i)
      cuda::copy_async(ballast_->data(), ballast_->data() + kLarge, kLarge, stream);
    cuda::copy_async(x_->data(), ballast_->data() + 2 * kLarge, kBytes, stream);
  }

 private:
  std::unique_ptr<cuda::DeviceScope> scope_;
  std::unique_ptr<cuda::Buffer> x_, y_, ballast_;
};

TEST_F(GpuHosting, ARunOnTheNullStreamIsOrderedWithTheDefaultStream) {
  Context context = bound_context(shifted());
  for (const float x : {1.0F, 2.0F, 3.0F}) {
    set_x_late(x, nullptr);
    context.enqueue(nullptr);
    EXPECT_EQ(y(), shifted_result(x));
  }
}

TEST_F(GpuHosting, RunsFollowEachOtherOnStreamsThatAreDestroyedAtOnce) {
  Context context = bound_context(shifted());
  for (const float x : {1.0F, 2.0F, 3.0F}) {
    {
      const cuda::Stream slow;
      set_x_late(x, slow.handle());
      context.enqueue(slow.handle());
    }
    context.enqueue(x == 2 ? nullptr : cuda::Stream().handle());
    context.synchronize();
    EXPECT_EQ(y(), shifted_result(x));
  }
}

TEST_F(GpuHosting, ARunIsCapturedWithOrWithoutAWarmUp) {
  for (const int warm_ups : {0, 1, 3}) {
    Context context = bound_context(shifted());
    const cuda::Stream stream;
    for (int run = 0; run < warm_ups; ++run) context.enqueue(stream.handle());
    const CapturedGraph graph(stream.handle(), [&] { context.enqueue(stream.handle()); });
    set_x(5);
    graph.replay();
    EXPECT_EQ(y(), shifted_result(5));
    // The working memory grows, and the graph still has the old.
    context.set_output("y", nullptr, 0, Memory::kHost);
    context.run({{"x", Tensor(DType::kF32, {1 << 22})}});
    set_x(6);
    graph.replay();
    context.synchronize();
    EXPECT_EQ(y(), shifted_result(6));
  }
}

TEST_F(GpuHosting, EachReplayDrawsNewNumbers) {
  Context context = bound_context(noise());
  const cuda::Stream stream;
  const CapturedGraph graph(stream.handle(), [&] { context.enqueue(stream.handle()); });
  graph.replay();
  const float first = y();
  graph.replay();
  EXPECT_NE(y(), first);
}

TEST_F(GpuHosting, APlanThatNeedsTheHostRefusesACaptureAndLeavesItValid) {
  Builder b;
  const Val x = b.input("x", {DType::kF32, {kCount}});
  b.set_sources({std::make_shared<const Source>(Source{"NonZero", "positives"})});
  const Dim count = b.read_dims(reduce(Fn::kAdd, cast(less(0, x), DType::kI64), {0}), {.name = "count"})[0];
  b.add_output("y", top_k(x, 0, count, true).first);
  Context context = bound_context(b.finish());
  const cuda::Stream stream;
  EXPECT_NO_THROW(CapturedGraph(stream.handle(), [&] {
    EXPECT_TRUE(is_refused([&] { context.enqueue(stream.handle()); }, {"capturing", "'positives'"}));
  }));
  set_x(3);
  context.enqueue(stream.handle());
  context.synchronize();
  EXPECT_EQ(y(), 3);
}

TEST_F(GpuHosting, AForkedChildIsRefusedTheGpuAndFreesItsEngine) {
  const Plan both = compile_graph(shifted(), options_for("cuda,cpu"));
  std::optional<Context> context((Engine(both)));
  EXPECT_TRUE(holds_in_child([&] {
    const bool is_told = is_refused([&] { context->run({{"x", filled(1)}}); }, {"forked", "spawn"});
    context.reset();
    return is_told &&
           Context(Engine(both)).run({{"x", filled(1)}}).at("y").values<float>()[0] == shifted_result(1);
  }));
}

// It is made before the driver is opened, and so dies after the driver's own clean-up.
std::optional<Context> global_context;

TEST(GpuHostingDeathTest, AGlobalEngineIsFreedAtExit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  CASTIRON_REQUIRE_GPU();
  EXPECT_EXIT(
      {
        global_context.emplace(Engine(compile_graph(shifted(), options_for("cuda"))))
            .run({{"x", Tensor(DType::kF32, {8})}});
        std::exit(0);  // NOLINT(concurrency-mt-unsafe)
      },
      testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace castiron::test
