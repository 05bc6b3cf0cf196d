#include "runtime/cpu/processor.h"

#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <span>

#if HWY_ARCH_ARM_A64
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"

namespace castiron::cpu {
namespace {

using enum InstructionSet;

constexpr std::array<std::string_view, 7> kNames = {"baseline",  "dotprod", "i8mm",       "avx2",
                                                    "avx2-vnni", "avx512",  "avx512-vnni"};

#if HWY_ARCH_ARM_A64

constexpr std::array kCompiledSets = {kBaseline, kDotProduct, kI8mm};

std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> sets{kBaseline};
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) sets.push_back(kDotProduct);
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) sets.push_back(kI8mm);
  return sets;
}

#else

constexpr std::array kCompiledSets = {kBaseline, kAvx2, kAvx2Vnni, kAvx512, kAvx512Vnni};

std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> sets{kBaseline};
  const int64_t targets = hwy::SupportedTargets();
  if ((targets & HWY_AVX2) == 0) return sets;
  sets.push_back(kAvx2);
  if (__builtin_cpu_supports("avxvnni")) sets.push_back(kAvx2Vnni);
  if ((targets & HWY_AVX3) == 0) return sets;
  sets.push_back(kAvx512);
  if (__builtin_cpu_supports("avx512vnni")) sets.push_back(kAvx512Vnni);
  return sets;
}

#endif

// Better targets have lower bits.
void limit_highway(InstructionSet set) {
  hwy::DisableTargets(set >= kAvx512 ? 0 : set >= kAvx2 ? HWY_AVX2 - 1 : 2 * HWY_AVX2 - 1);
}

InstructionSet choose() {
  const std::vector<InstructionSet>& sets = available_instruction_sets();
  const std::optional<std::string> name = environment("CASTIRON_CPU");
  if (!name) return sets.back();
  const auto* const limit = std::ranges::find(kCompiledSets, *name, name_of);
  if (limit == kCompiledSets.end()) {
    fail_invalid("CASTIRON_CPU is '{}'; unset it, or make it {} or {}", *name,
                 join(std::span(kCompiledSets).first(kCompiledSets.size() - 1), ", ", name_of),
                 name_of(kCompiledSets.back()));
  }
  const InstructionSet set = *std::prev(std::ranges::upper_bound(sets, *limit));
  limit_highway(set);
  return set;
}

InstructionSet& current() {
  static InstructionSet set = choose();
  return set;
}

}  // namespace

std::string_view name_of(InstructionSet set) { return kNames.at(static_cast<size_t>(set)); }

const std::vector<InstructionSet>& available_instruction_sets() {
  static const std::vector<InstructionSet> kSets = detect();
  return kSets;
}

InstructionSet instruction_set() { return current(); }

void force_instruction_set(InstructionSet set) {
  current() = set;
  limit_highway(set);
}

}  // namespace castiron::cpu
