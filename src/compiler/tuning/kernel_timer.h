#pragma once

#include <functional>
#include <vector>

#include "compiler/assembly/assemble.h"
#include "targets/target.h"

namespace castiron {

/// Runs kernels for one region on made-up data, at the shapes that the plan is tuned for.
class KernelTimer {
 public:
  struct Result {
    double milliseconds = 0;
    /// A sample of what the kernel wrote.
    std::vector<float> sample;
  };

  /// The target must have a tuning device.
  KernelTimer(const Region& region, const Target& target);

  Result run(const Kernel& kernel) const;

 private:
  Plan make_plan(const Kernel& kernel) const;
  /// Visits some parts of the outputs, each with a host tensor of its type and size.
  void for_each_window(const std::function<void(std::byte* start, Tensor& window)>& visit) const;

  const TuningDevice& device_;
  Schedule schedule_;
  VariantSpec spec_;
  /// An output that tactics fill in different ways, and so cannot be compared.
  int uncompared_ = -1;
  /// For each buffer of the schedule that is not constant, its memory on the device.
  std::vector<std::shared_ptr<std::byte>> memory_;
};

}  // namespace castiron
