#pragma once

#include <optional>
#include <span>
#include <vector>

#include "castiron/runtime.h"
#include "runtime/registers.h"

namespace castiron::python {

/// Tells the shapes of a plan's outputs before a run, so that a wrong buffer is refused before it is written.
class OutputShapes {
 public:
  using Extents = std::vector<int64_t>;

  explicit OutputShapes(Plan plan);

  /// The shape of each output, given that of each input. There is none for an output whose size depends on
  /// data, and none for any if the plan does not take these inputs.
  std::vector<std::optional<Extents>> given(std::span<const InputShape> inputs) const;

 private:
  Plan plan_;
  /// For each variant and each register of its integer program: whether the inputs' shapes give its value.
  std::vector<std::vector<bool>> is_known_;
};

}  // namespace castiron::python
