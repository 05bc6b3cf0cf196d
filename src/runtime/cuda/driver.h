// The NVIDIA driver, opened at run time so that one binary serves machines with and without it.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string>
#include <string_view>

#include "runtime/cuda/device.h"

namespace castiron::cuda {

// Each entry point with the version of CUDA that gave it the form that Castiron calls, and the suffix under
// which the driver exports that form. All are in CUDA 12.0, and later drivers keep them, whichever form the
// cuda.h at hand would choose.
// clang-format off
#define CASTIRON_DRIVER_FUNCTIONS(X) \
  X(cuInit, 2000, "") X(cuDriverGetVersion, 2020, "") X(cuGetErrorName, 6000, "") \
  X(cuGetErrorString, 6000, "") X(cuDeviceGetCount, 2000, "") X(cuDeviceGet, 2000, "") \
  X(cuDeviceGetName, 2000, "") X(cuDeviceGetAttribute, 2000, "") X(cuDevicePrimaryCtxRetain, 7000, "") \
  X(cuCtxPushCurrent, 4000, "_v2") X(cuCtxPopCurrent, 4000, "_v2") X(cuCtxGetDevice, 2000, "") \
  X(cuMemAlloc, 3020, "_v2") X(cuMemFree, 3020, "_v2") X(cuMemHostAlloc, 2020, "") \
  X(cuMemFreeHost, 2000, "") X(cuMemcpyAsync, 4000, "") X(cuStreamCreate, 2000, "") \
  X(cuStreamDestroy, 4000, "_v2") X(cuStreamSynchronize, 2000, "") X(cuStreamWaitEvent, 3020, "") \
  X(cuStreamGetId, 12000, "") X(cuStreamBeginCapture, 10010, "_v2") X(cuStreamEndCapture, 10000, "") \
  X(cuStreamIsCapturing, 10000, "") X(cuThreadExchangeStreamCaptureMode, 10010, "") \
  X(cuEventCreate, 2000, "") X(cuEventDestroy, 4000, "_v2") X(cuEventRecord, 2000, "") \
  X(cuEventRecordWithFlags, 11010, "") X(cuEventSynchronize, 2000, "") X(cuEventElapsedTime, 2000, "") \
  X(cuModuleLoadData, 2000, "") X(cuModuleUnload, 2000, "") X(cuModuleGetFunction, 2000, "") \
  X(cuFuncSetAttribute, 9000, "") X(cuLaunchKernelEx, 11060, "") X(cuLaunchHostFunc, 10000, "") \
  X(cuTensorMapEncodeTiled, 12000, "") X(cuTensorMapEncodeIm2col, 12000, "") \
  X(cuGraphInstantiateWithFlags, 11040, "") X(cuGraphLaunch, 10000, "") X(cuGraphDestroy, 10000, "") \
  X(cuGraphExecDestroy, 10000, "") X(cuStreamGetCaptureInfo, 11030, "_v2") \
  X(cuGraphExecKernelNodeSetParams, 12000, "_v2") X(cuMemcpy2DAsync, 3020, "_v2") \
  X(cuMemsetD8Async, 3020, "")
// clang-format on

struct Driver {
#define CASTIRON_DECLARE(name, since, suffix) \
  static_assert((since) <= kOldestCuda);      \
  PFN_##name##_v##since name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  CASTIRON_DRIVER_FUNCTIONS(CASTIRON_DECLARE)
#undef CASTIRON_DECLARE

  /// The latest CUDA that it supports.
  int version = 0;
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
