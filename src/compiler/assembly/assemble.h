#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/assembly/sections.h"
#include "compiler/state/shapes.h"
#include "fusion/schedule.h"
#include "plan/plan_data.h"
#include "targets/target.h"

namespace castiron {

struct ChosenKernel {
  std::string tactic;
  Kernel kernel;
  /// 1 for the shapes at which it runs, and else 0. Only a GPU's kernels may be skipped.
  Dim condition = 1;
};
/// At any shape, one of a region's kernels runs.
using ChosenKernels = std::unordered_map<const Region*, std::vector<ChosenKernel>>;

struct PortLabel {
  std::string name;
  std::optional<int64_t> index_limit;
  /// As in op::Input and Output.
  std::optional<Tensor> fallback;
  bool is_optional = false;
  std::vector<int> vanishing;
};

struct StateLabel {
  PortLabel input;
  std::string output;
  StateShape shape;
};

struct VariantSpec {
  fb::Place place = fb::Place::Host;
  std::string architecture;
  std::string precision;
  /// See Target::least_cuda().
  int least_cuda = 0;
  std::vector<PortLabel> inputs, outputs;
  /// Fixes every symbol at its opt value, for timing. An overflow then fails no run.
  bool at_opt_shape = false;
  /// But for these.
  std::vector<Dim> open_symbols;
  /// Whether the schedule's last input and output are not ports, but those of thread_random_state().
  bool has_random_state = false;
  /// Their inputs and outputs follow the ports' in the schedule.
  std::vector<StateLabel> states;
};

/// Turns a schedule and its kernels into the steps of a plan, with copies between devices and memory laid
/// out.
std::unique_ptr<fb::VariantT> assemble(const Schedule& schedule, const ChosenKernels& kernels,
                                       const VariantSpec& spec, Sections& sections);

}  // namespace castiron
