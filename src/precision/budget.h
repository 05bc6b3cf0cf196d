#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

namespace castiron {

/// For each layer, the number of its Precision, or of the WeightFormat of its weights.
using Assignment = std::vector<int>;

/// Looks for the fewest layers to raise. Each trial is a build, so none is made twice.
class BudgetSearch {
 public:
  using KernelTimer = std::function<double(const Assignment&)>;

  /// Layers rise from `start` to `middle` if that is enough, and else as far as `exact`.
  BudgetSearch(Assignment start, Assignment middle, Assignment exact, KernelTimer trial);

  /// An assignment whose error is at most `budget`, and in which no one raised layer could go back. It is
  /// `exact` if even that fails.
  Assignment fit(double budget);

 private:
  struct Gap;

  double error_of(const Assignment& assignment);
  Assignment close(const Assignment& low, const Assignment& high, double budget);
  void weigh(Gap& gap, std::span<const int> group);

  Assignment start_, middle_, exact_;
  KernelTimer trial_;
  std::map<Assignment, double> errors_;
};

}  // namespace castiron
