#include "runtime/cuda/generations.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace castiron::cuda {
namespace {

constexpr int kKiB = 1024;

constexpr std::array kGenerations = {
    Generation{.capability = 80,
               .card = "A100",
               .sm_count = 108,
               .shared_kib = 163,
               .has_known_encoding = true,
               .fp32_macs = 64,
               .tensor_macs = 1024,
               .mma_sync_macs = 1024},
    Generation{.capability = 86,
               .card = "A10",
               .sm_count = 72,
               .shared_kib = 99,
               .has_known_encoding = true,
               .fp32_macs = 128,
               .tensor_macs = 512,
               .mma_sync_macs = 512},
    Generation{.capability = 87,
               .card = "Orin",
               .sm_count = 16,
               .shared_kib = 163,
               .has_known_encoding = true,
               .fp32_macs = 128,
               .tensor_macs = 512,
               .mma_sync_macs = 512},
    Generation{.capability = 89,
               .card = "L4",
               .sm_count = 58,
               .shared_kib = 99,
               .also_runs = 86,
               .has_known_encoding = true,
               .fp32_macs = 128,
               .tensor_macs = 512,
               .mma_sync_macs = 512},
    Generation{.capability = 90,
               .card = "H100",
               .sm_count = 132,
               .shared_kib = 227,
               .nvrtc_suffix = "a",
               .has_wgmma = true,
               .has_clusters = true,
               .has_dependent_launch = true,
               .has_known_encoding = true,
               .fp32_macs = 128,
               .tensor_macs = 2048,
               .mma_sync_macs = 1024},
    Generation{.capability = 100,
               .card = "B200",
               .sm_count = 148,
               .shared_kib = 227,
               .has_dependent_launch = true,
               .fp32_macs = 128,
               .tensor_macs = 4096,
               .mma_sync_macs = 1024},
    Generation{.capability = 120,
               .card = "RTX 5090",
               .sm_count = 170,
               .shared_kib = 99,
               .has_dependent_launch = true,
               .fp32_macs = 128,
               .tensor_macs = 512,
               .mma_sync_macs = 512},
};

}  // namespace

std::span<const Generation> generations() { return kGenerations; }

Generation generation_of(int capability) {
  const auto* after = std::ranges::upper_bound(kGenerations, capability, {}, &Generation::capability);
  ensure(after != kGenerations.begin(), "a GPU is older than all that are supported");
  Generation nearest = after[-1];
  if (nearest.capability == capability) return nearest;
  nearest.capability = capability;
  nearest.nvrtc_suffix = "";
  nearest.also_runs = 0;
  nearest.has_wgmma = false;
  return nearest;
}

DeviceInfo typical_device(std::string_view architecture) {
  if (architecture == kPortableTarget) {
    // Kernels must fit the least shared memory, and should fill a large card.
    constexpr int kManySms = 132;
    return {0, "any card", kGenerations.front().capability, kManySms,
            std::ranges::min(kGenerations, {}, &Generation::shared_kib).shared_kib * kKiB};
  }
  for (const Generation& each : kGenerations) {
    if (architecture == each.name() || architecture == each.name().append(each.nvrtc_suffix))
      return {0, std::string(each.card), each.capability, each.sm_count, each.shared_kib * kKiB};
  }
  fail_unsupported(
      "there is no target '{}'; use one of {}, {} for any of them, or --device=cpu for an older card",
      architecture, join(kGenerations, ", ", [](const Generation& each) { return each.name(); }),
      kPortableTarget);
}

bool runs_on(std::string_view architecture, const DeviceInfo& device) {
  const Generation generation = generation_of(device.capability);
  return architecture == kPortableTarget || architecture == generation.name() ||
         (generation.also_runs != 0 && architecture == generation_of(generation.also_runs).name());
}

}  // namespace castiron::cuda
