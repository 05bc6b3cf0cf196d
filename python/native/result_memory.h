#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "castiron/tensor.h"

namespace castiron::python {

/// Host memory for the results of one output. It keeps the last large one that Python has dropped, for the
/// next call, since fresh pages cost several times the copy into them. Any thread may use it, and drop a
/// result.
class ResultMemory {
 public:
  /// Its elements are arbitrary.
  Tensor take(DType dtype, const std::vector<int64_t>& shape) const;

 private:
  // No lock, which another thread could hold at a fork.
  struct Slot {
    std::atomic<Tensor*> spare = nullptr;

    ~Slot() { delete spare.load(); }
  };

  std::shared_ptr<Slot> slot_ = std::make_shared<Slot>();
};

}  // namespace castiron::python
