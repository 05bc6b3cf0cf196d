#include "compiler/assembly/assemble.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/numeric.h"
#include "compiler/assembly/kernel_steps.h"
#include "compiler/assembly/memory_plan.h"
#include "ir/recipe_math.h"

namespace castiron {
namespace {

using Steps = std::vector<std::unique_ptr<fb::StepT>>;

class Assembler {
 public:
  Assembler(const Schedule& schedule, const ChosenKernels& kernels, const VariantSpec& spec,
            Sections& sections)
      : schedule_(schedule),
        kernels_(kernels),
        spec_(spec),
        sections_(sections),
        program_(*variant_, spec.at_opt_shape, spec.open_symbols),
        memory_(*variant_, program_, sections),
        located_(schedule.buffers.size()) {}

  std::unique_ptr<fb::VariantT> run() {
    variant_->place = spec_.place;
    variant_->architecture = spec_.architecture;
    variant_->least_cuda = spec_.least_cuda;
    variant_->precision = spec_.precision;
    for (int i = 0; i < count_of(spec_.inputs); ++i) {
      memory_.add_input_symbols(schedule_.inputs[i].type.shape);
      ports_[schedule_.inputs[i].buffer] = {fb::Storage::Input, i};
    }
    for (int i = 0; i < count_of(spec_.outputs); ++i)
      ports_[schedule_.main.outputs[i].buffer] = {fb::Storage::Output, i};
    for (int i = 0; i < count_of(spec_.states); ++i) declare_state(i);
    int random_state = -1;
    if (spec_.has_random_state) {
      ports_[schedule_.inputs.back().buffer] = {fb::Storage::RandomState, 0};
      random_state = locate(schedule_.inputs.back().buffer, spec_.place).buffer;
    }
    add_block(schedule_.main, [&] {
      if (spec_.has_random_state)
        add_copy(anywhere(schedule_.main.outputs.back().buffer, spec_.place), random_state,
                 kRandomStateBytes);
      for (int i = 0; i < count_of(spec_.states); ++i) finish_state(i);
      for (size_t i = 0; i < spec_.inputs.size(); ++i)
        variant_->inputs.push_back(port(spec_.inputs[i], schedule_.inputs[i]));
      for (size_t i = 0; i < spec_.outputs.size(); ++i)
        variant_->outputs.push_back(port(spec_.outputs[i], schedule_.main.outputs[i]));
    });
    for (const auto& [stage, allocation] : memory_.finish())
      stages_[stage].reservations.push_back(allocation);
    for (Stage& stage : stages_) {
      Steps& steps = variant_->blocks[stage.block]->steps;
      std::ranges::move(stage.checks, std::back_inserter(steps));
      for (const int allocation : stage.reservations) steps.push_back(make_step(reservation(allocation)));
      std::ranges::move(stage.steps, std::back_inserter(steps));
    }
    return std::move(variant_);
  }

 private:
  // Checks and reservations go first, so that bad shapes are refused before any work and launches stay
  // together.
  struct Stage {
    int block = 0;
    Steps checks;
    std::vector<int> reservations;
    Steps steps;
  };

  struct Located {
    int buffer;
    fb::Place place;
  };

  template <class T>
  static std::unique_ptr<fb::StepT> make_step(T action) {
    auto step = std::make_unique<fb::StepT>();
    step->action.Set(std::move(action));
    return step;
  }

  template <class T>
  fb::StepT& add(T action) {
    memory_.next_step();
    return *stages_[stage_].steps.emplace_back(make_step(std::move(action)));
  }

  static fb::ReserveT reservation(int allocation) {
    fb::ReserveT reserve;
    reserve.allocation = allocation;
    return reserve;
  }

  void label(fb::StepT& step, std::string_view kind, const Sources& sources) {
    step.kind = kind;
    for (const auto& source : sources) {
      const auto [entry, added] = source_numbers_.try_emplace(source.get(), count_of(variant_->sources));
      if (added) variant_->sources.push_back(source->name);
      step.sources.push_back(entry->second);
    }
  }

  int add_messages(const std::vector<std::string>& messages) {
    variant_->messages.insert(variant_->messages.end(), messages.begin(), messages.end());
    return messages.empty() ? -1 : count_of(variant_->messages) - count_of(messages);
  }

  static std::string describe(const Step& step) {
    return step.sources.empty() ? "an unnamed node" : step.sources[0]->to_string();
  }

  void begin_stage(int block) {
    stage_ = count_of(stages_);
    stages_.push_back({block});
  }
  void next_stage() { begin_stage(stages_[stage_].block); }

  // Copies that a block makes of outer values do not exist outside it. The stage is left at the block's last.
  int add_block(const Block& block, const std::function<void()>& finish) {
    const int number = count_of(variant_->blocks);
    variant_->blocks.push_back(std::make_unique<fb::BlockT>());
    const std::map<int, int> outer_mirrors = mirrors_;
    begin_stage(number);
    for (size_t i = 0; i < block.steps.size(); ++i) {
      const Step& step = block.steps[i];
      std::visit([&](const auto& work) { add_work(work, step); }, step.work);
      // Kernels that run at once count as one step, so that their buffers share no memory.
      const bool overlaps_next =
          step.group != 0 && i + 1 < block.steps.size() && block.steps[i + 1].group == step.group;
      if (std::holds_alternative<Region>(step.work) && !overlaps_next) memory_.next_step();
    }
    finish();
    mirrors_ = outer_mirrors;
    return number;
  }

  const Dense& state_input(int state) const { return schedule_.inputs[spec_.inputs.size() + state]; }
  const Dense& state_output(int state) const { return schedule_.main.outputs[spec_.outputs.size() + state]; }

  // A state lies on the plan's own device. If the other one takes part, its next value is copied there.
  void declare_state(int state) {
    memory_.add_input_symbols(state_input(state).type.shape);
    memory_.add_input_symbols({schedule_.states[state].room});
    ports_[state_input(state).buffer] = {fb::Storage::State, state};
    locate(state_input(state).buffer, spec_.place);
    bool has_fallback = false;
    for_each_step(schedule_.main, [&](const Step& step) { has_fallback = has_fallback || step.device != 0; });
    if (!has_fallback) ports_.try_emplace(state_output(state).buffer, fb::Storage::NextState, state);
  }

  void finish_state(int state) {
    const auto& [input, output, shape] = spec_.states[state];
    const StateLayout& layout = schedule_.states[state];
    const int next = state_output(state).buffer;
    // An empty one has no step that writes it.
    const int written = anywhere(next, spec_.place);
    if (!ports_.contains(next)) {
      const Dim bytes = schedule_.buffers[next].bytes();
      const int target = memory_.add_separate(bytes, spec_.place, fb::Storage::NextState, state);
      add(reservation(memory_.allocation_of(target)));
      add_copy(written, target, bytes);
    }
    fb::StateT& added = *variant_->states.emplace_back(std::make_unique<fb::StateT>());
    added.port = port(input, state_input(state), fb::Place::Host);
    if (output != input.name) added.port->aliases = {output};
    added.stored_dtype = static_cast<uint8_t>(schedule_.buffers[next].dtype);
    added.update = static_cast<fb::StateUpdate>(layout.update);
    added.start = program_(shape.start);
    added.next = program_(state_output(state).type.shape);
    added.length_axis = layout.appended_axis.value_or(shape.length_axis.value_or(-1));
    added.row_axis = shape.row_axis;
    if (!layout.appended_axis) return;
    added.room = program_.symbol(*layout.room.symbol());
    added.pitch = program_(layout.pitch);
  }

  // Null unless the region overwrites a state.
  std::unique_ptr<fb::UndoT> undo_of(const Region& region) {
    const auto* work = std::get_if<ScatterRegion>(&region.work);
    if (work == nullptr || !work->undo || spec_.states.empty()) return nullptr;
    const auto kept = [&](int operand) {
      ports_[region.operands[operand].buffer] = {fb::Storage::Undo, 0};
      return locate(region.operands[operand].buffer, spec_.place).buffer;
    };
    auto undo = std::make_unique<fb::UndoT>();
    undo->state = ports_.at(region.operands[0].buffer).second;
    undo->count = program_(work->outer * work->count);
    undo->row_bytes = program_(work->inner * static_cast<int64_t>(size_of(region.operands[0].dtype)));
    undo->places = kept(work->undo->places);
    undo->rows = kept(work->undo->rows);
    return undo;
  }

  // It is part of the step that first needs the room, so no lifetime ends between the two.
  void add_growth(int buffer, const Dim& bytes) {
    fb::GrowT grow;
    grow.allocation = memory_.allocation_of(buffer);
    grow.bytes = program_(bytes);
    stages_[stage_].steps.push_back(make_step(grow));
  }

  // Where a buffer of the schedule lives. Its first use decides.
  const Located& locate(int number, fb::Place place) {
    if (!located_[number]) {
      const Dim bytes = schedule_.buffers[number].bytes();
      const auto port = ports_.find(number);
      if (const std::optional<int> shorter = schedule_.buffers[number].extends) {
        located_[number] = locate(*shorter, place);
        add_growth(located_[number]->buffer, bytes);
      } else if (port == ports_.end() && !swapped_.contains(number)) {
        located_[number] = Located{memory_.add_working(bytes, place, stage_), place};
      } else {
        const auto [storage, index] =
            port != ports_.end() ? port->second : std::pair(fb::Storage::Working, 0);
        located_[number] = Located{memory_.add_separate(bytes, place, storage, index), place};
        if (storage != fb::Storage::Input && storage != fb::Storage::State &&
            storage != fb::Storage::RandomState)
          stages_[memory_.is_late(bytes) ? stage_ : 0].reservations.push_back(
              memory_.allocation_of(located_[number]->buffer));
      }
    }
    memory_.touch(located_[number]->buffer);
    return *located_[number];
  }

  // Which results are stored in FP16 was chosen by the magnitudes of such constants.
  int add_constant(const Weight& constant, fb::Place place) {
    const bool is_limited = constant.is_refittable() && constant.element_dtype() == DType::kF32 &&
                            place == fb::Place::Device && spec_.precision == name_of(Precision::kFp16);
    return memory_.add_weight(
        is_limited ? Weight(keep_within(constant.recipe(), kLargestHalf), constant.name()) : constant, place);
  }

  // The buffer wherever it is; a constant is put in `place`.
  int anywhere(int number, fb::Place place) {
    const std::shared_ptr<const Weight>& constant = schedule_.buffers[number].constant;
    return constant ? add_constant(*constant, place) : locate(number, place).buffer;
  }

  void add_copy(int source, int target, const Dim& bytes) {
    memory_.touch(source);
    memory_.touch(target);
    fb::CopyT copy;
    copy.source = source;
    copy.target = target;
    copy.bytes = program_(bytes);
    add(copy).kind = "copy";
  }

  // Makes a buffer readable in `place`, with at most one copy for all its readers there.
  void bring(int number, fb::Place place) {
    if (schedule_.buffers[number].constant || locate(number, place).place == place ||
        mirrors_.contains(number))
      return;
    const Dim bytes = schedule_.buffers[number].bytes();
    mirrors_[number] = memory_.add_working(bytes, place, stage_);
    add_copy(located_[number]->buffer, mirrors_[number], bytes);
  }

  int use(int number, fb::Place place) {
    const int own = anywhere(number, place);
    if (schedule_.buffers[number].constant || located_[number]->place == place) return own;
    memory_.touch(mirrors_.at(number));
    return mirrors_.at(number);
  }

  fb::Place place_of(const Step& step) const { return step.device == 0 ? spec_.place : fb::Place::Host; }

  void add_work(const Region& region, const Step& step) {
    for (const ChosenKernel& chosen : kernels_.at(&region)) add_kernel(region, chosen, step);
  }

  void add_kernel(const Region& region, const ChosenKernel& chosen, const Step& step) {
    const fb::Place place = place_of(step);
    std::unique_ptr<fb::UndoT> undo = undo_of(region);
    for (const Kernel::Buffer& buffer : chosen.kernel.buffers) {
      const int* operand = std::get_if<int>(&buffer);
      if (operand != nullptr && !region.operands[*operand].written && !region.operands[*operand].constant)
        bring(region.operands[*operand].buffer, place);
    }
    std::vector<int> buffers;
    for (const Kernel::Buffer& buffer : chosen.kernel.buffers) {
      buffers.push_back(std::visit(
          Overloaded{
              [&](int index) {
                const Operand& operand = region.operands[index];
                return operand.constant ? add_constant(*operand.constant, place) : use(operand.buffer, place);
              },
              [&](const Tensor& constant) {
                return memory_.add_weight(Weight(constant, region.weights_name), place);
              },
              [&](const Weight& constant) { return memory_.add_weight(constant, place); },
              [&](const Kernel::Scratch& scratch) {
                return memory_.add_working(scratch.bytes * chosen.condition, place, stage_);
              },
          },
          buffer));
    }
    std::vector<std::string> messages = all_messages(region);
    if (spec_.at_opt_shape)
      std::fill(messages.begin() + std::min(std::ssize(region.messages), std::ssize(messages)),
                messages.end(), "");
    const int first_message = add_messages(messages);
    std::unique_ptr<fb::WorkT> work = to_work(region, chosen.kernel, chosen.condition, buffers, program_);
    for (fb::ActionUnion& action :
         to_actions(step, chosen.kernel, chosen.condition, buffers, program_, sections_)) {
      fb::StepT& added = *stages_[stage_].steps.emplace_back(std::make_unique<fb::StepT>());
      added.action = std::move(action);
      // A kernel's later launches depend on its first.
      if (fb::LaunchT* launch = added.action.AsLaunch(); launch != nullptr && work)
        launch->group = step.group;
      added.first_message = first_message;
      added.tactic = chosen.tactic;
      added.work = std::exchange(work, nullptr);
      added.undo = std::exchange(undo, nullptr);
      label(added, kind_of(region), step.sources);
    }
  }

  void add_work(const op::Require& require, const Step& step) {
    fb::CheckT check;
    check.condition = program_(require.condition);
    check.shown = program_(require.shown);
    const bool early =
        stages_[stage_].block == 0 && !memory_.is_late(require.condition) &&
        std::ranges::none_of(require.shown, [&](const Dim& dim) { return memory_.is_late(dim); });
    std::string node = describe(step);
    // A name is text, not a place for a number.
    for (size_t at = node.find("{}"); at != std::string::npos; at = node.find("{}", at))
      node.insert(at + 1, " ");
    stages_[early ? 0 : stage_].checks.emplace_back(make_step(std::move(check)))->first_message =
        add_messages({node + ": " + require.message + "; check the inputs that were fed"});
  }

  fb::StepT& add_read(int buffer, DType dtype, std::vector<int> symbols) {
    fb::ReadT read;
    read.buffer = anywhere(buffer, fb::Place::Host);
    read.dtype = static_cast<uint8_t>(dtype);
    read.symbols = std::move(symbols);
    return add(std::move(read));
  }

  void add_work(const ReadStep& read, const Step& step) {
    std::vector<int> symbols;
    for (const Dim& dim : read.symbols) {
      symbols.push_back(dim.is_constant() ? program_.add_symbol("the size", dim.value(), dim.value())
                                          : program_.symbol(*dim.symbol()));
    }
    fb::StepT& added = add_read(read.buffer, DType::kI64, std::move(symbols));
    added.first_message = add_messages({describe(step)});
    label(added, "read", step.sources);
    next_stage();
  }

  void add_work(const AssignStep& work, const Step& /*step*/) {
    fb::AssignT assign;
    for (const Dim& symbol : work.symbols) assign.symbols.push_back(program_.symbol(*symbol.symbol()));
    assign.values = program_(work.values);
    add(std::move(assign));
    next_stage();
  }

  // A condition that is a formula only joins `assign`. Any other is read now, which waits for the device.
  void set_condition(int symbol, const Condition& condition, fb::AssignT& assign) {
    if (const int* buffer = std::get_if<int>(&condition)) {
      add_read(*buffer, DType::kBool, {symbol});
      return;
    }
    assign.symbols.push_back(symbol);
    assign.values.push_back(program_(std::get<Dim>(condition)));
  }

  // Gives the fresh symbols in the targets' shapes the sources' extents, together with the rest of `assign`.
  // Then gives the targets the sources' contents.
  void hand_over(const std::vector<Dense>& sources, const std::vector<Dense>& targets,
                 const std::vector<Dim>& symbols, fb::AssignT assign = {}) {
    for (size_t i = 0; i < targets.size(); ++i) {
      for (int axis = 0; axis < targets[i].type.rank(); ++axis) {
        const Dim& extent = targets[i].type.shape[axis];
        if (extent.is_constant() || !contains(symbols, extent)) continue;
        assign.symbols.push_back(program_.symbol(*extent.symbol()));
        assign.values.push_back(program_(sources[i].type.shape[axis]));
      }
    }
    // Sources are found first: one that no step has written yet must be sized by the old symbols.
    std::vector<int> from;
    for (const Dense& source : sources) from.push_back(anywhere(source.buffer, spec_.place));
    if (!assign.symbols.empty()) add(std::move(assign));
    for (size_t i = 0; i < targets.size(); ++i) {
      const std::optional<Located>& target = located_[targets[i].buffer];
      if (target && target->buffer == from[i]) continue;
      const bool swaps = target && swapped_.contains(targets[i].buffer) &&
                         swapped_.contains(sources[i].buffer) &&
                         located_[sources[i].buffer]->place == target->place;
      swaps ? add_swap(from[i], target->buffer) : copy_into(from[i], targets[i].buffer);
    }
  }

  void add_swap(int first, int second) {
    fb::SwapT swap;
    swap.first = memory_.allocation_of(first);
    swap.second = memory_.allocation_of(second);
    add(swap);
  }

  // The target's size may have changed just now, so it cannot wait for a stage to reserve it.
  void copy_into(int source, int number) {
    const Dim bytes = schedule_.buffers[number].bytes();
    if (memory_.is_late(bytes)) {
      if (!located_[number])
        located_[number] =
            Located{memory_.add_separate(bytes, spec_.place, fb::Storage::Working), spec_.place};
      add(reservation(memory_.allocation_of(located_[number]->buffer)));
    }
    add_copy(source, locate(number, spec_.place).buffer, bytes);
  }

  void add_work(const IfStep& branch, const Step& step) {
    const int symbol = program_.add_symbol("the condition", 0, 1);
    fb::AssignT assign;
    set_condition(symbol, branch.condition, assign);
    if (!assign.symbols.empty()) add(std::move(assign));
    const int outer = stage_;
    fb::IfT action;
    action.condition = program_.register_of_symbol(symbol);
    action.then_block = add_block(
        branch.then_block, [&] { hand_over(branch.then_block.outputs, branch.results, branch.symbols); });
    action.else_block = add_block(
        branch.else_block, [&] { hand_over(branch.else_block.outputs, branch.results, branch.symbols); });
    stage_ = outer;
    label(add(action), "if", step.sources);
    next_stage();
  }

  // No iteration copies a carried value. Unless the body updates or extends it in place, it has two buffers,
  // one to read and one to write, and they change roles.
  void add_work(const LoopStep& loop, const Step& step) {
    for (size_t i = 0; i < loop.carried.size(); ++i) {
      const int next = loop.body.outputs[i].buffer;
      if (next != loop.carried[i].buffer && !schedule_.buffers[next].extends)
        swapped_.insert({next, loop.carried[i].buffer});
    }
    const int symbol = program_.add_symbol("the condition", 0, 1);
    const Dim& index = loop.symbols.at(0);
    const auto begin_iteration = [&](const Dim& number, const Condition& condition,
                                     const std::vector<Dense>& values) {
      fb::AssignT assign;
      assign.symbols = {program_.symbol(*index.symbol())};
      assign.values = {program_(number)};
      set_condition(symbol, condition, assign);
      hand_over(values, loop.carried, loop.symbols, std::move(assign));
    };
    begin_iteration(0, loop.condition, loop.initial);
    const int outer = stage_;
    const int start = memory_.position();
    fb::WhileT action;
    action.condition = program_.register_of_symbol(symbol);
    action.body =
        add_block(loop.body, [&] { begin_iteration(index + 1, loop.body.proceed, loop.body.outputs); });
    memory_.close_loop(start);
    stage_ = outer;
    label(add(action), "while", step.sources);
    next_stage();
  }

  fb::CustomT custom_call(const CustomStep& work, fb::Place place, bool shapes_only) {
    fb::CustomT call;
    call.name = work.op.name;
    call.place = place;
    call.shapes_only = shapes_only;
    for (const auto& [name, value] : work.op.attributes) {
      fb::AttributeT& attribute = *call.attributes.emplace_back(std::make_unique<fb::AttributeT>());
      attribute.name = name;
      attribute.dtype = static_cast<uint8_t>(value.dtype());
      attribute.shape = value.shape();
      const auto* start = reinterpret_cast<const uint8_t*>(value.data());
      attribute.data.assign(start, start + value.byte_size());
    }
    const auto refer = [&](const Dense& tensor) {
      auto reference = std::make_unique<fb::TensorRefT>();
      reference->dtype = static_cast<uint8_t>(tensor.type.dtype);
      reference->shape = program_(tensor.type.shape);
      reference->buffer = shapes_only ? -1 : use(tensor.buffer, place);
      return reference;
    };
    for (const Dense& input : work.inputs) call.inputs.push_back(refer(input));
    for (const Dense& output : work.outputs) call.outputs.push_back(refer(output));
    for (const Dim& symbol : work.op.symbols) call.symbols.push_back(program_.symbol(*symbol.symbol()));
    return call;
  }

  void add_work(const CustomStep& work, const Step& step) {
    const fb::Place place = place_of(step);
    const int message = add_messages({describe(step)});
    add(custom_call(work, place, true)).first_message = message;
    if (!work.op.symbols.empty()) next_stage();
    for (const Dense& input : work.inputs) bring(input.buffer, place);
    fb::StepT& added = add(custom_call(work, place, false));
    added.first_message = message;
    label(added, "custom", step.sources);
  }

  std::unique_ptr<fb::PortT> port(const PortLabel& label, const Dense& tensor,
                                  std::optional<fb::Place> place_of_default = std::nullopt) {
    auto result = std::make_unique<fb::PortT>();
    result->name = label.name;
    result->dtype = static_cast<uint8_t>(tensor.type.dtype);
    result->index_limit = label.index_limit.value_or(-1);
    const Located& located = locate(tensor.buffer, fb::Place::Host);
    result->allocation = memory_.allocation_of(located.buffer);
    result->is_optional = label.is_optional;
    result->vanishing = label.vanishing;
    if (label.fallback) {
      result->default_value = memory_.allocation_of(
          memory_.add_weight(Weight(*label.fallback, label.name), place_of_default.value_or(located.place)));
      result->default_shape = label.fallback->shape();
    }
    for (const Dim& extent : tensor.type.shape) {
      fb::AxisT& axis = *result->axes.emplace_back(std::make_unique<fb::AxisT>());
      const Interval range = program_.as_planned(extent).range();
      axis.extent = program_(extent);
      axis.name = extent.is_constant() ? "" : extent.to_string();
      axis.min = std::max<int64_t>(range.min, 0);
      axis.opt = std::max<int64_t>(extent.opt(), 0);
      // A fraction of an unbounded extent is unbounded too.
      axis.max = !extent.is_constant() && range.max >= kUnbounded >> 10 ? -1 : range.max;
    }
    return result;
  }

  const Schedule& schedule_;
  const ChosenKernels& kernels_;
  const VariantSpec& spec_;
  Sections& sections_;
  std::unique_ptr<fb::VariantT> variant_ = std::make_unique<fb::VariantT>();
  IntProgram program_;
  MemoryPlan memory_;
  std::vector<Stage> stages_;
  int stage_ = 0;
  std::vector<std::optional<Located>> located_;
  /// For a buffer of the schedule, its copy on the other device.
  std::map<int, int> mirrors_;
  /// The buffers that exchange their memory with another, and so need an allocation to themselves.
  std::set<int> swapped_;
  std::map<int, std::pair<fb::Storage, int>> ports_;
  std::unordered_map<const Source*, int> source_numbers_;
};

}  // namespace

std::unique_ptr<fb::VariantT> assemble(const Schedule& schedule, const ChosenKernels& kernels,
                                       const VariantSpec& spec, Sections& sections) {
  return Assembler(schedule, kernels, spec, sections).run();
}

}  // namespace castiron
