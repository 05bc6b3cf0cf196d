// Lets a host, such as Python, end long work from within the thread that does it.
#pragma once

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

 private:
  std::function<void()> poll_;
  const std::function<void()>* outer_;
};

/// Long work calls this often, at points where it can be abandoned.
void check_interrupt();

}  // namespace castiron
