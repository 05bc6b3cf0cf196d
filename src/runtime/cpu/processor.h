// Which of the processor's instructions the kernels use.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace castiron::cpu {

/// Each architecture's are in the order from worst to best.
enum class InstructionSet : uint8_t {
  kBaseline,  ///< What the compiler assumes. On Arm that is NEON.
  // Arm
  kDotProduct,
  kI8mm,
  // x86
  kAvx2,
  kAvx2Vnni,
  kAvx512,
  kAvx512Vnni,
};

/// "baseline", "avx2", "avx2-vnni", ...
std::string_view name_of(InstructionSet set);

constexpr bool has_vnni(InstructionSet set) {
  return set == InstructionSet::kAvx2Vnni || set == InstructionSet::kAvx512Vnni;
}

/// Those that this processor has, the best last.
const std::vector<InstructionSet>& available_instruction_sets();

/// The one that kernels are loaded for: the best, or the best up to the one that CASTIRON_CPU names.
/// The first call makes Highway follow it.
InstructionSet instruction_set();

/// Switches to one of the available sets. No kernel may be in use.
void force_instruction_set(InstructionSet set);

}  // namespace castiron::cpu
