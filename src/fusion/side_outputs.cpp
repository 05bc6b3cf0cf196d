#include "fusion/side_outputs.h"

#include <unordered_map>

#include "base/numeric.h"

namespace castiron {
namespace {

Dim points_of(const std::vector<loop::Axis>& axes) {
  Dim points = 1;
  for (const loop::Axis& axis : axes) points = points * axis.extent;
  return points;
}

// The one load of a loop that fills a buffer with a function of the same elements of another. Otherwise null.
const loop::Instruction* converted_by(const Region& region) {
  const auto* program = std::get_if<LoopProgram>(&region.work);
  if (program == nullptr || !program->inner.empty() || region.operands.size() != 2) return nullptr;
  const Dim points = points_of(program->outer);
  if (!(region.operands[0].size == points) || !(region.operands[1].size == points)) return nullptr;
  const loop::Instruction* source = nullptr;
  for (const loop::Instruction& instruction : std::span(program->code).first(program->code.size() - 1)) {
    if (instruction.as<loop::Literal>() != nullptr || instruction.as<loop::Apply>() != nullptr) continue;
    const auto* load = instruction.as<loop::Load>();
    if (load == nullptr || source != nullptr || load->guard || load->gathered ||
        !(load->offset == program->code.back().as<loop::Store>()->offset)) {
      return nullptr;
    }
    source = &instruction;
  }
  return source;
}

// Applies `conversion` to the value that instruction `store` of `host` stores.
void append(Region& host, loop::Ref store, const Region& conversion) {
  std::vector<loop::Instruction>& code = std::get<LoopProgram>(host.work).code;
  const loop::Instruction first = code[store];
  std::vector<loop::Ref> renamed;
  for (loop::Instruction instruction : std::get<LoopProgram>(conversion.work).code) {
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
      host.operands.push_back(conversion.operands[second->operand]);
      *second = {count_of(host.operands) - 1, first.as<loop::Store>()->offset, renamed[second->value]};
      instruction.inner = first.inner;
    }
    renamed.push_back(count_of(code));
    code.push_back(std::move(instruction));
  }
  merge_sources(host.sources, conversion.sources);
}

// Whether `host` took the work of `step`. Each takes one, so that kernels stay small.
bool absorb(Step& host, const Step& step, DType loaded) {
  auto& region = std::get<Region>(host.work);
  const auto* program = std::get_if<LoopProgram>(&region.work);
  if (program == nullptr || host.device != step.device || program->code.back().dtype != loaded ||
      std::ranges::count(region.operands, true, &Operand::written) != 1) {
    return false;
  }
  const Dim stored = points_of(program->outer) * (program->code.back().inner ? points_of(program->inner) : 1);
  if (!(stored == std::get<Region>(step.work).operands[0].size)) return false;
  append(region, count_of(program->code) - 1, std::get<Region>(step.work));
  host.sources = region.sources;
  return true;
}

}  // namespace

void merge_conversions(Block& block) {
  std::unordered_map<int, std::vector<size_t>> writers;
  std::vector<Step> kept;
  for (Step& step : block.steps) {
    if (const auto* region = std::get_if<Region>(&step.work)) {
      if (const loop::Instruction* load = converted_by(*region)) {
        const std::vector<size_t>& hosts = writers[region->operands[load->as<loop::Load>()->operand].buffer];
        if (hosts.size() == 1 && absorb(kept[hosts[0]], step, load->dtype)) continue;
      }
      for (const Operand& operand : region->operands) {
        if (operand.written) writers[operand.buffer].push_back(kept.size());
      }
    } else if (!std::holds_alternative<op::Require>(step.work)) {
      // A buffer cannot be written before the stage that sizes it.
      writers.clear();
    }
    kept.push_back(std::move(step));
  }
  block.steps = std::move(kept);
}

}  // namespace castiron
