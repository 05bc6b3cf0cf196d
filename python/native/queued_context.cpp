// Runs on raw addresses and a caller's stream, without waiting: what the torch.compile backend calls.
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "bindings.h"
#include "runner.h"
#include "runtime/cuda/device.h"
#include "runtime/run_into.h"

namespace castiron::python {
namespace {

/// One thread at a time may use it.
class QueuedContext {
 public:
  /// The caller's tensors all lie on the GPU, or all on the host.
  QueuedContext(const Runner& runner, bool is_on_gpu)
      : engine_(runner.engine()), context_(engine_), memory_(is_on_gpu ? Memory::kDevice : Memory::kHost) {}

  /// `allocate(index, shape)` gives the address for an output. `lend(bytes)` gives one for the workspace,
  /// unless it is None.
  void enqueue(const std::vector<std::vector<int64_t>>& shapes, const std::vector<uintptr_t>& addresses,
               uintptr_t stream, nb::handle allocate, nb::handle lend) {
    const std::vector<TensorInfo>& ports = engine_.inputs();
    ensure(shapes.size() == ports.size() && addresses.size() == ports.size(), "an input is missing");
    for (size_t i = 0; i < ports.size(); ++i)
      context_.set_input(ports[i].name,
                         {ports[i].dtype, shapes[i], reinterpret_cast<void*>(addresses[i]), memory_});
    const size_t lent = lend.is_none() ? 0 : context_.workspace_bytes();
    context_.set_workspace(lent > 0 ? address_from(lend, nb::make_tuple(lent)) : nullptr, lent);

    const WithoutGil unlocked;
    if (const int* flag = context_.failure_flag(); flag != nullptr && *flag != 0) context_.synchronize();
    void* const queue = memory_ == Memory::kHost ? nullptr
                        : stream != 0            ? reinterpret_cast<void*>(stream)
                                                 : default_stream();
    enqueue_into(engine_, context_, queue, [&](size_t output, std::span<const int64_t> shape) {
      const WithGil locked;
      return Destination{
          address_from(allocate, nb::make_tuple(output, std::vector(shape.begin(), shape.end()))), memory_};
    });
    if (memory_ == Memory::kHost) context_.synchronize();
  }

  /// Context::failure_flag() as a tensor on the GPU, which lasts as long as this does; or None.
  nb::object failure_flag() const {
    const int* flag = context_.failure_flag();
    if (flag == nullptr || memory_ == Memory::kHost) return nb::none();
    return to_python(DType::kI32, {1}, const_cast<int*>(flag), engine_.cuda_device().value_or(0), nullptr);
  }

 private:
  static void* address_from(nb::handle function, const nb::tuple& arguments) {
    return reinterpret_cast<void*>(nb::cast<uintptr_t>(call_python(function, arguments)));
  }

  Engine engine_;
  Context context_;
  Memory memory_;
};

}  // namespace

void bind_queued_context(nb::module_& module) {
  nb::class_<QueuedContext>(module, "QueuedContext")
      .def(nb::init<const Runner&, bool>(), nb::call_guard<WithoutGil>())
      .def("enqueue", &QueuedContext::enqueue, nb::arg("shapes"), nb::arg("addresses"), nb::arg("stream"),
           nb::arg("allocate"), nb::arg("lend").none())
      .def("failure_flag", &QueuedContext::failure_flag);
  module.def("call_outside_capture", [](nb::handle function) {
    const cuda::RelaxedCaptureScope scope;
    call_python(function, nb::make_tuple());
  });
}

}  // namespace castiron::python
