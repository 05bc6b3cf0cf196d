#include <fmt/core.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <functional>

#include "base/options/table.h"
#include "base/text.h"
#include "bindings.h"
#include "plan/plan_data.h"
#include "plan/summary.h"
#include "runner.h"

namespace castiron::python {
namespace {

bool has_code_for(const Plan& plan, fb::Place place) {
  return std::ranges::any_of(plan.data().metadata.variants,
                             [&](const auto& variant) { return variant->place == place; });
}

Plan plan_from_bytes(const nb::bytes& bytes) {
  const std::span<const std::byte> content = span_of(bytes);
  const WithoutGil unlocked;
  return Plan::from_bytes(content);
}

nb::bytes plan_to_bytes(const Plan& plan) {
  const size_t size = plan.byte_size();
  nb::bytes bytes(static_cast<const void*>(nullptr), size);
  const std::span target(reinterpret_cast<std::byte*>(PyBytes_AsString(bytes.ptr())), size);
  {
    const WithoutGil unlocked;
    plan.to_bytes(target);
  }
  return bytes;
}

nb::str axis_repr(const Axis& axis) {
  if (axis.min == axis.max) return nb::str("Axis({})").format(axis.min);
  return nb::str("Axis(name={!r}, min={}, opt={}, max={})").format(axis.name, axis.min, axis.opt, axis.max);
}

// As in "TensorInfo('ids', int64[batch: 1..8, 128])".
nb::str tensor_repr(const TensorInfo& info) {
  const auto axis_text = [](const Axis& axis) {
    if (axis.min == axis.max) return std::to_string(axis.min);
    const std::string name = axis.name.empty() ? "?" : axis.name;
    return axis.max ? fmt::format("{}: {}..{}", name, axis.min, *axis.max) : name;
  };
  return nb::str("TensorInfo({!r}, {}[{}])")
      .format(info.name, name_of(info.dtype), join(info.axes, ", ", axis_text));
}

void bind_context(nb::module_& module) {
  nb::class_<OwnContext>(module, "Context")
      .def(nb::init<const Runner&>(), nb::keep_alive<1, 2>(), nb::call_guard<WithoutGil>())
      .def("run", &OwnContext::run)
      .def("write_state", &OwnContext::write_state)
      .def("copy_state_from", &OwnContext::copy_state_from)
      .def("reset_state", [](OwnContext& self) { self.with_context(std::mem_fn(&Context::reset_state)); })
      .def("state_shape",
           [](OwnContext& self, std::string_view name) {
             return self.with_context([&](Context& context) { return context.state_shape(name); });
           })
      .def("read_state",
           [](OwnContext& self, std::string_view name) {
             return to_python(self.with_context([&](Context& context) { return context.read_state(name); }));
           })
      .def("truncate_state",
           [](OwnContext& self, int64_t length) {
             self.with_context([&](Context& context) { context.truncate_state(length); });
           })
      .def(
          "reorder_state",
          [](OwnContext& self, const std::vector<int64_t>& rows, std::optional<int> axis) {
            self.with_context([&](Context& context) { context.reorder_state(rows, axis); });
          },
          nb::arg("rows"), nb::arg("axis").none());
}

}  // namespace

void bind_engine(nb::module_& module) {
  const auto unlocked = nb::call_guard<WithoutGil>();
  nb::class_<Axis>(module, "Axis")
      .def_ro("name", &Axis::name)
      .def_ro("min", &Axis::min)
      .def_ro("opt", &Axis::opt)
      .def_ro("max", &Axis::max)
      .def("__repr__", axis_repr);
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_ro("axes", &TensorInfo::axes)
      .def_ro("is_optional", &TensorInfo::is_optional)
      .def_ro("has_default", &TensorInfo::has_default)
      .def_prop_ro("dtype", [](const TensorInfo& info) { return name_of(info.dtype); })
      .def("__repr__", tensor_repr);
  nb::class_<StateInfo, TensorInfo>(module, "StateInfo").def_ro("length_axis", &StateInfo::length_axis);
  nb::class_<Plan>(module, "Plan")
      .def_static(
          "open",
          [](const std::filesystem::path& path, const OpenOptions& options) {
            return options.map ? Plan::map(path) : Plan::load(path);
          },
          unlocked)
      .def_static("from_bytes", plan_from_bytes)
      .def("to_bytes", plan_to_bytes)
      .def_prop_ro("options", &Plan::options)
      .def_prop_ro("weights", &Plan::weights)
      .def_prop_ro("properties",
                   [](const Plan& self) {
                     nb::dict all;
                     for (const auto& [key, value] : self.properties()) all[text_of(key)] = text_of(value);
                     return all;
                   })
      .def("save", &Plan::save, unlocked)
      .def_prop_ro("has_state",
                   [](const Plan& self) { return !self.data().metadata.variants.at(0)->states.empty(); })
      .def_prop_ro("has_gpu_code", [](const Plan& self) { return has_code_for(self, fb::Place::Device); })
      .def_prop_ro("has_cpu_code", [](const Plan& self) { return has_code_for(self, fb::Place::Host); });
  nb::class_<Runner>(module, "Runner")
      .def(
          "__init__",
          [](Runner* self, const Plan& plan, const OpenOptions& options) {
            new (self) Runner(plan, options.engine);
          },
          unlocked)
      .def("run", &Runner::run)
      .def("check_device", &Runner::check_device, unlocked)
      .def_prop_ro("inputs", [](const Runner& self) { return self.engine().inputs(); })
      .def_prop_ro("all_inputs", [](const Runner& self) { return self.engine().all_inputs(); })
      .def_prop_ro("outputs", [](const Runner& self) { return self.engine().outputs(); })
      .def_prop_ro("states", [](const Runner& self) { return self.engine().states(); })
      .def_prop_ro("device", [](const Runner& self) { return self.engine().device_name(); })
      .def_prop_ro("choice", [](const Runner& self) { return self.engine().choice(); })
      .def_prop_ro("rows_are_independent",
                   [](const Runner& self) { return self.engine().rows_are_independent(); });
  module.def("looks_like_plan", [](const nb::bytes& start) { return looks_like_plan(span_of(start)); });
  bind_context(module);
}

}  // namespace castiron::python
