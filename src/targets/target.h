// What the compiler needs from a device.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "fusion/region.h"

namespace castiron {

namespace cuda {
struct Launches;
}

/// A call of a precompiled CPU kernel; see runtime/cpu/kernel.h.
struct CpuCall {
  std::vector<std::byte> description;
  /// Evaluated for each shape. They hold no loop variable.
  std::vector<Dim> parameters;
  /// The library that it needs, if any.
  std::string library;
};

/// The code for one region.
struct Kernel {
  /// Memory that lives for this kernel alone.
  struct Scratch {
    Dim bytes;
  };
  /// The number of a region's operand, or a constant of the kernel's own, such as packed weights. Only the
  /// constants that are listed go into the plan.
  using Buffer = std::variant<int, Tensor, Scratch>;

  std::vector<Buffer> buffers;
  std::variant<CpuCall, std::shared_ptr<cuda::Launches>> code;
};

/// One way to run a region. The name is unique among the region's tactics, and keys the timing cache.
struct Tactic {
  std::string name;
  /// May refer to the region, and may be called from any thread.
  std::function<Kernel()> build;
  /// The library that it calls, if any. It then competes only if the user asks for that library.
  std::string library;
};

class Target {
 public:
  Target() = default;
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  virtual ~Target() = default;

  /// Everything that timings depend on, such as the processor's name and the thread count.
  virtual std::string identity() const = 0;

  /// Whether it takes this node as a region. It is asked about float32 attention, about 2-D convolutions with
  /// constant weights, and, in kInt8, about GEMMs with one constant int8 matrix; what it leaves becomes
  /// float32 GEMMs and loops. It must take all other regions.
  virtual bool claims(const Graph& graph, const Node& node, Precision precision) const = 0;

  /// A convolution whose channels are no multiple of this is rewritten to one whose are.
  virtual int64_t channel_run(Precision /*precision*/) const { return 1; }

  /// At least one, each right for every shape in range, the cost model's choice first and its worst last.
  virtual std::vector<Tactic> tactics(const Region& region) const = 0;

  /// Turns the kernels' source into machine code, calling `advance` with the count done and the total.
  virtual void compile(std::span<Kernel* const> /*kernels*/,
                       const std::function<void(size_t, size_t)>& /*advance*/) const {}
};

}  // namespace castiron
