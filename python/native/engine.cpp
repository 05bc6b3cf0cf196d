#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <mutex>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "bindings.h"
#include "runtime/cuda/device.h"

namespace castiron::python {
namespace {

struct DeviceResult {
  DeviceResult(int gpu, size_t bytes) : ordinal(gpu), buffer(std::in_place, std::max<size_t>(bytes, 1)) {}
  DeviceResult(const DeviceResult&) = delete;
  DeviceResult& operator=(const DeviceResult&) = delete;
  ~DeviceResult() {
    const cuda::DeviceScope scope(ordinal);
    buffer.reset();
  }

  int ordinal;
  std::optional<cuda::Buffer> buffer;
};

// An engine with a context for each call that is under way.
class Runner {
 public:
  Runner(const Plan& plan, const std::string& device, int threads,
         const std::vector<std::filesystem::path>& plugins)
      : engine(plan, {device, threads, plugins}) {}

  nb::dict run(const nb::dict& inputs, const nb::dict& targets) {
    Call call;
    for (const auto& [name, value] : inputs)
      call.inputs.push_back(bind(nb::cast<std::string_view>(name), value, call));
    for (const TensorInfo& port : engine.inputs()) {
      if (std::ranges::none_of(call.inputs, [&](const Bound& each) { return port.answers_to(each.name); }))
        fail_invalid(
            "no value was given for input '{}'; the inputs are {}", port.name,
            join(engine.inputs(), ", ", [](const TensorInfo& each) { return "'" + each.name + "'"; }));
    }
    for (const auto& [name, value] : targets) {
      if (nb::ndarray<nb::c_contig> writable; !nb::try_cast(value, writable, false))
        fail_invalid("the buffer for output '{}' is not a dense array that can be written",
                     nb::cast<std::string_view>(name));
      call.targets.push_back(bind(nb::cast<std::string_view>(name), value, call));
    }
    {
      const nb::gil_scoped_release unlocked;
      execute(call);
    }
    nb::dict results;
    for (size_t i = 0; i < call.results.size(); ++i) {
      const Result& result = call.results[i];
      const Tensor& tensor = result.tensor;
      results[engine.outputs()[i].name.c_str()] =
          result.target != nullptr ? nb::borrow(result.target->object)
          : result.device          ? to_python(tensor.dtype(), tensor.shape(), result.device->buffer->data(),
                                               result.device->ordinal, result.device)
                                   : to_python(tensor);
    }
    return results;
  }

  const Engine engine;

 private:
  struct Bound {
    std::string_view name;
    nb::handle object;
    Array array;
    TensorView view;
  };
  struct Result {
    Tensor tensor;  ///< Without elements if they are elsewhere.
    std::shared_ptr<DeviceResult> device;
    const Bound* target = nullptr;
  };
  struct Call {
    std::vector<Bound> inputs, targets;
    std::vector<Result> results;
    bool is_on_gpu = false;
  };

  Bound bind(std::string_view name, nb::handle object, Call& call) const {
    const Array array = as_array(object, name);
    const bool is_on_gpu = array.device_type() == nb::device::cuda::value;
    if (is_on_gpu && array.device_id() != engine.cuda_device())
      fail_invalid("'{}' is on cuda:{}, but the engine runs on {}; move it there", name, array.device_id(),
                   engine.cuda_device() ? fmt::format("cuda:{}", *engine.cuda_device()) : "the CPU");
    call.is_on_gpu = call.is_on_gpu || is_on_gpu;
    return {name,
            object,
            array,
            {dtype_of(array, name),
             {array.shape_ptr(), array.ndim()},
             array.data(),
             is_on_gpu ? Memory::kDevice : Memory::kHost}};
  }

  // A context that has failed may still hold the caller's buffers, so it is not kept.
  void execute(Call& call) {
    std::unique_lock lock(mutex_);
    Context context = idle_.empty() ? Context(engine) : std::move(idle_.back());
    if (!idle_.empty()) idle_.pop_back();
    lock.unlock();
    const cuda::DeviceScope scope(engine.cuda_device());
    void* const stream = reinterpret_cast<void*>(uintptr_t{call.is_on_gpu});
    for (const Bound& input : call.inputs) context.set_input(input.name, input.view);
    for (const Bound& each : call.targets)
      context.set_output(each.name, const_cast<void*>(each.view.data), each.array.nbytes(), each.view.memory);
    context.enqueue(stream);
    context.synchronize();
    for (const TensorInfo& port : engine.outputs())
      call.results.push_back(collect(port, context.output(port.name), call, stream));
    for (const Bound& each : call.targets) context.set_output(each.name, nullptr, 0, Memory::kHost);
    lock.lock();
    idle_.push_back(std::move(context));
  }

  Result collect(const TensorInfo& port, const TensorView& view, const Call& call, void* stream) const {
    const std::vector<int64_t> shape(view.shape.begin(), view.shape.end());
    Result result{Tensor(view.dtype, shape, nullptr)};
    for (const Bound& target : call.targets) {
      if (!port.answers_to(target.name)) continue;
      if (target.view.dtype != view.dtype || !std::ranges::equal(target.view.shape, shape)) {
        fail_invalid("output '{}' is {} {}, but its buffer is {} {}", port.name, name_of(view.dtype),
                     shape_text(shape), name_of(target.view.dtype), shape_text(target.view.shape));
      }
      result.target = &target;
      return result;
    }
    const size_t bytes = result.tensor.byte_size();
    if (call.is_on_gpu) {
      result.device = std::make_shared<DeviceResult>(engine.cuda_device().value(), bytes);
    } else {
      result.tensor = Tensor(view.dtype, shape);
    }
    void* const place = result.device ? result.device->buffer->data() : result.tensor.data();
    if (bytes > 0 && !result.device && view.memory == Memory::kHost) {
      std::memcpy(place, view.data, bytes);
    } else if (bytes > 0) {
      cuda::copy_async(place, view.data, bytes, stream);
      cuda::synchronize(stream);
    }
    return result;
  }

  std::mutex mutex_;
  std::vector<Context> idle_;
};

}  // namespace

void bind_engine(nb::module_& module) {
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Axis>(module, "Axis")
      .def_ro("name", &Axis::name)
      .def_ro("min", &Axis::min)
      .def_ro("opt", &Axis::opt)
      .def_ro("max", &Axis::max);
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_ro("axes", &TensorInfo::axes)
      .def_prop_ro("dtype", [](const TensorInfo& info) { return name_of(info.dtype); });
  nb::class_<Plan>(module, "Plan")
      .def_static("load", &Plan::load, unlocked)
      .def("save", &Plan::save, unlocked);
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<const Plan&, const std::string&, int, const std::vector<std::filesystem::path>&>(),
           unlocked)
      .def("run", &Runner::run)
      .def_prop_ro("inputs", [](const Runner& self) { return self.engine.inputs(); })
      .def_prop_ro("outputs", [](const Runner& self) { return self.engine.outputs(); })
      .def_prop_ro("device", [](const Runner& self) { return self.engine.device_name(); })
      .def_prop_ro("choice", [](const Runner& self) { return self.engine.choice(); });
}

}  // namespace castiron::python
