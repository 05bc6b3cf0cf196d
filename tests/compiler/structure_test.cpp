// Masks, norms, volumes and Concats whose structure the compiler finds: the results, and the kernels that it
// saves.
#include <gmock/gmock.h>

#include <algorithm>

#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "compiler/networks.h"
#include "compiler/span_networks.h"
#include "fusion/directions.h"

namespace castiron::test {
namespace {

using testing::HasSubstr;

CASTIRON_TEST_ON_EACH_DEVICE(Structure);

Schedule gpu_schedule(const Graph& graph) {
  return GpuTactics(graph, cuda::Architecture{90}.typical_device(), Precision::kFp16).schedule;
}

template <class Work>
std::vector<Work> regions_of(const Schedule& schedule) {
  std::vector<Work> found;
  for_each_step(schedule.main, [&](const Step& step) {
    const auto* region = std::get_if<Region>(&step.work);
    if (region != nullptr && std::holds_alternative<Work>(region->work))
      found.push_back(std::get<Work>(region->work));
  });
  return found;
}

int64_t largest_buffer(const Schedule& schedule) {
  int64_t largest = 0;
  for (const Buffer& buffer : schedule.buffers) largest = std::max(largest, buffer.size.opt());
  return largest;
}

TEST(Directions, AlternateOverLargeTensorsAlone) {
  const auto directions_of = [](const Graph& graph) {
    Schedule schedule = gpu_schedule(graph);
    alternate_directions(schedule);
    std::string text;
    for_each_step(schedule.main, [&](const Step& step) {
      if (std::holds_alternative<Region>(step.work)) text += step.goes_backwards ? '<' : '>';
    });
    return text;
  };
  EXPECT_EQ(directions_of(normalized_convolution(80, 8)), "><><>");
  EXPECT_EQ(directions_of(attention_layer(64, Mask::kNone)), "><>");
  EXPECT_EQ(directions_of(attention_layer(64, Mask::kNone, 16)), ">>>");
}

TEST_P(Structure, MasksOfEveryKind) {
  for (const Graph& graph :
       {attention_layer(16, Mask::kWindow, 300), attention_layer(16, Mask::kWindow),
        attention_layer(16, Mask::kCausal), attention_layer(16, Mask::kCausalAndPadding),
        attention_layer(16, Mask::kPadding), attention_layer(16, Mask::kPositions, 48)}) {
    EXPECT_TRUE(matches_reference(graph, options(),
                                  {random_feed(graph), random_feed(graph, {{"length", 1}, {"batch", 5}})}));
  }
}

TEST_P(Structure, GroupedHeadsAndSoftCaps) {
  for (const Graph& graph : {grouped_attention({.key_size = 16}),
                             grouped_attention({.key_size = 20, .value_size = 6, .soft_cap = 3})}) {
    EXPECT_THAT(step_kinds(compile_graph(graph, options())), HasSubstr("attention"));
    EXPECT_TRUE(matches_reference(
        graph, options(),
        {random_feed(graph), random_feed(graph, {{"length", 30}}), random_feed(graph, {{"length", 0}})}));
  }
}

TEST(Masks, AreNeverStored) {
  constexpr int64_t kLength = 2048;
  for (const Mask mask : {Mask::kCausal, Mask::kWindow, Mask::kCausalAndPadding, Mask::kPositions}) {
    const Schedule schedule = gpu_schedule(attention_layer(8, mask, kLength));
    EXPECT_LT(largest_buffer(schedule), kLength * kLength);
    const AttentionRegion work = regions_of<AttentionRegion>(schedule).at(0);
    EXPECT_EQ(work.spans.has_value(), mask != Mask::kPositions);
    EXPECT_EQ(work.bias.has_value(), mask == Mask::kCausalAndPadding || mask == Mask::kPositions);
  }
}

TEST(GroupedHeads, AreNotCopied) {
  const AttentionRegion work =
      regions_of<AttentionRegion>(gpu_schedule(grouped_attention({.heads = 12, .key_heads = 3}))).at(0);
  EXPECT_EQ(work.k_sharers, 4);
  EXPECT_EQ(work.v.shape[1], 3);
}

TEST_P(Structure, GroupNorms) {
  for (const Graph& graph : {group_norm_layer(40, 4), group_norm_layer(6, 6)}) {
    EXPECT_THAT(step_kinds(compile_graph(graph, options())), HasSubstr("moments"));
    EXPECT_TRUE(matches_reference(graph, options(),
                                  {random_feed(graph), random_feed(graph, {{"height", 64}, {"width", 61}}),
                                   random_feed(graph, {{"batch", 0}})}));
  }
}

TEST_P(Structure, ANormOfOneLongRowKeepsItsAccuracyBesideALargeMean) {
  Builder b;
  b.add_output("y",
               normalize(map(Fn::kRound, b.input("x", {DType::kF32, {1, 65536}}) * 40) + 10000, {{1}, 1e-5}));
  const Graph graph = b.finish();
  EXPECT_THAT(step_kinds(compile_graph(graph, options())), HasSubstr("moments"));
  EXPECT_TRUE(matches_reference(graph, options(), {random_feed(graph)}));
}

TEST_P(Structure, ConvolutionsOfVolumes) {
  for (const ConvShape& shape : {ConvShape{8, 12}, {1, 8, 3, 2, 2}, {6, 12, 2, 1, 1, 3}}) {
    const Graph graph = conv_layer_of_rank(3, shape);
    EXPECT_THAT(step_kinds(compile_graph(graph, options())), HasSubstr("conv"));
    EXPECT_TRUE(matches_reference(graph, options(), {random_feed(graph)}));
  }
}

Graph dense_block() {
  Builder b;
  const auto layer = [&](Val x, int64_t filters) {
    return maximum(
        conv(x, random_weights(b, {filters, x.dim(1).value(), 3, 3}, 0.1), {{1, 1}, {1, 1}, {1, 1}, {1, 1}}),
        0);
  };
  std::vector parts{layer(b.input("x", {DType::kF32, {2, 16, 20, 20}}), 16)};
  for (int i = 0; i < 4; ++i) parts.push_back(layer(concat(parts, 1), 8));
  b.add_output("y", layer(concat(parts, 1), 16) + parts[0]);
  return b.finish();
}

TEST_P(Structure, ConcatsThatExtendOneAnotherCopyNothing) {
  const Graph graph = dense_block();
  EXPECT_EQ(step_kinds(compile_graph(graph, options())), "loop conv conv conv conv conv conv");
  EXPECT_TRUE(matches_reference(graph, options(), {random_feed(graph)}));
}

TEST(RecurrentLayers, AreOneKernelForEachDirection) {
  for (const Cell cell : {Cell::kRnn, Cell::kGru, Cell::kLstm})
    EXPECT_EQ(regions_of<RecurrenceRegion>(gpu_schedule(recurrent_layer(cell, 40))).size(), 2);
}

}  // namespace
}  // namespace castiron::test
