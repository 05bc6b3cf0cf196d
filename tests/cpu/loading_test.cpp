#include "cpu/harness.h"
#include "fusion/schedule.h"
#include "runtime/cpu/kernel.h"
#include "targets/cpu/call_builder.h"
#include "targets/cpu/cpu_target.h"

namespace castiron::test {
namespace {

// A GEMM with packed weights and an interpreted epilogue.
class CpuLoading : public testing::Test {
 protected:
  CpuLoading() {
    const Graph graph = graph_of([](Builder& b) {
      const Val x = input(b, {4, 8});
      return map(Fn::kTanh, matmul(x, random_weights(b, {8, 8})) + random_weights(b, {8}));
    });
    const Schedule schedule = fuse(graph, [](const Node&) { return Site(); });
    built_ = cpu::make_target({})->tactics(std::get<Region>(schedule.main.steps.at(0).work))[0].build();
    call_ = cpu::call_of(built_);
    constants_.resize(built_.buffers.size());
    constants_[1] = bytes_of(std::get<Tensor>(built_.buffers[1]));
  }

  void load() const { cpu::load_kernel(call_.description, constants_, call_.parameters.size()); }
  testing::AssertionResult is_refused_for(const std::string& reason) const {
    return is_refused([&] { load(); }, {"damaged", reason});
  }

  Kernel built_;
  cpu::KernelCall call_;
  std::vector<std::span<const std::byte>> constants_;
};

TEST_F(CpuLoading, RefusesATruncatedDescription) {
  call_.description.resize(call_.description.size() / 2);
  EXPECT_TRUE(is_refused_for("malformed"));
}

TEST_F(CpuLoading, RefusesWeightsOfAnotherSize) {
  constants_[1] = constants_[1].subspan(64);
  EXPECT_TRUE(is_refused_for("wrong size"));
}

TEST_F(CpuLoading, RefusesAMissingBuffer) {
  constants_.pop_back();
  EXPECT_TRUE(is_refused_for("buffer is missing"));
}

TEST_F(CpuLoading, RefusesAMissingParameter) {
  call_.parameters.resize(3);
  EXPECT_TRUE(is_refused_for("parameter is missing"));
}

TEST_F(CpuLoading, LoadsOrRefusesEachDamagedByte) {
  int refusals = 0;
  for (std::byte& byte : call_.description) {
    for (const std::byte flip : {std::byte{1}, std::byte{0x80}}) {
      byte ^= flip;
      try {
        load();
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), Error::Kind::kInvalid) << error.what();
        ++refusals;
      }
      byte ^= flip;
    }
  }
  EXPECT_GT(refusals, 0);
}

}  // namespace
}  // namespace castiron::test
