#include "support/data.h"

#include <cmath>
#include <random>

#include "base/text.h"

namespace castiron::test {

Tensor random_tensor(DType dtype, std::vector<int64_t> shape, unsigned seed, double scale) {
  std::mt19937 engine(seed);
  std::normal_distribution<double> normal(0, scale);
  std::uniform_real_distribution<double> uniform(0, dtype == DType::kBool ? 2 : scale);
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = is_float(dtype) ? normal(engine) : std::floor(uniform(engine));
  return tensor_of_doubles(values, std::move(shape), dtype);
}

Val random_weights(Builder& builder, std::vector<int64_t> shape, double scale) {
  return builder.constant(
      random_tensor(DType::kF32, std::move(shape), 1000 + builder.graph().nodes.size(), scale));
}

Dim new_symbol(Builder& builder, std::string name, int64_t min, int64_t max, int64_t opt) {
  return builder.symbols().add({.name = std::move(name), .min = min, .max = max, .opt = opt});
}

testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure()
           << name_of(actual.dtype()) << " " << shape_text(actual.shape()) << " is not "
           << name_of(expected.dtype()) << " " << shape_text(expected.shape());
  }
  if (identical(actual, expected)) return testing::AssertionSuccess();
  const std::vector<double> got = to_doubles(actual);
  const std::vector<double> want = to_doubles(expected);
  double squares = 0;
  for (const double value : want) squares += std::isfinite(value) ? value * value : 0;
  const double typical = std::sqrt(squares / static_cast<double>(want.size()));
  const auto matches = [&](size_t i) {
    if (!is_float(expected.dtype()))
      return identical(element_at(actual, static_cast<int64_t>(i)),
                       element_at(expected, static_cast<int64_t>(i)));
    if (!std::isfinite(want[i])) return got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]));
    return std::abs(got[i] - want[i]) <= tolerance * (std::abs(want[i]) + typical);
  };
  std::vector<size_t> wrong;
  for (size_t i = 0; i < want.size(); ++i) {
    if (!matches(i)) wrong.push_back(i);
  }
  if (wrong.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << wrong.size() << " of " << shape_text(expected.shape())
                                     << " elements differ; element " << wrong[0] << " is " << got[wrong[0]]
                                     << ", not " << want[wrong[0]];
}

testing::AssertionResult is_refused(const std::function<void()>& action,
                                    const std::vector<std::string>& parts) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.kind() == Error::Kind::kInternal)
      return testing::AssertionFailure() << "internal error: " << message;
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos)
        return testing::AssertionFailure() << "\"" << message << "\" lacks \"" << part << "\"";
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace castiron::test
