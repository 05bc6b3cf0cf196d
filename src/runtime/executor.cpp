#include "runtime/executor.h"

#include <chrono>
#include <cstring>
#include <set>
#include <utility>

#include "base/dim.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "runtime/cuda/segmentation.h"

namespace castiron {

namespace {

std::vector<int> buffers_in(const fb::ActionUnion& action) {
  std::vector<int> buffers;
  if (const auto* kernel = action.AsCpuKernel()) return kernel->buffers;
  if (const auto* copy = action.AsCopy()) return {copy->source, copy->target};
  if (const auto* read = action.AsRead()) return {read->buffer};
  if (const auto* launch = action.AsLaunch()) {
    for (const fb::Argument& argument : launch->arguments) {
      if (argument.kind() == fb::ArgumentKind::Pointer) buffers.push_back(argument.value());
    }
    for (const auto& map : launch->tensor_maps) buffers.push_back(map->buffer);
  } else if (const auto* custom = action.AsCustom(); custom != nullptr && !custom->shapes_only) {
    for (const auto* tensors : {&custom->inputs, &custom->outputs}) {
      for (const auto& tensor : *tensors) buffers.push_back(tensor->buffer);
    }
  }
  return buffers;
}

// For each output, whether its shape follows from those of the inputs and the state.
std::vector<bool> find_early_shapes(const fb::VariantT& variant) {
  std::set<int64_t> bound;
  const auto add_symbols = [&](const fb::PortT& port) {
    for (const auto& axis : port.axes) {
      if (variant.program[axis->extent].op() == fb::IntOp::Symbol)
        bound.insert(variant.program[axis->extent].a());
    }
  };
  for (const auto& port : variant.inputs) add_symbols(*port);
  for (const auto& state : variant.states) add_symbols(*state->port);
  std::vector<bool> is_known;
  for (const fb::IntInstruction& instruction : variant.program) {
    switch (instruction.op()) {
      case fb::IntOp::Constant: is_known.push_back(true); break;
      case fb::IntOp::Symbol: is_known.push_back(bound.contains(instruction.a())); break;
      default: is_known.push_back(is_known[instruction.a()] && is_known[instruction.b()]);
    }
  }
  std::vector<bool> is_early;
  for (const auto& port : variant.outputs)
    is_early.push_back(
        std::ranges::all_of(port->axes, [&](const auto& axis) { return is_known[axis->extent]; }));
  return is_early;
}

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  constexpr std::less<> kBefore;
  return !a.empty() && !b.empty() && kBefore(a.data(), b.data() + b.size()) &&
         kBefore(b.data(), a.data() + a.size());
}

}  // namespace

Executor::Executor(const detail::EngineState& engine, const fb::VariantT& variant, cuda::Queue* queue,
                   std::byte* random_state, State& state)
    : engine_(engine),
      weights_(engine.weights()),
      variant_(variant),
      queue_(queue),
      state_(state),
      registers_(variant),
      addresses_(engine, *weights_, variant, registers_, queue, random_state),
      is_used_(variant.allocations.size()),
      is_shaped_early_(find_early_shapes(variant)),
      read_(variant.inputs.size()),
      written_(variant.outputs.size()),
      output_shapes_(variant.outputs.size()),
      output_views_(variant.outputs.size()) {
  for (const auto& block : variant.blocks) {
    for (const auto& step : block->steps) {
      has_undos_ = has_undos_ || step->undo;
      if (const auto* assign = step->action.AsAssign())
        dependents_[assign] = registers_.dependents_of(assign->symbols);
      if (const auto* launch = step->action.AsLaunch()) {
        may_fail_later_ =
            may_fail_later_ ||
            std::ranges::count(launch->arguments, fb::ArgumentKind::ErrorSlot, &fb::Argument::kind) > 0;
      }
      for (const int buffer : buffers_in(step->action)) {
        is_used_[variant.buffers[buffer].allocation()] = true;
        const bool needs_host = step->action.AsRead() != nullptr || !is_device_buffer(buffer);
        if (needs_host && (host_step_ == nullptr || host_step_->sources.empty())) host_step_ = step.get();
      }
    }
  }
  if (queue != nullptr) segments_ = cuda::find_segments(engine, variant, registers_);
}

std::optional<std::string> Executor::bind(std::span<const InputShape> shapes) {
  const std::optional<std::string> problem = registers_.bind_inputs(shapes);
  return problem ? problem : state_.bind(variant_, registers_);
}

std::vector<std::optional<std::vector<int64_t>>> Executor::output_shapes() const {
  std::vector<std::optional<std::vector<int64_t>>> shapes(variant_.outputs.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (is_shaped_early_[i]) registers_.shape_of(*variant_.outputs[i], shapes[i].emplace());
  }
  return shapes;
}

// It is refused before anything is queued, so the caller's capture stays valid.
void Executor::check_can_be_captured() const {
  if (!state_.empty()) {
    fail_invalid(
        "the stream is capturing a CUDA graph, whose replays could not advance the plan's state; run this "
        "plan "
        "outside the capture, or build it without --state");
  }
  if (host_step_ == nullptr) return;
  fail_invalid(
      "the stream is capturing a CUDA graph, but {} needs the CPU in the middle of a run; run this plan "
      "outside the capture",
      host_step_->sources.empty() ? "the plan" : "node '" + variant_.sources[host_step_->sources[0]] + "'");
}

bool Executor::is_device_buffer(int buffer) const {
  return variant_.allocations[variant_.buffers[buffer].allocation()].place() == fb::Place::Device;
}

bool Executor::is_usable(const External& external, int allocation) const {
  constexpr uintptr_t kVectorBytes = 16;
  if (external.data == nullptr) return false;
  if (variant_.allocations[allocation].place() == fb::Place::Host) return external.memory == Memory::kHost;
  return external.memory == Memory::kDevice && reinterpret_cast<uintptr_t>(external.data) % kVectorBytes == 0;
}

void Executor::run(std::span<const External> inputs, std::span<const External> outputs,
                   const External& workspace) {
  undos_.clear();
  if (queue_ != nullptr && queue_->is_captured()) check_can_be_captured();
  addresses_.borrow(workspace.data, workspace.capacity);
  state_.begin(variant_, registers_);
  for (size_t i = 0; i < variant_.states.size(); ++i)
    addresses_.place(variant_.states[i]->port->allocation, state_[i].data());
  outputs_ = outputs;
  std::ranges::fill(read_, std::span<const std::byte>());
  std::ranges::fill(written_, std::span<const std::byte>());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int index = variant_.inputs[i]->allocation;
    if (!is_used_[index]) continue;
    const fb::Allocation& allocation = variant_.allocations[index];
    const int64_t bytes = registers_[allocation.bytes()];
    const External input = registers_.is_fed(i) ? inputs[i] : default_of(*variant_.inputs[i]);
    if (is_usable(input, index)) {
      addresses_.place(index, input.data);
      read_[i] = {input.data, static_cast<size_t>(bytes)};
    } else {
      reserve(index);
      copy(addresses_.of_allocation(index), allocation.place() == fb::Place::Device, input.data,
           input.memory == Memory::kDevice, bytes);
    }
  }
  run_block(0);
  for (int i = 0; i < count_of(outputs); ++i) finish_output(i);
  state_.finish(variant_, registers_);
}

void Executor::undo() {
  if (queue_ != nullptr) {
    queue_->synchronize();
    *queue_->error_slot() = 0;
  }
  for (; !undos_.empty(); undos_.pop_back()) {
    const fb::UndoT& step = *undos_.back();
    state_[step.state].restore(addresses_.of_buffer(step.places), addresses_.of_buffer(step.rows),
                               registers_[step.count], registers_[step.row_bytes]);
  }
}

External Executor::default_of(const fb::PortT& input) const {
  if (input.default_value < 0) return {};
  const fb::Allocation& value = variant_.allocations[input.default_value];
  return {engine_.weight(value), 0, value.place() == fb::Place::Device ? Memory::kDevice : Memory::kHost};
}

void Executor::finish_output(int index) {
  const fb::PortT& port = *variant_.outputs[index];
  const fb::Allocation& allocation = variant_.allocations[port.allocation];
  registers_.shape_of(port, output_shapes_[index]);
  const bool on_device = allocation.place() == fb::Place::Device;
  TensorView& view = output_views_[index];
  view = {static_cast<DType>(port.dtype), output_shapes_[index], addresses_.of_allocation(port.allocation),
          on_device ? Memory::kDevice : Memory::kHost};
  const External& wanted = outputs_[index];
  if (wanted.data == nullptr || wanted.data == view.data) return;
  copy(wanted.data, wanted.memory == Memory::kDevice, addresses_.of_allocation(port.allocation), on_device,
       registers_[allocation.bytes()]);
  view.data = wanted.data;
  view.memory = wanted.memory;
}

void Executor::synchronize() {
  if (queue_ == nullptr) return;
  queue_->synchronize();
  const int message = std::exchange(*queue_->error_slot(), 0) - 1;
  // A plan that is only timed has no words for what its made-up data may do.
  const bool is_silent =
      message >= 0 && message < count_of(variant_.messages) && variant_.messages[message].empty();
  if (message != -1 && !is_silent) fail_with(message);
}

void Executor::fail_with(int message) const {
  fail_invalid("{}", message >= 0 && message < count_of(variant_.messages) ? variant_.messages[message]
                                                                           : "an index is out of range");
}

void Executor::run_block(int block) {
  const auto& steps = variant_.blocks[block]->steps;
  for (size_t i = 0; i < steps.size();) {
    check_interrupt();
    const auto segment = queue_ != nullptr ? segments_.find(steps[i].get()) : segments_.end();
    if (segment == segments_.end()) {
      timer_&& is_timed(*steps[i]) ? run_timed(*steps[i]) : run_step(*steps[i]);
      ++i;
      continue;
    }
    segment->second.run({registers_.values(), addresses_.of_buffers(), queue_->error_slot()}, *queue_);
    for (const auto& step : std::span(steps).subspan(i, has_undos_ ? segment->second.size() : 0)) {
      if (step->undo) undos_.push_back(step->undo.get());
    }
    if (timer_) {
      synchronize();
      for (size_t item = 0; item < segment->second.size(); ++item) {
        if (is_timed(*steps[i + item]))
          timer_(*steps[i + item], segment->second.milliseconds(item), registers_);
      }
    }
    i += segment->second.size();
  }
}

void Executor::time_steps(StepTimer timer) {
  timer_ = std::move(timer);
  for (auto& [first, segment] : segments_) segment.start_timing();
}

void Executor::run_timed(const fb::StepT& step) {
  synchronize();
  const auto start = std::chrono::steady_clock::now();
  run_step(step);
  synchronize();
  timer_(step, std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count(),
         registers_);
}

void Executor::run_step(const fb::StepT& step) {
  const fb::ActionUnion& action = step.action;
  switch (action.type) {
    case fb::Action::CpuKernel: return run_kernel(step);
    case fb::Action::Reserve: return reserve(action.AsReserve()->allocation);
    case fb::Action::Read: return read(*action.AsRead(), step.first_message);
    case fb::Action::Check: return check(*action.AsCheck(), step.first_message);
    case fb::Action::Custom: return run_custom(*action.AsCustom(), step);
    case fb::Action::Copy: {
      const fb::CopyT& move = *action.AsCopy();
      return copy(addresses_.of_buffer(move.target), is_device_buffer(move.target),
                  addresses_.of_buffer(move.source), is_device_buffer(move.source), registers_[move.bytes]);
    }
    case fb::Action::Grow: return addresses_.grow(*action.AsGrow());
    case fb::Action::Swap: return addresses_.swap(*action.AsSwap());
    case fb::Action::Assign: return registers_.assign(*action.AsAssign(), dependents_.at(action.AsAssign()));
    case fb::Action::If: {
      const fb::IfT& branch = *action.AsIf();
      return run_block(registers_[branch.condition] != 0 ? branch.then_block : branch.else_block);
    }
    case fb::Action::While:
      for (bool is_odd = false; registers_[action.AsWhile()->condition] != 0; is_odd = !is_odd) {
        is_odd_iteration_ = is_odd;
        run_block(action.AsWhile()->body);
      }
      is_odd_iteration_ = false;
      return;
    default: fail_internal("a step cannot run on the host");
  }
}

void Executor::run_kernel(const fb::StepT& step) {
  const fb::CpuKernelT& call = *step.action.AsCpuKernel();
  const cpu::Kernel& kernel = weights_->kernel(call);
  call_buffers_.clear();
  numbers_.clear();
  for (const int buffer : call.buffers) call_buffers_.push_back(addresses_.of_buffer(buffer));
  for (const int parameter : call.parameters) numbers_.push_back(registers_[parameter]);
  const auto bytes = static_cast<int64_t>(kernel.scratch_bytes(numbers_, *engine_.thread_pool()));
  std::byte* const scratch = scratch_.reserve(engine_.allocator(), bytes, Memory::kHost);
  if (step.undo) undos_.push_back(step.undo.get());
  const std::optional<int> failed =
      kernel.run({call_buffers_, numbers_, scratch, engine_.thread_pool(), is_odd_iteration_});
  if (failed) fail_with(step.first_message + *failed);
}

void Executor::read(const fb::ReadT& step, int message) {
  const auto dtype = static_cast<DType>(step.dtype);
  const auto count = std::ssize(step.symbols);
  const auto bytes = count * static_cast<int64_t>(size_of(dtype));
  std::byte* raw = scratch_.reserve(engine_.allocator(), bytes, Memory::kHost);
  copy(raw, false, addresses_.of_buffer(step.buffer), is_device_buffer(step.buffer), bytes);
  numbers_.resize(count);
  convert_elements(raw, dtype, numbers_.data(), DType::kI64, count);
  for (int64_t i = 0; i < count; ++i) {
    const fb::SymbolT& symbol = *variant_.symbols[step.symbols[i]];
    const int64_t value = std::clamp(numbers_[i], -kUnbounded, kUnbounded);
    if (value < symbol.min || value > symbol.max) {
      fail_invalid("{}: {} is out of range for {}, which must be at {} {}",
                   message < 0 ? "a node" : variant_.messages[message], numbers_[i], symbol.name,
                   value < symbol.min ? "least" : "most", std::clamp(value, symbol.min, symbol.max));
    }
    registers_.set_symbol(step.symbols[i], value);
  }
  registers_.refresh();
}

void Executor::check(const fb::CheckT& step, int message) const {
  if (registers_[step.condition] != 0) return;
  std::vector<std::string> shown;
  for (const int index : step.shown) shown.push_back(std::to_string(registers_[index]));
  fail_invalid("{}", fill_placeholders(variant_.messages[message], shown));
}

void Executor::reserve(int allocation) {
  const fb::Allocation& spec = variant_.allocations[allocation];
  if (spec.storage() == fb::Storage::NextState)
    return addresses_.place(allocation, state_[spec.index()].reserve_next(registers_[spec.bytes()]));
  if (spec.storage() == fb::Storage::Output && claim_output(spec.index(), registers_[spec.bytes()]) &&
      is_usable(outputs_[spec.index()], allocation)) {
    return addresses_.place(allocation, outputs_[spec.index()].data);
  }
  addresses_.reserve(allocation);
}

// Checks the caller's buffer for an output, and gives whether kernels may write it before the run has ended.
bool Executor::claim_output(int index, int64_t bytes) {
  const External& wanted = outputs_[index];
  if (wanted.data == nullptr) return false;
  const std::string& name = variant_.outputs[index]->name;
  if (std::cmp_greater(bytes, wanted.capacity)) {
    fail_invalid(
        "output '{}' needs {} bytes, but its buffer holds {}; give a larger one, or none to use the "
        "context's",
        name, bytes, wanted.capacity);
  }
  written_[index] = {wanted.data, static_cast<size_t>(bytes)};
  for (int other = 0; other < count_of(written_); ++other) {
    if (other == index || !overlap(written_[other], written_[index])) continue;
    fail_invalid("the buffers for outputs '{}' and '{}' overlap; give each its own",
                 variant_.outputs[other]->name, name);
  }
  return std::ranges::none_of(read_, [&](auto input) { return overlap(input, written_[index]); });
}

// The host may use the target, or reuse the source, as soon as this returns, unless the source is pinned.
void Executor::copy(std::byte* target, bool target_on_device, const std::byte* source, bool source_on_device,
                    int64_t bytes) {
  if (bytes <= 0) return;
  if (!target_on_device && !source_on_device) {
    std::memcpy(target, source, bytes);
    return;
  }
  cuda::copy_async(target, source, bytes, queue_->stream());
  if (!target_on_device) synchronize();
}

void Executor::run_custom(const fb::CustomT& custom, const fb::StepT& step) {
  std::vector<castiron_attribute> attributes;
  for (const auto& each : custom.attributes) {
    attributes.push_back({each->name.c_str(),
                          to_plugin_tensor(static_cast<DType>(each->dtype), each->shape, each->data.data())});
  }
  const auto describe = [&](const std::vector<std::unique_ptr<fb::TensorRefT>>& references) {
    std::vector<castiron_tensor> tensors;
    for (const auto& each : references) {
      numbers_.clear();
      for (const int extent : each->shape) numbers_.push_back(registers_[extent]);
      tensors.push_back(to_plugin_tensor(static_cast<DType>(each->dtype), numbers_,
                                         custom.shapes_only ? nullptr : addresses_.of_buffer(each->buffer)));
    }
    return tensors;
  };
  const std::vector<castiron_tensor> inputs = describe(custom.inputs);
  std::vector<castiron_tensor> outputs = describe(custom.outputs);
  const castiron_call call{attributes.data(),    inputs.data(),    outputs.data(),
                           count_of(attributes), count_of(inputs), count_of(outputs)};
  const castiron_operator& code = engine_.custom_operator(custom);
  const std::string& node = step.first_message < 0 ? custom.name : variant_.messages[step.first_message];
  const char* error = custom.shapes_only                  ? code.infer(&call)
                      : custom.place == fb::Place::Device ? code.run_cuda(&call, queue_->stream())
                                                          : code.run_cpu(&call);
  if (error != nullptr) fail_invalid("{}: {}", node, error);
  if (!custom.shapes_only) return;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const fb::TensorRefT& planned = *custom.outputs[i];
    bool agrees = outputs[i].dtype == planned.dtype && outputs[i].rank == count_of(planned.shape);
    for (int axis = 0; agrees && axis < outputs[i].rank; ++axis) {
      const std::optional<int> symbol = registers_.symbol_of(planned.shape[axis]);
      const int64_t extent = outputs[i].shape[axis];
      const bool is_new = symbol && contains(custom.symbols, *symbol);
      if (is_new) registers_.set_symbol(*symbol, extent);
      agrees = is_new ? extent >= 0 && extent <= kUnbounded : extent == registers_[planned.shape[axis]];
    }
    if (!agrees)
      fail_invalid(
          "{}: the plugin now gives output {} another type or shape than when the plan was built; correct "
          "its infer function, or build again",
          node, i);
  }
  registers_.refresh();
}

}  // namespace castiron
