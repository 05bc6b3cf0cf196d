#include "castiron/network.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"
#include "bindings.h"

namespace castiron::python {
namespace {

using Value = Network::Value;
using Name = std::string_view;
using Ints = const std::vector<int64_t>&;
using namespace nb::literals;

// `names` is in the order of the enumerators.
template <class Enum>
Enum choose(Name word, std::initializer_list<Name> names) {
  if (!contains(names, word)) fail_invalid("'{}' is not one of {}", word, join(names, ", ", std::identity()));
  return static_cast<Enum>(std::ranges::find(names, word) - names.begin());
}

Network::Extent extent_of(nb::handle object) {
  if (std::string name; nb::try_cast(object, name)) return name;
  if (std::pair<Value, int> axis; nb::try_cast(object, axis)) return {axis.first, axis.second};
  if (int64_t number = 0; nb::try_cast(object, number)) return number;
  fail_invalid("an extent is a number, the name of an axis, or (value, axis), not {}",
               nb::repr(object).c_str());
}

std::vector<Network::Extent> extents_of(const nb::sequence& objects) {
  std::vector<Network::Extent> extents;
  for (const nb::handle object : objects) extents.push_back(extent_of(object));
  return extents;
}

void bind_pointwise(nb::class_<Network>& network) {
  network
      .def("unary",
           [](Network& self, Name name, Name function, Value x) {
             return self.unary(
                 name,
                 choose<Network::Unary>(
                     function, {"abs",     "negate", "sign",     "floor", "ceil",      "round", "exp", "log",
                                "sqrt",    "rsqrt",  "sin",      "cos",   "atan",      "tanh",  "erf", "relu",
                                "sigmoid", "silu",   "softplus", "gelu",  "gelu_tanh", "not"}),
                 x);
           })
      .def("binary",
           [](Network& self, Name name, Name function, Value a, Value b) {
             return self.binary(name,
                                choose<Network::Binary>(
                                    function, {"add", "subtract", "multiply", "divide", "power", "minimum",
                                               "maximum", "equal", "less", "less_equal", "and", "or", "xor"}),
                                a, b);
           })
      .def("select", &Network::select)
      .def("cast", [](Network& self, Name name, Value x, Name dtype) {
        return self.cast(name, x, dtype_named(dtype));
      });
}

void bind_windows(nb::class_<Network>& network) {
  network.def("matmul", &Network::matmul)
      .def("convolution", &Network::convolution, "name"_a, "x"_a, "weights"_a, "window"_a = Network::Window(),
           "groups"_a = 1)
      .def("transposed_convolution", &Network::transposed_convolution, "name"_a, "x"_a, "weights"_a,
           "window"_a = Network::Window(), "groups"_a = 1)
      .def(
          "pool",
          [](Network& self, Name name, Name pooling, Value x, Ints size, const Network::Window& window) {
            return self.pool(
                name, choose<Network::Pooling>(pooling, {"maximum", "average", "average_counting_padding"}),
                x, size, window);
          },
          "name"_a, "pooling"_a, "x"_a, "size"_a, "window"_a = Network::Window())
      .def(
          "resize",
          [](Network& self, Name name, Name method, Value x, const nb::sequence& size, bool align_corners) {
            return self.resize(name, choose<Network::Interpolation>(method, {"nearest", "linear", "cubic"}),
                               x, extents_of(size), align_corners);
          },
          "name"_a, "interpolation"_a, "x"_a, "size"_a, "align_corners"_a = false);
}

void bind_axes(nb::class_<Network>& network) {
  network
      .def(
          "reduce",
          [](Network& self, Name name, Name reduction, Value x, Ints axes, bool keep_axes) {
            return self.reduce(
                name, choose<Network::Reduction>(reduction, {"sum", "product", "minimum", "maximum", "mean"}),
                x, axes, keep_axes);
          },
          "name"_a, "reduction"_a, "x"_a, "axes"_a, "keep_axes"_a = false)
      .def("softmax", &Network::softmax, "name"_a, "x"_a, "axis"_a = -1)
      .def("normalize", &Network::normalize, "name"_a, "x"_a, "axes"_a, "epsilon"_a, "centered"_a = true)
      .def(
          "top_k",
          [](Network& self, Name name, Value x, int64_t axis, nb::handle k, bool largest) {
            return self.top_k(name, x, axis, extent_of(k), largest);
          },
          "name"_a, "x"_a, "axis"_a, "k"_a, "largest"_a = true)
      .def("reshape", [](Network& self, Name name, Value x,
                         const nb::sequence& shape) { return self.reshape(name, x, extents_of(shape)); })
      .def("transpose", &Network::transpose)
      .def("broadcast", [](Network& self, Name name, Value x,
                           const nb::sequence& shape) { return self.broadcast(name, x, extents_of(shape)); })
      .def(
          "slice",
          [](Network& self, Name name, Value x, int64_t axis, nb::handle start, nb::handle end,
             int64_t step) { return self.slice(name, x, axis, extent_of(start), extent_of(end), step); },
          "name"_a, "x"_a, "axis"_a, "start"_a, "end"_a, "step"_a = 1)
      .def("pad", &Network::pad, "name"_a, "x"_a, "before"_a, "after"_a, "fill"_a = 0)
      .def("concatenate", &Network::concatenate, "name"_a, "parts"_a, "axis"_a)
      .def("gather", &Network::gather, "name"_a, "x"_a, "indices"_a, "axis"_a = 0);
}

}  // namespace

void bind_network(nb::module_& module) {
  const std::vector<int64_t> none;
  const nb::class_<Value> value(module, "Value");
  nb::class_<Network::Window>(module, "Window")
      .def(nb::init<Ints, Ints, Ints, Ints>(), "strides"_a = none, "pad_before"_a = none,
           "pad_after"_a = none, "dilations"_a = none)
      .def("__repr__", [](const Network::Window& self) {
        return nb::str("Window(strides={}, pad_before={}, pad_after={}, dilations={})")
            .format(self.strides, self.pad_before, self.pad_after, self.dilations);
      });
  nb::class_<Network> network(module, "Network");
  network.def(nb::init<>())
      .def("input",
           [](Network& self, Name name, Name dtype, const nb::sequence& shape) {
             return self.input(name, dtype_named(dtype), extents_of(shape));
           })
      .def("constant",
           [](Network& self, nb::handle array) { return self.constant(as_tensor(array, "a constant")); })
      .def("scalar",
           [](Network& self, double number, Name dtype) { return self.scalar(number, dtype_named(dtype)); })
      .def("mark_output", &Network::mark_output)
      .def("dtype", [](const Network& self, Value x) { return name_of(self.dtype(x)); })
      .def("shape", &Network::shape)
      .def("_build", &Network::build, nb::call_guard<WithoutGil>());
  bind_pointwise(network);
  bind_windows(network);
  bind_axes(network);
}

}  // namespace castiron::python
