#include "fusion/side_outputs.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "base/numeric.h"

namespace castiron {
namespace {

Dim points_of(const std::vector<loop::Axis>& axes) {
  Dim points = 1;
  for (const loop::Axis& axis : axes) points = points * axis.extent;
  return points;
}

// A loop that reads all of one buffer, and stores a function of each element in the same order in another.
struct Conversion {
  const Region& region;
  const Operand& source;
  const Operand& target;
  DType loaded;
  // Where in the target the elements start.
  Dim start;
};

std::optional<Conversion> as_conversion(const Region& region) {
  const auto* program = std::get_if<LoopProgram>(&region.work);
  if (program == nullptr || !program->inner.empty() || region.operands.size() != 2) return std::nullopt;
  const loop::Instruction* only_load = nullptr;
  for (const loop::Instruction& instruction : std::span(program->code).first(program->code.size() - 1)) {
    if (instruction.as<loop::Literal>() != nullptr || instruction.as<loop::Apply>() != nullptr) continue;
    if (instruction.as<loop::Load>() == nullptr || only_load != nullptr) return std::nullopt;
    only_load = &instruction;
  }
  if (only_load == nullptr) return std::nullopt;
  const loop::Load& load = *only_load->as<loop::Load>();
  const loop::Store& store = *program->code.back().as<loop::Store>();
  const Dim start = store.offset - load.offset;
  if (load.guard || load.gathered || start.has_index() ||
      region.operands[load.operand].size != points_of(program->outer))
    return std::nullopt;
  return Conversion{region, region.operands[load.operand], region.operands[store.operand], only_load->dtype,
                    start};
}

// Applies `conversion` to the value that instruction `store` of `host` stores.
void append(Region& host, loop::Ref store, const Conversion& conversion) {
  std::vector<loop::Instruction>& code = std::get<LoopProgram>(host.work).code;
  const loop::Instruction first = code[store];
  std::vector<loop::Ref> renamed;
  for (loop::Instruction instruction : std::get<LoopProgram>(conversion.region.work).code) {
    if (instruction.as<loop::Load>() != nullptr) {
      renamed.push_back(first.as<loop::Store>()->value);
      continue;
    }
    if (auto* apply = std::get_if<loop::Apply>(&instruction.op)) {
      for (loop::Ref& argument : apply->arguments) {
        argument = renamed[argument];
        instruction.inner = instruction.inner || code[argument].inner;
      }
    } else if (auto* second = std::get_if<loop::Store>(&instruction.op)) {
      host.operands.push_back(conversion.target);
      *second = {count_of(host.operands) - 1, first.as<loop::Store>()->offset + conversion.start,
                 renamed[second->value]};
      instruction.inner = first.inner;
    }
    renamed.push_back(count_of(code));
    code.push_back(std::move(instruction));
  }
  merge_sources(host.sources, conversion.region.sources);
}

// Whether `host` took the conversion's work. Each takes one, so that kernels stay small.
bool absorb(Step& host, const Conversion& conversion, int device) {
  auto& region = std::get<Region>(host.work);
  const auto* program = std::get_if<LoopProgram>(&region.work);
  if (program == nullptr || host.device != device || program->code.back().dtype != conversion.loaded ||
      std::ranges::count(region.operands, true, &Operand::written) != 1) {
    return false;
  }
  const Dim stored = points_of(program->outer) * (program->code.back().inner ? points_of(program->inner) : 1);
  if (stored != conversion.source.size) return false;
  append(region, count_of(program->code) - 1, conversion);
  host.sources = region.sources;
  return true;
}

}  // namespace

void merge_conversions(Block& block) {
  std::unordered_map<int, std::vector<size_t>> writers;
  // By buffer, one more than the place of the last kernel that reads or writes it.
  std::unordered_map<int, size_t> free_from;

  std::vector<Step> kept;
  for (Step& step : block.steps) {
    if (const auto* region = std::get_if<Region>(&step.work)) {
      if (const std::optional<Conversion> conversion = as_conversion(*region);
          conversion && writers[conversion->source.buffer].size() == 1) {
        const size_t host = writers[conversion->source.buffer][0];
        const int target = conversion->target.buffer;
        if (host >= free_from[target] && absorb(kept[host], *conversion, step.device)) {
          writers[target].push_back(host);
          free_from[target] = host + 1;
          continue;
        }
      }
      for (const Operand& operand : region->operands) {
        if (operand.written) writers[operand.buffer].push_back(kept.size());
        free_from[operand.buffer] = kept.size() + 1;
      }
    } else if (!std::holds_alternative<op::Require>(step.work)) {
      // A buffer cannot be written before the stage that sizes it. A store may pass a check, since the
      // assembler runs a stage's checks before its kernels.
      writers.clear();
    }
    kept.push_back(std::move(step));
  }
  block.steps = std::move(kept);
}

}  // namespace castiron
