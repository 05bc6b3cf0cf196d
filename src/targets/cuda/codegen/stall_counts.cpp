#include "targets/cuda/codegen/stall_counts.h"

#include <elf.h>

#include "base/error.h"
#include "runtime/cuda/generations.h"

namespace castiron::cuda {
namespace {

constexpr uint64_t kCs2r = 0x805;
constexpr uint64_t kAlwaysTrue = 7;
constexpr unsigned kStallShift = 41;
// The read comes at least three cycles after the second write, and so seven after the CS2R.
constexpr uint64_t kCyclesBetweenWrites = 4;

uint64_t opcode_of(const MachineInstruction& each) { return each.low & 0xfffU; }
uint64_t predicate_of(const MachineInstruction& each) { return each.low >> 12U & 0xfU; }
uint64_t destination_pair_of(const MachineInstruction& each) { return each.low >> 17U & 0x7fU; }
uint64_t stall_of(const MachineInstruction& each) { return each.high >> kStallShift & 0xfU; }

template <class T>
std::span<T> array_in(Tensor& cubin, uint64_t offset, uint64_t count) {
  ensure(offset % alignof(T) == 0 && offset + count * sizeof(T) <= cubin.byte_size(), "a cubin is malformed");
  return {reinterpret_cast<T*>(cubin.data() + offset), count};
}

}  // namespace

void lengthen_stalls(std::span<MachineInstruction> code) {
  for (size_t first = 0; first < code.size(); ++first) {
    if (opcode_of(code[first]) != kCs2r) continue;
    uint64_t cycles = stall_of(code[first]);
    for (size_t next = first + 1; next < code.size() && cycles < kCyclesBetweenWrites; ++next) {
      // An instruction without a destination may match by chance, which costs only the extra cycles.
      if (predicate_of(code[next]) != kAlwaysTrue &&
          destination_pair_of(code[next]) == destination_pair_of(code[first])) {
        code[first].high += (kCyclesBetweenWrites - cycles) << kStallShift;
        break;
      }
      cycles += stall_of(code[next]);
    }
  }
}

void lengthen_stalls(Tensor& cubin, int capability) {
  if (!generation_of(capability).has_known_encoding) return;
  const Elf64_Ehdr& header = array_in<Elf64_Ehdr>(cubin, 0, 1)[0];
  for (const Elf64_Shdr& section : array_in<Elf64_Shdr>(cubin, header.e_shoff, header.e_shnum)) {
    if ((section.sh_flags & SHF_EXECINSTR) == 0) continue;
    lengthen_stalls(
        array_in<MachineInstruction>(cubin, section.sh_offset, section.sh_size / sizeof(MachineInstruction)));
  }
}

}  // namespace castiron::cuda
