#include "tools/bench/stepper.h"

#include <algorithm>

#include "base/error.h"
#include "tools/files/fed_states.h"

namespace castiron {
namespace {

template <class Attempt>
bool is_accepted(Attempt attempt) {
  try {
    attempt();
    return true;
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::kInvalid) throw;
    return false;
  }
}

}  // namespace

// Trial runs show how far the state can go: the capacity ends that, and so does a mask that would have to
// grow.
Stepper::Stepper(const Engine& engine, const NamedTensors& tensors)
    : engine_(engine), context_(engine), tensors_(tensors), inputs_(write_states(context_, engine, tensors)) {
  constexpr int64_t kMostSteps = 128;
  constexpr int64_t kMostGrowth = 1024;
  const auto growing = std::ranges::find_if(
      engine.states(), [](const StateInfo& each) { return each.length_axis.has_value(); });
  if (growing == engine.states().end()) return;
  const auto length = [&] { return context_.state_shape(growing->name).at(growing->length_axis.value()); };
  const int64_t first = length();
  int64_t last = first;
  context_.run(inputs_);
  for (most_steps_ = 1; most_steps_ < kMostSteps && length() < first + kMostGrowth; ++most_steps_) {
    const int64_t next = length();
    if (!is_accepted([&] { context_.run(inputs_); })) break;
    last = next;
  }
  lengths_ = {first, last};
  const auto is_as_long = [&](const StateInfo& each) {
    return !each.length_axis || context_.state_shape(each.name)[*each.length_axis] == length();
  };
  can_truncate_ = std::ranges::all_of(engine.states(), is_as_long) &&
                  is_accepted([&] { context_.truncate_state(first); });
  restart();
}

void Stepper::restart() {
  steps_ = 0;
  if (can_truncate_) return context_.truncate_state(lengths_.value().first);
  context_.reset_state();
  write_states(context_, engine_, tensors_);
}

void Stepper::prepare() {
  if (lengths_ && steps_ == most_steps_) restart();
  ++steps_;
}

}  // namespace castiron
