#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "plan/summary.h"
#include "tools/bench/benchmark.h"
#include "tools/bench/peaks.h"

namespace castiron {

/// One kernel, copy or custom operator. Times and counts are sums over its calls in one inference.
struct KernelProfile {
  StepSummary step;
  std::vector<int> producers;  ///< The earlier kernels whose results it reads.
  int64_t live_bytes = 0;      ///< The working memory that is in use while it runs.
  double calls = 0;
  double operations = 0, bytes = 0;
  Statistics ms;
  /// The time of its operations at the peak rate, and that of its bytes.
  double arithmetic_ms = 0, memory_ms = 0;

  double roofline_ms() const { return std::max(arithmetic_ms, memory_ms); }
  std::string_view bound() const { return arithmetic_ms > memory_ms ? "compute" : "memory"; }
};

struct Profile {
  VariantSummary variant;
  std::vector<KernelProfile> kernels;
  /// The rest is set only by timing.
  size_t runs = 0;
  std::map<std::string, Peaks> peaks;  ///< For "cpu" and "cuda".
  double whole_ms = 0;                 ///< One inference with nothing between its kernels.
  double overhead_ms = 0;              ///< What was taken off each GPU call for the events around it.

  template <class Term>
  double sum(Term term) const {
    double total = 0;
    for (const KernelProfile& kernel : kernels) total += std::invoke(term, kernel);
    return total;
  }
  double roofline_ms() const { return sum(&KernelProfile::roofline_ms); }
  double arithmetic_ms() const { return sum(&KernelProfile::arithmetic_ms); }
  double operations() const { return sum(&KernelProfile::operations); }
  double bytes() const { return sum(&KernelProfile::bytes); }
};

/// The kernels of the plan's first variant, at the shapes that it was tuned for. It needs no device.
Profile list_kernels(const Plan& plan);

/// Times each kernel within whole inferences, for `seconds`. `whole_ms` is what benchmark() measured.
Profile profile(const Plan& plan, const EngineOptions& options, const NamedTensors& inputs, double seconds,
                double whole_ms);

}  // namespace castiron
