// Tells in a few microseconds whether any of hundreds of PyTorch's tensors has other memory than before.
// Asking PyTorch for each would take longer than a small network's run.
#include <nanobind/stl/vector.h>

#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "bindings.h"

namespace castiron::python {
namespace {

/// Where PyTorch's objects keep their members, in bytes. castiron/_torch/weights.py finds that out.
struct TensorLayout {
  size_t tensor_in_object, storage_in_tensor, offset_in_tensor, address_in_storage;
};

class MemoryDigest {
 public:
  MemoryDigest(nb::type_object tensor_type, const TensorLayout& layout, std::vector<size_t> positions)
      : tensor_type_(std::move(tensor_type)), layout_(layout), positions_(std::move(positions)) {}

  uint64_t of(const nb::tuple& values) {
    // A storage's address is followed by its deleter and that one's context, which copy-on-write replaces.
    constexpr size_t kStorageWords = 3;
    words_.clear();
    for (const size_t position : positions_) {
      PyObject* const object = PyTuple_GetItem(values.ptr(), static_cast<Py_ssize_t>(position));
      ensure(object != nullptr &&
                 PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())),
             "a weight is no tensor");
      const uintptr_t tensor = word_at(reinterpret_cast<uintptr_t>(object) + layout_.tensor_in_object);
      const uintptr_t storage = word_at(tensor + layout_.storage_in_tensor);
      words_.push_back(word_at(tensor + layout_.offset_in_tensor));
      for (size_t i = 0; storage != 0 && i < kStorageWords; ++i)
        words_.push_back(word_at(storage + layout_.address_in_storage + i * sizeof(uintptr_t)));
    }
    return hash_bytes(std::as_bytes(std::span(words_)));
  }

 private:
  static uintptr_t word_at(uintptr_t address) {
    uintptr_t word = 0;
    std::memcpy(&word, reinterpret_cast<const void*>(address), sizeof(word));
    return word;
  }

  nb::type_object tensor_type_;
  TensorLayout layout_;
  std::vector<size_t> positions_;
  /// Guarded by the GIL.
  std::vector<uintptr_t> words_;
};

}  // namespace

void bind_memory_digest(nb::module_& module) {
  nb::class_<MemoryDigest>(module, "MemoryDigest")
      .def("__init__",
           [](MemoryDigest* self, nb::type_object tensor_type, const std::vector<size_t>& layout,
              std::vector<size_t> positions) {
             new (self)
                 MemoryDigest(std::move(tensor_type),
                              {layout.at(0), layout.at(1), layout.at(2), layout.at(3)}, std::move(positions));
           })
      .def("of", &MemoryDigest::of);
}

}  // namespace castiron::python
