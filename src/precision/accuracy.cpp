#include "precision/accuracy.h"

#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "base/tensor_ops.h"
#include "base/text.h"

namespace castiron {
namespace {

struct Sums {
  double difference = 0;
  double size = 0;
  bool is_float = true;

  // Results of another shape are wholly wrong.
  void add(const Tensor& got, const Tensor& expected, double weight) {
    is_float = castiron::is_float(expected.dtype());
    const bool is_comparable = got.shape() == expected.shape();
    const std::vector<double> values = to_doubles(got);
    const std::vector<double> wanted = to_doubles(expected);
    for (size_t i = 0; i < wanted.size(); ++i) {
      const double value = is_comparable ? values[i] : 0;
      if (!is_float) {
        difference += !is_comparable || value != wanted[i] ? weight : 0;
        size += weight;
      } else if (std::isfinite(wanted[i])) {
        difference += std::isfinite(value) ? weight * (value - wanted[i]) * (value - wanted[i]) : HUGE_VAL;
        size += weight * wanted[i] * wanted[i];
      } else if (is_comparable && value != wanted[i] && (!std::isnan(value) || !std::isnan(wanted[i]))) {
        difference = HUGE_VAL;
      }
    }
    for (size_t i = wanted.size(); i < values.size(); ++i)
      difference += weight * (is_float ? values[i] * values[i] : 1);
  }

  double error() const {
    if (std::isnan(difference)) return HUGE_VAL;
    const double share = difference == 0 ? 0 : difference / size;
    return is_float ? std::sqrt(share) : share;
  }
};

void refuse_nan(const std::string& name, const Tensor& output) {
  if (std::ranges::any_of(to_doubles(output), [](double value) { return std::isnan(value); })) {
    fail_invalid(
        "output '{}' is NaN even in FP32, so no error can be measured; give samples that suit the model",
        name);
  }
}

}  // namespace

double relative_error(const Tensor& got, const Tensor& expected) {
  if (got.shape() != expected.shape()) return HUGE_VAL;
  Sums sums;
  sums.add(got, expected, 1);
  return sums.error();
}

AccuracyMeter::AccuracyMeter(const Engine& reference, const CompileOptions& options, const FeedOptions& how) {
  constexpr int64_t kMostBytes = int64_t{256} << 20U;
  Context context(reference);
  int64_t bytes = 0;
  for_each_feed(options, how.offered, how, [&](const Feed& feed) {
    context.reset_state();
    Case& kept = cases_.emplace_back(Case{feed, context.run(feed.inputs)});
    for (auto& [name, input] : kept.feed.inputs) {
      input = strided_copy(input, input.shape(), dense_strides(input.shape()));
      bytes += static_cast<int64_t>(input.byte_size());
    }
    for (const auto& [name, output] : kept.expected) {
      refuse_nan(name, output);
      bytes += static_cast<int64_t>(output.byte_size());
    }
    return bytes < kMostBytes;
  });
  if (bytes >= kMostBytes && options.on_note) {
    options.on_note(
        fmt::format("warning: the error is measured on the first {} of samples and results, which end in {}",
                    bytes_text(bytes), cases_.back().feed.origin));
  }
}

Measurement AccuracyMeter::measure(const Engine& engine) const {
  Context context(engine);
  std::map<std::string, Sums> sums;
  for (const Case& each : cases_) {
    Tensors outputs;
    try {
      context.reset_state();
      outputs = context.run(each.feed.inputs);
    } catch (const Error& error) {
      // FP32 took these inputs, so rounding has led to a bad index or size.
      if (error.kind() != Error::Kind::kInvalid) throw;
      return {HUGE_VAL, engine.outputs().at(0).name};
    }
    for (const auto& [name, expected] : each.expected)
      sums[name].add(outputs.at(name), expected, each.feed.weight);
  }
  Measurement worst;
  for (const auto& [name, each] : sums) {
    if (each.error() >= worst.error) worst = {each.error(), name};
  }
  return worst;
}

}  // namespace castiron
