#include <array>

#include "base/options/spelling.h"
#include "bindings.h"

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param): nanobind declares it.
  namespace nb = nanobind;
  using namespace castiron::python;
  nb::set_leak_warnings(false);
  module.attr("version") = CASTIRON_VERSION;
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    // In the order of Error::Kind.
    constexpr std::array kClasses = {"InvalidError", "UnsupportedError", "InternalError", "CancelledError"};
    try {
      std::rethrow_exception(thrown);
    } catch (const castiron::Error& error) {
      const nb::object message = text_of(error.what());
      PyErr_SetObject(
          nb::module_::import_("castiron._errors").attr(kClasses.at(static_cast<size_t>(error.kind()))).ptr(),
          message.ptr());
    }
  });
  castiron::set_default_caller(castiron::Caller::kPython);
  watch_interpreter();
  bind_options(module);
  bind_engine(module);
  bind_placed_arrays(module);
  bind_queued_context(module);
  bind_compiler(module);
  bind_refit(module);
  bind_memory_digest(module);
  bind_network(module);
}
