#include <array>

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

std::string device_text(int device_type) {
  // By their numbers in DLPack's DLDeviceType.
  constexpr auto kNames = std::to_array<std::pair<int, std::string_view>>({{4, "OpenCL"},
                                                                           {7, "Vulkan"},
                                                                           {8, "Metal"},
                                                                           {9, "VPI"},
                                                                           {10, "ROCm"},
                                                                           {11, "ROCm host"},
                                                                           {12, "extension device"},
                                                                           {14, "oneAPI"},
                                                                           {15, "WebGPU"},
                                                                           {16, "Hexagon"},
                                                                           {17, "MAIA"},
                                                                           {18, "Trainium"}});
  const auto found = std::ranges::find(kNames, device_type, [](const auto& entry) { return entry.first; });
  return fmt::format("{} memory (DLPack device type {})", found == kNames.end() ? "unknown" : found->second,
                     device_type);
}

// Whether kernels can use the elements where they are: in row-major order, and aligned to their type.
bool is_dense(const Array& array) {
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0;) {
    if (array.size() > 0 && array.shape(axis) > 1 && array.stride(axis) != stride) return false;
    stride *= static_cast<int64_t>(array.shape(axis));
  }
  return reinterpret_cast<uintptr_t>(array.data()) % std::max<size_t>(array.itemsize(), 1) == 0;
}

nb::object call_helper(const char* function, nb::handle value) {
  return call_python(nb::module_::import_("castiron._arrays").attr(function), nb::make_tuple(value));
}

bool is_plain_numpy(nb::handle object) {
  // The GIL guards this. An initialiser would hold a lock of its own during the import, and could deadlock.
  static nb::handle ndarray;
  if (!ndarray.is_valid()) ndarray = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return object.type().is(ndarray);
}

// The object's own elements, if it has DLPack or the buffer protocol, and they are dense.
template <class Wanted>
std::optional<Array> view_of(nb::handle object, std::string_view name) {
  const nb::object source = is_plain_numpy(object) ? nb::borrow(object) : call_helper("exported", object);
  Wanted taken;
  if (!nb::try_cast(source, taken, false) || !taken.is_valid()) return std::nullopt;
  const Array array(taken);
  const bool was_ordered = !source.is(object);
  if (memory_of(array, name) == Memory::kDevice && !was_ordered) {
    fail_invalid(
        "'{}' is on a GPU, but does not tell when the work on it is done; give a tensor that has __dlpack__ "
        "and __dlpack_device__",
        name);
  }
  return is_dense(array) ? std::optional(array) : std::nullopt;
}

}  // namespace

Array as_array(nb::handle object, std::string_view name) {
  std::optional<Array> array = view_of<Array>(object, name);
  if (!array) array = view_of<Array>(call_helper("dense", object), name);
  if (array) return *std::move(array);
  fail_invalid(
      "'{}' is a {}, which is no array of numbers; give a NumPy array, or a dense tensor that has DLPack",
      name, nb::inst_name(object).c_str());
}

Array as_writable_array(nb::handle object, std::string_view name) {
  if (std::optional<Array> array = view_of<nb::ndarray<>>(object, name)) return *std::move(array);
  fail_invalid("the buffer for output '{}' is not a dense array that can be written", name);
}

Memory memory_of(const Array& array, std::string_view name) {
  switch (array.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return Memory::kHost;
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return Memory::kDevice;
    default:
      fail_invalid("'{}' is in {}, which Castiron cannot use; move it to the CPU or to an NVIDIA GPU", name,
                   device_text(array.device_type()));
  }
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

Tensor wrapped_tensor(const Array& array, std::string_view name) {
  if (memory_of(array, name) == Memory::kDevice)
    fail_invalid("'{}' is on a GPU; give it in host memory", name);
  return {dtype_of(array, name),
          {array.shape_ptr(), array.shape_ptr() + array.ndim()},
          const_cast<void*>(array.data())};
}

Tensor as_tensor(nb::handle object, std::string_view name) {
  return wrapped_tensor(as_array(object, name), name).owned();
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
