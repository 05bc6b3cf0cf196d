#include <algorithm>
#include <cstring>
#include <list>
#include <utility>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "runtime/executor.h"
#include "runtime/random_state.h"

namespace castiron {
namespace {

template <class Info>
int find_port(const std::vector<Info>& ports, std::string_view name, std::string_view side) {
  const auto found =
      std::ranges::find_if(ports, [&](const TensorInfo& port) { return port.answers_to(name); });
  if (found != ports.end()) return static_cast<int>(found - ports.begin());
  fail_invalid("the model has no {} '{}'; its {}s are: {}", side, name, side,
               ports.empty() ? "none" : join(ports, ", ", [](const TensorInfo& port) {
                 return "'" + port.name + "'";
               }));
}

}  // namespace

class detail::ContextState {
 public:
  explicit ContextState(std::shared_ptr<const EngineState> engine)
      : engine_(std::move(engine)),
        inputs_(engine_->all_inputs().size()),
        outputs_(engine_->outputs().size()),
        shapes_(inputs_.size()) {
    const cuda::DeviceScope scope(engine_->cuda_device());
    if (engine_->cuda_device()) queue_.emplace();
    random_state_.emplace(*engine_);
    state_.emplace(*engine_, queue_ ? &*queue_ : nullptr);
    executors_ = new_executors();
  }
  ContextState(const ContextState&) = delete;
  ContextState& operator=(const ContextState&) = delete;

  ~ContextState() {
    const cuda::ReleaseScope scope(engine_->cuda_device());
    try {
      // A caller's allocator may hand the memory out again at once.
      if (queue_ && engine_->allocator().free) queue_->synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed runs nothing more.
    }
    executors_.clear();
    retired_.clear();
    state_.reset();
    random_state_.reset();
    queue_.reset();
  }

  void set_input(std::string_view name, const TensorView& input) {
    const int index = find_port(engine_->all_inputs(), name, "input");
    const DType wanted = engine_->all_inputs()[index].dtype;
    if (input.dtype != wanted) {
      fail_invalid("input '{}' is {}, but the model takes {}; convert the data to {}", name,
                   name_of(input.dtype), name_of(wanted), name_of(wanted));
    }
    if (input.data == nullptr && element_count(input.shape) > 0) fail_invalid("input '{}' has no data", name);
    inputs_[index] = external(const_cast<void*>(input.data), 0, input.memory, name);
    shapes_[index].extents.assign(input.shape.begin(), input.shape.end());
    shapes_[index].is_fed = true;
  }

  void unset_input(std::string_view name) {
    shapes_[find_port(engine_->all_inputs(), name, "input")].is_fed = false;
  }

  void set_output(std::string_view name, void* data, size_t capacity, Memory memory) {
    outputs_[find_port(engine_->outputs(), name, "output")] = external(data, capacity, memory, name);
  }

  size_t workspace_bytes() {
    if (is_unsettled_) synchronize();
    return choose_executor().workspace_bytes();
  }

  std::vector<std::optional<std::vector<int64_t>>> output_shapes() {
    if (is_unsettled_) synchronize();
    return choose_executor().output_shapes();
  }

  const int* failure_flag() const {
    return std::ranges::any_of(executors_, &Executor::may_fail_later) ? queue_->error_slot() : nullptr;
  }

  void set_workspace(void* data, size_t capacity) {
    workspace_ = {static_cast<std::byte*>(data), capacity, engine_->memory()};
  }

  void enqueue(void* stream) {
    const cuda::DeviceScope scope(engine_->cuda_device());
    if (is_unsettled_) synchronize();
    if (engine_->generation() != generation_) take_new_weights();
    Executor& executor = choose_executor();
    std::optional<cuda::Queue::Run> run;
    if (queue_) run.emplace(*queue_, stream);
    was_captured_ = was_captured_ || (queue_ && queue_->is_captured());
    // The error slot holds the number of one variant's message.
    if (latest_ != nullptr && latest_ != &executor) latest_->synchronize();
    random_state_->renew_after_fork();
    finished_ = nullptr;
    latest_ = &executor;
    undoing([&] { executor.run(inputs_, outputs_, workspace_); });
    finished_ = &executor;
    is_unsettled_ = !state_->empty() && executor.may_fail_later();
    if (!is_unsettled_) state_->commit();
  }

  void synchronize() {
    const cuda::DeviceScope scope(engine_->cuda_device());
    if (latest_ == nullptr) return;
    if (!std::exchange(is_unsettled_, false)) return latest_->synchronize();
    undoing([&] { latest_->synchronize(); });
    state_->commit();
  }

  /// Calls `work(State&)` between runs, and waits for what that queues.
  template <class Work>
  void with_state(Work work) {
    const cuda::DeviceScope scope(engine_->cuda_device());
    synchronize();
    std::optional<cuda::Queue::Run> on_own_stream;
    if (queue_) on_own_stream.emplace(*queue_, nullptr);
    work(*state_);
    if (queue_) queue_->synchronize();
  }

  int find_state(std::string_view name) const { return find_port(engine_->states(), name, "state"); }

  void write_state(std::string_view name, const TensorView& value) {
    external(nullptr, 0, value.memory, name);
    with_state([&](State& state) { state.write(find_state(name), value); });
  }

  void copy_state_from(ContextState& source) {
    if (source.engine_ != engine_)
      fail_invalid("the contexts are of two engines; read each state from one, and write it to the other");
    source.synchronize();
    if (&source != this) with_state([&](State& state) { state.copy_from(*source.state_); });
  }

  TensorView output(std::string_view name) const {
    const int index = find_port(engine_->outputs(), name, "output");
    if (finished_ == nullptr) fail_invalid("output '{}' has no value yet; call enqueue() first", name);
    return finished_->output(index);
  }

  void copy_output(std::string_view name, std::span<std::byte> target) {
    const cuda::DeviceScope scope(engine_->cuda_device());
    const TensorView view = output(name);
    const size_t bytes = element_count(view.shape) * size_of(view.dtype);
    if (bytes > target.size()) {
      fail_invalid("output '{}' takes {} bytes, but the buffer holds {}; give a larger one", name, bytes,
                   target.size());
    }
    synchronize();
    if (bytes == 0) return;
    if (view.memory == Memory::kDevice) {
      cuda::copy_async(target.data(), view.data, bytes, queue_->stream());
      cuda::synchronize(queue_->stream());
    } else {
      std::memmove(target.data(), view.data, bytes);
    }
  }

  std::map<std::string, Tensor> run(const std::map<std::string, Tensor>& inputs) {
    const cuda::DeviceScope scope(engine_->cuda_device());
    // The tensors may die when this returns, so their bindings must not outlive it.
    const auto unbind = [](ContextState* self) {
      for (InputShape& shape : self->shapes_) shape.is_fed = false;
    };
    const std::unique_ptr<ContextState, decltype(unbind)> guard(this, unbind);
    unbind(this);
    for (const auto& [name, tensor] : inputs)
      set_input(name, {tensor.dtype(), tensor.shape(), tensor.data(), Memory::kHost});
    enqueue(nullptr);
    std::map<std::string, Tensor> results;
    for (int i = 0; i < count_of(outputs_); ++i) {
      const TensorView view = finished_->output(i);
      Tensor& result = results[engine_->outputs()[i].name] =
          Tensor(view.dtype, {view.shape.begin(), view.shape.end()});
      if (view.memory == Memory::kDevice) {
        cuda::copy_async(result.data(), view.data, result.byte_size(), queue_->stream());
      } else {
        std::memcpy(result.data(), view.data, result.byte_size());
      }
    }
    synchronize();
    return results;
  }

 private:
  std::list<Executor> new_executors() {
    std::list<Executor> executors;
    for (const fb::VariantT* variant : engine_->variants())
      executors.emplace_back(*engine_, *variant, queue_ ? &*queue_ : nullptr, random_state_->data(), *state_);
    return executors;
  }

  void take_new_weights() {
    std::optional<cuda::RelaxedCaptureScope> relaxed;
    if (queue_) relaxed.emplace();
    synchronize();
    const uint64_t generation = engine_->generation();
    std::list<Executor> executors = new_executors();
    latest_ = finished_ = nullptr;
    executors_.swap(executors);
    generation_ = generation;
    if (std::exchange(was_captured_, false)) retired_.splice(retired_.end(), executors);
  }

  // A run that fails must leave the state as it was.
  template <class Work>
  void undoing(Work work) {
    try {
      work();
    } catch (...) {
      if (!state_->empty()) latest_->undo();
      throw;
    }
  }

  External external(void* data, size_t capacity, Memory memory, std::string_view name) const {
    if (memory == Memory::kDevice && !queue_)
      fail_invalid("'{}' is in device memory, but the engine runs on the CPU; give host memory", name);
    return {static_cast<std::byte*>(data), capacity, memory};
  }

  Executor& choose_executor() {
    std::vector<std::string> problems;
    for (size_t i = 0; i < shapes_.size(); ++i) {
      if (!shapes_[i].is_fed && !engine_->all_inputs()[i].is_optional)
        problems.push_back("'" + engine_->all_inputs()[i].name + "'");
    }
    if (!problems.empty())
      fail_invalid("no value was given for input {}; feed every input of the model", join(problems, ", "));
    for (Executor& executor : executors_) {
      std::optional<std::string> problem = executor.bind(shapes_);
      if (!problem) return executor;
      if (!contains(problems, *problem)) problems.push_back(*std::move(problem));
    }
    fail_invalid("{}; feed shapes that fit, {}or build the plan with --shape to cover these",
                 join(problems, "; or "), state_->empty() ? "" : "reset or write the state, ");
  }

  std::shared_ptr<const EngineState> engine_;
  std::optional<cuda::Queue> queue_;
  std::optional<RandomState> random_state_;
  std::optional<State> state_;
  bool is_unsettled_ = false;  // Whether the state awaits the outcome of a run.
  uint64_t generation_ = engine_->generation();
  std::list<Executor> executors_;
  /// Whether a caller's CUDA graph may hold their addresses, and those of earlier weights for which one may.
  bool was_captured_ = false;
  std::list<Executor> retired_;
  Executor* latest_ = nullptr;    // May have work on the GPU.
  Executor* finished_ = nullptr;  // Holds the outputs.
  std::vector<External> inputs_, outputs_;
  External workspace_;
  std::vector<InputShape> shapes_;
};

Context::Context(const Engine& engine) : state_(std::make_unique<detail::ContextState>(engine.state_)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

std::map<std::string, Tensor> Context::run(const std::map<std::string, Tensor>& inputs) {
  return state_->run(inputs);
}

void Context::set_input(std::string_view name, const TensorView& input) { state_->set_input(name, input); }

void Context::unset_input(std::string_view name) { state_->unset_input(name); }

void Context::set_output(std::string_view name, void* data, size_t capacity_bytes, Memory memory) {
  state_->set_output(name, data, capacity_bytes, memory);
}

std::vector<std::optional<std::vector<int64_t>>> Context::output_shapes() { return state_->output_shapes(); }

const int* Context::failure_flag() const { return state_->failure_flag(); }

size_t Context::workspace_bytes() { return state_->workspace_bytes(); }
void Context::set_workspace(void* data, size_t capacity_bytes) {
  state_->set_workspace(data, capacity_bytes);
}
void Context::enqueue(void* stream) { state_->enqueue(stream); }

void Context::synchronize() { state_->synchronize(); }

TensorView Context::output(std::string_view name) const { return state_->output(name); }

void Context::copy_output(std::string_view name, std::span<std::byte> target) {
  state_->copy_output(name, target);
}

void Context::reset_state() {
  state_->with_state([](State& state) { state.reset(); });
}

std::vector<int64_t> Context::state_shape(std::string_view name) {
  std::vector<int64_t> shape;
  state_->with_state([&](const State& state) { shape = state.shape(state_->find_state(name)); });
  return shape;
}

Tensor Context::read_state(std::string_view name) {
  Tensor value;
  state_->with_state([&](const State& state) { value = state.read(state_->find_state(name)); });
  return value;
}

void Context::write_state(std::string_view name, const TensorView& value) {
  state_->write_state(name, value);
}

void Context::copy_state_from(Context& source) { state_->copy_state_from(*source.state_); }

void Context::truncate_state(int64_t length) {
  state_->with_state([&](State& state) { state.truncate(length); });
}

void Context::reorder_state(std::span<const int64_t> rows, std::optional<int> axis) {
  state_->with_state([&](State& state) { state.reorder(rows, axis); });
}

}  // namespace castiron
