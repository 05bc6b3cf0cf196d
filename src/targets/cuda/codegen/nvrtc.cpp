#include "targets/cuda/codegen/nvrtc.h"

#include <nvrtc.h>

#include <array>
#include <atomic>
#include <cstring>
#include <vector>

#include <mutex>
#include "base/disk_cache.h"
#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/interrupt.h"
#include "base/numeric.h"
#include "base/system.h"
#include "runtime/cuda/generations.h"
#include "targets/cuda/cuda_target.h"

namespace castiron::cuda {
namespace {

struct KernelHeader {
  const char* name;
  const char* text;
};

constexpr std::array kHeaders = {
#include <kernel_headers.inc>
};

// clang-format off
#define CASTIRON_NVRTC_FUNCTIONS(X)                                                                         \
  X(nvrtcVersion) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) X(nvrtcGetProgramLog) \
  X(nvrtcGetProgramLogSize) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetPTXSize) X(nvrtcGetPTX)        \
  X(nvrtcSetFlowCallback)
// clang-format on

struct Nvrtc {
#define CASTIRON_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  CASTIRON_NVRTC_FUNCTIONS(CASTIRON_DECLARE)
#undef CASTIRON_DECLARE
};

Nvrtc functions_of(const SharedLibrary& library) {
  Nvrtc table;
#define CASTIRON_LOAD(name) table.name = reinterpret_cast<decltype(table.name)>(library.find(#name));
  CASTIRON_NVRTC_FUNCTIONS(CASTIRON_LOAD)
#undef CASTIRON_LOAD
  return table;
}

std::optional<Nvrtc> open_nvrtc() {
  using Path = std::filesystem::path;
  constexpr std::string_view kFromPythonPackage = "../../nvidia/cu13/lib";
  const Path chosen = environment("CASTIRON_NVRTC").value_or("");
  const std::vector<Path> folders =
      chosen.empty() ? std::vector<Path>{code_directory() / "../lib", code_directory() / kFromPythonPackage,
                                         CASTIRON_NVRTC_DIR, ""}
                     : std::vector{std::filesystem::is_directory(chosen) ? chosen : chosen.parent_path()};
  for (const Path& folder : folders) {
    std::string ignored;
    const std::optional<SharedLibrary> library = SharedLibrary::open(folder / "libnvrtc.so.13", ignored);
    if (!library) continue;
    const Nvrtc table = functions_of(*library);
    // NVRTC opens this by name alone, and its folder need not be on the loader's path.
    int major = 0;
    int minor = 0;
    table.nvrtcVersion(&major, &minor);
    SharedLibrary::open(folder / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor), ignored);
    return table;
  }
  return std::nullopt;
}

const std::optional<Nvrtc>& nvrtc() {
  static const std::optional<Nvrtc> kTable = open_nvrtc();
  return kTable;
}

// NVRTC's front end runs under a global lock, which leaves many cores waiting. So a long build loads the
// library several times, and takes the instances in turn. Each costs about 100 MB.
class Instances {
 public:
  Nvrtc next() {
    constexpr int kCoresEach = 4;
    constexpr int kMostInstances = 6;
    // Of kernels compiled so far, which shows that the build is a long one.
    constexpr int kKernelsEach = 32;
    const std::scoped_lock lock(mutex_);
    if (loaded_.empty()) loaded_.push_back(nvrtc().value());
    if (++compiled_ % kKernelsEach == 0 &&
        count_of(loaded_) < std::min(available_cores() / kCoresEach, kMostInstances)) {
      if (const auto copy = SharedLibrary::open_copy(reinterpret_cast<const void*>(loaded_[0].nvrtcVersion)))
        loaded_.push_back(functions_of(*copy));
    }
    return loaded_[compiled_ % loaded_.size()];
  }

 private:
  std::mutex mutex_;
  std::vector<Nvrtc> loaded_;
  size_t compiled_ = 0;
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

Compiled run_nvrtc(const std::string& source, int capability, bool as_ptx, bool verbose) {
  static Instances instances;
  const Nvrtc api = instances.next();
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
  api.nvrtcSetFlowCallback(program, Cancellation::ask, &cancellation);

  const std::string architecture = fmt::format("-arch={}_{}{}", as_ptx ? "compute" : "sm", capability,
                                               generation_of(capability).nvrtc_suffix);
  // A hit in the driver's own cache would come without a log, and Castiron has a cache already.
  std::vector<const char*> flags{architecture.c_str(), "-std=c++17", "-default-device",
                                 "-minimal",           "--no-cache", "-w"};
  if (verbose) flags.back() = "--ptxas-options=-v";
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

bool has_compiler(std::string& why_not) {
  if (!nvrtc()) {
    why_not =
        "NVRTC (libnvrtc.so.13), which building a GPU plan needs, was not found; install a CUDA 13 toolkit "
        "or the nvidia-cuda-nvrtc wheel, and set CASTIRON_NVRTC to its folder";
  }
  return nvrtc().has_value();
}

std::string compiler_identity() {
  static const std::string kIdentity = [] {
    int major = 0;
    int minor = 0;
    nvrtc().value().nvrtcVersion(&major, &minor);
    std::string text = fmt::format("{}.{}", major, minor);
    for (const KernelHeader& header : kHeaders) text += header.text;
    return content_key(text);
  }();
  return kIdentity;
}

Tensor compile_source(const std::string& source, int capability, bool as_ptx) {
  const DiskCache cache("cubins");
  const std::string key =
      content_key(fmt::format("{} {}{}\n{}", compiler_identity(), capability, as_ptx ? " ptx" : "", source));
  const std::optional<std::string> dump_folder = environment("CASTIRON_DUMP_KERNELS");
  std::optional<std::string> cubin = dump_folder ? std::nullopt : cache.get(key);
  if (!cubin) {
    Compiled compiled = run_nvrtc(source, capability, as_ptx, dump_folder.has_value());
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

std::string resource_report(const std::string& source, int capability) {
  return run_nvrtc(source, capability, false, true).log;
}

}  // namespace castiron::cuda
