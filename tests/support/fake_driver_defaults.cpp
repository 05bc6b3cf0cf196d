// Every function that fake_driver.cpp does not define succeeds, and does nothing.
#include "runtime/cuda/driver.h"

#define CASTIRON_TEXT(name) #name
#define CASTIRON_SUCCEED(name)                                      \
  [[gnu::weak]] CUresult default_##name() asm(CASTIRON_TEXT(name)); \
  CUresult default_##name() { return CUDA_SUCCESS; }
CASTIRON_DRIVER_FUNCTIONS(CASTIRON_SUCCEED)  // NOLINT(misc-use-internal-linkage)
