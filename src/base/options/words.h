// The values of options, as text.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "castiron/compiler.h"

namespace castiron {

/// An option is written wrongly, as opposed to a model or data that are wrong.
class UsageError : public Error {
 public:
  explicit UsageError(const std::string& message) : Error(Kind::kInvalid, message) {}
};

/// "fp32", "tf32", ...
std::string_view name_of(Precision precision);
Precision parse_precision(std::string_view word);

constexpr bool is_8_bit(Precision precision) {
  return precision == Precision::kInt8 || precision == Precision::kFp8;
}

/// "float", "int8", "fp8" or "int4".
std::string_view name_of(WeightFormat format);
WeightFormat parse_weight_format(std::string_view word);

/// "disable", "enable" or "force".
std::string_view name_of(Sparsity sparsity);
Sparsity parse_sparsity(std::string_view word);

/// A type, a layout or both, as in "uint8:hwc". The name is left empty.
IoFormat parse_io_format(std::string_view word);
std::string to_string(const IoFormat& format);

/// The place of `word` among `choices`, whatever its case.
size_t parse_choice(std::string_view word, std::span<const std::string_view> choices);

/// "true" or "false".
bool parse_switch(std::string_view word);

/// A whole number from 0 to `most`.
uint64_t parse_count(std::string_view word, uint64_t most);
uint64_t parse_seed(std::string_view word);

/// A finite number, or a quotient such as 1/255.
double parse_number(std::string_view word);

/// Such numbers, joined by commas.
std::vector<double> parse_numbers(std::string_view text);

/// A count of bytes, perhaps with a unit such as MB or MiB.
int64_t parse_size(std::string_view word);

/// "1x3x224x224", or "scalar".
std::vector<int64_t> parse_shape(std::string_view text);

/// Splits NAME=VALUE at the last `=`, since a model's names may hold any character. `form` is for the error.
std::pair<std::string, std::string> split_binding(std::string_view text, std::string_view form);

}  // namespace castiron
