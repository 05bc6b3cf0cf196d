#pragma once

#include <string>
#include <vector>

#include "precision/feeds.h"

namespace castiron {

/// The error of the output that has the largest. It is infinite if only the reference is finite.
struct Measurement {
  double error = 0;
  std::string output;
};

/// The error of one tensor, as AccuracyMeter measures it. Another shape is wholly wrong.
double relative_error(const Tensor& got, const Tensor& expected);

/// Compares plans with a reference plan on the samples. A float output's error is the L2 norm of its
/// difference over the norm of the reference, across all samples; another's is the share of elements that
/// differ.
class AccuracyMeter {
 public:
  /// Keeps the first samples and their results, up to a bounded size.
  AccuracyMeter(const Engine& reference, const CompileOptions& options, const FeedOptions& how);

  Measurement measure(const Engine& engine) const;

 private:
  struct Case {
    Feed feed;
    Tensors expected;
  };

  std::vector<Case> cases_;
};

}  // namespace castiron
