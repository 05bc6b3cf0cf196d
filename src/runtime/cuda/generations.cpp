#include "runtime/cuda/generations.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"

namespace castiron::cuda {
namespace {

constexpr int kKiB = 1024;

constexpr std::array kGenerations = {
    // Volta's tensor cores have an instruction of their own, which Castiron does not use.
    Generation{.capability = 70,
               .card = "V100",
               .sm_count = 80,
               .shared_kib = 96,
               .dropped_by_nvrtc = 13000,
               .tensor_cores = TensorCores::kNone,
               .has_cp_async = false,
               .has_known_encoding = true,
               .fp32_macs = 64},
    Generation{.capability = 75,
               .card = "T4",
               .sm_count = 40,
               .shared_kib = 64,
               .tensor_cores = TensorCores::kFp16AndInt8,
               .has_cp_async = false,
               .has_known_encoding = true,
               .fp32_macs = 64,
               .tensor_macs = 512,
               .mma_sync_macs = 512},
    Generation{.capability = 80,
               .card = "A100",
               .sm_count = 108,
               .shared_kib = 163,
               .tensor_cores = TensorCores::kAllButFp8,
               .has_known_encoding = true,
               .fp32_macs = 64,
               .tensor_macs = 1024,
               .mma_sync_macs = 1024},
    Generation{.capability = 86,
               .card = "A10",
               .sm_count = 72,
               .shared_kib = 99,
               .tensor_cores = TensorCores::kAllButFp8,
               .has_known_encoding = true,
               .fp32_macs = 128,
               .tensor_macs = 512,
               .mma_sync_macs = 512},
    Generation{.capability = 87,
               .card = "Orin",
               .sm_count = 16,
               .shared_kib = 163,
               .is_jetson = true,
               .tensor_cores = TensorCores::kAllButFp8,
               .has_known_encoding = true,
               .fp32_macs = 128,
               .tensor_macs = 512,
               .mma_sync_macs = 512},
    Generation{.capability = 89,
               .card = "L4",
               .sm_count = 58,
               .shared_kib = 99,
               .has_known_encoding = true,
               .fp32_macs = 128,
               .tensor_macs = 512,
               .mma_sync_macs = 512},
    Generation{.capability = 90,
               .card = "H100",
               .sm_count = 132,
               .shared_kib = 227,
               .first_nvrtc = 12010,
               .nvrtc_suffix = "a",
               .has_tma = true,
               .has_wgmma = true,
               .has_clusters = true,
               .has_dependent_launch = true,
               .has_known_encoding = true,
               .fp32_macs = 128,
               .tensor_macs = 2048,
               .mma_sync_macs = 1280},
    Generation{.capability = 100,
               .card = "B200",
               .sm_count = 148,
               .shared_kib = 227,
               .first_nvrtc = 12080,
               .has_tma = true,
               .has_dependent_launch = true,
               .fp32_macs = 128,
               .tensor_macs = 4096,
               .mma_sync_macs = 1024},
    Generation{.capability = 103,
               .card = "B300",
               .sm_count = 148,
               .shared_kib = 227,
               .first_nvrtc = 12090,
               .has_tma = true,
               .has_dependent_launch = true,
               .fp32_macs = 128,
               .tensor_macs = 4096,
               .mma_sync_macs = 1024},
    Generation{.capability = 110,
               .card = "Thor",
               .sm_count = 20,
               .shared_kib = 227,
               .first_nvrtc = 13000,
               .is_jetson = true,
               .has_tma = true,
               .has_dependent_launch = true,
               .fp32_macs = 128,
               .tensor_macs = 4096,
               .mma_sync_macs = 1024},
    Generation{.capability = 120,
               .card = "RTX 5090",
               .sm_count = 170,
               .shared_kib = 99,
               .first_nvrtc = 12080,
               .has_tma = true,
               .has_dependent_launch = true,
               .fp32_macs = 128,
               .tensor_macs = 512,
               .mma_sync_macs = 512},
    Generation{.capability = 121,
               .card = "GB10",
               .sm_count = 48,
               .shared_kib = 99,
               .first_nvrtc = 12090,
               .has_tma = true,
               .has_dependent_launch = true,
               .fp32_macs = 128,
               .tensor_macs = 512,
               .mma_sync_macs = 512},
};

constexpr std::string_view kMachineCode = "sm_";
constexpr std::string_view kPtx = "compute_";

}  // namespace

bool Generation::multiplies(DType dtype) const {
  return tensor_cores == TensorCores::kAll ||
         (tensor_cores == TensorCores::kAllButFp8 && dtype != DType::kF8) ||
         (tensor_cores == TensorCores::kFp16AndInt8 && (dtype == DType::kF16 || is_8_bit_integer(dtype)));
}

std::span<const Generation> generations() { return kGenerations; }

Generation generation_of(int capability) {
  const auto* after = std::ranges::upper_bound(kGenerations, capability, {}, &Generation::capability);
  ensure(after != kGenerations.begin(), "a GPU is older than all that are supported");
  Generation nearest = after[-1];
  if (nearest.capability == capability) return nearest;
  nearest.capability = capability;
  nearest.nvrtc_suffix = "";
  nearest.has_wgmma = false;
  return nearest;
}

std::optional<Architecture> Architecture::parse(std::string_view name) {
  Architecture architecture{.is_ptx = name.starts_with(kPtx)};
  const std::string_view number = name.substr(name.find('_') + 1);
  std::from_chars(number.data(), number.data() + number.size(), architecture.capability);
  if (architecture.capability < kGenerations.front().capability || architecture.name() != name)
    return std::nullopt;
  return architecture;
}

Architecture Architecture::of_target(std::string_view name) {
  for (const Generation& each : kGenerations) {
    for (const Architecture architecture : {Architecture{each.capability, false}, {each.capability, true}}) {
      if (name == architecture.name() ||
          name == architecture.name().append(architecture.features().nvrtc_suffix))
        return architecture;
    }
  }
  fail_unsupported(
      "there is no target '{}'; use one of {}, the like of compute_75 for that card and all later ones, or "
      "--device=cpu for an older card",
      name,
      join(kGenerations, ", ", [](const Generation& each) { return Architecture{each.capability}.name(); }));
}

std::string Architecture::name() const {
  return fmt::format("{}{}", is_ptx ? kPtx : kMachineCode, capability);
}

Generation Architecture::features() const {
  Generation generation = generation_of(capability);
  if (!is_ptx) return generation;
  generation.nvrtc_suffix = "";
  generation.has_wgmma = false;
  generation.has_clusters = false;
  for (const Generation& later : kGenerations) {
    if (later.capability > capability)
      generation.shared_kib = std::min(generation.shared_kib, later.shared_kib);
  }
  return generation;
}

DeviceInfo Architecture::typical_device() const {
  // PTX should fill a large card too.
  constexpr int kManySms = 132;
  const Generation generation = features();
  return {0, std::string(generation.card), capability, is_ptx ? kManySms : generation.sm_count,
          generation.shared_kib * kKiB};
}

bool Architecture::runs_on(const DeviceInfo& device) const {
  if (capability > device.capability) return false;
  if (is_ptx || capability == device.capability) return true;
  const Generation own = features();
  return capability / 10 == device.capability / 10 && own.nvrtc_suffix.empty() && !own.is_jetson &&
         !generation_of(device.capability).is_jetson;
}

bool Architecture::is_closer_than(const Architecture& other) const {
  return is_ptx != other.is_ptx ? other.is_ptx : capability > other.capability;
}

}  // namespace castiron::cuda
