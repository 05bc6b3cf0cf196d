// A stand-in for the driver of CUDA 12.0, which exports only that version's entry points. It shows one card,
// checks the code that is loaded, and reports each launch on stderr. Nothing runs on it.
//
//   FAKE_DRIVER          "busy" refuses a context, and "old" refuses all code
//   FAKE_DRIVER_CUDA     another version to report, such as 13000
//   FAKE_DRIVER_CARD     another compute capability than 90
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>
#include <string>
#include <string_view>

namespace {

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : otherwise;
}

int version() { return setting("FAKE_DRIVER_CUDA", 12000); }
int capability() { return setting("FAKE_DRIVER_CARD", 90); }

CUresult fails_if(std::string_view mode, CUresult failure) {
  const char* chosen = std::getenv("FAKE_DRIVER");
  return chosen != nullptr && mode == chosen ? failure : CUDA_SUCCESS;
}

template <class T>
CUresult give(T* result, T value) {
  *result = value;
  return CUDA_SUCCESS;
}

// CUDA 13 writes cubins in version 8 of its ELF ABI, which CUDA 12.0 does not know.
bool is_too_new(const char* image) {
  constexpr int kAbiVersionByte = 8;
  return version() < 12080 && std::strncmp(image, "\177ELF", 4) == 0 && image[kAbiVersionByte] > 7;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,cppcoreguidelines-no-malloc,cppcoreguidelines-owning-memory)
CUresult cuDriverGetVersion(int* result) { return give(result, version()); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  return std::snprintf(name, size, "fake card") > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  const int shared_kib = capability() == 75                                  ? 64
                         : capability() == 80                                ? 163
                         : capability() / 10 == 9 || capability() / 10 == 10 ? 227
                                                                             : 99;
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, capability() / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, capability() % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, 40);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, shared_kib * 1024);
    default: return give(value, 0);
  }
}
CUresult cuGetErrorName(CUresult result, const char** name) {
  return give(name,
              result == CUDA_ERROR_DEVICE_UNAVAILABLE ? "DEVICE_UNAVAILABLE" : "UNSUPPORTED_PTX_VERSION");
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* /*context*/, CUdevice /*device*/) {
  return fails_if("busy", CUDA_ERROR_DEVICE_UNAVAILABLE);
}

// The card's memory is the host's.
CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return give(memory, std::calloc(bytes, 1));
}
CUresult cuMemFreeHost(void* memory) {
  std::free(memory);
  return CUDA_SUCCESS;
}
// It is filled with a pattern, by which a test can tell that an output came from there.
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  constexpr int kPattern = 0x11;
  void* memory = std::malloc(bytes);
  if (memory == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  return give(address, reinterpret_cast<CUdeviceptr>(std::memset(memory, kPattern, bytes)));
}
CUresult cuMemFree(CUdeviceptr address) { return cuMemFreeHost(reinterpret_cast<void*>(address)); }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<const void*>(from), bytes);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* /*module*/, const void* image) {
  if (is_too_new(static_cast<const char*>(image))) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  return fails_if("old", CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
}
// A function is a copy of its name.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  static std::set<std::string> names;
  return give(function, reinterpret_cast<CUfunction>(const_cast<char*>(names.emplace(name).first->c_str())));
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** /*arguments*/,
                          void** /*extra*/) {
  const int written = std::fprintf(stderr, "launched %s%s\n", reinterpret_cast<const char*>(function),
                                   config->numAttrs > 0 ? " early" : "");
  return written > 0 ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}
CUresult cuStreamBeginCapture(CUstream /*stream*/, CUstreamCaptureMode /*mode*/) {
  return std::fputs("capturing\n", stderr) >= 0 ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph /*graph*/,
                                     unsigned long long /*flags*/) {
  static int any = 0;
  return give(executable, reinterpret_cast<CUgraphExec>(&any));
}
CUresult cuGraphLaunch(CUgraphExec /*graph*/, CUstream /*stream*/) {
  return std::fputs("replayed\n", stderr) >= 0 ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec /*graph*/, CUgraphNode /*node*/,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  const int written = std::fprintf(stderr, "patched %s\n", reinterpret_cast<const char*>(parameters->func));
  return written > 0 ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}
CUresult cuStreamEndCapture(CUstream /*stream*/, CUgraph* /*graph*/) {
  return std::fputs("captured\n", stderr) >= 0 ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,cppcoreguidelines-no-malloc,cppcoreguidelines-owning-memory)
