// The blocked, threaded loops around the micro-kernels, which GEMMs and convolutions share.
#pragma once

#include "runtime/cpu/gemm/epilogue.h"
#include "runtime/cpu/gemm/packed_weights.h"

namespace castiron::cpu {

struct Blocking {
  explicit Blocking(const format::Blocking& blocking);

  int64_t rows, columns, size_k;
};

/// How the result of a GEMM is cut into tasks. Batches vary slowest, and columns fastest unless
/// `rows_first`.
class BlockGrid {
 public:
  /// Makes the blocks smaller than `blocking` says, though no lower than `least_rows`, if threads would idle.
  BlockGrid(int64_t batches, Extent extent, const Blocking& blocking, int64_t least_rows, int threads,
            bool rows_first = false);

  int64_t count() const { return batches_ * counts_.size(); }
  Place place(int64_t task) const;
  Extent extent(const Place& place) const;

 private:
  int64_t batches_;
  bool rows_first_;
  Extent whole_, block_, counts_;
};

/// The part of K that is summed at one time: some taps, and the same part of each.
struct KBlock {
  int64_t first_tap, taps;
  int64_t offset, size_k;
};

/// The operands of one run: for each batch, a matrix whose rows are `taps` runs of `size_k` elements, times
/// panels.
class GemmOperands {
 public:
  int64_t batches = 1;
  Extent extent;
  int64_t taps = 1;
  int64_t size_k = 0;
  /// The room that a run has for each step along K.
  int64_t spread = 1;
  /// Whether the batches are groups of columns of one result.
  bool side_by_side = false;
  /// See Band.
  const ShortSums* short_sums = nullptr;

  /// A batch's left-hand matrix, if it has one tap and its rows are evenly spaced.
  virtual std::optional<Matrix> plain_rows(int64_t batch) const = 0;
  /// Fills Band::runs for `count` rows that are not plain.
  virtual void find_runs(const Place& /*place*/, int64_t /*count*/, const KBlock& /*block*/,
                         const float** /*runs*/) const {}

  /// The weights from `row` and `place.column` on. If they are not float32 panels already, `extent` of them
  /// is packed into `memory`.
  virtual Panels weights(const Place& place, int64_t row, Extent extent, float* memory) const = 0;

 protected:
  ~GemmOperands() = default;
};

class Gemm {
 public:
  Gemm(const format::Blocking* blocking, Epilogue epilogue, MicroKernel micro_kernel, bool packs = false);

  /// For one thread.
  size_t scratch_bytes() const;
  std::optional<int> run(const GemmOperands& operands, const Call& call, const Scratch& scratch) const;

 private:
  class Worker;

  Blocking blocking_;
  Epilogue epilogue_;
  MicroKernel micro_kernel_;
  bool packs_;
};

}  // namespace castiron::cpu
