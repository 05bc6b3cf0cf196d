#include "base/dim.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "base/numeric.h"

namespace castiron {
namespace {

Dim symbol(int id, int64_t min = 0, int64_t max = kUnbounded) {
  return Dim(Symbol{.id = id, .name = std::string(1, static_cast<char>('a' + id)), .min = min, .max = max});
}

Dim index(int id, const Dim& extent) {
  return Dim(
      Symbol{.id = id, .name = "i", .min = 0, .max = extent.range().max - 1, .opt = 0, .extent = extent});
}

TEST(Dim, PolynomialsAreCanonical) {
  const Dim a = symbol(0);
  const Dim b = symbol(1);
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(a + 3 - a, Dim(3));
  EXPECT_EQ((a * b * 2 + 1).to_string(), "2*a*b + 1");
}

TEST(Dim, DividesExactly) {
  const Dim a = symbol(0);
  const Dim b = symbol(1);
  EXPECT_EQ(floor_div(a * b * 768, a * b * 64), Dim(12));
  EXPECT_EQ(floor_div(a * (b + 1) * (b + 1), b + 1), a * (b + 1));
  EXPECT_EQ(floor_div(floor_div(a + 1, 2) + 1, 2), floor_div(a + 3, 4));
}

TEST(Dim, SplitsIndicesAlongSymbolicExtents) {
  const Dim width = symbol(0);
  const Dim row = index(1, symbol(3));
  const Dim column = index(2, width);
  EXPECT_EQ(floor_div(row * width + column, width), row);
  EXPECT_EQ(floor_mod(row * width + column, width), column);
  const Dim lane = index(4, 8);
  EXPECT_EQ(floor_mod(row * 8 + lane, 64) - floor_mod(row * 8, 64), lane);
}

TEST(Dim, BroadcastDoesNotAssumeThatSymbolsDiffer) {
  const Dim a = symbol(0);
  const Dim b = symbol(1);
  const Dim both = broadcast_extent(a, b);
  EXPECT_EQ(broadcast_extent(both, a), both);
  EXPECT_EQ(both.evaluate([](const Symbol& s) { return s.id == 0 ? 1 : 0; }), 0);
  EXPECT_EQ(broadcast_extent(a, min(a, 512)), a);
}

TEST(Dim, MarkersForTheEndDoNotOverflow) {
  const Dim a = symbol(0);
  EXPECT_EQ(min(a, INT64_MAX), a);
  EXPECT_EQ(max(a, INT64_MIN), a);
}

// Builds random formulas and their values side by side.
TEST(Dim, SimplificationKeepsValuesAndBounds) {
  std::mt19937 random(1);
  const auto pick = [&](int64_t count) { return static_cast<int64_t>(random() % count); };
  for (int round = 0; round < 4000; ++round) {
    std::array<int64_t, 5> values{1 + pick(6), pick(9) - 4, pick(5), 0, pick(8)};
    values[3] = pick(values[0]);
    const Dim extent = symbol(0, 0, 6);
    std::vector<std::pair<Dim, int64_t>> pool{{extent, values[0]},
                                              {symbol(1, -4, 4), values[1]},
                                              {symbol(2, 0, 4), values[2]},
                                              {index(3, extent), values[3]},
                                              {index(4, 8), values[4]}};
    for (const int64_t number : {2, 4, 8, -3, 1}) pool.emplace_back(number, number);
    for (int step = 0; step < 10; ++step) {
      const auto [a, x] = pool[pool.size() - 1 - pick(pick(2) == 0 ? 3 : std::ssize(pool))];
      const auto [b, y] = pool[pick(std::ssize(pool))];
      const std::array<std::pair<Dim, int64_t>, 8> results{{{a + b, x + y},
                                                            {a - b, x - y},
                                                            {a * b, x * y},
                                                            {a + b * 2, x + y * 2},
                                                            {min(a, b), std::min(x, y)},
                                                            {max(a, b), std::max(x, y)},
                                                            {floor_div(a, b), floor_div(x, y)},
                                                            {floor_mod(a, b), floor_mod(x, y)}}};
      const auto& [dim, value] = results.at(pick(y == 0 ? 6 : 8));
      if (std::abs(value) > 1000 || dim.terms().size() > 8) continue;
      ASSERT_EQ(dim.evaluate([&](const Symbol& s) { return values.at(s.id); }), value)
          << dim.to_string() << " from " << a.to_string() << " and " << b.to_string();
      ASSERT_LE(dim.range().min, value) << dim.to_string();
      ASSERT_GE(dim.range().max, value) << dim.to_string();
      pool.emplace_back(dim, value);
    }
  }
}

}  // namespace
}  // namespace castiron
