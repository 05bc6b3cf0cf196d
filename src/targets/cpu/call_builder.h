#pragma once

#include <cpu_kernels_generated.h>

#include <unordered_map>

#include "runtime/cpu/sizes.h"
#include "targets/target.h"

namespace castiron::cpu {

/// A call of a precompiled kernel; see runtime/cpu/kernel.h.
struct KernelCall final : KernelCode {
  std::vector<std::byte> description;
  size_t buffer_count = 0;
  /// Evaluated for each shape. They hold no loop variable.
  std::vector<Dim> parameters;
  /// The library that it needs, if any.
  std::string library;

  std::vector<fb::ActionUnion> steps(const Dim& condition, StepWriter& writer) const override;
};

/// Of a kernel of this target.
inline KernelCall& call_of(const castiron::Kernel& kernel) { return dynamic_cast<KernelCall&>(*kernel.code); }

/// Collects the buffers and parameters of a region's kernel. The kernel's leading ones must be added first.
class CallBuilder {
 public:
  explicit CallBuilder(const Region& region) : region_(region) {}

  const Region& region() const { return region_; }

  int add_buffer(castiron::Kernel::Buffer buffer);
  void add_parameters(std::span<const Dim> dims);
  template <template <class> class Sizes>
  void add_sizes(const Sizes<Dim>& sizes) {
    static_assert(sizeof(sizes) == kParameterCount<Sizes> * sizeof(Dim));
    add_parameters({reinterpret_cast<const Dim*>(&sizes), kParameterCount<Sizes>});
  }

  /// The leading parameters of a convolution, and its first buffer.
  void add_image(const ConvRegion& work);

  /// The number of the buffer or parameter, which is added if it is new.
  int buffer(int operand);
  int parameter(const Dim& dim);

  template <class Work>
  castiron::Kernel finish(Work work) {
    format::DescriptionT description;
    description.work.Set(std::move(work));
    return finish_description(description);
  }

 private:
  castiron::Kernel finish_description(const format::DescriptionT& description);

  const Region& region_;
  std::vector<castiron::Kernel::Buffer> buffers_;
  std::vector<Dim> parameters_;
  std::unordered_map<int, int> buffer_of_operand_;
  std::unordered_map<uint64_t, int> parameter_of_hash_;
};

std::unique_ptr<format::Window> window_of(const ConvRegion& work, int axis);

/// Of a view of rank 4.
Strided<Dim> strided(const View& view);

}  // namespace castiron::cpu
