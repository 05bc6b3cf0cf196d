// Applies a generated epilogue to the accumulators of one thread, straight from registers to global memory.
//
// The generated type E has kVector, the number of neighbouring columns that it takes at once, and three
// steps: fetch_columns() loads constants that are the same for all rows, fetch_elements() loads the rest, and
// finish() computes and stores. Loads are split off so that they can be in flight during the main loop.
#pragma once

#include "exact_conv.cuh"

/// Where a thread's accumulators lie, relative to its first one. Rows come in bunches of kBunch, and columns
/// in runs of kRun.
template <int kRowCount, int kBunch, int kRowStep, int kBunchStep, int kColumnCount, int kRun, int kRunStep>
struct Fragment {
  static constexpr int kRows = kRowCount;
  static constexpr int kColumns = kColumnCount;
  static DEVICE constexpr int row(int i) { return i / kBunch * kBunchStep + i % kBunch * kRowStep; }
  static DEVICE constexpr int column(int j) { return j / kRun * kRunStep + j % kRun; }
};

/// Config has Sum, the type of the accumulators. It says with kEarlyColumns and kEarlyElements which loads
/// there are registers for during the main loop. With kAddedZeros, E has exact_sum(): see exact_conv.cuh.
template <class Config, class F, class E>
class TileEpilogue {
 public:
  /// Bit i of `owned` says whether the thread finishes its row i.
  DEVICE TileEpilogue(const E& epilogue, Index batch, Index row, Index column, Index rows, Index columns,
                      u32 owned = ~0U)
      : epilogue_(epilogue),
        batch_(batch),
        row_(row),
        column_(column),
        rows_(rows),
        columns_(columns),
        owned_(owned) {}

  /// May be called before wait_for_inputs().
  DEVICE void prefetch_constants() {
    if constexpr (Config::kEarlyColumns) {
      UNROLL for (int piece = 0; piece < kPieces; ++piece) fetch_columns(piece);
    }
  }

  DEVICE void prefetch_inputs() {
    if constexpr (Config::kEarlyElements) {
      UNROLL for (int piece = 0; piece < kPieces; ++piece) fetch_elements(piece);
    }
  }

  /// `accumulator(i, j)` is the value of the thread's row i and column j.
  template <class Accumulator>
  DEVICE void finish(Accumulator accumulator) {
    const u32 spoilt = spoilt_rows(accumulator);
    owned_ &= ~spoilt;
    // A load cannot pass a store, so late loads are issued a few pieces ahead by hand.
    constexpr int kAhead = Config::kPiecesAhead;
    UNROLL for (int piece = -kAhead; piece < kPieces; ++piece) {
      if (piece + kAhead < kPieces) {
        if constexpr (!Config::kEarlyColumns) fetch_columns(piece + kAhead);
        if constexpr (!Config::kEarlyElements) fetch_elements(piece + kAhead);
      }
      if (piece < 0) continue;
      UNROLL for (int i = 0; i < F::kRows; ++i) {
        typename Config::Sum values[E::kVector];
        UNROLL for (int lane = 0; lane < E::kVector; ++lane) values[lane] =
            accumulator(i, piece * E::kVector + lane);
        if (has_row(i) && has_piece(piece)) {
          epilogue_.finish(batch_, row_ + F::row(i), column(piece), values, by_column_[piece],
                           by_element_[piece][i]);
        }
      }
    }
    if constexpr (Config::kAddedZeros) {
      for (u32 rows = spoilt; rows != 0; rows &= rows - 1) finish_exactly(row_ + F::row(__ffs(rows) - 1));
    }
  }

 private:
  static constexpr int kPieces = F::kColumns / E::kVector;

  // One bit for each row that must be computed again. An input that is not finite leaves no accumulator of
  // its row finite, so looking at the first is enough.
  template <class Accumulator>
  DEVICE u32 spoilt_rows(Accumulator accumulator) const {
    u32 rows = 0;
    if constexpr (Config::kAddedZeros) {
      UNROLL for (int i = 0; i < F::kRows; ++i) rows |= u32(has_row(i) && !isfinite(accumulator(i, 0))) << i;
    }
    return rows;
  }

  // Rarely runs, so it is kept small: the loops stay rolled, and `values` is filled by shifting, as indexing
  // it by a variable would move it from registers to local memory.
  DEVICE void finish_exactly(Index row) const {
#pragma unroll 1
    for (int piece = 0; piece < kPieces && has_piece(piece); ++piece) {
      float values[E::kVector] = {};
#pragma unroll 1
      for (int lane = 0; lane < E::kVector; ++lane) {
        UNROLL for (int i = 0; i + 1 < E::kVector; ++i) values[i] = values[i + 1];
        values[E::kVector - 1] = epilogue_.exact_sum(row, column(piece) + lane);
      }
      epilogue_.finish(batch_, row, column(piece), values, epilogue_.fetch_columns(batch_, column(piece)),
                       epilogue_.fetch_elements(batch_, row, column(piece)));
    }
  }

  DEVICE Index column(int piece) const { return column_ + F::column(piece * E::kVector); }
  DEVICE bool has_piece(int piece) const { return Config::kWholeColumns || column(piece) < columns_; }
  DEVICE bool has_row(int i) const { return (owned_ >> i & 1) != 0 && row_ + F::row(i) < rows_; }

  // Points outside the result fetch those of a point inside it, so that no load needs a branch.
  DEVICE void fetch_columns(int piece) {
    by_column_[piece] = epilogue_.fetch_columns(batch_, has_piece(piece) ? column(piece) : 0);
  }

  DEVICE void fetch_elements(int piece) {
    UNROLL for (int i = 0; i < F::kRows; ++i) {
      by_element_[piece][i] = epilogue_.fetch_elements(batch_, has_row(i) ? row_ + F::row(i) : rows_ - 1,
                                                       has_piece(piece) ? column(piece) : 0);
    }
  }

  const E& epilogue_;
  Index batch_, row_, column_, rows_, columns_;
  u32 owned_;
  typename E::Columns by_column_[kPieces];
  typename E::Elements by_element_[kPieces][F::kRows];
};
