#include <gtest/gtest.h>

#include "ir/math.h"
#include "tools/inspection/model_summary.h"

namespace castiron {
namespace {

// A chain of GEMMs that compute in these types. The weights are stored in FP16 and cast.
Graph layers_of(std::initializer_list<DType> types) {
  Builder builder;
  Val x = builder.input("x", {DType::kF32, {4, 4}});
  for (const DType type : types)
    x = matmul(cast(x, type), cast(builder.constant(Tensor(DType::kF16, {4, 4})), type));
  builder.add_output("y", x);
  return builder.finish();
}

TEST(StatedPrecision, OneLayerOf16BitsIsEnough) {
  EXPECT_EQ(stated_precision(layers_of({DType::kF32, DType::kF16, DType::kF32})), Precision::kFp16);
  EXPECT_EQ(stated_precision(layers_of({DType::kF32, DType::kF32, DType::kBF16})), Precision::kBf16);
}

TEST(StatedPrecision, WeightsThatAreOnlyStoredIn16BitsDoNotCount) {
  EXPECT_EQ(stated_precision(layers_of({DType::kF32, DType::kF32})), std::nullopt);
}

TEST(StatedPrecision, Neither16BitTypeHoldsTheOther) {
  EXPECT_EQ(stated_precision(layers_of({DType::kF16, DType::kBF16})), std::nullopt);
}

}  // namespace
}  // namespace castiron
