// Which layers keep FP32 in a plan of lower precision, and that their results are then right.
#include "precision/sensitive.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/text.h"
#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "frontends/lowerings/control_flow.h"
#include "ir/quantized.h"
#include "precision/layers.h"

namespace castiron::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Sensitive : public testing::Test {
 protected:
  static Val layer(const std::string& name, Val x, int64_t columns = 16, double scale = 0.25) {
    Builder& builder = x.builder();
    builder.set_sources({std::make_shared<const Source>(Source{"MatMul", name})});
    const Val y = matmul(x, cast(random_weights(builder, {x.dim(-1).value(), columns}, scale), x.dtype()));
    builder.set_sources({});
    return y;
  }

  Val features(DType dtype = DType::kF32) { return b_.input("x", {dtype, {8, 16}}); }

  Graph finish(Val y) {
    b_.add_output("y", y);
    return b_.finish();
  }

  std::vector<std::string> layers_in_fp32(Val y) {
    std::vector<std::string> names;
    for_each_node(mark_sensitive_nodes(finish(y)), [&](const Graph&, const Node& node) {
      if (node.is<op::MatMul>() && node.keeps_fp32) names.push_back(node.sources.at(0)->name);
    });
    return names;
  }

  Builder b_;
};

TEST_F(Sensitive, TheLastGemmBeforeAnAngleOrACoordinate) {
  const Val hidden = maximum(layer("body", features()), 0);
  const Val angles = map(Fn::kSin, layer("angles", hidden) * 30);
  const Val cells = map(Fn::kFloor, layer("offsets", hidden) + 100);
  const Val picked = gather(random_weights(b_, {500}), {cast(layer("index", hidden), DType::kI64)}, 0);
  EXPECT_THAT(layers_in_fp32(layer("head", angles + cells + picked)),
              ElementsAre("angles", "offsets", "index"));
}

TEST_F(Sensitive, AGemmOfPositionsButNotOneOfMaskedFeaturesOrPixels) {
  const Val mask = b_.input("mask", {DType::kI64, {8, 16}});
  const Val positions = layer("positions", cast(scan(Fn::kAdd, mask, 1), DType::kF32) / 2 - 1);
  const Val masked = layer("masked", features() * cast(mask, DType::kF32));
  const Val pixels = layer("pixels", cast(b_.input("image", {DType::kU8, {8, 16}}), DType::kF32));
  const Val embedded =
      layer("embedded", gather(random_weights(b_, {9, 16}), {reduce(Fn::kMax, mask, {1})}, 0));
  EXPECT_THAT(layers_in_fp32(layer("next", positions + masked + pixels + squeeze(embedded, 1))),
              ElementsAre("positions"));
}

TEST_F(Sensitive, NothingAroundQuantizationOrAnImage) {
  const Quantized bytes = quantize(layer("before", features()), 1.0 / 64, 3, DType::kU8);
  const Val sums = quantized_gemm(op::MatMul{}, bytes, {random_tensor(DType::kI8, {16, 16}, 1, 100), {0.01}});
  const Val rounded = map(Fn::kRound, layer("after", sums) * 255);
  EXPECT_THAT(layers_in_fp32(cast(minimum(maximum(rounded, 0), 255), DType::kU8)), IsEmpty());
}

TEST_F(Sensitive, AcrossTheBorderOfALoop) {
  const Val start = layer("start", features());
  const Val other = layer("other", start);
  LoopBuilder loop(b_, b_.scalar(3, DType::kI64), {});
  const Val phase = loop.carry(start);
  const Val wave = loop.carry(other);
  const std::vector<Val> last =
      loop.finish({}, {phase + layer("step", wave), map(Fn::kCos, phase)}, {}).carried;
  EXPECT_THAT(layers_in_fp32(last[1]), ElementsAre("start", "step"));
}

TEST_F(Sensitive, TheFp32LayersOfAMixedModel) {
  const Val body = cast(layer("body", features(DType::kF16)), DType::kF32);
  EXPECT_THAT(layers_in_fp32(layer("second", layer("first", body))), ElementsAre("first", "second"));
}

TEST_F(Sensitive, NotAnFp32ModelWithAnFp16Input) {
  EXPECT_THAT(layers_in_fp32(layer("only", cast(features(DType::kF16), DType::kF32))), IsEmpty());
}

TEST_F(Sensitive, TheBuildNamesThemUnlessAnOverrideLowersThem) {
  const Graph graph = finish(map(Fn::kSin, layer("angles", features())));
  std::string notes;
  CompileOptions options = options_for("cuda", Precision::kFp16);
  options.targets = {"sm_90"};
  options.on_note = [&](const std::string& note) { notes += note; };
  const auto precisions = [&] {
    notes.clear();
    return join(summarize(compile_graph(graph, options)).variants.at(0).steps, " ",
                [](const StepSummary& step) { return step.kind + ":" + step.precision; });
  };
  EXPECT_THAT(precisions(), HasSubstr("matmul:fp32"));
  EXPECT_THAT(notes, HasSubstr("keep FP32: 'angles'"));
  options.layer_precisions = {{"angles", Precision::kFp16}};
  EXPECT_THAT(precisions(), HasSubstr("matmul:fp16"));
  EXPECT_THAT(notes, testing::Not(HasSubstr("keep FP32")));
}

using GpuSensitive = Sensitive;

TEST_F(GpuSensitive, RotaryAnglesAreRightAfterThousandsOfTokens) {
  CASTIRON_REQUIRE_GPU();
  const Val positions = cast(b_.input("first", {DType::kI64, {1, 1}}) + iota(b_, 8, 0, 2), DType::kF32);
  const Graph graph = finish(layer("value", features()) * map(Fn::kCos, layer("angles", positions)));
  const std::vector<Tensor> feed{tensor_of_ints(std::vector<int64_t>{4001}, {1, 1}), random_feed(graph)[1]};
  for (const Precision precision : {Precision::kTf32, Precision::kFp16})
    EXPECT_TRUE(matches_reference(graph, options_for("cuda", precision), {feed}, 4e-3));
  EXPECT_TRUE(matches_reference(graph, options_for("cuda", Precision::kBf16), {feed}, 8 * 4e-3));
}

TEST_F(GpuSensitive, AMixedModelsFp32ValuesMayPassTheRangeOfFp16) {
  CASTIRON_REQUIRE_GPU();
  const Val body = cast(layer("body", features(DType::kF16)), DType::kF32);
  const Graph graph = finish(layer("second", maximum(layer("first", body, 16, 1e6), 0), 16, 1e-6));
  EXPECT_TRUE(matches_reference(graph, options_for("cuda", Precision::kFp16), {random_feed(graph)}, 4e-3));
}

}  // namespace
}  // namespace castiron::test
