#include "targets/choose.h"

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/system.h"
#include "base/text.h"
#include "plan/plan_data.h"
#include "runtime/cpu/gemm/onednn.h"
#include "runtime/cuda/generations.h"
#include "runtime/cuda/libraries.h"
#include "targets/cpu/cpu_target.h"
#include "targets/cuda/codegen/nvrtc_library.h"
#include "targets/cuda/cuda_target.h"

namespace castiron {
namespace {

void note(const CompileOptions& options, const std::string& text) {
  if (options.on_note) options.on_note(text);
}

void check_libraries(const CompileOptions& options, const Target& target) {
  const bool on_gpu = target.place() == fb::Place::Device;
  for (const std::string& library : options.tactic_libraries) {
    if (library != "cublaslt" && library != "cudnn" && library != "onednn")
      fail_invalid("there are no tactics from '{}'; --tactics takes cublaslt, cudnn and onednn", library);
    if (target.tuning_device() == nullptr || on_gpu == (library == "onednn")) continue;
    std::string why_not;
    if (on_gpu ? cuda::find_library(library, why_not) == nullptr : !cpu::has_onednn(why_not))
      fail_invalid("{} cannot be loaded: {}; install it, or leave it out of --tactics", library, why_not);
  }
}

// None, with the reason, unless there is a card, and an NVRTC for it and its driver.
std::optional<cuda::TargetOptions> own_card(int ordinal, std::string& why_not) {
  const std::optional<cuda::DeviceInfo> here = cuda::find_device(ordinal, why_not);
  if (!here) return std::nullopt;
  const cuda::Nvrtc* nvrtc = cuda::choose_nvrtc({here->capability}, here->driver_version, why_not);
  if (nvrtc == nullptr) return std::nullopt;
  return cuda::TargetOptions{.device = *here, .is_here = true, .nvrtc = nvrtc};
}

// The card in this machine tunes the target if it is of that kind, and its driver loads the code.
std::optional<cuda::TargetOptions> named_card(const std::string& name, int ordinal, std::string& why_not) {
  const cuda::Architecture architecture = cuda::Architecture::of_target(name);
  const std::optional<cuda::DeviceInfo> here = cuda::find_device(ordinal, why_not);
  const cuda::Nvrtc* nvrtc = cuda::choose_nvrtc(architecture, std::nullopt, why_not);
  if (nvrtc == nullptr) return std::nullopt;
  const bool is_here = here && !architecture.is_ptx && here->capability == architecture.capability &&
                       nvrtc->least_cuda(architecture) <= here->driver_version;
  return cuda::TargetOptions{.device = is_here ? *here : architecture.typical_device(),
                             .is_here = is_here,
                             .as_ptx = architecture.is_ptx,
                             .nvrtc = nvrtc};
}

// False, with the reason, if there is no GPU to build for.
bool add_gpus(int ordinal, const CompileOptions& options, Targets& targets, std::string& why_not) {
  const auto add = [&](std::optional<cuda::TargetOptions> card) {
    if (!card) return false;
    card->dependent_launch = options.dependent_launch;
    card->overflow_check = options.overflow_check;
    if (options.device == "auto" && card->is_here) {
      if (options.targets.empty() && !cuda::can_open(ordinal, why_not)) return false;
      note(options, fmt::format("building for cuda:0, the {}", card->device.name));
    }
    targets.push_back(cuda::make_target(*card));
    return true;
  };
  if (options.targets.empty()) return add(own_card(ordinal, why_not));
  return std::ranges::all_of(
      options.targets, [&](const std::string& name) { return add(named_card(name, ordinal, why_not)); });
}

void add_cpu(const CompileOptions& options, bool is_only, Targets& targets) {
  targets.push_back(host_target(options));
  const Precision precision = options.precision.value_or(Precision::kFp32);
  // Beside a GPU, this is what the user expects.
  if (targets.back()->precision_for(precision) != precision)
    note(options,
         fmt::format("{}the CPU computes in FP32 or INT8, so its plan is FP32", is_only ? "warning: " : ""));
}

}  // namespace

std::unique_ptr<Target> host_target(const CompileOptions& options) {
  // An accuracy budget is searched on untuned plans, which call no library.
  return cpu::make_target({.threads = options.threads > 0 ? options.threads : available_cores(),
                           .has_bf16 = contains(options.tactic_libraries, "onednn") && !options.max_error});
}

Targets choose_targets(const CompileOptions& options) {
  Targets targets;
  std::vector<std::string_view> seen;
  for (const std::string_view device : split(options.device, ',')) {
    const std::optional<int> ordinal = cuda::parse_device(device);
    const std::string_view kind = ordinal ? "cuda" : device;
    if ((!ordinal && device != "cpu" && options.device != "auto") || contains(seen, kind)) {
      fail_invalid("'{}' is not a device or a list of devices; use auto, cpu, cuda, cuda:N or cuda,cpu",
                   options.device);
    }
    seen.push_back(kind);
    std::string why_not;
    if (device != "cpu" && add_gpus(ordinal.value_or(0), options, targets, why_not)) continue;
    if (ordinal || (device == "auto" && !options.targets.empty())) {
      fail_invalid("cannot build for a GPU: {}; use --device=cpu{}", why_not,
                   options.targets.empty()
                       ? spelled(", or name a GPU that is not in this machine, as in --target=sm_90")
                       : "");
    }
    if (device == "auto") note(options, "building for the CPU, because " + why_not);
    add_cpu(options, device == options.device, targets);
  }
  if (!options.targets.empty() && options.device == "cpu")
    fail_invalid("--target names a GPU, but the device is the CPU; use --device=cuda or --device=cuda,cpu");
  for (const auto& target : targets) check_libraries(options, *target);
  return targets;
}

std::string why_no_gpu(int ordinal) {
  std::string why_not;
  const bool is_usable = own_card(ordinal, why_not) && cuda::can_open(ordinal, why_not);
  return is_usable ? "" : why_not;
}

}  // namespace castiron
