// All that the compiler knows of a device. It reaches one through nothing else.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "castiron/runtime.h"
#include "fusion/schedule.h"

namespace castiron {

// Defined in plan/plan_data.h, which is slow to compile and which few of a target's files need.
namespace fb {
enum class Place : uint8_t;
struct ActionUnion;
struct VariantT;
}  // namespace fb

/// Gives the numbers by which a plan's steps refer to things.
class StepWriter {
 public:
  /// For one of the Kernel's buffers.
  virtual int buffer(int number) = 0;
  /// The register that holds a formula without loop variables.
  virtual int formula(const Dim& dim) = 0;
  virtual int section(const Tensor& content) = 0;
  /// See Step::goes_backwards.
  virtual bool goes_backwards() const = 0;

  std::vector<int> formulas(std::span<const Dim> dims) {
    std::vector<int> registers;
    for (const Dim& dim : dims) registers.push_back(formula(dim));
    return registers;
  }

 protected:
  ~StepWriter() = default;
};

/// A kernel's code, in a form that only its target understands.
class KernelCode {
 public:
  virtual ~KernelCode() = default;

  /// The steps that run it at the shapes for which `condition` is 1. That is the constant 1 unless the target
  /// can_skip_kernels().
  virtual std::vector<fb::ActionUnion> steps(const Dim& condition, StepWriter& writer) const = 0;
};

/// The code for one region.
struct Kernel {
  /// Memory that lives for this kernel alone.
  struct Scratch {
    Dim bytes;
  };
  /// The number of a region's operand, or a constant of the kernel's own, such as packed weights. Only the
  /// constants that are listed go into the plan. A target gives no Weight: that is what a constant becomes
  /// once its recipe has been found.
  using Buffer = std::variant<int, Tensor, Scratch, Weight>;

  std::vector<Buffer> buffers;
  std::shared_ptr<KernelCode> code;
  /// Set if it computes more exactly than the region's precision asks.
  std::optional<Precision> precision;
};

/// One way to run a region. The name is unique among the region's tactics, and keys the timing cache.
struct Tactic {
  std::string name;
  /// May refer to the region, and may be called from any thread.
  std::function<Kernel()> build;
  /// The library that it calls, if any. It then competes only if the user asks for that library.
  std::string library;
  /// The tactics of a region that agree in this share one copy of the packed weights.
  std::string weight_layout;
};

/// A tactic for a region that streams, with the most rows that it takes.
struct StreamingTactic {
  int64_t most_rows = 0;
  Tactic tactic;
};

/// A device in this machine, on which kernels can be timed and plans tried.
class TuningDevice {
 public:
  virtual ~TuningDevice() = default;

  /// Loads a plan on it.
  virtual EngineOptions engine_options() const = 0;

  /// The kind of memory that allocate() gives.
  virtual Memory memory() const = 0;
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) const = 0;
  /// Within that memory, or between it and the host's. It is complete when it returns.
  virtual void copy(void* target, const void* source, size_t bytes) const = 0;

  /// How often in a row a kernel should run, so that its time is what it takes within a network.
  virtual int repeats() const = 0;
  /// How many candidates are worth compiling at once.
  virtual size_t compile_batch() const = 0;
  /// The milliseconds of one run, with the inputs and outputs that the context has. Each measurement is the
  /// mean of `runs`.
  virtual double time(Context& context, int runs) const = 0;
};

class Target {
 public:
  Target() = default;
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  virtual ~Target() = default;

  /// Where its kernels' buffers lie.
  virtual fb::Place place() const = 0;
  /// The name of its code in a plan: "sm_90", "x86_64", ...
  virtual std::string architecture() const = 0;
  /// The oldest driver that loads that code; see Variant::least_cuda in plan.fbs.
  virtual int least_cuda() const { return 0; }
  /// For messages: "the GPU (sm_90)", "the CPU".
  virtual std::string description() const = 0;
  /// Everything that timings depend on, such as the processor's name and the thread count.
  virtual std::string identity() const = 0;
  /// Null if the device is not in this machine.
  virtual const TuningDevice* tuning_device() const = 0;

  /// The precision in which it runs a GEMM for which the user allows `wanted`.
  virtual Precision precision_for(Precision wanted) const = 0;
  /// The type in which its GEMMs of that precision read float activations.
  virtual DType activation_dtype(Precision precision) const = 0;

  /// Whether it takes this node as a region. It is asked about float32 attention, about 2-D and 3-D
  /// convolutions with constant weights, and, in 8 bits, about GEMMs with one constant matrix; what it
  /// leaves becomes float32 GEMMs and loops. It must take all other regions.
  virtual bool claims(const Graph& graph, const Node& node, Precision precision) const = 0;
  /// A convolution whose channels are no multiple of this is rewritten to one whose are.
  virtual int64_t channel_run(Precision /*precision*/) const { return 1; }

  /// See Site::most_recurrent_units.
  virtual int64_t most_recurrent_units(Precision /*precision*/) const { return 0; }
  /// Whether its kernels overlap if their steps have one Step::group.
  virtual bool runs_side_by_side() const { return false; }
  /// Whether tactics() may be asked about the regions of fusion/spans/offers.h. It may have none for one.
  virtual bool takes_offers() const { return false; }

  /// How fusion should treat a node of floats for which the user allows `wanted`.
  Site site_for(Precision wanted) const {
    const Precision precision = precision_for(wanted);
    return {0, precision, activation_dtype(precision), most_recurrent_units(precision)};
  }

  /// At least one, each right for every shape in range, the cost model's choice first and its worst last.
  virtual std::vector<Tactic> tactics(const Region& region) const = 0;
  /// The kernels that run a GEMM or an attention of few rows at the rate of memory, by ascending rows up to
  /// kMostStreamedRows; or none. They read the weights in a Tactic::weight_layout, or, if that is empty, in
  /// one of their own. Only a target that can_skip_kernels() has any.
  virtual std::vector<StreamingTactic> streaming_tactics(const Region& /*region*/,
                                                         const std::string& /*weight_layout*/) const {
    return {};
  }
  /// Why none of the tactics() comes near the device's speed, if so.
  virtual std::optional<std::string> why_slow(const Region& /*region*/) const { return std::nullopt; }
  /// Whether a kernel that is switched off costs nothing, so that a region may have one for each size.
  virtual bool can_skip_kernels() const { return false; }
  /// Turns the kernels' source into machine code. It calls `advance` on this thread, with the count done and
  /// the total.
  virtual void compile(std::span<Kernel* const> /*kernels*/,
                       const std::function<void(size_t, size_t)>& /*advance*/) const {}
};

using Targets = std::vector<std::unique_ptr<Target>>;

}  // namespace castiron
