// The entry points of fake_driver.cpp that succeed, and do nothing. They are named as in CUDA 12.0's cuda.h,
// and not taken from the runtime's table, so that a call which that version lacks fails the tests.

#define SUCCEED(name) \
  extern "C" int name() { return 0; }

// clang-format off
// NOLINTBEGIN(readability-identifier-naming)
SUCCEED(cuInit) SUCCEED(cuGetErrorString) SUCCEED(cuDeviceGet) SUCCEED(cuCtxPushCurrent_v2)
SUCCEED(cuCtxPopCurrent_v2) SUCCEED(cuCtxGetDevice) SUCCEED(cuStreamCreate) SUCCEED(cuStreamDestroy_v2)
SUCCEED(cuStreamSynchronize) SUCCEED(cuStreamWaitEvent) SUCCEED(cuStreamGetId)
SUCCEED(cuStreamIsCapturing) SUCCEED(cuThreadExchangeStreamCaptureMode) SUCCEED(cuEventCreate)
SUCCEED(cuEventDestroy_v2) SUCCEED(cuEventRecord) SUCCEED(cuEventRecordWithFlags)
SUCCEED(cuEventSynchronize) SUCCEED(cuEventElapsedTime) SUCCEED(cuModuleUnload)
SUCCEED(cuFuncSetAttribute) SUCCEED(cuLaunchHostFunc) SUCCEED(cuTensorMapEncodeTiled)
SUCCEED(cuTensorMapEncodeIm2col)
SUCCEED(cuGraphDestroy) SUCCEED(cuGraphExecDestroy) SUCCEED(cuStreamGetCaptureInfo_v2)
SUCCEED(cuMemcpy2DAsync_v2) SUCCEED(cuMemsetD8Async)
// NOLINTEND(readability-identifier-naming)
    // clang-format on
