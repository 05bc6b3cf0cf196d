// Linux distributions have no Highway library for Windows. The kernels need only its headers, and these three
// functions, which <hwy/targets.h> declares and by which its dispatch picks an instruction set.
#include <hwy/targets.h>

#include <atomic>

namespace hwy {
namespace {

std::atomic<int64_t> disabled = 0;

// Each set is all that HWY_TARGET_STR lets the compiler use for it. The builtin also checks that the system
// saves the wide registers.
int64_t detect() {
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("f16c") && __builtin_cpu_supports("bmi") &&
                        __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("aes") &&
                        __builtin_cpu_supports("pclmul");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw");
  return (has_avx2 ? HWY_AVX2 : 0) | (has_avx512 ? HWY_AVX3 : 0);
}

}  // namespace

int64_t SupportedTargets() { return (detect() & ~disabled) | HWY_STATIC_TARGET; }

void DisableTargets(int64_t disabled_targets) {
  disabled = disabled_targets;
  GetChosenTarget().DeInit();
}

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

}  // namespace hwy
