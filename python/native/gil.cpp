#include "gil.h"

#include <atomic>
#include <thread>
#include <utility>

#include "base/error.h"

namespace castiron::python {
namespace {

using Clock = std::chrono::steady_clock;

// Taking the GIL from a busy thread takes Python's switch interval, 5 ms, so this bounds the loss to 5%.

// Guarded by the GIL.
uint64_t main_thread = 0;
// How many threads run Castiron's code without the GIL.
std::atomic<int> working_threads = 0;
std::atomic<bool> has_exited = false;
thread_local PyThreadState* released_state = nullptr;

// Unwinds a daemon thread's work as far as ~WithoutGil(), where the thread stays.
struct PythonHasExited : std::exception {};

// Before 3.14, an exiting Python ends each daemon thread that asks for the GIL with pthread_exit(). That
// unwinds the stack, which aborts the process at the first noexcept frame, and would free Python objects
// without the GIL. So the thread waits here for the end of the process instead, as it does from 3.14 on.
template <class Call>
auto parking_at_exit(const Call& into_python) {
  try {
    return into_python();
  } catch (...) {
    while (true) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

void release_gil() {
  ++working_threads;
  released_state = PyEval_SaveThread();
}

void retake_gil() {
  --working_threads;
  parking_at_exit([] { PyEval_RestoreThread(released_state); });
}

// Static objects, NVRTC and the driver are torn down next, so daemon threads must first stop using them. One
// that is stuck, as in a plugin, does not hold up the exit for long.
void stop_working_threads() {
  has_exited = true;
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(5);
  while (working_threads > 0 && Clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

// The thread that forks is the child's only one, and its main one.
void forget_other_threads() {
  main_thread = PyThread_get_thread_ident();
  working_threads = 0;
}

}  // namespace

WithoutGil::WithoutGil()
    : handles_signals_(PyThread_get_thread_ident() == main_thread), interrupt_([this] { poll(); }) {
  release_gil();
}

WithoutGil::~WithoutGil() { retake_gil(); }

void WithoutGil::poll() {
  if (has_exited) throw PythonHasExited();
  // The first period is sat out, so that a short call never waits for the GIL.
  if (!handles_signals_ || !signal_period_.is_over() || !std::exchange(has_polled_, true)) return;
  const WithGil locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

WithGil::WithGil() {
  ensure(released_state != nullptr, "Python is called from a thread that is not its own");
  retake_gil();
}

WithGil::~WithGil() { release_gil(); }

nb::object call_python(nb::handle function, const nb::tuple& arguments) {
  PyObject* const result =
      parking_at_exit([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void watch_interpreter() {
  main_thread = nb::cast<uint64_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  nb::module_::import_("os").attr("register_at_fork")(nb::arg("after_in_child") =
                                                          nb::cpp_function(forget_other_threads));
  Py_AtExit(stop_working_threads);
}

}  // namespace castiron::python
