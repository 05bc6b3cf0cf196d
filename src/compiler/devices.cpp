#include "compiler/devices.h"

#include <sstream>

#include "base/error.h"
#include "base/numeric.h"
#include "base/system.h"
#include "runtime/cpu/gemm/onednn.h"
#include "runtime/cuda/libraries.h"
#include "runtime/engine_state.h"
#include "targets/cpu/cpu_target.h"
#include "targets/cuda/cuda_target.h"

namespace castiron {
namespace {

void note(const CompileOptions& options, const std::string& text) {
  if (options.on_note) options.on_note(text);
}

Backend make_gpu_backend(const cuda::DeviceInfo& device, bool is_here, const CompileOptions& options,
                         bool as_ptx = false) {
  return {cuda::make_target({device, options.dependent_launch, as_ptx}),
          is_here ? std::optional(Testbed{device}) : std::nullopt,
          {fb::Place::Device, (as_ptx ? "compute_" : "sm_") + std::to_string(device.capability),
           std::string(name_of(options.precision.value_or(Precision::kFp32)))}};
}

Precision cpu_precision(const CompileOptions& options) {
  const bool rounds = options.precision == Precision::kBf16 && contains(options.tactic_libraries, "onednn");
  return rounds || options.precision == Precision::kInt8 ? *options.precision : Precision::kFp32;
}

void check_libraries(const CompileOptions& options, const std::optional<Testbed>& testbed) {
  for (const std::string& library : options.tactic_libraries) {
    if (!testbed || testbed->gpu.has_value() == (library == "onednn")) continue;
    std::string why_not;
    if (testbed->gpu ? cuda::find_library(library, why_not) == nullptr : !cpu::has_onednn(why_not))
      fail_invalid("{} cannot be loaded: {}; install it, or leave it out of --tactics", library, why_not);
  }
}

// False, with the reason, if there is no GPU to build for.
bool add_gpus(int ordinal, const CompileOptions& options, std::vector<Backend>& backends,
              std::string& why_not) {
  const std::optional<cuda::DeviceInfo> here = cuda::find_device(ordinal, why_not);
  if ((!here && options.targets.empty()) || !cuda::has_compiler(why_not)) return false;
  if (options.device == "auto" && options.targets.empty() && !cuda::can_open(ordinal, why_not)) return false;
  if (options.targets.empty()) backends.push_back(make_gpu_backend(*here, true, options));
  for (const std::string& architecture : options.targets) {
    if (architecture == cuda::kPortableTarget) continue;
    const cuda::DeviceInfo typical = cuda::typical_device(architecture);
    const bool is_here = here && here->capability == typical.capability;
    backends.push_back(make_gpu_backend(is_here ? *here : typical, is_here, options));
  }
  // An engine takes the first variant that fits, and this one fits every card.
  if (contains(options.targets, cuda::kPortableTarget))
    backends.push_back(make_gpu_backend(cuda::typical_device(cuda::kPortableTarget), false, options, true));
  return true;
}

}  // namespace

Backend make_cpu_backend(const CompileOptions& options) {
  const int threads = options.threads > 0 ? options.threads : available_cores();
  return {cpu::make_target(threads),
          Testbed{std::nullopt, threads},
          {fb::Place::Host, std::string(detail::host_architecture()),
           std::string(name_of(cpu_precision(options)))}};
}

std::vector<Backend> choose_backends(const CompileOptions& options) {
  std::vector<Backend> backends;
  std::vector<std::string> seen;
  std::istringstream list(options.device + ",");
  for (std::string device; std::getline(list, device, ',');) {
    const std::optional<int> ordinal = cuda::parse_device(device);
    const std::string kind = ordinal ? "cuda" : device;
    if ((!ordinal && device != "cpu" && options.device != "auto") || contains(seen, kind)) {
      fail_invalid("'{}' is not a device or a list of devices; use auto, cpu, cuda, cuda:N or cuda,cpu",
                   options.device);
    }
    seen.push_back(kind);
    std::string why_not;
    if (device != "cpu" && add_gpus(ordinal.value_or(0), options, backends, why_not)) {
      const std::optional<Testbed>& testbed = backends.back().testbed;
      if (device == "auto" && testbed)
        note(options, fmt::format("building for cuda:0, the {}", testbed->gpu->name));
      continue;
    }
    if (ordinal || (device == "auto" && !options.targets.empty())) {
      fail_invalid(
          "cannot build for a GPU: {}; use --device cpu{}", why_not,
          options.targets.empty() ? ", or name a GPU that is not in this machine, as in --target sm_90" : "");
    }
    if (device == "auto") note(options, "building for the CPU, because " + why_not);
    const Precision precision = options.precision.value_or(Precision::kFp32);
    if (precision != Precision::kFp32 && cpu_precision(options) != precision) {
      // Beside a GPU, that is what the user expects.
      const bool is_only = device == options.device;
      note(options, fmt::format("{}the CPU computes in FP32 or INT8, so its plan is FP32",
                                is_only ? "warning: " : ""));
    }
    backends.push_back(make_cpu_backend(options));
  }
  if (!options.targets.empty() && options.device == "cpu")
    fail_invalid("--target names a GPU, but the device is the CPU; use --device cuda or cuda,cpu");
  for (const Backend& backend : backends) check_libraries(options, backend.testbed);
  return backends;
}

}  // namespace castiron
