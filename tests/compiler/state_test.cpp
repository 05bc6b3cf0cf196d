// A context's state, against the reference evaluator with the caches carried by hand.
#include <gmock/gmock.h>

#include <future>

#include "base/text.h"
#include "compiler/compile_graph.h"
#include "compiler/decoders.h"
#include "compiler/harness.h"
#include "ir/evaluate.h"
#include "precision/accuracy.h"

namespace castiron::test {
namespace {

using Tensors = std::map<std::string, Tensor>;
using testing::ElementsAre;

Tensor some_ids(int64_t batch, int64_t tokens, unsigned seed) {
  return random_tensor(DType::kI64, {batch, tokens}, seed, kDecoderVocabulary);
}

Tensors step_inputs(CacheWrite write, const Tensor& ids, int64_t start) {
  Tensors inputs{{"ids", ids}};
  if (write == CacheWrite::kConcat) return inputs;
  inputs.emplace("start", Tensor(DType::kI64, {1})).first->second.values<int64_t>()[0] = start;
  return inputs;
}

class ByHand {
 public:
  ByHand(const Graph& graph, CacheWrite write, int64_t batch)
      : graph_(graph),
        caches_(4, Tensor(DType::kF32, {batch, 2, write == CacheWrite::kConcat ? 0 : kDecoderCapacity, 32})) {
  }

  Tensor run(const Tensors& inputs) {
    std::vector<Tensor> feed;
    for (const auto& [name, tensor] : inputs) feed.push_back(tensor);
    feed.insert(feed.end(), caches_.begin(), caches_.end());
    const std::vector<Tensor> results = evaluate(graph_, feed);
    caches_.assign(results.begin() + 1, results.end());
    return results[0];
  }
  const Tensor& cache(int number) const { return caches_[number]; }

 private:
  const Graph& graph_;
  std::vector<Tensor> caches_;
};

class States : public OnEachDevice {
 protected:
  static Plan plan_of(const Graph& graph, CompileOptions chosen = options()) {
    chosen.states = {{"present.*", "past.*"}};
    return compile_graph(graph, chosen);
  }

  static Tensor logits(Context& context, const Tensor& ids) {
    return context.run({{"ids", ids}}).at("logits");
  }
};
INSTANTIATE_TEST_SUITE_P(, States, testing::Values("cpu", "cuda"),
                         [](const auto& each) { return each.param; });

TEST_P(States, StepsMatchTheReference) {
  for (const CacheWrite write : {CacheWrite::kConcat, CacheWrite::kScatter}) {
    for (const Precision precision : {Precision::kFp32, Precision::kFp16}) {
      if (GetParam() == "cpu" && precision != Precision::kFp32) continue;
      const Graph graph = decoder(write);
      std::vector<std::string> notes;
      CompileOptions chosen = options_for(GetParam(), precision);
      chosen.on_note = [&](const std::string& note) { notes.push_back(note); };
      Context context{Engine(plan_of(graph, chosen))};
      EXPECT_THAT(notes, testing::Not(testing::Contains(testing::HasSubstr("slow path"))));
      const double tolerance = precision == Precision::kFp32 ? 1e-4 : 1e-2;
      for (const int64_t batch : {1, 3}) {
        ByHand by_hand(graph, write, batch);
        int64_t length = 0;
        for (const int64_t tokens : {21, 1, 1, 1, 1, 4, 1, batch == 1 ? 500 : 17, 1, 1, 1}) {
          const Tensors inputs = step_inputs(write, some_ids(batch, tokens, length), length);
          ASSERT_LT(relative_error(context.run(inputs).at("logits"), by_hand.run(inputs)), tolerance)
              << length;
          length += tokens;
        }
        EXPECT_LT(relative_error(context.read_state("present.2"), by_hand.cache(2)), tolerance);
        context.reset_state();
      }
    }
  }
}

TEST_P(States, RoundedWeightsServePromptsAndStepsAlike) {
  const Graph graph = decoder(CacheWrite::kConcat);
  const Tensor ids = some_ids(1, 24, 1);
  const Tensor exact = ByHand(graph, CacheWrite::kConcat, 1).run({{"ids", ids}});
  for (const auto& [format, most_error] :
       {std::pair(WeightFormat::kInt8, 0.02), {WeightFormat::kFp8, 0.1}, {WeightFormat::kInt4, 0.3}}) {
    CompileOptions chosen =
        options_for(GetParam(), GetParam() == "cpu" ? Precision::kFp32 : Precision::kFp16);
    chosen.weights = format;
    Context context{Engine(plan_of(graph, chosen))};
    const Tensor at_once = logits(context, ids);
    EXPECT_LT(relative_error(at_once, exact), most_error);
    context.reset_state();
    Tensor in_steps(DType::kF32, at_once.shape());
    for (int64_t i = 0; i < 24; ++i) {
      Tensor token(DType::kI64, {1, 1});
      token.values<int64_t>()[0] = ids.values<int64_t>()[i];
      std::ranges::copy(logits(context, token).values<float>(),
                        &in_steps.values<float>()[i * kDecoderVocabulary]);
    }
    EXPECT_LT(relative_error(in_steps, at_once), GetParam() == "cpu" ? 1e-5 : 1e-2);
  }
}

TEST_P(States, AFailedRunLeavesTheState) {
  for (const CacheWrite write : {CacheWrite::kConcat, CacheWrite::kScatter}) {
    const Engine engine(plan_of(decoder(write)));
    Context context(engine);
    Context spared(engine);
    for (Context* each : {&context, &spared}) each->run(step_inputs(write, some_ids(1, 690, 1), 0));
    Tensor bad = some_ids(1, 3, 2);
    bad.values<int64_t>()[1] = kDecoderVocabulary;
    EXPECT_TRUE(is_refused([&] { context.run(step_inputs(write, bad, 10)); }, {"out of range"}));
    EXPECT_TRUE(is_refused([&] { context.run(step_inputs(write, some_ids(1, 11, 3), 690)); },
                           {write == CacheWrite::kConcat ? "its capacity is 700" : "out of range"}));
    EXPECT_TRUE(is_refused([&] { context.run(step_inputs(write, some_ids(2, 1, 3), 690)); }, {"past.0"}));
    for (const StateInfo& state : engine.states())
      EXPECT_TRUE(identical(context.read_state(state.name), spared.read_state(state.name))) << state.name;
    const Tensors last = step_inputs(write, some_ids(1, 10, 4), 690);
    EXPECT_TRUE(identical(context.run(last).at("logits"), spared.run(last).at("logits")));
  }
}

TEST_P(States, CanBeCutCopiedAndWritten) {
  const Engine engine(plan_of(decoder(CacheWrite::kConcat)));
  EXPECT_EQ(engine.inputs().size(), 1);
  EXPECT_EQ(engine.outputs().size(), 1);
  EXPECT_EQ(engine.states().at(0).length_axis, 2);
  Context context(engine);
  logits(context, some_ids(2, 9, 1));
  Context copied(engine);
  copied.copy_state_from(context);
  Context written(engine);
  for (const StateInfo& state : engine.states()) {
    const Tensor value = context.read_state(state.name);
    written.write_state(state.name, {value.dtype(), value.shape(), value.data()});
  }
  const Tensor next = some_ids(2, 1, 2);
  const Tensor expected = logits(context, next);
  logits(context, some_ids(2, 5, 3));
  EXPECT_THAT(context.state_shape("past.1"), ElementsAre(2, 2, 15, 32));
  EXPECT_TRUE(is_refused([&] { context.truncate_state(16); }, {"past.0", "15 long"}));
  context.truncate_state(9);
  for (Context* each : {&context, &copied, &written}) EXPECT_TRUE(identical(logits(*each, next), expected));
}

TEST_P(States, RowsCanBeReordered) {
  const Engine engine(plan_of(decoder(CacheWrite::kConcat)));
  const Tensor prompts = some_ids(2, 6, 1);
  const std::vector<int64_t> rows{1, 0, 1};
  Tensor chosen(DType::kI64, {3, 6});
  for (int64_t i = 0; i < 18; ++i)
    chosen.values<int64_t>()[i] = prompts.values<int64_t>()[rows[i / 6] * 6 + i % 6];
  Context reordered(engine);
  Context direct(engine);
  logits(reordered, prompts);
  logits(direct, chosen);
  EXPECT_TRUE(is_refused([&] { reordered.reorder_state(std::vector<int64_t>{0, 2}); }, {"no row 2"}));
  reordered.reorder_state(rows);
  EXPECT_TRUE(is_close(logits(reordered, some_ids(3, 1, 2)), logits(direct, some_ids(3, 1, 2)), 1e-4));
}

TEST_P(States, EightContextsDecodeAtOnce) {
  const Engine engine(plan_of(decoder(CacheWrite::kConcat)));
  const auto decode = [&](unsigned seed) {
    Context context(engine);
    Tensor last = logits(context, some_ids(1, 3 + 5 * seed, seed));
    for (unsigned step = 0; step < 60; ++step) last = logits(context, some_ids(1, 1, 100 * seed + step));
    return last;
  };
  std::vector<std::future<Tensor>> together;
  for (unsigned seed = 0; seed < 8; ++seed) together.push_back(std::async(std::launch::async, decode, seed));
  for (const std::future<Tensor>& each : together) each.wait();
  for (unsigned seed = 0; seed < 8; ++seed)
    EXPECT_TRUE(identical(together[seed].get(), decode(seed))) << seed;
}

TEST_P(States, AVariableGrowsFromItsSavedValue) {
  Builder b;
  const Tensor saved = random_tensor(DType::kF32, {2, 3, 5}, 1);
  const Val x = b.input("x", {DType::kF32, {2, 50, 5}});
  const Val before = b.input({.name = "log",
                              .type = {DType::kF32, {2, new_symbol(b, "length"), 5}},
                              .fallback = saved,
                              .is_state = true});
  const Val after = concat({before, x}, 1);
  b.add_output("y", reduce(Fn::kMax, after, {1}));
  b.add_output("next", after, {}, true);
  const Graph graph = b.finish();
  Context context{Engine(compile_graph(graph, options()))};
  for (const unsigned steps : {12, 2}) {
    Tensor carried = saved;
    EXPECT_TRUE(identical(context.read_state("log"), saved));
    for (unsigned step = 0; step < steps; ++step) {
      const Tensor fed = random_tensor(DType::kF32, {2, 50, 5}, step);
      const std::vector<Tensor> expected = evaluate(graph, std::vector{fed, carried});
      EXPECT_TRUE(identical(context.run({{"x", fed}}).at("y"), expected[0]));
      carried = expected[1];
    }
    EXPECT_TRUE(identical(context.read_state("log"), carried));
    context.reset_state();
  }
}

TEST_P(States, ACellReplacesItsState) {
  Builder b;
  const Dim batch = new_symbol(b, "batch");
  const Val ids = b.input("ids", {DType::kI64, {batch}});
  const Val before = b.input("past.h", {DType::kF32, {batch, 48}});
  const Val after = map(Fn::kTanh, matmul(before, random_weights(b, {48, 48}, 0.2)) +
                                       gather(random_weights(b, {9, 48}), {ids}, 0));
  b.add_output("logits", after + before);
  b.add_output("present.h", after);
  const Graph graph = b.finish();
  Context context{Engine(plan_of(graph))};
  Tensor carried(DType::kF32, {3, 48});
  for (unsigned step = 0; step < 6; ++step) {
    const Tensor fed = random_tensor(DType::kI64, {3}, step, 9);
    const std::vector<Tensor> expected = evaluate(graph, std::vector{fed, carried});
    EXPECT_TRUE(is_close(logits(context, fed), expected[0], 1e-4));
    carried = expected[1];
    EXPECT_TRUE(
        is_refused([&] { logits(context, random_tensor(DType::kI64, {3}, 1, 1000)); }, {"out of range"}));
  }
  EXPECT_TRUE(is_refused([&] { context.truncate_state(0); }, {"past.h", "no length"}));
}

}  // namespace
}  // namespace castiron::test
