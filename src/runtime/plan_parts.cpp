#include "runtime/plan_parts.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"
#include "runtime/cuda/generations.h"
#include "runtime/engine_state.h"

namespace castiron::detail {
namespace {

int most_shared_bytes(const fb::PlanT& plan, const std::string& architecture) {
  int most = 0;
  for (const auto& variant : plan.variants) {
    if (variant->architecture != architecture) continue;
    for (const auto& block : variant->blocks) {
      for (const auto& step : block->steps) {
        if (const auto* launch = step->action.AsLaunch()) most = std::max(most, launch->shared_bytes);
      }
    }
  }
  return most;
}

std::string why_not_on(const cuda::DeviceInfo& gpu, const fb::PlanT& plan, const fb::VariantT& variant) {
  const std::optional<cuda::Architecture> architecture = cuda::Architecture::parse(variant.architecture);
  if (!architecture || !architecture->runs_on(gpu))
    return fmt::format("the {} is sm_{}", gpu.name, gpu.capability);
  if (const int needed = most_shared_bytes(plan, variant.architecture); needed > gpu.shared_bytes) {
    return fmt::format("its kernels need {} of shared memory and the {}, which is sm_{}, has {}",
                       bytes_text(needed), gpu.name, gpu.capability, bytes_text(gpu.shared_bytes));
  }
  if (variant.least_cuda <= gpu.driver_version) return "";
  return fmt::format(
      "it needs a driver for CUDA {} and this one supports {} (update the driver, or build for sm_{} with "
      "NVRTC {})",
      cuda_version_text(variant.least_cuda), cuda_version_text(gpu.driver_version), gpu.capability,
      gpu.driver_version / 1000);
}

void put_closest_first(std::vector<PlanPart>& parts) {
  const auto runs_on_gpu = [](const PlanPart& part) { return part.gpu && part.why_not.empty(); };
  const auto architecture_of = [](const PlanPart& part) {
    return cuda::Architecture::parse(part.architecture).value();
  };
  std::vector<PlanPart> usable;
  std::ranges::copy_if(parts, std::back_inserter(usable), runs_on_gpu);
  std::ranges::sort(usable, &cuda::Architecture::is_closer_than, architecture_of);
  auto next = usable.begin();
  for (PlanPart& part : parts) {
    if (runs_on_gpu(part)) part = *next++;
  }
}

}  // namespace

std::vector<PlanPart> rank_parts(const fb::PlanT& plan, const std::string& device) {
  const std::optional<int> ordinal = device == "auto" ? 0 : cuda::parse_device(device);
  if (!ordinal && device != "cpu")
    fail_invalid("there is no device '{}'; use auto, cpu, cuda or cuda:N", device);
  std::vector<PlanPart> parts;
  for (const auto& variant : plan.variants) {
    if (std::ranges::find(parts, variant->architecture, &PlanPart::architecture) != parts.end()) continue;
    PlanPart& part = parts.emplace_back(PlanPart{variant->architecture});
    if (variant->place == fb::Place::Device && ordinal) {
      part.gpu = cuda::find_device(*ordinal, part.why_not);
      if (part.gpu) part.why_not = why_not_on(*part.gpu, plan, *variant);
    } else if (variant->place != fb::Place::Host || (device != "auto" && device != "cpu")) {
      part.why_not = fmt::format("'{}' on {} was asked for", device, host_architecture());
    }
  }
  put_closest_first(parts);
  return parts;
}

}  // namespace castiron::detail
