// The table of options, and the functions that a build calls back.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "base/options/table.h"
#include "bindings.h"

namespace castiron::python {
namespace {

// A build copies its options without the GIL, so the copies must not touch a Python object's reference count.
// The last copy to go is the one that Python owns.
std::shared_ptr<nb::callable> share(nb::callable function) {
  return std::make_shared<nb::callable>(std::move(function));
}

void set_on_note(CompileOptions& options, nb::callable receive) {
  options.on_note = [receive = share(std::move(receive))](const std::string& note) {
    const WithGil locked;
    call_python(*receive, nb::make_tuple(nb::bytes(note.data(), note.size())));
  };
}

void set_on_progress(CompileOptions& options, nb::callable receive) {
  options.on_progress = [receive = share(std::move(receive))](const Progress& progress) {
    const WithGil locked;
    call_python(*receive, nb::make_tuple(progress.phase, progress.done, progress.total));
  };
}

void set_should_cancel(CompileOptions& options, nb::callable ask) {
  options.should_cancel = [ask = share(std::move(ask))] {
    const WithGil locked;
    return static_cast<bool>(nb::bool_(call_python(*ask, nb::make_tuple())));
  };
}

// `next(index, names)` gives a dict of arrays, or None after the last.
void set_samples(CompileOptions& options, nb::callable next) {
  options.samples = [next = share(std::move(next))](
                        size_t index, const std::vector<TensorInfo>& inputs) -> std::optional<SampleBatch> {
    const WithGil locked;
    std::vector<std::string> names;
    for (const TensorInfo& input : inputs) names.push_back(input.name);
    const nb::object arrays = call_python(*next, nb::make_tuple(index, names));
    if (arrays.is_none()) return std::nullopt;
    SampleBatch batch{.origin = "batch " + std::to_string(index) + " of calibrate"};
    for (const auto& [key, array] : nb::cast<nb::dict>(arrays)) {
      const auto name = nb::cast<std::string>(key);
      batch.inputs[name] = as_tensor(array, name);
    }
    return batch;
  };
}

// The value comes as bytes, since a path need not be Unicode.
template <class Options>
void set(Options& options, std::string_view key, const nb::bytes& value) {
  set_option(options, key, {value.c_str(), value.size()});
}

}  // namespace

void bind_options(nb::module_& module) {
  nb::enum_<Option::Kind>(module, "Kind")
      .value("VALUE", Option::Kind::kValue)
      .value("LIST", Option::Kind::kList)
      .value("BINDINGS", Option::Kind::kBindings)
      .value("SWITCH", Option::Kind::kSwitch)
      .value("NEGATION", Option::Kind::kNegation)
      .value("SAMPLES", Option::Kind::kSamples);
  nb::class_<Option>(module, "Option")
      .def_ro("key", &Option::key)
      .def_ro("keyword", &Option::keyword)
      .def_ro("kind", &Option::kind)
      .def_prop_ro("is_for_building", &Option::is_for_building)
      .def_prop_ro("is_for_loading", [](const Option& self) { return self.set_for_loading != nullptr; });
  module.def("option_table", [] { return std::vector(option_table().begin(), option_table().end()); });
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def(nb::init<>())
      .def("set", set<CompileOptions>)
      .def("set_on_note", set_on_note)
      .def("set_on_progress", set_on_progress)
      .def("set_should_cancel", set_should_cancel)
      .def("set_samples", set_samples);
  nb::class_<OpenOptions>(module, "OpenOptions").def(nb::init<>()).def("set", set<OpenOptions>);
}

}  // namespace castiron::python
