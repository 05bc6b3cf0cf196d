// The NVIDIA driver, opened at run time so that one binary serves machines with and without it.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

namespace castiron::cuda {

// cuda.h renames many of these to their current versions, and the table follows it.
// clang-format off
#define CASTIRON_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) X(cuDeviceGetCount) \
  X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) \
  X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) \
  X(cuMemcpyAsync) X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamBeginCapture) \
  X(cuStreamEndCapture) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize) \
  X(cuEventElapsedTime) X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) \
  X(cuFuncSetAttribute) X(cuLaunchKernelEx) X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col) \
  X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy) \
  X(cuEventRecordWithFlags) X(cuStreamWaitEvent) X(cuCtxGetDevice) X(cuStreamIsCapturing) X(cuStreamGetId) \
  X(cuThreadExchangeStreamCaptureMode) X(cuLaunchHostFunc)
// clang-format on

struct Driver {
#define CASTIRON_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  CASTIRON_DRIVER_FUNCTIONS(CASTIRON_DECLARE)
#undef CASTIRON_DECLARE

  /// Why the driver cannot be used; empty if it can.
  std::string problem;
};

/// Opens and initialises the driver on the first call. The table outlives every static object. CUDA does not
/// survive a fork(), so in the child of a process that has used it, every function fails without doing
/// anything.
const Driver& driver();

/// Throws unless `result` is success. `doing` completes "the GPU failed while ...".
void check(CUresult result, std::string_view doing);

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace castiron::cuda
