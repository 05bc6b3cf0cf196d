#pragma once

#include <functional>
#include <map>
#include <vector>

#include "castiron/compiler.h"

namespace castiron {

/// A precision for each layer.
using Assignment = std::vector<Precision>;

/// Looks for the fewest layers to raise. Each trial is a build, so none is made twice.
class BudgetSearch {
 public:
  using KernelTimer = std::function<double(const Assignment&)>;

  /// INT8 layers rise to `first_step` if that is enough, and all layers as far as FP32.
  BudgetSearch(Assignment start, Precision first_step, KernelTimer trial);

  /// An assignment whose error is at most `budget`, and in which no one raised layer could go back. It is all
  /// FP32 if even that fails.
  Assignment fit(double budget);

 private:
  struct Gap;

  double error_of(const Assignment& assignment);
  Assignment close(const Assignment& low, const Assignment& high, double budget);
  void weigh(Gap& gap, std::span<const int> group);

  Assignment start_;
  Precision first_step_;
  KernelTimer trial_;
  std::map<Assignment, double> errors_;
};

}  // namespace castiron
