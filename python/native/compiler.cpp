#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <set>

#include "bindings.h"
#include "compiler/api/option_words.h"
#include "compiler/compile_graph.h"
#include "runtime/cuda/device.h"
#include "targets/cuda/cuda_target.h"

namespace castiron::python {
namespace {

using Extents = std::vector<int64_t>;

// A build copies its options without the GIL, so the copies must not touch a Python object's reference count.
// The last copy to go is the one that Python owns.
std::shared_ptr<nb::callable> share(nb::callable function) {
  return std::make_shared<nb::callable>(std::move(function));
}

void set_notes(CompileOptions& options, nb::callable receive) {
  options.on_note = [receive = share(std::move(receive))](const std::string& note) {
    const WithGil locked;
    call_python(*receive, nb::make_tuple(nb::bytes(note.data(), note.size())));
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

std::set<std::string> unsupported_nodes(const std::filesystem::path& model, const CompileOptions& options) {
  std::set<std::string> names;
  ImportOptions import = import_options(options);
  import.on_fault = [&](const Source& node, const std::string&) { names.insert(node.name); };
  try {
    import_model(model, import);
  } catch (const Error&) {
    if (names.empty()) throw;
  }
  return names;
}

// Empty if a plan can be built for this GPU, and run on it.
std::string why_no_gpu(int ordinal) {
  std::string why_not;
  const bool is_usable =
      cuda::find_device(ordinal, why_not) && cuda::has_compiler(why_not) && cuda::can_open(ordinal, why_not);
  return is_usable ? "" : why_not;
}

}  // namespace

void bind_compiler(nb::module_& module) {
  using Options = CompileOptions;
  const auto unlocked = nb::call_guard<WithoutGil>();
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("device", &Options::device)
      .def_rw("targets", &Options::targets)
      .def_rw("inputs", &Options::inputs)
      .def_rw("outputs", &Options::outputs)
      .def_rw("threads", &Options::threads)
      .def_rw("allow_fallback", &Options::allow_fallback)
      .def_rw("pin_to_cpu", &Options::pin_to_cpu)
      .def_rw("effort", &Options::effort)
      .def_rw("workspace", &Options::workspace)
      .def_rw("plugins", &Options::plugins)
      .def_rw("constants", &Options::constants)
      .def_rw("signature", &Options::signature)
      .def_rw("tags", &Options::tags)
      .def_rw("max_error", &Options::max_error)
      .def_rw("tactics", &Options::tactic_libraries)
      .def("set_notes", set_notes)
      .def("set_precision",
           [](Options& self, std::string_view name) { self.precision = parse_precision(name); })
      .def("add_layer_precision",
           [](Options& self, const std::string& pattern, std::string_view name) {
             self.layer_precisions.push_back({pattern, parse_precision(name)});
           })
      .def("add_shape", [](Options& self, const std::string& input, const Extents& min, const Extents& opt,
                           const Extents& max) { self.shapes.push_back({input, min, opt, max}); })
      .def("set_calibration",
           [](Options& self, std::string_view method, const std::string& cache, const std::string& save) {
             self.calibration = {
                 .method = parse_calibration_method(method), .cache = cache, .save_cache = save};
           })
      .def("set_samples", set_samples);
  module.def("compile", &compile, unlocked);
  module.def("why_no_gpu", why_no_gpu, unlocked);
  module.def("copy_of",
             [](nb::handle array, std::string_view name) { return to_python(as_tensor(array, name)); });
  module.def(
      "unsupported_nodes",
      [](const std::filesystem::path& model, const Options& options) {
        const std::set<std::string> names = unsupported_nodes(model, options);
        return std::vector(names.begin(), names.end());
      },
      unlocked);
}

}  // namespace castiron::python
