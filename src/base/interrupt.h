// Lets a host, such as Python, end long work from within the thread that does it.
#pragma once

#include <chrono>
#include <functional>

namespace castiron {

/// While it lives, check_interrupt() on this thread calls `poll`, which ends the work by throwing. It must
/// not throw a castiron::Error, since some of those are caught on the way.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> poll);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  /// Calls the poll of the scope that this one hides, if there is one.
  void check_outer() const {
    if (outer_ != nullptr) (*outer_)();
  }

 private:
  std::function<void()> poll_;
  const std::function<void()>* outer_;
};

/// Paces a poll that is too slow to run at every check_interrupt(). Asking it takes a few nanoseconds.
class Period {
 public:
  explicit Period(std::chrono::milliseconds length) : length_(length) {}

  /// True the first time, and then whenever the length has passed since it last was.
  bool is_over();

 private:
  std::chrono::nanoseconds length_, end_{0};
};

/// Long work calls this often, at points where it can be abandoned.
void check_interrupt();

}  // namespace castiron
