// A test builds a graph; the harness compiles it, feeds it and compares the result with the reference.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "castiron/compiler.h"
#include "fusion/schedule.h"
#include "plan/summary.h"
#include "runtime/cuda/device.h"
#include "support/data.h"
#include "targets/cuda/codegen/nvrtc_library.h"
#include "targets/cuda/cuda_target.h"

namespace castiron::test {

/// Against the reference, for one layer in FP16 or TF32, and for one in FP32.
constexpr double kHalfTolerance = 4e-3;
constexpr double kExactTolerance = 2e-5;

/// Skips the test on a machine without a GPU.
#define CASTIRON_REQUIRE_GPU() \
  if (const std::string why_not = castiron::test::gpu_problem(); !why_not.empty()) GTEST_SKIP() << why_not

/// The same unless the card has a feature, such as `has_tma`.
#define CASTIRON_REQUIRE_FEATURE(feature) \
  CASTIRON_REQUIRE_GPU();                 \
  if (!castiron::test::own_generation().feature) GTEST_SKIP() << "this card lacks " #feature

#define CASTIRON_REQUIRE_WGMMA() CASTIRON_REQUIRE_FEATURE(has_wgmma)

/// Skips the test unless an NVRTC for that target is installed.
#define CASTIRON_REQUIRE_NVRTC(target)                                                             \
  if (std::string why_not;                                                                         \
      cuda::choose_nvrtc(cuda::Architecture::of_target(target), std::nullopt, why_not) == nullptr) \
  GTEST_SKIP() << why_not

/// Why there is no GPU to test on; empty if there is one. With CASTIRON_NEEDS_GPU set, that fails the test.
std::string gpu_problem();

/// The card that the tests run on.
cuda::DeviceInfo own_device();
cuda::Generation own_generation();

/// Untuned, for "cpu" or "cuda".
CompileOptions options_for(const std::string& device, Precision precision = Precision::kFp32);

/// Seeded inputs. Symbols take the values in `sizes`, by name, or else their opt values. Integers are
/// below 4.
std::vector<Tensor> random_feed(const Graph& graph, const std::map<std::string, int64_t>& sizes = {});

std::map<std::string, Tensor> by_name(const Graph& graph, const std::vector<Tensor>& feed);

/// `count` seeds from `first` on, or those that CASTIRON_SEEDS=FIRST,COUNT asks for.
std::vector<unsigned> seeds(unsigned first, unsigned count);

/// What the reference evaluator gives for some feeds, to check any number of plans against.
class Reference {
 public:
  Reference(const Graph& graph, std::vector<std::vector<Tensor>> feeds);

  /// Runs the plan on each feed. Every output buffer is poisoned first, and a repeat must give the same bits.
  testing::AssertionResult matches(const Plan& plan, double tolerance,
                                   const EngineOptions& options = {}) const;

 private:
  const Graph& graph_;
  std::vector<std::vector<Tensor>> feeds_, results_;
};

testing::AssertionResult plan_matches_reference(const Plan& plan, const Graph& graph,
                                                const std::vector<std::vector<Tensor>>& feeds,
                                                double tolerance = 1e-4, const EngineOptions& options = {});

testing::AssertionResult matches_reference(const Graph& graph, const CompileOptions& options,
                                           const std::vector<std::vector<Tensor>>& feeds,
                                           double tolerance = 1e-4);

/// A graph's regions and their tactics on a GPU.
struct GpuTactics {
  /// Offers are taken as in an untuned build that forces the tactics of `pattern`.
  GpuTactics(const Graph& graph, const cuda::DeviceInfo& device, Precision precision,
             const std::string& pattern = "", bool as_ptx = false);

  std::unique_ptr<Target> target;
  Schedule schedule;
  std::vector<Tactic> tactics;
};

/// Forces each GPU tactic whose name matches `pattern`, in a plan of its own, and checks it against the
/// reference. `ptx` names a target such as "compute_75", whose tactics take the place of the card's own.
void expect_tactics_match_reference(const Graph& graph, Precision precision, const std::string& pattern,
                                    const std::vector<std::vector<Tensor>>& feeds, double tolerance,
                                    const std::string& ptx = "");

/// The kinds of the plan's steps, such as "conv loop".
std::string step_kinds(const Plan& plan);

/// A test that runs on each device, and is skipped on a GPU that is not there.
class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda") {
      CASTIRON_REQUIRE_GPU();
    }
  }
  static CompileOptions options() { return options_for(GetParam()); }
};

#define CASTIRON_TEST_ON_EACH_DEVICE(suite)                                            \
  using suite = castiron::test::OnEachDevice; /* NOLINT(bugprone-macro-parentheses) */ \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("cpu", "cuda"),                    \
                           [](const auto& each) { return each.param; })

}  // namespace castiron::test
