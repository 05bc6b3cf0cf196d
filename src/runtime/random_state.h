#pragma once

#include "runtime/engine_state.h"
#include "runtime/workspace.h"

namespace castiron {

/// A context's counters for random numbers (fb::Storage::RandomState). The plan's steps advance them.
class RandomState {
 public:
  /// Takes the engine's next context number. The engine's device must be current.
  explicit RandomState(const detail::EngineState& engine);

  /// Null if the plan draws no random numbers.
  std::byte* data() const { return data_; }

  /// Unless there is a seed, the child of a fork() starts a sequence of its own.
  void renew_after_fork();

 private:
  void start();

  const detail::EngineState& engine_;
  Workspace memory_;
  std::byte* data_ = nullptr;
  uint32_t generation_ = 0;
};

}  // namespace castiron
