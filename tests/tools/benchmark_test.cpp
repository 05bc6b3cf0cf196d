#include "tools/bench/benchmark.h"

#include <gtest/gtest.h>

namespace castiron {
namespace {

TEST(Statistics, InterpolatesPercentilesOfUnsortedSamples) {
  const Statistics statistics = statistics_of({10, 1, 3, 2});
  EXPECT_DOUBLE_EQ(statistics.min, 1);
  EXPECT_DOUBLE_EQ(statistics.median, 2.5);
  EXPECT_DOUBLE_EQ(statistics.mean, 4);
  EXPECT_NEAR(statistics.p90, 7.9, 1e-12);
  EXPECT_NEAR(statistics.p95, 8.95, 1e-12);
  EXPECT_NEAR(statistics.p99, 9.79, 1e-12);
  EXPECT_DOUBLE_EQ(statistics.max, 10);
}

TEST(Statistics, OneSampleIsEveryPercentile) {
  const Statistics statistics = statistics_of({4});
  EXPECT_DOUBLE_EQ(statistics.median, 4);
  EXPECT_DOUBLE_EQ(statistics.p99, 4);
}

}  // namespace
}  // namespace castiron
