// The public runtime API, on plans of small graphs.
#include <future>

#include <algorithm>
#include <cmath>

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/networks.h"
#include "ir/evaluate.h"
#include "runtime/cuda/device.h"

namespace castiron::test {
namespace {

Graph lookup() {
  Builder b;
  const Val ids = b.input("ids", {DType::kI64, {new_symbol(b, "length", 1, 16)}});
  b.set_sources({std::make_shared<const Source>(Source{"Gather", "embed"})});
  b.add_output("rows", gather(random_weights(b, {10, 8}), {ids}, 0));
  return b.finish();
}

Tensor ints(const std::vector<int64_t>& values) { return tensor_of_ints(values, {std::ssize(values)}); }

CASTIRON_TEST_ON_EACH_DEVICE(Runtime);

TEST_P(Runtime, DescribesItsInputsAndOutputs) {
  const Engine engine(compile_graph(lookup(), options()));
  const TensorInfo& ids = engine.inputs().at(0);
  EXPECT_EQ(ids.name, "ids");
  EXPECT_EQ(ids.index_limit, 10);
  EXPECT_EQ(ids.axes.at(0).name, "length");
  EXPECT_EQ(ids.axes.at(0).max, 16);
  EXPECT_EQ(engine.outputs().at(0).axes.at(1).min, 8);
  EXPECT_EQ(engine.cuda_device().has_value(), GetParam() == "cuda");
}

TEST_P(Runtime, RefusesBadFeedsAndStaysUsable) {
  const Graph graph = lookup();
  Context context((Engine(compile_graph(graph, options()))));
  EXPECT_TRUE(is_refused([&] { context.run({{"idz", ints({1})}}); }, {"no input 'idz'", "'ids'"}));
  EXPECT_TRUE(is_refused([&] { context.run({}); }, {"no value", "'ids'"}));
  EXPECT_TRUE(is_refused([&] { context.run({{"ids", Tensor(DType::kF32, {2})}}); }, {"float32", "int64"}));
  EXPECT_TRUE(is_refused([&] { context.run({{"ids", Tensor(DType::kI64, {17})}}); },
                         {"17", "length from 1 to 16", "options.shapes"}));
  EXPECT_TRUE(
      is_refused([&] { context.run({{"ids", ints({3, 10})}}); }, {"'embed'", "'ids'", "out of range"}));
  EXPECT_TRUE(is_refused([&] { context.run({{"ids", ints({-11})}}); }, {"out of range"}));
  const std::vector<Tensor> feed{ints({9, -10})};
  EXPECT_TRUE(identical(context.run({{"ids", feed[0]}}).at("rows"), evaluate(graph, feed)[0]));
}

TEST_P(Runtime, ChecksWhatOnlyTheShapesOfARunCanShow) {
  Builder b;
  const Val x = b.input("x", {DType::kF32, {new_symbol(b, "n")}});
  const Val y = b.input("y", {DType::kF32, {new_symbol(b, "m")}});
  b.set_sources({std::make_shared<const Source>(Source{"Add", "sum"})});
  b.add_output("z", x + y);
  const Graph graph = b.finish();
  const Plan plan = compile_graph(graph, options());
  EXPECT_TRUE(plan_matches_reference(
      plan, graph,
      {random_feed(graph), random_feed(graph, {{"n", 1}}), random_feed(graph, {{"n", 0}, {"m", 1}})}));
  EXPECT_TRUE(is_refused([&] { Context(Engine(plan)).run(by_name(graph, random_feed(graph, {{"n", 3}}))); },
                         {"'sum'", "3 and 8"}));
}

TEST_P(Runtime, ComputesTheLastTokenAloneIfThereIsOne) {
  Builder b;
  const Dim batch = new_symbol(b, "batch");
  const Dim length = new_symbol(b, "length", 0, 512, 70);
  const Val x = b.input("x", {DType::kF32, {batch, length, 128}});
  const Val heads = swap_axes(reshape(x, {batch, length, 2, 64}), 1, 2);
  const Val mixed = attention(heads, heads, heads, b.input("bias", {DType::kF32, {length, length}}), {0.02});
  const Val y = x + matmul(reshape(swap_axes(mixed, 1, 2), x.shape()), random_weights(b, {128, 128}, 0.1));
  b.require(is_less(0, length), "there is no token");
  b.add_output("y", slice(normalize(y, {{2}, 1e-5}), 1, length - 1, 1));
  const Graph graph = b.finish();
  const std::vector<std::vector<Tensor>> feeds{random_feed(graph), random_feed(graph, {{"length", 1}}),
                                               random_feed(graph, {{"batch", 1}, {"length", 131}})};
  EXPECT_TRUE(matches_reference(graph, options_for(GetParam(), Precision::kFp16), feeds, 1e-2));
  CompileOptions watched = options();
  std::vector<std::string> passes;
  watched.on_graph = [&](const std::string& pass, const std::string&) { passes.push_back(pass); };
  const Plan plan = compile_graph(graph, watched);
  EXPECT_EQ(std::ranges::count(passes, "narrow_rows"), 1);
  EXPECT_TRUE(plan_matches_reference(plan, graph, feeds));
  EXPECT_TRUE(is_refused(
      [&] { Context(Engine(plan)).run(by_name(graph, random_feed(graph, {{"length", 0}}))); }, {"no token"}));
}

TEST_P(Runtime, RefusesAnOutputBufferThatIsTooSmall) {
  Context context((Engine(compile_graph(lookup(), options()))));
  Tensor small(DType::kF32, {8});
  context.set_output("rows", small.data(), small.byte_size(), Memory::kHost);
  EXPECT_TRUE(is_refused([&] { context.run({{"ids", ints({1, 2})}}); }, {"'rows'", "64 bytes", "32"}));
  EXPECT_TRUE(identical(context.run({{"ids", ints({1})}}).at("rows").reshaped({8}), small));
}

TEST_P(Runtime, AnOutputMayOverlapAnInputButNoOtherOutput) {
  Builder b;
  const Val x = b.input("x", {DType::kF32, {64, 64}});
  b.add_output("turned", swap_axes(x, 0, 1));
  b.add_output("twice", x * 2);
  const Graph graph = b.finish();
  Tensor data = random_feed(graph)[0];
  const std::vector<Tensor> expected = evaluate(graph, {&data, 1});
  const Engine engine(compile_graph(graph, options()));
  const cuda::DeviceScope scope(engine.cuda_device());
  std::optional<cuda::Buffer> on_gpu;
  if (engine.cuda_device()) on_gpu.emplace(data.byte_size()).upload(bytes_of(data));
  std::byte* const address = on_gpu ? on_gpu->data() : data.data();
  const Memory memory = on_gpu ? Memory::kDevice : Memory::kHost;
  Context context(engine);
  Tensor twice(DType::kF32, {64, 64});
  context.set_input("x", {DType::kF32, data.shape(), address, memory});
  context.set_output("turned", address, data.byte_size(), memory);
  context.set_output("twice", twice.data(), twice.byte_size(), Memory::kHost);
  context.enqueue();
  context.synchronize();
  if (on_gpu) on_gpu->download({data.data(), data.byte_size()});
  EXPECT_TRUE(identical(data, expected[0]));
  EXPECT_TRUE(identical(twice, expected[1]));
  context.set_output("twice", address, data.byte_size(), memory);
  EXPECT_TRUE(is_refused([&] { context.enqueue(); }, {"'turned'", "'twice'", "overlap"}));
}

// The hidden keys are the unused rows of a cache. With a finite fill, the last query gives all keys equal
// weights.
TEST_P(Runtime, AFilledMaskHidesKeysThatAreNotNumbers) {
  for (const double fill : {-HUGE_VAL, -1e4}) {
    Builder b;
    const Val k = b.input("k", {DType::kF32, {1, 2, 70, 64}});
    const Val scores = matmul(b.input("q", {DType::kF32, {1, 2, 30, 64}}), swap_axes(k, 2, 3)) * 0.125;
    const Val kept = less(iota(b, 70), 29 - iota(b, 30, 0, 2) + (std::isinf(fill) ? 1 : 0));
    b.add_output("y", matmul(softmax(select(kept, scores, scalar_like(scores, fill)), {3}),
                             b.input("v", {DType::kF32, {1, 2, 70, 64}})));
    const Graph graph = b.finish();
    std::vector<Tensor> feed = random_feed(graph);
    feed[0].values<float>()[40 * 64] = std::nanf("");
    feed[0].values<float>().back() = HUGE_VALF;
    ASSERT_TRUE(
        std::ranges::all_of(to_doubles(evaluate(graph, feed)[0]), [](double y) { return std::isfinite(y); }));
    const Plan plan = compile_graph(graph, options_for(GetParam(), Precision::kFp16));
    EXPECT_NE(step_kinds(plan).find("attention"), std::string::npos);
    EXPECT_TRUE(plan_matches_reference(plan, graph, {feed}, 8e-3));
  }
}

TEST_P(Runtime, ContextsShareAnEngineAcrossThreads) {
  const Graph graph = dense_layer(16, 64, 48);
  const Engine engine(compile_graph(graph, options()), {.threads = 2});
  const auto run_all = [&] {
    Context context(engine);
    std::vector<Tensor> results;
    for (int64_t round = 0; round < 90; ++round)
      results.push_back(context.run(by_name(graph, random_feed(graph, {{"rows", round % 40}}))).at("y"));
    return results;
  };
  const std::vector<Tensor> alone = run_all();
  std::vector<std::future<std::vector<Tensor>>> threads;
  for (int i = 0; i < 4; ++i) threads.push_back(std::async(std::launch::async, run_all));
  for (auto& thread : threads) EXPECT_TRUE(std::ranges::equal(thread.get(), alone, identical));
}

TEST_P(Runtime, SizesMayDependOnData) {
  Builder b;
  const Val x = b.input("x", {DType::kF32, {new_symbol(b, "n")}});
  const Val positive = reduce(Fn::kAdd, cast(less(0, x), DType::kI64), {0});
  const Val largest = top_k(x, 0, b.read_dims(positive, {.name = "count"})[0], true).first;
  b.add_output("outer", unsqueeze(largest, 0) * unsqueeze(largest, 1));
  const Graph graph = b.finish();
  EXPECT_TRUE(matches_reference(
      graph, options(),
      {random_feed(graph), random_feed(graph, {{"n", 300}}), random_feed(graph, {{"n", 0}})}));
}

TEST_P(Runtime, TuningKeepsTheAnswerAndRepeatsItsChoice) {
  const Graph graph = conv_layer({16, 32});
  CompileOptions tuned = options();
  tuned.effort = 1;
  const Plan plan = compile_graph(graph, tuned);
  EXPECT_TRUE(plan_matches_reference(plan, graph, {random_feed(graph)}));
  EXPECT_TRUE(std::ranges::equal(summarize(plan).variants[0].steps,
                                 summarize(compile_graph(graph, tuned)).variants[0].steps, {},
                                 &StepSummary::tactic, &StepSummary::tactic));
}

TEST_P(Runtime, EightThreadsOnChangingShapesGiveTheResultsOfOne) {
  constexpr int kThreads = 8;
  const Graph graph = residual_block();
  const Engine engine(compile_graph(graph, options()), {.threads = 2});
  std::vector<std::map<std::string, Tensor>> feeds;
  std::vector<Tensor> expected;
  for (int batch = 1; batch <= kThreads; ++batch)
    expected.push_back(Context(engine)
                           .run(feeds.emplace_back(by_name(graph, random_feed(graph, {{"batch", batch}}))))
                           .at("y"));
  std::vector<std::future<int>> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.push_back(std::async(std::launch::async, [&, thread] {
      Context context(engine);
      int wrong = 0;
      for (int run = thread; run < thread + 40; ++run)
        wrong += identical(context.run(feeds[run % kThreads]).at("y"), expected[run % kThreads]) ? 0 : 1;
      return wrong;
    }));
  }
  for (std::future<int>& thread : threads) EXPECT_EQ(thread.get(), 0);
}

TEST(GpuRuntime, RunsOnTheCallersBuffersAndStream) {
  CASTIRON_REQUIRE_GPU();
  const Graph graph = dense_layer(32, 64, 48);
  const std::vector<Tensor> feed = random_feed(graph);
  const Tensor expected = evaluate(graph, feed)[0];
  Context context((Engine(compile_graph(graph, options_for("cuda")))));
  const cuda::DeviceScope scope(0);
  const cuda::Stream stream;
  // Four bytes in, the buffers are not aligned as kernels need them.
  for (const size_t offset : {0, 4}) {
    const cuda::Buffer x(feed[0].byte_size() + offset);
    const cuda::Buffer y(expected.byte_size() + offset);
    x.upload(bytes_of(feed[0]), offset);
    context.set_input("x", {DType::kF32, feed[0].shape(), x.data() + offset, Memory::kDevice});
    context.set_input("residual", {DType::kF32, feed[1].shape(), feed[1].data(), Memory::kHost});
    context.set_output("y", y.data() + offset, expected.byte_size(), Memory::kDevice);
    for (int run = 0; run < 3; ++run) context.enqueue(stream.handle());
    stream.synchronize();
    Tensor actual(DType::kF32, expected.shape());
    y.download({actual.data(), actual.byte_size()}, offset);
    EXPECT_TRUE(is_close(actual, expected));
    EXPECT_EQ(context.output("y").data, y.data() + offset);
  }
}

TEST(GpuRuntime, RunsPinnedNodesOnTheCpu) {
  CASTIRON_REQUIRE_GPU();
  Builder b;
  Val x = b.input("x", {DType::kF32, {new_symbol(b, "rows"), 32}});
  for (const char* name : {"first", "second", "third"}) {
    b.set_sources({std::make_shared<const Source>(Source{"Dense", name})});
    x = map(Fn::kTanh, matmul(x, random_weights(b, {32, 32}, 0.2))) + x;
  }
  b.add_output("y", x);
  const Graph graph = b.finish();
  CompileOptions options = options_for("cuda", Precision::kFp16);
  options.pin_to_cpu = {"second"};
  EXPECT_TRUE(
      matches_reference(graph, options, {random_feed(graph), random_feed(graph, {{"rows", 100}})}, 4e-3));
}

}  // namespace
}  // namespace castiron::test
