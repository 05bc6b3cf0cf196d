#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <map>

#include "bindings.h"
#include "compiler/compile_graph.h"
#include "targets/choose.h"

namespace castiron::python {
namespace {

Plan compile_file(const std::filesystem::path& model, const CompileOptions& options) {
  const WithoutGil unlocked;
  return compile(model, options);
}

Plan compile_bytes(const nb::bytes& model, const CompileOptions& options) {
  const std::span<const std::byte> content = span_of(model);
  const WithoutGil unlocked;
  return compile(content, options);
}

// With the reason for each.
std::map<std::string, std::string> unsupported_nodes(const nb::bytes& model, const CompileOptions& options) {
  const std::span<const std::byte> content = span_of(model);
  const WithoutGil unlocked;
  std::map<std::string, std::string> names;
  ImportOptions import = import_options(options);
  import.content = MappedFile::borrow(content);
  import.on_fault = [&](const Source& node, const std::string& reason) { names.emplace(node.name, reason); };
  try {
    import_model(kModelInMemory, import);
  } catch (const Error&) {
    if (names.empty()) throw;
  }
  return names;
}

}  // namespace

void bind_compiler(nb::module_& module) {
  module.def("compile_file", compile_file);
  module.def("compile_bytes", compile_bytes);
  module.def("unsupported_nodes", unsupported_nodes);
  module.def("why_no_gpu", why_no_gpu, nb::call_guard<WithoutGil>());
  module.def("copy_of",
             [](nb::handle array, std::string_view name) { return to_python(as_tensor(array, name)); });
}

}  // namespace castiron::python
