#include "precision/weights.h"

#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "support/data.h"

namespace castiron::test {
namespace {

TEST(QuantizeWeights, RoundingErrorsCancelWithinAFilter) {
  // Rounded one by one, the five small weights would all vanish.
  Tensor weights(DType::kF32, {6, 1});
  std::ranges::copy(std::array{127.0F, 0.45F, 0.35F, 0.44F, 0.3F, 0.4F}, weights.values<float>().begin());
  const QuantizedWeights result = quantize_weights(weights, false).value();
  EXPECT_THAT(result.scales, testing::ElementsAre(1));
  EXPECT_THAT(result.steps.values<int8_t>(), testing::ElementsAre(127, 1, 0, 1, 0, 0));
}

TEST(QuantizeWeights, EveryWeightAndEveryFiltersSumStaysWithinAStep) {
  constexpr size_t kDepth = 16 * 3 * 3;
  const Tensor weights = random_tensor(DType::kF32, {8, 16, 3, 3}, 1);
  const QuantizedWeights result = quantize_weights(weights, true).value();
  for (size_t filter = 0; filter < 8; ++filter) {
    double total = 0;
    for (size_t i = filter * kDepth; i < (filter + 1) * kDepth; ++i) {
      const double error =
          result.steps.values<int8_t>()[i] - weights.values<float>()[i] / result.scales[filter];
      EXPECT_LT(std::abs(error), 1);
      total += error;
    }
    EXPECT_LT(std::abs(total), 0.501);
  }
}

}  // namespace
}  // namespace castiron::test
