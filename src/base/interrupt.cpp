#include "base/interrupt.h"

#include <utility>

#include "base/system.h"

namespace castiron {
namespace {

thread_local const std::function<void()>* current_poll = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> poll)
    : poll_(std::move(poll)), outer_(std::exchange(current_poll, &poll_)) {}

InterruptScope::~InterruptScope() { current_poll = outer_; }

bool Period::is_over() {
  const std::chrono::nanoseconds now = coarse_time();
  if (now < end_) return false;
  end_ = now + length_;
  return true;
}

void check_interrupt() {
  if (current_poll != nullptr) (*current_poll)();
}

}  // namespace castiron
