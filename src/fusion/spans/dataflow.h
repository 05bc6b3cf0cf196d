#pragma once

#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "fusion/schedule.h"

namespace castiron {

/// Which of a block's regions write and read each buffer. A place is the number of a step.
class Dataflow {
 public:
  Dataflow(Schedule& schedule, Block& block);

  /// Null unless the step is a region of the plan's own device.
  const Region* region(int place) const;

  /// The place of the only step that writes the buffer, if that is such a region.
  std::optional<int> writer(int buffer) const;
  const std::vector<int>& readers(int buffer) const { return uses(buffer).readers; }
  /// Whether anything but writer() and readers() needs it, such as the block's outputs.
  bool escapes(int buffer) const { return uses(buffer).escapes || !writer(buffer); }
  /// The reader of a buffer that has only one, and does not escape.
  std::optional<int> only_reader(int buffer) const;

  /// One of the places at which the work of all of them can be done.
  std::optional<int> meeting_place(const std::vector<int>& places) const;

  /// A written operand with a new buffer.
  Operand new_buffer(DType dtype, const Dim& size);
  Operand new_constant(Weight values);
  loop::Axis new_axis(const Dim& extent);

 private:
  struct Uses {
    std::vector<int> writers, readers;
    bool escapes = false;
  };

  const Uses& uses(int buffer) const { return uses_.at(buffer); }

  Schedule& schedule_;
  const Block& block_;
  std::unordered_map<int, Uses> uses_;
};

/// Whether their order matters.
bool are_dependent(const Step& a, const Step& b);

}  // namespace castiron
