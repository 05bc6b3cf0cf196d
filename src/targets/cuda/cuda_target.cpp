#include "targets/cuda/cuda_target.h"

#include <array>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/numeric.h"
#include "base/parallel.h"
#include "base/text.h"
#include "runtime/cuda/module.h"
#include "targets/cuda/codegen/nvrtc.h"
#include "targets/cuda/codegen/stall_counts.h"
#include "targets/cuda/families.h"
#include "targets/cuda/gemm/gemm.h"
#include "targets/cuda/launch.h"

namespace castiron::cuda {
namespace {

class CudaTarget final : public Target {
 public:
  explicit CudaTarget(TargetOptions options) : options_(std::move(options)) {}

  std::string identity() const override {
    return fmt::format("sm_{} {} {} {}", options_.device.capability, options_.device.multiprocessors,
                       options_.dependent_launch, compiler_identity());
  }

  bool claims(const Graph& graph, const Node& node, Precision precision) const override {
    if (node.is<op::MatMul>()) return true;
    return node.is<op::Conv>() ? can_convolve(graph, node, precision)
                               : can_fuse_attention(graph, node, precision);
  }

  int64_t channel_run(Precision precision) const override {
    return precision == Precision::kFp32 ? 1 : 16 / bytes_per_element(precision);
  }

  std::vector<Tactic> tactics(const Region& region) const override {
    if (std::holds_alternative<LoopProgram>(region.work)) return loop_tactics(region, options_);
    if (std::holds_alternative<AttentionRegion>(region.work)) return attention_tactics(region, options_);
    if (std::holds_alternative<MatMulRegion>(region.work) || std::holds_alternative<ConvRegion>(region.work))
      return gemm_tactics(region, options_);
    return ordered_tactics(region, options_);
  }

  void compile(std::span<Kernel* const> kernels,
               const std::function<void(size_t, size_t)>& advance) const override {
    std::vector<Launch*> launches;
    std::vector<std::pair<const std::string, Tensor>*> missing;
    for (Kernel* kernel : kernels) {
      for (Launch& launch : std::get<std::shared_ptr<Launches>>(kernel->code)->list) {
        if (!launch.library.empty()) continue;
        launches.push_back(&launch);
        auto& entry = *cubins_.try_emplace(launch.source).first;
        if (entry.second.size() == 0 && !contains(missing, &entry)) missing.push_back(&entry);
      }
    }
    std::mutex mutex;
    size_t done = 0;
    run_in_parallel(missing.size(), [&](size_t i) {
      missing[i]->second = compile_source(missing[i]->first, options_.device.capability, options_.as_ptx);
      if (!options_.as_ptx) lengthen_stalls(missing[i]->second, options_.device.capability);
      const std::scoped_lock lock(mutex);
      advance(++done, missing.size());
    });
    for (Launch* launch : launches) launch->cubin = cubins_.at(launch->source);
  }

 private:
  TargetOptions options_;
  mutable std::map<std::string, Tensor> cubins_;
};

}  // namespace

std::unique_ptr<Target> make_target(const TargetOptions& options) {
  return std::make_unique<CudaTarget>(options);
}

DeviceInfo typical_device(std::string_view architecture) {
  constexpr int kKiB = 1024;
  static const std::array<DeviceInfo, 7> kDevices = {{{0, "A100", 80, 108, 163 * kKiB},
                                                      {0, "A10", 86, 72, 99 * kKiB},
                                                      {0, "Orin", 87, 16, 163 * kKiB},
                                                      {0, "L4", 89, 58, 99 * kKiB},
                                                      {0, "H100", 90, 132, 227 * kKiB},
                                                      {0, "B200", 100, 148, 227 * kKiB},
                                                      {0, "RTX 5090", 120, 170, 99 * kKiB}}};
  // No later card has less shared memory than this.
  if (architecture == kPortableTarget) return {0, "any card", 80, 132, 99 * kKiB};
  const auto name = [](const DeviceInfo& device) { return fmt::format("sm_{}", device.capability); };
  for (const DeviceInfo& device : kDevices) {
    if (architecture == name(device) || (device.capability == 90 && architecture == "sm_90a")) return device;
  }
  fail_unsupported(
      "there is no target '{}'; use one of {}, {} for any of them, or --device cpu for an older card",
      architecture, join(kDevices, ", ", name), kPortableTarget);
}

}  // namespace castiron::cuda
