// Arrays on the host or a GPU that belong to no framework: what the stand-in's OrtValue holds.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "bindings.h"
#include "runtime/cuda/device.h"
#include "runtime/run_into.h"

namespace castiron::python {
namespace {

constexpr std::string_view kValueName = "the value";

std::optional<int> gpu_of(const Array& array) {
  return memory_of(array, kValueName) == Memory::kDevice ? std::optional(array.device_id()) : std::nullopt;
}

// With an address of 0 it has memory of its own.
nb::object make_array(std::string_view type, const std::vector<int64_t>& shape, std::optional<int> gpu,
                      uintptr_t address) {
  const DType dtype = dtype_named(type);
  void* const data = reinterpret_cast<void*>(address);
  if (!gpu) return to_python(data != nullptr ? Tensor(dtype, shape, data) : Tensor(dtype, shape));
  if (std::string why_not; !cuda::find_device(*gpu, why_not))
    fail_invalid("a value cannot lie on a GPU, because {}", why_not);
  const std::shared_ptr<void> owner =
      data != nullptr ? nullptr : allocate_on_gpu(*gpu, element_count(shape) * size_of(dtype));
  return to_python(dtype, shape, owner ? owner.get() : data, *gpu, owner);
}

auto describe_array(nb::handle object) {
  const Array array = as_array(object, kValueName);
  return std::tuple(name_of(dtype_of(array, kValueName)),
                    std::vector(array.shape_ptr(), array.shape_ptr() + array.ndim()), gpu_of(array),
                    reinterpret_cast<uintptr_t>(array.data()));
}

void copy_array(nb::handle target_object, nb::handle source_object) {
  const Array target = as_writable_array(target_object, kValueName);
  const Array source = as_array(source_object, kValueName);
  if (target.dtype() != source.dtype() || target.size() != source.size())
    fail_invalid("a value can be updated only from an array of its own type and size");
  if (source.size() == 0) return;
  void* const place = const_cast<void*>(target.data());
  const std::optional<int> gpu = gpu_of(target) ? gpu_of(target) : gpu_of(source);
  const WithoutGil unlocked;
  if (!gpu) return static_cast<void>(std::memmove(place, source.data(), source.nbytes()));
  const cuda::DeviceScope scope(gpu);
  cuda::copy_async(place, source.data(), source.nbytes(), default_stream());
  cuda::synchronize(default_stream());
}

}  // namespace

std::shared_ptr<void> allocate_on_gpu(int gpu, size_t bytes) {
  const cuda::DeviceScope scope(gpu);
  auto buffer = std::make_shared<cuda::Buffer>(std::max<size_t>(bytes, 1));
  void* const data = buffer->data();
  return {data, [buffer = std::move(buffer), gpu](void*) mutable {
            const cuda::ReleaseScope releasing(gpu);
            buffer.reset();
          }};
}

void bind_placed_arrays(nb::module_& module) {
  module.def("make_array", make_array, nb::arg("dtype"), nb::arg("shape"), nb::arg("gpu").none(),
             nb::arg("address"));
  module.def("describe_array", describe_array);
  module.def("copy_array", copy_array);
}

}  // namespace castiron::python
