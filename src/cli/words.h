// The pieces of a command line that both parsers read.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace castiron::cli {

/// The command line is wrong, rather than the model or the data.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

std::vector<std::string_view> split(std::string_view text, char separator);

/// "1x3x224x224", or "scalar".
std::vector<int64_t> parse_shape(std::string_view text);

/// A whole number from 0 to 2^64 - 1.
uint64_t parse_seed(std::string_view word);

/// A finite number, or a quotient such as 1/255.
double parse_number(std::string_view word);

}  // namespace castiron::cli
