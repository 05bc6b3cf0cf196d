#include "targets/cuda/cuda_target.h"

#include <map>

#include "base/error.h"
#include "base/numeric.h"
#include "base/parallel.h"
#include "plan/plan_data.h"
#include "targets/cuda/codegen/nvrtc.h"
#include "targets/cuda/codegen/nvrtc_library.h"
#include "targets/cuda/codegen/stall_counts.h"
#include "targets/cuda/families.h"
#include "targets/cuda/gemm/gemm.h"
#include "targets/cuda/launch.h"
#include "targets/cuda/tuning_device.h"

namespace castiron::cuda {
namespace {

class CudaTarget final : public Target {
 public:
  explicit CudaTarget(TargetOptions options)
      : options_(std::move(options)),
        device_(options_.is_here ? make_tuning_device(options_.device.ordinal) : nullptr) {}

  fb::Place place() const override { return fb::Place::Device; }
  std::string architecture() const override { return options_.architecture().name(); }
  int least_cuda() const override { return options_.nvrtc->least_cuda(options_.architecture()); }
  std::string description() const override { return "the GPU (" + architecture() + ")"; }
  const TuningDevice* tuning_device() const override { return device_.get(); }
  Precision precision_for(Precision wanted) const override {
    // The first that has mma.sync for it.
    constexpr int kFirstNvrtcForFp8 = 12040;
    const bool has_fp8 = options_.generation().multiplies(DType::kF8) &&
                         (options_.nvrtc == nullptr || options_.nvrtc->version() >= kFirstNvrtcForFp8);
    return wanted == Precision::kFp8 && !has_fp8 ? Precision::kFp16 : wanted;
  }
  DType activation_dtype(Precision precision) const override { return matrix_dtype_of(precision); }
  bool can_skip_kernels() const override { return true; }
  bool takes_offers() const override { return true; }
  int64_t most_recurrent_units(Precision precision) const override {
    return largest_recurrence(precision, options_);
  }
  bool runs_side_by_side() const override {
    return options_.dependent_launch && options_.generation().has_dependent_launch;
  }

  std::string identity() const override {
    return fmt::format("{} {} {} {}", architecture(), options_.device.sm_count, options_.dependent_launch,
                       kernels_identity());
  }

  bool claims(const Graph& graph, const Node& node, Precision precision) const override {
    if (precision_for(precision) != precision) return false;
    if (node.is<op::MatMul>()) return true;
    return node.is<op::Conv>() ? can_convolve(graph, node, channel_run(precision))
                               : can_fuse_attention(graph, node, precision, options_);
  }

  int64_t channel_run(Precision precision) const override {
    return kChunkBytes / static_cast<int64_t>(is_8_bit(precision) ? 1 : size_of(matrix_dtype_of(precision)));
  }

  std::vector<Tactic> tactics(const Region& region) const override {
    if (std::holds_alternative<LoopProgram>(region.work)) return loop_tactics(region, options_);
    if (std::holds_alternative<AttentionRegion>(region.work)) return attention_tactics(region, options_);
    if (std::holds_alternative<MatMulRegion>(region.work) || std::holds_alternative<ConvRegion>(region.work))
      return gemm_tactics(region, options_);
    if (std::holds_alternative<SqueezeExciteRegion>(region.work))
      return squeeze_excite_tactics(region, options_);
    if (std::holds_alternative<MomentsRegion>(region.work)) return moments_tactics(region, options_);
    if (std::holds_alternative<RecurrenceRegion>(region.work)) return recurrence_tactics(region, options_);
    if (std::holds_alternative<TopKRegion>(region.work)) return top_k_tactics(region, options_);
    if (std::holds_alternative<NmsRegion>(region.work)) return nms_tactics(region, options_);
    return ordered_tactics(region, options_);
  }

  std::vector<StreamingTactic> streaming_tactics(const Region& region,
                                                 const std::string& weight_layout) const override {
    if (std::holds_alternative<MatMulRegion>(region.work))
      return gemv_tactics(region, weight_layout, options_);
    if (std::holds_alternative<AttentionRegion>(region.work))
      return split_attention_tactics(region, options_);
    return {};
  }

  std::optional<std::string> why_slow(const Region& region) const override {
    const bool is_gemm =
        std::holds_alternative<MatMulRegion>(region.work) || std::holds_alternative<ConvRegion>(region.work);
    return is_gemm ? why_gemm_is_slow(region, options_) : std::nullopt;
  }

  void compile(std::span<Kernel* const> kernels,
               const std::function<void(size_t, size_t)>& advance) const override {
    std::vector<Launch*> launches;
    std::vector<std::pair<const std::string, Tensor>*> missing;
    for (Kernel* kernel : kernels) {
      for (Launch& launch : launches_of(*kernel)) {
        if (!launch.library.empty()) continue;
        launches.push_back(&launch);
        auto& entry = *cubins_.try_emplace(launch.source).first;
        if (entry.second.size() == 0 && !contains(missing, &entry)) missing.push_back(&entry);
      }
    }

    const auto compile_one = [&](size_t i) {
      missing[i]->second = compile_source(*options_.nvrtc, missing[i]->first, options_.architecture());
      if (!options_.as_ptx) lengthen_stalls(missing[i]->second, options_.device.capability);
    };
    run_in_parallel(missing.size(), compile_one, [&](size_t done) { advance(done, missing.size()); });
    for (Launch* launch : launches) launch->cubin = cubins_.at(launch->source);
  }

 private:
  TargetOptions options_;
  std::unique_ptr<TuningDevice> device_;
  mutable std::map<std::string, Tensor> cubins_;
};

}  // namespace

std::unique_ptr<Target> make_target(const TargetOptions& options) {
  return std::make_unique<CudaTarget>(options);
}

}  // namespace castiron::cuda
