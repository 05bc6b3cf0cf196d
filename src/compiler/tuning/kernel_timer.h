#pragma once

#include <optional>
#include <vector>

#include "compiler/assembly/assemble.h"
#include "runtime/cuda/device.h"

namespace castiron {

/// Where kernels are timed.
struct Testbed {
  std::optional<cuda::DeviceInfo> gpu;  ///< None for the CPU.
  int threads = 1;
};

/// Runs kernels for one region on made-up data, at the shapes that the plan is tuned for.
class KernelTimer {
 public:
  struct Result {
    double milliseconds = 0;
    /// A sample of what the kernel wrote.
    std::vector<float> sample;
  };

  KernelTimer(const Region& region, const Testbed& testbed);

  Result run(const Kernel& kernel);

 private:
  struct Data {
    Tensor host;
    std::optional<cuda::Buffer> device;
  };

  Plan make_plan(const Kernel& kernel) const;
  double time(Context& context) const;
  void for_each_window(const std::function<void(Data&, std::span<std::byte>)>& visit);
  /// Makes sure that an element which a kernel fails to write differs from what the last one wrote.
  void poison();
  std::vector<float> sample();

  const Testbed& testbed_;
  cuda::DeviceScope scope_;
  Schedule schedule_;
  VariantSpec spec_;
  std::vector<Data> data_;
};

}  // namespace castiron
