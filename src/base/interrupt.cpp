#include "base/interrupt.h"

#include <utility>

namespace castiron {
namespace {

thread_local const std::function<void()>* current_poll = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> poll)
    : poll_(std::move(poll)), outer_(std::exchange(current_poll, &poll_)) {}

InterruptScope::~InterruptScope() { current_poll = outer_; }

void check_interrupt() {
  if (current_poll != nullptr) (*current_poll)();
}

}  // namespace castiron
