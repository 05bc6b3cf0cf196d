#include "compiler/api/option_words.h"

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "fusion/region.h"

namespace castiron {

Precision parse_precision(std::string_view word) {
  for (const Precision each :
       {Precision::kFp32, Precision::kTf32, Precision::kFp16, Precision::kBf16, Precision::kInt8}) {
    if (name_of(each) == word) return each;
  }
  fail_invalid("'{}' is not one of bf16, fp16, fp32, int8, tf32", word);
}

Calibration::Method parse_calibration_method(std::string_view word) {
  // In the order of the enumerators.
  constexpr std::array<std::string_view, 4> kNames = {"mse", "minmax", "entropy", "percentile"};
  const auto* found = std::ranges::find(kNames, word);
  if (found == kNames.end()) fail_invalid("'{}' is not one of {}", word, join(kNames, ", ", std::identity()));
  return static_cast<Calibration::Method>(found - kNames.begin());
}

}  // namespace castiron
