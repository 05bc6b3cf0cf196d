#include "compiler/tuning/trial_plan.h"

#include <algorithm>

#include <utility>
#include "base/error.h"
#include "base/numeric.h"
#include "base/parallel.h"
#include "base/tensor_ops.h"
#include "compiler/assembly/assemble.h"
#include "compiler/tuning/made_up.h"

namespace castiron {
namespace {

std::string selector_name(size_t decision) { return fmt::format("option {}", decision); }

// By place, the kernels of each option, each on the condition that it is chosen.
std::vector<std::vector<ChosenKernel>> build_options(const Block& block,
                                                     const std::vector<Decision>& decisions,
                                                     const Shape& selectors, const Target& target) {
  std::vector<std::pair<int, size_t>> regions;
  for (size_t i = 0; i < decisions.size(); ++i) {
    if (decisions[i].tactics.empty()) continue;
    for (const int place : decisions[i].places) regions.emplace_back(place, i);
  }
  std::vector<std::vector<ChosenKernel>> options(block.steps.size());
  run_in_parallel(regions.size(), [&](size_t i) {
    const auto [place, decision] = regions[i];
    const std::vector<Tactic> tactics = target.tactics(std::get<Region>(block.steps[place].work));
    for (const std::string& name : decisions[decision].tactics) {
      const Dim is_chosen = is_equal(selectors[decision], count_of(options[place]) + 1);
      options[place].push_back({name, std::ranges::find(tactics, name, &Tactic::name)->build(), is_chosen});
    }
  });
  std::vector<Kernel*> kernels;
  for (std::vector<ChosenKernel>& each : options) {
    for (ChosenKernel& chosen : each) kernels.push_back(&chosen.kernel);
  }
  target.compile(kernels, [](size_t, size_t) {});
  return options;
}

// Each group is followed by a copy of its steps that run one after another.
ChosenKernels lay_out_steps(Block& block, const std::vector<Decision>& decisions, const Shape& selectors,
                            const Target& target) {
  const std::vector<std::vector<ChosenKernel>> options = build_options(block, decisions, selectors, target);
  std::map<int, Dim> is_serial;
  for (size_t i = 0; i < decisions.size(); ++i) {
    if (!decisions[i].tactics.empty()) continue;
    for (const int place : decisions[i].places) is_serial[place] = selectors[i] - 1;
  }
  const std::vector<Step> steps = std::exchange(block.steps, {});
  std::vector<std::vector<ChosenKernel>> kernels;
  const auto add = [&](int place, const Dim& condition, int group) {
    block.steps.emplace_back(steps[place]).group = group;
    for (ChosenKernel& chosen : kernels.emplace_back(options[place]))
      chosen.condition = chosen.condition * condition;
  };
  for (int first = 0, end = 0; first < count_of(steps); first = end) {
    const int group = steps[first].group;
    for (; end < count_of(steps) && (end == first || (group != 0 && steps[end].group == group)); ++end)
      add(end, 1 - is_serial[end], group);
    for (int place = first; place < end && is_serial[place] != 0; ++place) add(place, is_serial[place], 0);
  }
  ChosenKernels chosen;
  for (size_t place = 0; place < kernels.size(); ++place) {
    if (const auto* region = std::get_if<Region>(&block.steps[place].work))
      chosen[region] = std::move(kernels[place]);
  }
  return chosen;
}

}  // namespace

TrialPlan::TrialPlan(Schedule schedule, const std::vector<Decision>& decisions, const Target& target)
    : device_(*target.tuning_device()) {
  VariantSpec spec{.place = target.place(), .architecture = target.architecture(), .at_opt_shape = true};
  const std::vector<Dense> inputs = schedule.inputs;
  for (const Dense& input : inputs) spec.inputs.push_back({std::to_string(input.buffer)});
  for (const Dense& output : schedule.main.outputs) spec.outputs.push_back({std::to_string(output.buffer)});
  SymbolTable symbols = *schedule.symbols;
  for (const Decision& decision : decisions) {
    const Dim selector = symbols.add({.name = "option", .min = 1, .max = decision.options()});
    spec.inputs.push_back({selector_name(spec.open_symbols.size())});
    spec.open_symbols.push_back(selector);
    schedule.inputs.push_back({count_of(schedule.buffers), {DType::kU8, {selector}}});
    schedule.buffers.push_back({DType::kU8, selector});
  }
  const ChosenKernels kernels = lay_out_steps(schedule.main, decisions, spec.open_symbols, target);
  auto plan = std::make_shared<detail::PlanData>();
  Sections sections(plan->sections);
  plan->metadata.variants.push_back(assemble(schedule, kernels, spec, sections));
  context_.emplace(Engine(Plan(std::move(plan)), device_.engine_options()));
  for (const Dense& input : inputs) {
    std::vector<int64_t> shape;
    for (const Dim& extent : input.type.shape) shape.push_back(extent.opt());
    // An integer may be a mask, which should hide nothing.
    memory_.push_back(made_up(device_, input.type.dtype, element_count(shape), 1));
    context_->set_input(std::to_string(input.buffer),
                        {input.type.dtype, shape, memory_.back().get(), device_.memory()});
  }
  for (const Dense& output : schedule.main.outputs) {
    const int64_t bytes = schedule.buffers[output.buffer].bytes().opt();
    memory_.push_back(device_.allocate(bytes));
    context_->set_output(std::to_string(output.buffer), memory_.back().get(), bytes, device_.memory());
  }
}

double TrialPlan::time(const std::vector<int>& options, int runs) {
  Tensor unread(DType::kU8, {std::ranges::max(options) + 1});
  for (size_t i = 0; i < options.size(); ++i) {
    const std::vector<int64_t> shape{options[i] + 1};
    context_->set_input(selector_name(i), {DType::kU8, shape, unread.data(), Memory::kHost});
  }
  return device_.time(*context_, runs);
}

}  // namespace castiron
