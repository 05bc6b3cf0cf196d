#include "tools/files/sample_inputs.h"

#include <gmock/gmock.h>

#include "base/tensor_ops.h"

namespace castiron {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::Gt;
using testing::Le;
using testing::Lt;

Axis fixed(int64_t extent) { return {.min = extent, .opt = extent, .max = extent}; }
Axis dynamic(const std::string& name, int64_t opt) { return {.name = name, .opt = opt}; }

std::vector<double> sample(DType dtype, std::optional<int64_t> index_limit = std::nullopt) {
  const std::vector<TensorInfo> inputs = {{"x", dtype, {fixed(500)}, index_limit}};
  const Tensor tensor = with_sample_inputs(inputs, {}).at("x");
  EXPECT_EQ(tensor.dtype(), dtype);
  return to_doubles(tensor);
}

TEST(SampleInputs, DynamicAxesFollowTheFeedsOrElseTheTuning) {
  const std::vector<TensorInfo> inputs = {
      {"fed", DType::kF32, {dynamic("batch", 1), dynamic("", 2)}},
      {"made", DType::kF32, {dynamic("batch", 1), dynamic("sequence", 7), dynamic("", 2), fixed(3)}}};
  const Tensor fed(DType::kF32, {5, 9});
  const NamedTensors all = with_sample_inputs(inputs, {{"fed", fed}});
  EXPECT_EQ(all.at("fed").data(), fed.data());
  EXPECT_THAT(all.at("made").shape(), ElementsAre(5, 7, 2, 3));
}

TEST(SampleInputs, FloatsVaryAndRepeat) {
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64}) {
    EXPECT_THAT(sample(dtype), AllOf(Each(AllOf(Ge(-1), Le(1))), Contains(Lt(-0.5)), Contains(Gt(0.5))));
    EXPECT_EQ(sample(dtype), sample(dtype));
  }
}

TEST(SampleInputs, IndicesCoverTheirRangeAndStayInIt) {
  EXPECT_THAT(sample(DType::kI64, 3), AllOf(Each(AllOf(Ge(0), Le(2))), Contains(0), Contains(2)));
  EXPECT_THAT(sample(DType::kI32, 1), Each(0));
  EXPECT_THAT(sample(DType::kI8, 1000), AllOf(Each(Ge(0)), Contains(Gt(100))));
}

TEST(SampleInputs, MasksAreOnAndImagesVary) {
  EXPECT_THAT(sample(DType::kBool), Each(1));
  EXPECT_THAT(sample(DType::kI64), Each(1));
  EXPECT_THAT(sample(DType::kU8), AllOf(Contains(Lt(20)), Contains(Gt(235))));
}

}  // namespace
}  // namespace castiron
