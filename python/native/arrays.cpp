#include <cstring>

#include "base/dtype.h"
#include "base/error.h"
#include "bindings.h"

namespace castiron::python {
namespace {

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const Code code = dtype == DType::kBool   ? Code::Bool
                    : dtype == DType::kBF16 ? Code::Bfloat
                    : is_float(dtype)       ? Code::Float
                    : is_unsigned(dtype)    ? Code::UInt
                                            : Code::Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

template <class Framework>
nb::object wrap(DType dtype, const std::vector<int64_t>& shape, void* data, int device, int ordinal,
                std::shared_ptr<const void> owner) {
  using Owner = std::shared_ptr<const void>;
  const nb::capsule keeper(new Owner(std::move(owner)),
                           [](void* held) noexcept { delete static_cast<Owner*>(held); });
  const std::vector<size_t> extents(shape.begin(), shape.end());
  return nb::ndarray<Framework>(data, extents.size(), extents.data(), keeper, nullptr, dlpack_type(dtype),
                                device, ordinal)
      .cast();
}

}  // namespace

Array as_array(nb::handle object, std::string_view name) {
  constexpr int kLegacyStream = 1;
  Array array;
  nb::object source = nb::borrow(object);
  if (nb::hasattr(source, "detach")) source = source.attr("detach")();
  if (!nb::try_cast(source, array, false)) {
    source = nb::module_::import_("castiron._arrays").attr("dense")(source);
    if (!nb::try_cast(source, array, false))
      fail_invalid(
          "'{}' is a {}, which is no array of numbers; give a NumPy array, or a tensor that has DLPack", name,
          nb::inst_name(object).c_str());
  }
  // Asking with a stream makes that wait for the work that the framework has queued.
  if (array.device_type() == nb::device::cuda::value)
    source.attr("__dlpack__")(nb::arg("stream") = kLegacyStream);
  return array;
}

DType dtype_of(const Array& array, std::string_view name) {
  for (int code = 0; code < kDTypeCount; ++code) {
    if (dlpack_type(static_cast<DType>(code)) == array.dtype()) return static_cast<DType>(code);
  }
  fail_invalid("'{}' has an element type that Castiron lacks; convert it to a float, an integer or a bool",
               name);
}

DType dtype_named(std::string_view name) {
  for (int code = 0; code < kDTypeCount; ++code) {
    if (name_of(static_cast<DType>(code)) == name) return static_cast<DType>(code);
  }
  fail_invalid("there is no type '{}'; use NumPy's name for a float, an integer or a bool", name);
}

Tensor as_tensor(nb::handle object, std::string_view name) {
  const Array array = as_array(object, name);
  if (array.device_type() == nb::device::cuda::value)
    fail_invalid("'{}' is on a GPU; give it in host memory", name);
  Tensor tensor(dtype_of(array, name), {array.shape_ptr(), array.shape_ptr() + array.ndim()});
  if (tensor.size() > 0) std::memcpy(tensor.data(), array.data(), tensor.byte_size());
  return tensor;
}

nb::object to_python(Tensor tensor) {
  const auto owner = std::make_shared<Tensor>(std::move(tensor));
  const auto make = owner->dtype() == DType::kBF16 ? wrap<nb::array_api> : wrap<nb::numpy>;
  return make(owner->dtype(), owner->shape(), owner->data(), nb::device::cpu::value, 0, owner);
}

nb::object to_python(DType dtype, const std::vector<int64_t>& shape, void* data, int gpu,
                     std::shared_ptr<const void> owner) {
  return wrap<nb::array_api>(dtype, shape, data, nb::device::cuda::value, gpu, std::move(owner));
}

}  // namespace castiron::python
