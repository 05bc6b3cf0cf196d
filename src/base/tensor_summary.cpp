#include "base/tensor_summary.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "base/tensor_ops.h"
#include "base/text.h"

namespace castiron {
namespace {

std::string element_text(const Tensor& tensor, int64_t index) {
  const Tensor element = element_at(tensor, index);
  if (is_float(tensor.dtype())) return fmt::format("{:.6g}", to_doubles(element).front());
  const int64_t value = to_ints(element).front();
  return is_unsigned(tensor.dtype()) ? std::to_string(static_cast<uint64_t>(value)) : std::to_string(value);
}

std::string spread_text(const Tensor& tensor) {
  const std::vector<double> values = to_doubles(tensor);
  int64_t lowest = -1;
  int64_t highest = -1;
  int64_t nans = 0;
  double sum = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (std::isnan(values[i])) {
      ++nans;
      continue;
    }
    if (lowest < 0 || values[i] < values[lowest]) lowest = i;
    if (highest < 0 || values[i] > values[highest]) highest = i;
    sum += values[i];
  }
  if (nans == tensor.size()) return "all NaN";
  return fmt::format("min {}, mean {:.6g}, max {} at {}{}", element_text(tensor, lowest),
                     sum / static_cast<double>(tensor.size() - nans), element_text(tensor, highest), highest,
                     nans > 0 ? fmt::format(", {} NaN", nans) : "");
}

}  // namespace

std::string tensor_summary(const std::string& name, const Tensor& tensor) {
  constexpr int64_t kMostShown = 8;
  std::string text = fmt::format("{}: {} {}", name, name_of(tensor.dtype()), shape_text(tensor.shape()));
  if (tensor.size() > kMostShown) text += ", " + spread_text(tensor);
  std::vector<std::string> shown;
  for (int64_t i = 0; i < std::min(tensor.size(), kMostShown); ++i) shown.push_back(element_text(tensor, i));
  if (tensor.size() > kMostShown) shown.emplace_back("...");
  return text + "\n  [" + join(shown, ", ") + "]\n";
}

}  // namespace castiron
