#include "runner.h"

#include <nanobind/stl/string_view.h>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "runtime/cuda/device.h"
#include "runtime/run_into.h"

namespace castiron::python {
namespace {

using Extents = std::vector<int64_t>;

// One of the caller's arrays, and the port that it is for.
struct Argument {
  const TensorInfo* port = nullptr;
  nb::handle object;
  Array array;
  TensorView view;

  std::byte* begin() const { return static_cast<std::byte*>(const_cast<void*>(view.data)); }
  std::byte* end() const { return begin() + array.nbytes(); }
};

const Argument* find_argument(std::span<const Argument> arguments, const TensorInfo& port) {
  const auto found = std::ranges::find(arguments, &port, &Argument::port);
  return found == arguments.end() ? nullptr : &*found;
}

std::string names_of(const std::vector<TensorInfo>& ports) {
  return ports.empty() ? "none"
                       : join(ports, ", ", [](const TensorInfo& port) { return "'" + port.name + "'"; });
}

// Refuses an array on another GPU. Managed memory belongs to no one GPU.
TensorView view_of(const Engine& engine, const Array& array, std::string_view name) {
  const Memory memory = memory_of(array, name);
  const std::optional<int> own = engine.cuda_device();
  const bool is_managed = array.device_type() == nb::device::cuda_managed::value;
  if (memory == Memory::kDevice && (is_managed ? !own : own != array.device_id())) {
    fail_invalid("'{}' is {}, but the engine runs on {}; move it there", name,
                 is_managed ? "in CUDA managed memory" : fmt::format("on cuda:{}", array.device_id()),
                 own ? fmt::format("cuda:{}", *own) : "the CPU");
  }
  return {dtype_of(array, name), {array.shape_ptr(), array.ndim()}, array.data(), memory};
}

// One call of an engine. It is made, and gives its results, with the GIL; it runs without.
class Call {
 public:
  Call(const Engine& engine, const nb::dict& inputs, const nb::dict& out) : engine_(engine) {
    for (const auto& [name, value] : inputs)
      add(inputs_, engine.all_inputs(), "input", name, value, as_array);
    for (const TensorInfo& port : engine.all_inputs()) {
      if (!port.is_optional && find_argument(inputs_, port) == nullptr)
        fail_invalid("no value was given for input '{}'; the inputs are {}", port.name,
                     names_of(engine.inputs()));
    }
    for (const auto& [name, value] : out)
      add(targets_, engine.outputs(), "output", name, value, as_writable_array);
    refuse_overlapping_targets();
  }

  // Kernels write the caller's arrays directly only if all are known to fit. Otherwise they get copies.
  void run(Context& context, std::span<const ResultMemory> memories) {
    const cuda::DeviceScope scope(engine_.cuda_device());
    for (const TensorInfo& port : engine_.all_inputs()) {
      if (port.is_optional) context.unset_input(port.name);
    }
    for (const Argument& input : inputs_) context.set_input(input.port->name, input.view);
    const bool writes_directly = !targets_.empty() && targets_surely_fit(context);
    if (!targets_.empty() && !writes_directly && !engine_.states().empty()) {
      fail_invalid(
          "a run changes the state, so `out` must be known to fit before it, and for these inputs it is "
          "not; leave `out` out");
    }
    const std::span<const Argument> direct(targets_.data(), writes_directly ? targets_.size() : 0);
    // The context must forget the caller's buffers, also if the run fails.
    const auto unbind = [&](Context* own) {
      for (const Argument& target : direct) own->set_output(target.port->name, nullptr, 0, Memory::kHost);
    };
    const std::unique_ptr<Context, decltype(unbind)> guard(&context, unbind);
    for (const Argument& target : direct)
      context.set_output(target.port->name, target.begin(), target.array.nbytes(), target.view.memory);
    context.enqueue(stream());
    context.synchronize();
    for (const Argument& target : targets_) check_fit(target, context.output(target.port->name).shape);
    for (size_t i = 0; i < memories.size(); ++i) {
      const TensorInfo& port = engine_.outputs()[i];
      collect(port, context.output(port.name), memories[i]);
    }
  }

  nb::dict results() const {
    nb::dict by_name;
    for (size_t i = 0; i < results_.size(); ++i) {
      const auto& [tensor, device, target] = results_[i];
      by_name[engine_.outputs()[i].name.c_str()] =
          target != nullptr ? nb::borrow(target->object)
          : device          ? to_python(tensor.dtype(), tensor.shape(), device.get(),
                                        engine_.cuda_device().value_or(0), device)
                            : to_python(tensor);
    }
    return by_name;
  }

 private:
  struct Result {
    Tensor tensor;  ///< Without elements if they are elsewhere.
    std::shared_ptr<void> device;
    const Argument* target = nullptr;
  };

  // The legacy default stream, for which GPU arrays were made ready, or else the context's own.
  void* stream() const { return is_on_gpu_ ? default_stream() : nullptr; }

  void add(std::vector<Argument>& arguments, const std::vector<TensorInfo>& ports, std::string_view side,
           nb::handle key, nb::handle object, Array (*convert)(nb::handle, std::string_view)) {
    const auto name = nb::cast<std::string_view>(key);
    const auto port =
        std::ranges::find_if(ports, [&](const TensorInfo& each) { return each.answers_to(name); });
    if (port == ports.end())
      fail_invalid("the model has no {} '{}'; its {}s are: {}", side, name, side, names_of(ports));
    if (find_argument(arguments, *port) != nullptr)
      fail_invalid("{} '{}' is given twice, once as '{}'; give it once", side, port->name, name);
    const Array array = convert(object, name);
    arguments.push_back({&*port, object, array, view_of(engine_, array, name)});
    is_on_gpu_ = is_on_gpu_ || arguments.back().view.memory == Memory::kDevice;
  }

  void refuse_overlapping_targets() const {
    for (auto a = targets_.begin(); a != targets_.end(); ++a) {
      for (auto b = a + 1; b != targets_.end(); ++b) {
        if (std::max(a->begin(), b->begin()) >= std::min(a->end(), b->end())) continue;
        fail_invalid("the buffers for outputs '{}' and '{}' overlap; give each its own", a->port->name,
                     b->port->name);
      }
    }
  }

  static void check_fit(const Argument& target, std::span<const int64_t> shape) {
    if (target.view.dtype == target.port->dtype && std::ranges::equal(target.view.shape, shape)) return;
    fail_invalid("output '{}' is {} {}, but its buffer is {} {}", target.port->name,
                 name_of(target.port->dtype), shape_text(shape), name_of(target.view.dtype),
                 shape_text(target.view.shape));
  }

  // Throws if one surely does not.
  bool targets_surely_fit(Context& context) const {
    const std::vector<std::optional<Extents>> shapes = context.output_shapes();
    bool all_are_known = true;
    for (const Argument& target : targets_) {
      const std::optional<Extents>& shape = shapes[target.port - engine_.outputs().data()];
      if (shape) check_fit(target, *shape);
      all_are_known = all_are_known && shape;
    }
    return all_are_known;
  }

  void collect(const TensorInfo& port, const TensorView& view, const ResultMemory& memory) {
    const Extents shape(view.shape.begin(), view.shape.end());
    Result& result = results_.emplace_back(Result{Tensor(view.dtype, shape, nullptr)});
    const size_t bytes = result.tensor.byte_size();
    result.target = find_argument(targets_, port);
    if (result.target != nullptr) {
      copy(result.target->begin(), result.target->view.memory, view, bytes);
    } else if (is_on_gpu_) {
      result.device = allocate_on_gpu(engine_.cuda_device().value(), bytes);
      copy(result.device.get(), Memory::kDevice, view, bytes);
    } else {
      result.tensor = memory.take(view.dtype, shape);
      copy(result.tensor.data(), Memory::kHost, view, bytes);
    }
  }

  void copy(void* place, Memory memory, const TensorView& source, size_t bytes) const {
    if (bytes == 0 || place == source.data) return;
    copy_between(engine_, {place, memory}, source.data, source.memory, bytes, stream());
    if (memory == Memory::kDevice) cuda::synchronize(stream());
  }

  const Engine& engine_;
  std::vector<Argument> inputs_, targets_;
  std::vector<Result> results_;
  bool is_on_gpu_ = false;
};

}  // namespace

nb::dict Runner::run(const nb::dict& inputs, const nb::dict& out) {
  if (!engine_.states().empty()) {
    fail_invalid(
        "the plan keeps state, such as '{}', which belongs to a context; make one with engine.context(), "
        "and call that",
        engine_.states()[0].name);
  }
  Call call(engine_, inputs, out);
  std::optional<Context> spare;
  if (!idle_.empty()) {
    spare = std::move(idle_.back());
    idle_.pop_back();
  }
  {
    const WithoutGil unlocked;
    // A context that fails or is interrupted dies here.
    Context context = spare ? *std::move(spare) : Context(engine_);
    call.run(context, memories_);
    spare = std::move(context);
  }
  idle_.push_back(*std::move(spare));
  return call.results();
}

// Such an error is sticky: every later call in the context reports it. A new stream waits for no other work.
void Runner::check_device() const {
  if (!engine_.cuda_device()) return;
  const cuda::DeviceScope scope(engine_.cuda_device());
  cuda::Stream().synchronize();
}

OwnContext::Claim::Claim(OwnContext& owner) : owner_(owner) {
  if (std::exchange(owner.is_claimed_, true))
    fail_invalid("another thread is using this context; give each thread its own from engine.context()");
}

nb::dict OwnContext::run(const nb::dict& inputs, const nb::dict& out) {
  Call call(runner_.engine_, inputs, out);
  with_context([&](Context& context) { call.run(context, runner_.memories_); });
  return call.results();
}

void OwnContext::write_state(std::string_view name, nb::handle value) {
  const Array array = as_array(value, name);
  const TensorView view = view_of(runner_.engine_, array, name);
  with_context([&](Context& context) { context.write_state(name, view); });
}

void OwnContext::copy_state_from(OwnContext& source) {
  if (&source == this) return;
  const Claim claim(source);
  with_context([&](Context& context) { context.copy_state_from(source.context_); });
}

}  // namespace castiron::python
