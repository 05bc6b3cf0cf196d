#pragma once

#include "tools/files/sample_inputs.h"

namespace castiron {

/// Lets a context run any number of times on the same inputs. A state that grows goes on for some steps, and
/// then back to where it started.
class Stepper {
 public:
  /// `tensors` has the inputs, and the states to start from; see tools/files/fed_states.h.
  Stepper(const Engine& engine, const NamedTensors& tensors);

  const Engine& engine() const { return engine_; }
  Context& context() { return context_; }
  /// Those that are no states. They are not set.
  const NamedTensors& inputs() const { return inputs_; }
  /// The least and the greatest length that a run starts from, if a state has one.
  const std::optional<std::pair<int64_t, int64_t>>& lengths() const { return lengths_; }

  /// Comes before each run, outside its time.
  void prepare();

 private:
  void restart();

  Engine engine_;
  Context context_;
  NamedTensors tensors_, inputs_;
  std::optional<std::pair<int64_t, int64_t>> lengths_;
  int64_t most_steps_ = 0, steps_ = 0;
  bool can_truncate_ = true;
};

}  // namespace castiron
