// Releasing and retaking Python's GIL, so that Ctrl-C ends long work and Python can exit during it.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>

#include "base/interrupt.h"

namespace castiron::python {

namespace nb = nanobind;

/// Releases the GIL while it lives. On Python's main thread, check_interrupt() meanwhile runs the signal
/// handlers and throws what they raise. On any thread, it abandons the work once Python has exited.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  void poll();

  bool handles_signals_;
  Period signal_period_{std::chrono::milliseconds(100)};
  bool has_polled_ = false;
  InterruptScope interrupt_;
};

/// Holds the GIL while it lives, within a WithoutGil of the same thread.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil();
};

/// Calls Python code, during which the interpreter may exit and end this thread.
nb::object call_python(nb::handle function, const nb::tuple& arguments);

/// Registers what must happen at a fork and at exit. The module calls it once.
void watch_interpreter();

}  // namespace castiron::python
