#include <filesystem>
#include <fstream>

#include "base/files.h"
#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/networks.h"
#include "plan/plan_data.h"

namespace castiron::test {
namespace {

class PlanFile : public testing::Test {
 protected:
  PlanFile() {
    compile_graph(graph_, options_for("cpu")).save(path_);
    bytes_ = MappedFile::open(path_, "plan")->text();
  }
  ~PlanFile() override { std::filesystem::remove(path_); }

  void load(const std::string& bytes) const {
    std::ofstream(path_, std::ios::binary) << bytes;
    Plan::load(path_);
  }

  const Graph graph_ = dense_layer(4, 16, 8);
  const std::filesystem::path path_ =
      testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name() + ".plan";
  std::string bytes_;
};

TEST_F(PlanFile, RunsAfterLoading) {
  const Plan plan = Plan::load(path_);
  EXPECT_TRUE(
      plan_matches_reference(plan, graph_, {random_feed(graph_), random_feed(graph_, {{"rows", 77}})}));
  EXPECT_EQ(summarize(plan).file_bytes, std::ssize(bytes_));
}

TEST_F(PlanFile, RunsFromItsMapping) {
  EXPECT_TRUE(plan_matches_reference(Plan::map(path_), graph_, {random_feed(graph_)}));
}

TEST_F(PlanFile, MayBeOverwrittenOnceItIsLoaded) {
  const Plan plan = Plan::load(path_);
  for (const std::string& content : {std::string(bytes_.size(), 'x'), std::string()}) {
    std::ofstream(path_, std::ios::binary) << content;
    EXPECT_TRUE(plan_matches_reference(plan, graph_, {random_feed(graph_)}));
  }
}

TEST(PlanWeights, DoNotFollowTheMemoryThatTheyCameFrom) {
  Tensor table = random_tensor(DType::kF32, {4, 5000}, 1);
  const Tensor original = strided_copy(table, table.shape(), dense_strides(table.shape()));
  Builder b;
  const Tensor mapped(table.dtype(), table.shape(), table.data());
  b.add_output("rows", gather(b.constant(mapped), {b.input("ids", {DType::kI64, {4}})}, 0));
  Context context((Engine(compile_graph(b.finish(), options_for("cpu")))));
  std::ranges::fill(table.values<float>(), 0);
  EXPECT_TRUE(identical(
      context.run({{"ids", tensor_of_ints(std::vector<int64_t>{0, 1, 2, 3}, {4})}}).at("rows"), original));
}

TEST_F(PlanFile, HasTheSameBytesEachTime) {
  compile_graph(dense_layer(4, 16, 8), options_for("cpu")).save(path_);
  EXPECT_EQ(MappedFile::open(path_, "plan")->text(), bytes_);
}

TEST_F(PlanFile, IsRefusedWhenTruncated) {
  for (size_t size = 8; size < bytes_.size(); size += 97) {
    EXPECT_TRUE(is_refused([&] { load(bytes_.substr(0, size)); }, {path_.filename(), "truncated"})) << size;
  }
}

// Only the zeros between sections are outside the checksums.
TEST_F(PlanFile, IsRefusedWhenAnyByteThatCountsHasChanged) {
  for (size_t at = 0; at < bytes_.size(); ++at) {
    if (bytes_[at] == 0 && at >= 32) continue;
    std::string damaged = bytes_;
    damaged[at] = static_cast<char>(damaged[at] ^ 0x10);
    EXPECT_TRUE(is_refused([&] { load(damaged); }, {path_.filename()})) << at;
  }
}

TEST_F(PlanFile, SaysWhenItIsFromALaterRelease) {
  bytes_[8] = kPlanFormatVersion + 1;
  EXPECT_TRUE(is_refused([&] { load(bytes_); },
                         {"format " + std::to_string(kPlanFormatVersion + 1), "update Castiron"}));
}

TEST_F(PlanFile, IsRefusedWhenItRefersToWhatDoesNotExist) {
  const Plan plan = Plan::load(path_);
  const_cast<detail::PlanData&>(plan.data()).metadata.variants[0]->buffers.clear();
  plan.save(path_);
  EXPECT_TRUE(is_refused([&] { Plan::load(path_); }, {"damaged", "bad buffer"}));
}

TEST(Variants, TheRuntimeTakesTheDeviceThatIsThere) {
  const Graph graph = dense_layer(4, 16, 8);
  CompileOptions options = options_for("cuda,cpu");
  options.targets = {"sm_87"};
  const Plan both = compile_graph(graph, options);
  EXPECT_EQ(summarize(both).variants.size(), 2);
  EXPECT_TRUE(plan_matches_reference(both, graph, {random_feed(graph)}));
  EXPECT_TRUE(Engine(both, {.device = "cpu"})
                  .choice()
                  .ends_with("that for sm_87 does not, because 'cpu' on " +
                             summarize(both).variants[1].architecture + " was asked for"));
  options.device = "cuda";
  EXPECT_TRUE(is_refused([&] { const Engine engine(compile_graph(graph, options), {.device = "cpu"}); },
                         {"sm_87", "options.device = \"cuda,cpu\""}));
}

TEST(Variants, PtxServesACardThatHasNoCodeOfItsOwn) {
  const Graph graph = residual_block();
  CompileOptions options = options_for("cuda", Precision::kFp16);
  options.targets = {"compute_75", "sm_87"};
  const Plan plan = compile_graph(graph, options);
  EXPECT_EQ(summarize(plan).variants.at(0).architecture, "compute_75");
  CASTIRON_REQUIRE_FEATURE(multiplies(DType::kF16));
  EXPECT_TRUE(plan_matches_reference(plan, graph, {random_feed(graph)}, 4e-3));
}

}  // namespace
}  // namespace castiron::test
