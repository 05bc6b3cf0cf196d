#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "castiron/compiler.h"
#include "runner.h"

namespace castiron::python {
namespace {

// Weights, and the arrays whose memory they wrap. It must end with the GIL.
struct HeldWeights {
  Lora content;
  std::vector<Array> arrays;

  Tensor hold(nb::handle object, const std::string& name) {
    return wrapped_tensor(arrays.emplace_back(as_array(object, name)), name);
  }
};

}  // namespace

void bind_refit(nb::module_& module) {
  const auto unlocked = nb::call_guard<WithoutGil>();
  nb::class_<WeightInfo>(module, "WeightInfo")
      .def_prop_ro("name", [](const WeightInfo& info) { return text_of(info.name); })
      .def_ro("aliases", &WeightInfo::aliases)
      .def_ro("shape", &WeightInfo::shape)
      .def_ro("is_fixed", &WeightInfo::is_fixed)
      .def_ro("is_missing", &WeightInfo::is_missing)
      .def_prop_ro("dtype", [](const WeightInfo& info) { return name_of(info.dtype); })
      .def("__repr__", [](const WeightInfo& info) {
        return nb::str("WeightInfo({!r}, {}{})").format(text_of(info.name), name_of(info.dtype), info.shape);
      });
  nb::class_<HeldWeights>(module, "Weights")
      .def(nb::init<>())
      .def("add", [](HeldWeights& self, const std::string& name,
                     nb::handle array) { self.content.replaced[name] = self.hold(array, name); })
      .def("add_lora_layer",
           [](HeldWeights& self, const std::string& name, nb::handle a, nb::handle b, double scale) {
             self.content.layers.push_back({name, self.hold(a, name), self.hold(b, name), scale});
           })
      .def(
          "read",
          [](HeldWeights& self, const Plan& plan, const std::filesystem::path& path,
             const CompileOptions& options) { self.content.replaced = read_weights(plan, path, options); },
          unlocked)
      .def("read_model",
           [](HeldWeights& self, const Plan& plan, const nb::bytes& model, const CompileOptions& options) {
             const std::span<const std::byte> content = span_of(model);
             const WithoutGil without;
             self.content.replaced = read_weights(plan, content, options);
           })
      .def(
          "read_lora",
          [](HeldWeights& self, const Plan& plan, const std::filesystem::path& path,
             std::optional<double> scale) { self.content = read_lora(plan, path, scale); },
          nb::arg("plan"), nb::arg("path"), nb::arg("scale").none(), unlocked)
      .def(
          "refitted",
          [](const HeldWeights& self, const Plan& plan) { return plan.refitted(self.content.replaced); },
          unlocked)
      .def(
          "refit",
          [](const HeldWeights& self, const Runner& runner, bool is_lora) {
            Engine engine = runner.engine();
            is_lora ? engine.set_lora(self.content) : engine.refit(self.content.replaced);
            return engine.plan();
          },
          unlocked);
}

}  // namespace castiron::python
