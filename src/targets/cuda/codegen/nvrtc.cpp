#include "targets/cuda/codegen/nvrtc.h"

#include <array>
#include <atomic>
#include <cstring>
#include <vector>

#include "base/disk_cache.h"
#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/interrupt.h"
#include "base/numeric.h"
#include "base/system.h"
#include "targets/cuda/codegen/nvrtc_library.h"

namespace castiron::cuda {
namespace {

struct KernelHeader {
  const char* name;
  const char* text;
};

constexpr std::array kHeaders = {
#include <kernel_headers.inc>
};

struct Compiled {
  std::string cubin, log;
};

// Carries an interrupt across NVRTC, through which no exception may pass.
struct Cancellation {
  std::exception_ptr interrupt;
  std::atomic<bool> is_cancelled = false;

  // NVRTC asks from time to time, and stops at a 1. Only the thread that compiles can be interrupted.
  static int ask(void* payload, void* /*reserved*/) {
    auto& self = *static_cast<Cancellation*>(payload);
    try {
      if (!self.is_cancelled) check_interrupt();
    } catch (...) {
      self.interrupt = std::current_exception();
      self.is_cancelled = true;
    }
    return self.is_cancelled ? 1 : 0;
  }
};

Compiled run_nvrtc(const Nvrtc& nvrtc, const std::string& source, const Architecture& architecture,
                   bool verbose) {
  // The first releases that know these options.
  constexpr int kWithMinimal = 12040;
  constexpr int kWithCache = 12090;
  const NvrtcFunctions api = nvrtc.next_instance();
  const bool as_ptx = architecture.is_ptx;
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const KernelHeader& header : kHeaders) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  ensure(api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", count_of(names), texts.data(),
                                names.data()) == NVRTC_SUCCESS,
         "NVRTC does not start");
  Cancellation cancellation;
  if (api.set_flow_callback != nullptr) api.set_flow_callback(program, Cancellation::ask, &cancellation);

  const std::string arch =
      fmt::format("-arch={}{}", architecture.name(), architecture.features().nvrtc_suffix);
  std::vector<const char*> flags{arch.c_str(), "-std=c++17", "-default-device",
                                 verbose ? "--ptxas-options=-v" : "-w"};
  if (nvrtc.version() >= kWithMinimal) flags.push_back("-minimal");
  // A hit in the driver's own cache would come without a log, and Castiron has a cache already.
  if (nvrtc.version() >= kWithCache) flags.push_back("--no-cache");
  const bool succeeded = api.nvrtcCompileProgram(program, count_of(flags), flags.data()) == NVRTC_SUCCESS;
  Compiled result;
  size_t size = 0;
  api.nvrtcGetProgramLogSize(program, &size);
  result.log.resize(size);
  api.nvrtcGetProgramLog(program, result.log.data());
  result.log.resize(std::strlen(result.log.c_str()));
  if (succeeded) {
    (as_ptx ? api.nvrtcGetPTXSize : api.nvrtcGetCUBINSize)(program, &size);
    result.cubin.resize(size);
    (as_ptx ? api.nvrtcGetPTX : api.nvrtcGetCUBIN)(program, result.cubin.data());
  }
  api.nvrtcDestroyProgram(&program);
  if (cancellation.is_cancelled) std::rethrow_exception(cancellation.interrupt);
  if (!succeeded) fail_internal("a generated kernel does not compile:\n" + result.log + "\n" + source);
  return result;
}

}  // namespace

std::string kernels_identity() {
  static const std::string kIdentity = [] {
    std::string text;
    for (const KernelHeader& header : kHeaders) text += header.text;
    return content_key(text);
  }();
  return kIdentity;
}

Tensor compile_source(const Nvrtc& nvrtc, const std::string& source, const Architecture& architecture) {
  const DiskCache cache("cubins");
  const std::string key = content_key(
      fmt::format("{} {} {}\n{}", nvrtc.version(), kernels_identity(), architecture.name(), source));
  const std::optional<std::string> dump_folder = environment("CASTIRON_DUMP_KERNELS");
  std::optional<std::string> cubin = dump_folder ? std::nullopt : cache.get(key);
  if (!cubin) {
    Compiled compiled = run_nvrtc(nvrtc, source, architecture, dump_folder.has_value());
    if (dump_folder) {
      AtomicFile file(std::filesystem::path(*dump_folder) / (key + ".cu"));
      file.write(source + "/*\n" + compiled.log + "*/\n");
      file.commit();
    } else {
      cache.put(key, compiled.cubin);
    }
    cubin = std::move(compiled.cubin);
  }
  Tensor result(DType::kU8, {std::ssize(*cubin)});
  std::memcpy(result.data(), cubin->data(), cubin->size());
  return result;
}

std::string resource_report(const Nvrtc& nvrtc, const std::string& source, const Architecture& architecture) {
  return run_nvrtc(nvrtc, source, architecture, true).log;
}

}  // namespace castiron::cuda
