// Limits the instruction sets that Highway compiles for. It must come before Highway's own headers.
#pragma once

// This leaves AVX-512, AVX2 and the compiler's baseline, or NEON. Better sets have lower bits. The kernels
// keep vectors in arrays, which SVE forbids.
#define HWY_DISABLED_TARGETS                                                                         \
  ((((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3) & ~(HWY_BASELINE_SSE4 | HWY_BASELINE_SSSE3)) | HWY_SVE | \
   HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

// Every 64-bit Arm processor has NEON, so there is nothing to choose, and this turns Highway's dispatch off.
// With it, Highway compiles for the AES extension, which some processors lack, and GCC then refuses to inline
// its vectors into std::array.
#if defined(__aarch64__)
#define TOOLCHAIN_MISS_SYS_AUXV_H
#endif
