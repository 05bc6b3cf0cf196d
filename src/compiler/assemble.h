#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/sections.h"
#include "fusion/schedule.h"
#include "plan/plan_data.h"
#include "targets/target.h"

namespace castiron {

struct ChosenKernel {
  std::string tactic;
  Kernel kernel;
};
using ChosenKernels = std::unordered_map<const Region*, ChosenKernel>;

struct PortLabel {
  std::string name;
  std::optional<int64_t> index_limit;
};

struct VariantSpec {
  fb::Place place = fb::Place::Host;
  std::string architecture;
  std::string precision;
  std::vector<PortLabel> inputs, outputs;
  /// Fixes every symbol at its hint, for timing.
  bool at_hints = false;
};

/// Turns a schedule and its kernels into the steps of a plan, with copies between devices and memory laid
/// out.
std::unique_ptr<fb::VariantT> assemble(const Schedule& schedule, const ChosenKernels& kernels,
                                       const VariantSpec& spec, Sections& sections);

}  // namespace castiron
