#include "runtime/cpu/processor.h"

#include <hwy/targets.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/system.h"

namespace castiron::cpu {
namespace {

using enum InstructionSet;

constexpr std::array<std::string_view, 5> kNames = {"baseline", "avx2", "avx2-vnni", "avx512", "avx512-vnni"};

std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> sets{kBaseline};
#if HWY_ARCH_X86
  const int64_t targets = hwy::SupportedTargets();
  if ((targets & HWY_AVX2) == 0) return sets;
  sets.push_back(kAvx2);
  if (__builtin_cpu_supports("avxvnni")) sets.push_back(kAvx2Vnni);
  if ((targets & HWY_AVX3) == 0) return sets;
  sets.push_back(kAvx512);
  if (__builtin_cpu_supports("avx512vnni")) sets.push_back(kAvx512Vnni);
#endif
  return sets;
}

// Better targets have lower bits.
void limit_highway(InstructionSet set) {
  hwy::DisableTargets(set >= kAvx512 ? 0 : set >= kAvx2 ? HWY_AVX2 - 1 : 2 * HWY_AVX2 - 1);
}

InstructionSet choose() {
  const std::vector<InstructionSet>& sets = available_instruction_sets();
  const std::optional<std::string> name = environment("CASTIRON_CPU");
  if (!name) return sets.back();
  const auto* const limit = std::ranges::find(kNames, *name);
  if (limit == kNames.end()) {
    fail_invalid(
        "CASTIRON_CPU is '{}'; unset it, or make it baseline, avx2, avx2-vnni, avx512 or avx512-vnni", *name);
  }
  const InstructionSet set =
      *std::prev(std::ranges::upper_bound(sets, static_cast<InstructionSet>(limit - kNames.begin())));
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
