#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

namespace castiron {

/// For non-negative `a` and positive `b`.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// Rounds towards minus infinity. Dividing by zero gives zero, as it does for the size of an empty tensor.
constexpr int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(0 - static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// Has the sign of `b`; zero if `b` is.
constexpr int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

/// The size of a container, as the type that axes and operands are counted in.
template <class Container>
constexpr int count_of(const Container& items) {
  return static_cast<int>(std::size(items));
}

template <class Container, class T>
bool contains(const Container& items, const T& item) {
  return std::find(std::begin(items), std::end(items), item) != std::end(items);
}

}  // namespace castiron
