#include "compiler/devices.h"

#include <array>
#include <sstream>

#include "base/error.h"
#include "base/numeric.h"
#include "base/system.h"
#include "runtime/cuda/libraries.h"
#include "runtime/engine_state.h"
#include "targets/cpu/cpu_target.h"
#include "targets/cuda/cuda_target.h"

namespace castiron {
namespace {

void note(const CompileOptions& options, const std::string& text) {
  if (options.on_note) options.on_note(text);
}

Backend make_gpu_backend(const cuda::DeviceInfo& device, bool is_here, const CompileOptions& options) {
  for (const std::string& library : options.tactic_libraries) {
    if (std::string why_not; is_here && cuda::find_library(library, why_not) == nullptr)
      fail_invalid("{} cannot be loaded: {}; install it, or leave it out of --tactics", library, why_not);
  }
  return {cuda::make_target({device, options.dependent_launch}),
          is_here ? std::optional(Testbed{device}) : std::nullopt,
          {fb::Place::Device, "sm_" + std::to_string(device.capability),
           std::string(name_of(options.precision.value_or(Precision::kFp32)))}};
}

// False, with the reason, if there is no GPU to build for.
bool add_gpus(int ordinal, const CompileOptions& options, std::vector<Backend>& backends,
              std::string& why_not) {
  const std::optional<cuda::DeviceInfo> here = cuda::find_device(ordinal, why_not);
  if ((!here && options.targets.empty()) || !cuda::has_compiler(why_not)) return false;
  if (options.targets.empty()) backends.push_back(make_gpu_backend(*here, true, options));
  for (const std::string& architecture : options.targets) {
    const cuda::DeviceInfo typical = cuda::typical_device(architecture);
    const bool is_here = here && here->capability == typical.capability;
    backends.push_back(make_gpu_backend(is_here ? *here : typical, is_here, options));
  }
  return true;
}

}  // namespace

Backend make_cpu_backend(const CompileOptions& options) {
  const int threads = options.threads > 0 ? options.threads : available_cores();
  return {cpu::make_target(threads),
          Testbed{std::nullopt, threads},
          {fb::Place::Host, std::string(detail::host_architecture()),
           options.precision == Precision::kInt8 ? "int8" : "fp32"}};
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
    if (!contains(std::array{Precision::kFp32, Precision::kInt8},
                  options.precision.value_or(Precision::kFp32)))
      note(options, "the CPU computes in FP32 or INT8, so its plan is FP32");
    backends.push_back(make_cpu_backend(options));
  }
  if (!options.targets.empty() && options.device == "cpu")
    fail_invalid("--target names a GPU, but the device is the CPU; use --device cuda or cuda,cpu");
  return backends;
}

}  // namespace castiron
