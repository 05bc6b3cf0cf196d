#include "base/interrupt.h"

#include <ctime>
#include <utility>

namespace castiron {
namespace {

thread_local const std::function<void()>* current_poll = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> poll)
    : poll_(std::move(poll)), outer_(std::exchange(current_poll, &poll_)) {}

InterruptScope::~InterruptScope() { current_poll = outer_; }

bool Period::is_over() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const auto now = std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  if (now < end_) return false;
  end_ = now + length_;
  return true;
}

void check_interrupt() {
  if (current_poll != nullptr) (*current_poll)();
}

}  // namespace castiron
