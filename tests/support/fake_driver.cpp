// A stand-in for libcuda.so.1 that shows one sm_90 card, and fails as $FAKE_DRIVER says: "busy" refuses a
// context, and "old" refuses code. Nothing runs on it.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

CUresult fails_if(std::string_view mode, CUresult failure) {
  const char* chosen = std::getenv("FAKE_DRIVER");
  return chosen != nullptr && mode == chosen ? failure : CUDA_SUCCESS;
}

template <class T>
CUresult give(T* result, T value) {
  *result = value;
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  return std::snprintf(name, size, "fake card") > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  return give(value, which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0);
}
CUresult cuGetErrorName(CUresult result, const char** name) {
  return give(name,
              result == CUDA_ERROR_DEVICE_UNAVAILABLE ? "DEVICE_UNAVAILABLE" : "UNSUPPORTED_PTX_VERSION");
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* /*context*/, CUdevice /*device*/) {
  return fails_if("busy", CUDA_ERROR_DEVICE_UNAVAILABLE);
}
CUresult cuModuleLoadData(CUmodule* /*module*/, const void* /*image*/) {
  return fails_if("old", CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
