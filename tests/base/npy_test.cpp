#include "base/npy.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstring>

#include "base/tensor_ops.h"

namespace castiron {
namespace {

using Ints = std::vector<int64_t>;

// The bytes 0 to 5 as three rows of two. `taken` counts the bytes that were asked for.
NpyReader reader_of(std::string_view fortran_order, size_t& taken) {
  const std::string header =
      fmt::format("{{'descr': '|u1', 'fortran_order': {}, 'shape': (3, 2)}}", fortran_order);
  const std::string content = "\x93NUMPY" + std::string{1, 0, static_cast<char>(header.size()), 0} + header +
                              std::string{0, 1, 2, 3, 4, 5};
  const auto source = [content, &taken](std::span<std::byte> into) {
    std::memcpy(into.data(), content.data() + taken, into.size());
    taken += into.size();
  };
  return {source, std::ssize(content), "test.npy"};
}

TEST(NpyReader, ReadsOnlyTheRowsThatAreAskedFor) {
  size_t taken = 0;
  NpyReader reader = reader_of("False", taken);
  const size_t header = taken;
  EXPECT_EQ(to_ints(reader.next_rows(2)), (Ints{0, 1, 2, 3}));
  EXPECT_EQ(taken, header + 4);
  EXPECT_EQ(to_ints(reader.next_rows(1)), (Ints{4, 5}));
}

TEST(NpyReader, GivesTheRowsOfAColumnMajorArray) {
  size_t taken = 0;
  NpyReader reader = reader_of("True", taken);
  EXPECT_EQ(to_ints(reader.next_rows(1)), (Ints{0, 3}));
  EXPECT_EQ(to_ints(reader.next_rows(2)), (Ints{1, 4, 2, 5}));
}

}  // namespace
}  // namespace castiron
