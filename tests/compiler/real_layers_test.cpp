// Layers and networks of real sizes, in each precision, against the reference evaluator.
#include "compiler/real_layers.h"

#include <random>

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "ir/print.h"
#include "runtime/cuda/device.h"

namespace castiron::test {
namespace {

struct Case {
  std::string device;
  unsigned seed = 0;
};

std::vector<Case> cases(unsigned on_cpu, unsigned on_gpu) {
  std::vector<Case> list;
  for (const unsigned seed : seeds(0, on_cpu)) list.push_back({"cpu", seed});
  for (const unsigned seed : seeds(0, on_gpu)) list.push_back({"cuda", seed});
  return list;
}

std::string name_of_case(const testing::TestParamInfo<Case>& each) {
  return each.param.device + "_" + std::to_string(each.param.seed);
}

// For one layer. FP16 and TF32 have 11 significant bits, and BF16 has 8.
double tolerance_of(Precision precision) {
  return precision == Precision::kFp32 ? 1e-4 : precision == Precision::kBf16 ? 8 * 8e-3 : 8e-3;
}

class OfRealSize : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    if (on_gpu()) {
      CASTIRON_REQUIRE_GPU();
    }
  }

  static bool on_gpu() { return GetParam().device == "cuda"; }
  static unsigned seed() { return GetParam().seed; }
  static std::vector<Precision> precisions() {
    if (!on_gpu()) return {Precision::kFp32};
    return {Precision::kFp32, Precision::kTf32, Precision::kFp16, Precision::kBf16};
  }
};

// One of the PTX targets that the card runs and an NVRTC is installed for.
std::string some_ptx(unsigned turn) {
  std::string why_not;
  std::vector<std::string> names;
  for (const int capability : {70, 75, 86, 90}) {
    const cuda::Architecture ptx{capability, true};
    if (ptx.runs_on(own_device()) && cuda::choose_nvrtc(ptx, std::nullopt, why_not) != nullptr)
      names.push_back(ptx.name());
  }
  return names.at(turn % names.size());
}

class RealLayers : public OfRealSize {
 protected:
  // The cost model's choice in each precision; and in FP16 another tactic, and the kernels of other cards.
  static void check(const RealLayer& layer, bool is_exact = false) {
    SCOPED_TRACE(to_string(layer.graph));
    std::vector<std::vector<Tensor>> feeds;
    for (const auto& sizes : layer.runs) feeds.push_back(random_feed(layer.graph, sizes));
    const Reference reference(layer.graph, feeds);
    std::vector<CompileOptions> builds;
    for (const Precision precision : is_exact ? std::vector{Precision::kFp32} : precisions())
      builds.push_back(options_for(GetParam().device, precision));
    if (on_gpu()) {
      const Precision precision = is_exact ? Precision::kFp32 : Precision::kFp16;
      builds.emplace_back(options_for("cuda", precision)).force_tactic = some_tactic(layer.graph, precision);
      builds.emplace_back(options_for("cuda", precision)).targets = {some_ptx(seed())};
      if (!is_exact)
        builds.emplace_back(options_for("cuda", precisions()[seed() / 4 % precisions().size()])).targets = {
            some_ptx(seed() + 1)};
    }
    for (const CompileOptions& options : builds) {
      const Precision precision = options.precision.value_or(Precision::kFp32);
      SCOPED_TRACE(testing::Message() << name_of(precision) << " " << options.force_tactic
                                      << (options.targets.empty() ? "" : options.targets[0]));
      ASSERT_NO_THROW(EXPECT_TRUE(
          reference.matches(compile_graph(layer.graph, options), is_exact ? 0 : tolerance_of(precision))));
    }
  }

 private:
  static std::string some_tactic(const Graph& graph, Precision precision) {
    const GpuTactics all(graph, own_device(), precision);
    std::vector<std::string> names;
    for (const Tactic& tactic : all.tactics) {
      if (tactic.library.empty()) names.push_back(tactic.name);
    }
    return names.at(std::mt19937(seed())() % names.size());
  }
};

INSTANTIATE_TEST_SUITE_P(, RealLayers, testing::ValuesIn(cases(6, 64)), name_of_case);

TEST_P(RealLayers, Dense) { check(real_dense(seed())); }
TEST_P(RealLayers, BatchedGemm) { check(real_batched_gemm(seed())); }
TEST_P(RealLayers, Attention) { check(real_attention(seed())); }
TEST_P(RealLayers, Convolution) { check(real_convolution(seed())); }
TEST_P(RealLayers, Reduction) { check(real_reduction(seed())); }
TEST_P(RealLayers, Int8) { check(real_int8_layer(seed()), true); }

using RealNetworks = OfRealSize;
INSTANTIATE_TEST_SUITE_P(, RealNetworks, testing::ValuesIn(cases(2, 32)), name_of_case);

// The ranges share kernels, but launch them with other grids and other amounts of shared memory.
TEST_P(RealNetworks, InSeveralRanges) {
  const Graph whole = real_network(seed(), {.name = "length", .min = 1, .opt = 64});
  SCOPED_TRACE(to_string(whole));
  std::vector<std::vector<Tensor>> feeds;
  for (const int64_t length : {1, 49, 65, 197}) feeds.push_back(random_feed(whole, {{"length", length}}));
  const Reference reference(whole, feeds);
  const auto importer = [](const ImportOptions& import, Aliases&) {
    const ShapeRange& range = import.shapes.at(0);
    return real_network(seed(),
                        {.name = "length", .min = range.min[0], .max = range.max[0], .opt = range.opt[0]});
  };
  // Each network takes one precision, and one way to choose kernels.
  const Precision precision = precisions()[(seed() / 2 + 2) % precisions().size()];
  CompileOptions options = options_for(GetParam().device, precision);
  options.shapes = {{"x", {1}, {49}, {64}}, {"x", {65}, {128}, {256}}};
  if (on_gpu() && seed() / 8 % 2 == 0) options.effort = 1;
  if (on_gpu() && seed() / 8 % 2 == 1) options.targets = {some_ptx(seed() / 2)};
  // Rounding errors add up over about four layers.
  EXPECT_TRUE(reference.matches(compile_ranges(importer, options), 2 * tolerance_of(precision)));
}

}  // namespace
}  // namespace castiron::test
