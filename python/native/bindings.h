#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "castiron/runtime.h"
#include "gil.h"

namespace castiron::python {

/// Dense and row-major. On a GPU, it is ready for work on the legacy default stream.
using Array = nb::ndarray<nb::ro>;

/// An array that is not dense is copied by its own framework. `name` is for errors.
Array as_array(nb::handle object, std::string_view name);
/// Never a copy.
Array as_writable_array(nb::handle object, std::string_view name);
/// Pinned memory is the host's, and managed memory a GPU's. Devices that are not CUDA's are refused.
Memory memory_of(const Array& array, std::string_view name);
DType dtype_of(const Array& array, std::string_view name);
DType dtype_named(std::string_view name);
/// The elements of a host array, which must outlive it.
Tensor wrapped_tensor(const Array& array, std::string_view name);
/// A copy of those.
Tensor as_tensor(nb::handle object, std::string_view name);

/// A NumPy array; or, for bfloat16, which NumPy lacks, any framework's through DLPack.
nb::object to_python(Tensor tensor);
/// For any framework, through DLPack.
nb::object to_python(DType dtype, const std::vector<int64_t>& shape, void* data, int gpu,
                     std::shared_ptr<const void> owner);

std::shared_ptr<void> allocate_on_gpu(int gpu, size_t bytes);

inline std::span<const std::byte> span_of(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

/// A model's text may be any bytes.
inline nb::object text_of(std::string_view bytes) {
  return nb::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "replace");
}

void bind_compiler(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_memory_digest(nb::module_& module);
void bind_network(nb::module_& module);
void bind_placed_arrays(nb::module_& module);
void bind_queued_context(nb::module_& module);
void bind_refit(nb::module_& module);
void bind_options(nb::module_& module);

}  // namespace castiron::python
