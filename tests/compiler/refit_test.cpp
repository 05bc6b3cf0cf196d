// A plan that is built from ones, and refitted, must be the plan of the real weights. Ones would be folded
// away, merged and narrowed by any rule that looked at them.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <set>
#include <thread>

#include "base/hash.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/span_networks.h"
#include "ir/math.h"
#include "ir/print.h"
#include "plan/refitting.h"
#include "support/random_graph.h"

namespace castiron::test {
namespace {

Tensor filled_like(const Tensor& like, double value) {
  return strided_copy(scalar_tensor(value, like.dtype()), like.shape(),
                      std::vector<int64_t>(like.shape().size()));
}

// Gives names to the constants that look learned, puts their values in `weights`, and makes them ones.
void name_weights(Graph& graph, const ImportOptions& options, WeightMap& weights) {
  for (Node& node : graph.nodes) {
    for (std::shared_ptr<const Graph>* inner : subgraphs(node.op)) {
      Graph copy = **inner;
      name_weights(copy, options, weights);
      *inner = std::make_shared<const Graph>(std::move(copy));
    }
    auto* constant = std::get_if<op::Constant>(&node.op);
    if (constant == nullptr || !is_float(constant->weight.dtype()) || constant->weight.is_uniform()) continue;
    const Tensor values = constant->weight.values();
    if (!std::ranges::all_of(to_doubles(values), [](double x) { return std::abs(x) < 1e3; })) continue;
    const std::string name = fmt::format("w{}", weights.size());
    weights[name] = values;
    constant->weight = options.named(Weight(filled_like(values, 1)), name);
  }
}

struct Refittable {
  WeightMap weights;
  Plan of_ones;

  Refittable(const Graph& graph, CompileOptions options) : of_ones(build(graph, std::move(options))) {}

  Plan build(const Graph& graph, CompileOptions options) {
    options.refittable = true;
    const auto importer = [&](const ImportOptions& import, Aliases&) {
      Graph copy = graph;
      name_weights(copy, import, weights);
      return copy;
    };
    return Plan::from_bytes(compile_ranges(importer, options).to_bytes());
  }
};

std::string tactics_of(const Plan& plan) {
  return join(summarize(plan).variants.at(0).steps, " ", [](const StepSummary& step) { return step.tactic; });
}

std::set<uint64_t> weights_on_device(const Plan& plan) {
  const std::map<int, Recipe> recipes = recipes_of(plan.data());
  std::set<uint64_t> digests;
  for (const fb::Allocation& allocation : plan.data().metadata.variants.at(0)->allocations) {
    const int section = allocation.index();
    if (allocation.storage() == fb::Storage::Weight)
      digests.insert(hash_bytes(bytes_of(recipes.contains(section) ? recipes.at(section).evaluate()
                                                                   : plan.data().sections[section])));
  }
  return digests;
}

struct Layout {
  std::string name;
  std::function<Graph()> graph;
  Precision precision = Precision::kFp16;
  std::string tactics;
};

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest looks for this name.
void PrintTo(const Layout& layout, std::ostream* stream) { *stream << layout.name; }

class RefitLayouts : public testing::TestWithParam<Layout> {
 protected:
  static CompileOptions options(const std::string& device) {
    CompileOptions options = options_for(device, GetParam().precision);
    if (device == "cuda") options.force_tactic = GetParam().tactics;
    return options;
  }

  static void expect_reference(const std::string& device, double tolerance) {
    const Graph graph = GetParam().graph();
    const Refittable built(graph, options(device));
    EXPECT_TRUE(plan_matches_reference(built.of_ones.refitted(built.weights), graph, {random_feed(graph)},
                                       tolerance));
  }
};

INSTANTIATE_TEST_SUITE_P(
    , RefitLayouts,
    testing::ValuesIn(std::vector<Layout>{
        {"LayerNorms", [] { return normalized_layers(Norm::kAfter); }},
        {"GatesBehindRmsNorms", [] { return normalized_layers(Norm::kBefore); }, Precision::kBf16},
        {"Rotary", rotary_attention},
        {"Mma", [] { return dense_layer(70, 100, 52); }, Precision::kFp16, "mma_*"},
        {"Simt", [] { return dense_layer(70, 100, 52); }, Precision::kFp32, "simt_*"},
        {"Tf32", [] { return dense_layer(70, 100, 52); }, Precision::kTf32},
        {"Stem", [] { return conv_layer({3, 32, 7, 2}); }},
        {"Groups", [] { return conv_layer({.channels = 64, .filters = 64, .groups = 8}); }},
        {"Depthwise", [] { return conv_layer({.channels = 48, .filters = 48, .groups = 48}); }},
        {"Halo", [] { return conv_layer({64, 64}); }, Precision::kFp16, "wgmma_halo*"},
        {"Volumes", [] { return conv_layer_of_rank(3, {16, 24}); }},
        {"Projection", [] { return projected_block({64, 128, 1}); }},
        {"Chain", [] { return convolutions_in_a_row({64, 64}, 256, 8); }, Precision::kFp16, "wgmma_chain*"},
        {"SqueezeExcite", [] { return squeeze_excite(144, 6); }},
        {"Lstm", [] { return recurrent_layer(Cell::kLstm, 48); }},
    }),
    [](const auto& each) { return each.param.name; });

TEST_P(RefitLayouts, PackAsAFreshBuildDoes) {
  const Graph graph = GetParam().graph();
  CompileOptions hopper = options("cuda");
  hopper.targets = {"sm_90"};
  const Refittable built(graph, hopper);
  const Plan fresh = compile_graph(graph, hopper);
  EXPECT_EQ(tactics_of(built.of_ones), tactics_of(fresh));
  EXPECT_EQ(weights_on_device(built.of_ones.refitted(built.weights)), weights_on_device(fresh));
}

TEST_P(RefitLayouts, MatchTheReferenceOnTheCpu) {
  if (GetParam().precision != Precision::kBf16) expect_reference("cpu", 1e-4);
}

TEST_P(RefitLayouts, MatchTheReferenceOnTheGpu) {
  CASTIRON_REQUIRE_WGMMA();
  expect_reference("cuda", GetParam().precision == Precision::kBf16 ? 8 * kHalfTolerance : kHalfTolerance);
}

TEST(RefitOfRandomGraphs, MatchesTheReferenceOrNamesAFixedWeight) {
  int refused = 0;
  const std::vector<unsigned> all = seeds(0, 400);
  for (const unsigned seed : all) {
    const RandomGraph random = random_graph(seed);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + to_string(random.graph));
    const Refittable built(random.graph, options_for("cpu"));
    const std::vector<WeightInfo> infos = built.of_ones.weights();
    if (std::ranges::any_of(
            infos, [](const WeightInfo& each) { return each.is_fixed && !contains(each.shape, 0); })) {
      EXPECT_THROW(built.of_ones.refitted(built.weights), Error);
      ++refused;
      continue;
    }
    ASSERT_TRUE(plan_matches_reference(built.of_ones.refitted(built.weights), random.graph, random.feeds,
                                       kRandomGraphTolerance));
  }
  EXPECT_LE(refused * 5, std::ssize(all));
}

CASTIRON_TEST_ON_EACH_DEVICE(Refits);

TEST_P(Refits, LeaveEachRunWhollyOnTheOldWeightsOrOnTheNew) {
  const Graph graph = residual_block();
  const Refittable built(graph, options());
  const auto feed = by_name(graph, random_feed(graph));
  const std::string output = graph.outputs[0].name;
  WeightMap halves;
  for (const auto& [name, values] : built.weights) halves[name] = filled_like(values, 0.5);
  const auto result_of = [&](const WeightMap& weights) {
    return Context(Engine(built.of_ones.refitted(weights))).run(feed).at(output);
  };
  const Tensor before = result_of(halves);
  const Tensor after = result_of(built.weights);

  Engine engine(built.of_ones.refitted(halves));
  Context idle(engine);
  for (int run = 0; run < 3; ++run) ASSERT_TRUE(identical(idle.run(feed).at(output), before));
  std::atomic<int> runs = 0;
  std::atomic<int> mixed = 0;
  {
    const auto keep_running = [&](const std::stop_token& stop) {
      for (Context context(engine); !stop.stop_requested(); ++runs) {
        const Tensor result = context.run(feed).at(output);
        if (!identical(result, before) && !identical(result, after)) ++mixed;
      }
    };
    const std::jthread first(keep_running);
    const std::jthread second(keep_running);
    for (int turn = 0; turn < 10 || runs < 40; ++turn) engine.refit(turn % 2 == 0 ? built.weights : halves);
  }
  EXPECT_EQ(mixed, 0);
  for (const auto& [name, values] : built.weights) engine.refit({{name, values}});
  EXPECT_TRUE(identical(idle.run(feed).at(output), after));
}

TEST(GpuRefits, LeaveQueuedRunsOnTheOldWeights) {
  CASTIRON_REQUIRE_GPU();
  const Graph graph = dense_layer(4096, 1024, 1024);
  const Refittable built(graph, options_for("cuda"));
  Engine engine(built.of_ones.refitted(built.weights));
  Context context(engine);
  const auto feed = by_name(graph, random_feed(graph));
  const std::string output = graph.outputs[0].name;
  const Tensor before = context.run(feed).at(output);
  const cuda::DeviceScope scope(engine.cuda_device());
  std::vector<cuda::Buffer> buffers;
  for (const auto& [name, values] : feed) {
    buffers.emplace_back(values.byte_size()).upload(bytes_of(values));
    context.set_input(name, {values.dtype(), values.shape(), buffers.back().data(), Memory::kDevice});
  }
  for (int run = 0; run < 500; ++run) context.enqueue();
  engine.refit(refittable_weights(built.of_ones.data()));
  Tensor queued(before.dtype(), before.shape());
  context.copy_output(output, {queued.data(), queued.byte_size()});
  EXPECT_TRUE(identical(queued, before));
  EXPECT_TRUE(identical(context.run(feed).at(output), Context(Engine(built.of_ones)).run(feed).at(output)));
}

TEST(RefitValues, ThatFp16CannotHoldAreRefusedByName) {
  CompileOptions options = options_for("cuda", Precision::kFp16);
  options.targets = {"sm_90"};
  const Refittable built(dense_layer(70, 100, 52), options);
  ASSERT_EQ(built.weights.size(), 2);
  for (const auto& [name, values] : built.weights) {
    EXPECT_NO_THROW(built.of_ones.refitted({{name, filled_like(values, 6e4)}}));
    try {
      built.of_ones.refitted({{name, filled_like(values, -7e4)}});
      ADD_FAILURE() << name;
    } catch (const Error& error) {
      EXPECT_NE(std::string_view(error.what()).find("'" + name + "' gives the value -70000"),
                std::string_view::npos)
          << error.what();
    }
  }
}

TEST(RefitFromAModel, OfAnotherReleaseTakesOnlyAModelThatItKnows) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(CASTIRON_DIGITS, "model");
  const std::string own(file->text());
  // The same model, with a doc_string.
  const std::string resaved = own + "\x32\x01!";
  const auto bytes = [](const std::string& text) { return std::as_bytes(std::span(text)); };
  CompileOptions options = options_for("cpu");
  options.strip_weights = true;
  const Plan plan = compile(bytes(own), options);
  fb::RefittingT& record = *plan.data().metadata.refitting;
  record.release = "0.0.1";
  EXPECT_FALSE(read_weights(plan, bytes(resaved)).empty());
  record.structure = "as that release imported it";
  EXPECT_FALSE(read_weights(plan, CASTIRON_DIGITS).empty());
  EXPECT_TRUE(is_refused([&] { read_weights(plan, bytes(resaved)); }, {"Castiron 0.0.1", ".safetensors"}));
}

}  // namespace
}  // namespace castiron::test
