#include "compiler/harness.h"

#include <algorithm>
#include <numeric>

#include "base/numeric.h"
#include "base/parallel.h"
#include "base/system.h"
#include "base/text.h"
#include "compiler/compile_graph.h"
#include "compiler/legalize/legalize.h"
#include "compiler/tuning/choose_offers.h"
#include "compiler/tuning/sparsity.h"
#include "ir/evaluate.h"
#include "passes/pipeline.h"
#include "precision/fp8_attention.h"
#include "precision/layers.h"
#include "runtime/cuda/device.h"

namespace castiron::test {
namespace {

// Outputs go to the test's own buffers, which start as garbage and are followed by a fence that must survive.
class PoisonedOutput {
 public:
  PoisonedOutput(const Tensor& like, bool on_gpu)
      : like_(like), host_(DType::kU8, {static_cast<int64_t>(like.byte_size() + kFence)}) {
    if (on_gpu) device_.emplace(host_.byte_size());
  }

  void bind(Context& context, const std::string& name) {
    std::ranges::fill(host_.values<uint8_t>(), kPoison);
    if (device_) device_->upload(bytes_of(host_));
    context.set_output(name, device_ ? device_->data() : host_.data(), like_.byte_size(),
                       device_ ? Memory::kDevice : Memory::kHost);
  }

  bool fence_stands() {
    if (device_) device_->download({host_.data(), host_.byte_size()});
    return std::ranges::all_of(host_.values<uint8_t>().last(kFence),
                               [](uint8_t byte) { return byte == kPoison; });
  }

 private:
  static constexpr size_t kFence = 256;
  static constexpr uint8_t kPoison = 0xff;

  Tensor like_;
  Tensor host_;
  std::optional<cuda::Buffer> device_;
};

// Threads must not share the table from which the compiler takes loop variables.
Graph with_own_symbols(Graph graph) {
  graph.symbols = std::make_shared<SymbolTable>(*graph.symbols);
  return graph;
}

}  // namespace

cuda::DeviceInfo own_device() {
  std::string why_not;
  return cuda::find_device(0, why_not).value();
}

cuda::Generation own_generation() { return cuda::generation_of(own_device().capability); }

std::string gpu_problem() {
  std::string why_not;
  if (cuda::find_device(0, why_not)) return "";
  if (environment("CASTIRON_NEEDS_GPU")) ADD_FAILURE() << why_not;
  return why_not;
}

CompileOptions options_for(const std::string& device, Precision precision) {
  return {.device = device, .precision = precision, .threads = 2, .effort = 0};
}

std::vector<Tensor> random_feed(const Graph& graph, const std::map<std::string, int64_t>& sizes) {
  std::vector<Tensor> feed;
  for (const ValueId input : graph.inputs) {
    std::vector<int64_t> shape;
    for (const Dim& extent : graph.type(input).shape) {
      shape.push_back(extent.evaluate([&](const Symbol& symbol) {
        return sizes.contains(symbol.name) ? sizes.at(symbol.name) : symbol.opt;
      }));
    }
    const DType dtype = graph.type(input).dtype;
    feed.push_back(random_tensor(dtype, shape, feed.size() + 1, is_float(dtype) ? 1 : 4));
  }
  return feed;
}

std::map<std::string, Tensor> by_name(const Graph& graph, const std::vector<Tensor>& feed) {
  std::map<std::string, Tensor> named;
  for (size_t i = 0; i < feed.size(); ++i)
    named[graph.producer(graph.inputs[i]).as<op::Input>()->name] = feed[i];
  return named;
}

std::vector<unsigned> seeds(unsigned first, unsigned count) {
  if (const auto chosen = environment("CASTIRON_SEEDS")) {
    first = std::stoul(*chosen);
    count = std::stoul(chosen->substr(chosen->find(',') + 1));
  }
  std::vector<unsigned> list(count);
  std::iota(list.begin(), list.end(), first);
  return list;
}

Reference::Reference(const Graph& graph, std::vector<std::vector<Tensor>> feeds)
    : graph_(graph), feeds_(std::move(feeds)) {
  for (const std::vector<Tensor>& feed : feeds_) results_.push_back(evaluate(graph, feed));
}

testing::AssertionResult Reference::matches(const Plan& plan, double tolerance,
                                            const EngineOptions& options) const {
  const Engine engine(plan, options);
  const cuda::DeviceScope scope(engine.cuda_device());
  Context context(engine);
  for (size_t run = 0; run < feeds_.size(); ++run) {
    const std::vector<Tensor>& expected = results_[run];
    std::vector<PoisonedOutput> outputs;
    for (const Tensor& each : expected) outputs.emplace_back(each, engine.cuda_device().has_value());
    std::map<std::string, Tensor> first;
    // On a GPU the second run replays a graph.
    for (int repeat = 0; repeat < 2; ++repeat) {
      for (size_t i = 0; i < outputs.size(); ++i) outputs[i].bind(context, graph_.outputs[i].name);
      const std::map<std::string, Tensor> actual = context.run(by_name(graph_, feeds_[run]));
      if (repeat == 0) first = actual;
      for (size_t i = 0; i < outputs.size(); ++i) {
        const std::string& name = graph_.outputs[i].name;
        testing::AssertionResult close = is_close(actual.at(name), expected[i], tolerance);
        if (!close) return close << " in output '" << name << "' of feed " << run;
        if (!outputs[i].fence_stands())
          return testing::AssertionFailure() << "output '" << name << "' was overrun";
        if (!identical(actual.at(name), first.at(name)))
          return testing::AssertionFailure() << "output '" << name << "' changes between runs";
      }
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult plan_matches_reference(const Plan& plan, const Graph& graph,
                                                const std::vector<std::vector<Tensor>>& feeds,
                                                double tolerance, const EngineOptions& options) {
  return Reference(graph, feeds).matches(plan, tolerance, options);
}

GpuTactics::GpuTactics(const Graph& graph, const cuda::DeviceInfo& device, Precision precision,
                       const std::string& pattern, bool as_ptx)
    : target(cuda::make_target({.device = device, .as_ptx = as_ptx})) {
  const SiteOf site_of = [&](const Node& node) {
    return target->site_for(LayerPrecisions{precision}.of_floats(node));
  };
  const std::array<const Target*, 1> targets{target.get()};
  SlowPaths slow_paths;
  const auto is_wanted = [&](const Node&) { return precision == Precision::kFp8; };
  schedule =
      fuse(legalize(with_fp8_attention(optimize(graph), is_wanted), targets, site_of, slow_paths), site_of);
  CompileOptions options = options_for("cuda", precision);
  options.force_tactic = pattern;
  RegionTimings timings(*target, options);
  mark_sparse_regions(schedule);
  take_faster_offers(schedule, *target, timings, false);
  for_each_step(schedule.main, [&](const Step& step) {
    if (const auto* region = std::get_if<Region>(&step.work))
      std::ranges::move(target->tactics(*region), std::back_inserter(tactics));
  });
}

void expect_tactics_match_reference(const Graph& graph, Precision precision, const std::string& pattern,
                                    const std::vector<std::vector<Tensor>>& feeds, double tolerance,
                                    const std::string& ptx) {
  const cuda::DeviceInfo device =
      ptx.empty() ? own_device() : cuda::Architecture::of_target(ptx).typical_device();
  std::vector<std::string> names;
  for (const Tactic& tactic : GpuTactics(graph, device, precision, pattern, !ptx.empty()).tactics) {
    if (matches_wildcard(pattern, tactic.name) && !contains(names, tactic.name)) names.push_back(tactic.name);
  }
  ASSERT_FALSE(names.empty()) << "no tactic matches " << pattern;
  std::vector<std::optional<Plan>> plans(names.size());
  run_in_parallel(names.size(), [&](size_t i) {
    CompileOptions options = options_for("cuda", precision);
    options.force_tactic = names[i];
    options.sparsity = Sparsity::kEnable;
    if (!ptx.empty()) options.targets = {ptx};
    for (const char* library : {"cublaslt", "cudnn"}) {
      if (names[i].starts_with(library)) options.tactic_libraries = {library};
    }
    plans[i] = compile_graph(with_own_symbols(graph), options);
  });
  const Reference reference(graph, feeds);
  for (size_t i = 0; i < names.size(); ++i) {
    SCOPED_TRACE(names[i]);
    EXPECT_GT(std::ranges::count(summarize(*plans[i]).variants.at(0).steps, names[i], &StepSummary::tactic),
              0);
    ASSERT_NO_THROW(EXPECT_TRUE(reference.matches(*plans[i], tolerance)));
  }
}

testing::AssertionResult matches_reference(const Graph& graph, const CompileOptions& options,
                                           const std::vector<std::vector<Tensor>>& feeds, double tolerance) {
  return plan_matches_reference(compile_graph(graph, options), graph, feeds, tolerance,
                                {.threads = 2, .plugins = options.plugins});
}

std::string step_kinds(const Plan& plan) {
  return join(summarize(plan).variants.at(0).steps, " ", [](const StepSummary& step) { return step.kind; });
}

}  // namespace castiron::test
