#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "plan/plan_data.h"
#include "runner.h"

namespace castiron::python {
namespace {

bool has_code_for(const Plan& plan, fb::Place place) {
  return std::ranges::any_of(plan.data().metadata.variants,
                             [&](const auto& variant) { return variant->place == place; });
}

}  // namespace

void bind_engine(nb::module_& module) {
  const auto unlocked = nb::call_guard<WithoutGil>();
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
      .def_static("map", &Plan::map, unlocked)
      .def("save", &Plan::save, unlocked)
      .def_prop_ro("has_gpu_code", [](const Plan& self) { return has_code_for(self, fb::Place::Device); })
      .def_prop_ro("has_cpu_code", [](const Plan& self) { return has_code_for(self, fb::Place::Host); });
  nb::class_<Runner>(module, "Runner")
      .def(
          "__init__",
          [](Runner* self, const Plan& plan, const std::string& device, int threads,
             const std::vector<std::filesystem::path>& plugins,
             std::optional<uint64_t> seed) { new (self) Runner(plan, {device, threads, plugins, seed}); },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), unlocked)
      .def("run", &Runner::run)
      .def("check_device", &Runner::check_device, unlocked)
      .def_prop_ro("inputs", [](const Runner& self) { return self.engine().inputs(); })
      .def_prop_ro("outputs", [](const Runner& self) { return self.engine().outputs(); })
      .def_prop_ro("device", [](const Runner& self) { return self.engine().device_name(); })
      .def_prop_ro("choice", [](const Runner& self) { return self.engine().choice(); })
      .def_prop_ro("rows_are_independent",
                   [](const Runner& self) { return self.engine().rows_are_independent(); });
}

}  // namespace castiron::python
