#pragma once

#include "runtime/cpu/gemm/epilogue.h"
#include "runtime/cpu/gemm/gemv_kernels.h"

namespace castiron::cpu {

/// A GEMM of few rows by one constant matrix. Each thread reads a run of whole panels, in the order in which
/// they are stored, so its time is that of reading them.
class Gemv {
 public:
  Gemv(const StoredPanels& weights, int64_t columns, Epilogue epilogue);

  /// Whether it is faster than a Gemm.
  bool suits(int64_t rows) const;
  /// For one thread.
  size_t scratch_bytes(int64_t rows) const;
  std::optional<int> run(const Matrix& a, int64_t rows, const Call& call) const;

 private:
  StoredPanels weights_;
  int64_t columns_;
  Epilogue epilogue_;
  PanelProduct multiply_;
  MicroKernel finish_;
};

}  // namespace castiron::cpu
