// Applies a generated epilogue to the accumulators of one thread, straight from registers to global memory.
//
// The generated type E has kVector, the number of neighbouring columns that it takes at once, and three
// steps: fetch_columns() loads constants that are the same for all rows, fetch_elements() loads the rest, and
// finish() computes and stores. Loads are split off so that they can be in flight during the main loop.
#pragma once

#include "exact_conv.cuh"
#include "overflow.cuh"
#include "row_norms.cuh"

/// Where a thread's accumulators lie, relative to its first one. Rows come in bunches of kBunch, and columns
/// in runs of kRun.
template <int kRowCount, int kBunch, int kRowStep, int kBunchStep, int kColumnCount, int kRun, int kRunStep>
struct Fragment {
  static constexpr int kRows = kRowCount;
  static constexpr int kColumns = kColumnCount;
  static DEVICE constexpr int row(int i) { return i / kBunch * kBunchStep + i % kBunch * kRowStep; }
  static DEVICE constexpr int column(int j) { return j / kRun * kRunStep + j % kRun; }
};

/// Another lane's value. All of the warp calls it.
template <class T>
DEVICE T from_lane(T value, int lane) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  UNROLL for (u32& word : words) word = __shfl_sync(~0U, word, lane);
  memcpy(&value, words, sizeof(T));
  return value;
}

template <class T, int V, class Accumulator>
DEVICE void pack_in_place(Accumulator* values) {
  Pack<T, V> pack;
  pack.set(values);
  memcpy(values, &pack, sizeof(pack));
}

struct DropResults {
  template <class T>
  DEVICE void operator()(int, int, T) const {}
};

struct NoPlaces {
  DEVICE void* operator()(int, int) const { return nullptr; }
};

/// E also has:
/// - Accumulator: float32, or int32 in INT8.
/// - kEarlyColumns, kEarlyElements: there are registers to hold all those loads during the main loop. Other
/// loads
///   are issued kVectorsAhead vectors before their use.
/// - kSharesColumns: the eight quads of a warp need the same constants, so each holds one vector's for all.
/// - kWholeColumns: N is a multiple of the tile's width, so no column needs a test.
/// - kAddedZeros: E has exact_accumulator(); see exact_conv.cuh.
/// - kElementsRepeat: fetch_elements() gives the same for all of the thread's vectors.
/// - kDefersCheck: E leaves its test for overflow to this class, which makes it once for the tile.
/// - kStaged, kStagedElements: the result, and the elements too, pass through shared memory; see
/// staged_tiles.cuh.
/// - kIsSparse: the MMAs skip zero weights.
/// - kPairing: with 2, neighbouring columns of the GEMM are a pair, and one column of E.
/// - kSummedColumns: if not 0, the results are summed in parts of so many columns, for a later norm.
/// - kNormParts: if not 0, E needs the norm of each row. With kEarlyNorm its sums load before the main loop.
template <class F, class E>
class TileEpilogue {
 public:
  /// Bit i of `owned` says whether the thread finishes its row i.
  DEVICE TileEpilogue(const E& epilogue, Index batch, Index row, Index column, Index rows, Index columns,
                      u32 owned = ~0U, F layout = {})
      : epilogue_(epilogue),
        layout_(layout),
        batch_(batch),
        row_(row),
        column_(column / E::kPairing),
        rows_(rows),
        columns_(columns / E::kPairing),
        owned_(owned) {}

  /// Goes on to another tile. Its loads are still to be fetched.
  DEVICE void move_to(Index row, Index column) {
    row_ = row;
    column_ = column / E::kPairing;
  }

  /// May be called before pdl_wait().
  DEVICE void prefetch_constants() {
    if constexpr (E::kSharesColumns) {
      const int vector = lesser<int>(threadIdx.x % 32 / 4, kVectors - 1);
      shared_columns_ = epilogue_.fetch_columns(batch_, existing_column(vector));
    }
    UNROLL for (int vector = 0; vector < kEarlyColumns; ++vector) fetch_columns(vector);
  }

  DEVICE void prefetch_inputs() {
    UNROLL for (int vector = 0; vector < kEarlyElements; ++vector) fetch_elements(vector);
    if constexpr (E::kEarlyNorm) fetch_parts();
  }

  /// `accumulator(i, j)` is the value of the thread's row i and column j.
  template <class Values>
  DEVICE void finish(Values accumulator) {
    finish(accumulator, DropResults());
  }

  /// For an E that gives its results. `take(i, j, result)` gets each, or 0 beyond the last column.
  /// With kStaged, `staged(i, vector)` is the place in shared memory of a vector of the thread's row i.
  template <class Values, class Take, class Places = NoPlaces>
  DEVICE void finish(Values accumulator, Take take, Places staged = {}) {
    RowNorm norms[F::kRows];
    if constexpr (E::kNormParts > 0) {
      if constexpr (!E::kEarlyNorm) fetch_parts();
      UNROLL for (int i = 0; i < F::kRows; ++i) norms[i] = norm_of_row(parts_[i]);
    }
    const u32 spoilt = spoilt_rows(accumulator);
    owned_ &= ~spoilt;
    const bool had_finite_rows = !E::kDefersCheck || E::kIsSparse || has_finite_columns<1>(accumulator);
    LargestHalf largest;
    // A load cannot pass a store, so late loads are issued a few vectors ahead by hand.
    UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      const int ahead = vector + E::kVectorsAhead;
      if constexpr (E::kSharesColumns) {
        by_column_[vector] = from_lane(shared_columns_, 4 * vector + threadIdx.x % 4);
      } else if (ahead >= kEarlyColumns && ahead < kVectors) {
        fetch_columns(ahead);
      }
      if (ahead >= kEarlyElements && ahead < kVectors) fetch_elements(ahead);
      UNROLL for (int i = 0; i < F::kRows; ++i) {
        // In the order of MatMulValue.
        typename E::Accumulator values[4 * E::kVector];
        UNROLL for (int lane = 0; lane < E::kVector; ++lane) {
          UNROLL for (int half = 0; half < E::kPairing; ++half) values[half * E::kVector + lane] =
              accumulator(i, vector * kSpan + lane * E::kPairing + half);
          if constexpr (E::kNormParts > 0) {
            values[2 * E::kVector + lane] = norms[i].mean;
            values[3 * E::kVector + lane] = norms[i].scale;
          }
        }
        if constexpr (E::kStagedElements)
          by_element_[vector][i] = *static_cast<const typename E::Elements*>(staged(i, vector));
        if (has_row(i) && has_vector(vector)) {
          epilogue_.finish(batch_, row_ + layout_.row(i), column(vector), values, by_column_[vector],
                           by_element_[E::kElementsRepeat ? 0 : vector][i], &largest, staged(i, vector));
        }
        UNROLL for (int lane = 0; lane < E::kVector; ++lane)
            take(i, vector * kSpan + lane, has_vector(vector) ? values[lane] : 0);
        if constexpr (E::kSummedColumns > 0) {
          if (has_vector(vector)) add_to_sums(i, values);
        }
      }
    }
    if constexpr (E::kSummedColumns > 0) store_sums();
    if constexpr (E::kDefersCheck) {
      if (__builtin_expect(!largest.is_finite(), false) && had_finite_rows && has_finite_loads() &&
          (!E::kIsSparse || has_finite_columns<F::kColumns>(accumulator)))
        epilogue_.report_overflow();
    }
    if constexpr (E::kAddedZeros) {
      for (u32 rows = spoilt; rows != 0; rows &= rows - 1)
        finish_exactly(row_ + layout_.row(__ffs(rows) - 1));
    }
  }

 private:
  static constexpr int kSpan = E::kVector * E::kPairing;
  static constexpr int kVectors = F::kColumns / kSpan;
  // The vectors whose loads are issued before the main loop.
  static constexpr int kEarlyColumns = E::kSharesColumns ? 0 : E::kEarlyColumns ? kVectors : E::kVectorsAhead;
  static constexpr int kEarlyElements = E::kEarlyElements ? kVectors : E::kVectorsAhead;

  // The sums are of the results as they are stored.
  DEVICE void add_to_sums(int i, const float* results) {
    Pack<typename E::Summed, E::kVector> stored;
    stored.set(results);
    UNROLL for (int lane = 0; lane < E::kVector; ++lane) sums_[i].add(stored[lane]);
  }

  // See RowSums of fusion/region.h.
  DEVICE void store_sums() {
    constexpr u32 kWidth = 4 * F::kColumns;
    constexpr u32 kPart = E::kSummedColumns;
    const u32 lane = threadIdx.x % 4;
    const u32 start = u32(column_) / kWidth * kWidth;
    const u32 end = start + kWidth < columns_ ? start + kWidth : start < columns_ ? columns_ + kPart - 1 : 0;
    UNROLL for (int i = 0; i < F::kRows; ++i) sums_[i].add_over_lanes();
    UNROLL for (u32 step = 0; step <= kWidth / kPart + 1; step += 4) {
      const u32 part = start / kPart + step + lane;
      const bool is_first = step + lane == 0;
      UNROLL for (int i = 0; i < F::kRows; ++i) {
        const float sums[2] = {is_first ? sums_[i].sum : 0, is_first ? sums_[i].squares : 0};
        if (has_row(i) && part < end / kPart)
          store_pack<2>(epilogue_.result_sums(row_ + layout_.row(i)) + 2 * part, sums);
      }
    }
  }

  // One bit for each row that must be computed again. An input that is not finite leaves no accumulator of
  // its row finite, so looking at the first is enough.
  template <class Values>
  DEVICE u32 spoilt_rows(Values accumulator) const {
    u32 rows = 0;
    if constexpr (E::kAddedZeros) {
      UNROLL for (int i = 0; i < F::kRows; ++i) rows |= u32(has_row(i) && !isfinite(accumulator(i, 0))) << i;
    }
    return rows;
  }

  // The first likewise shows whether an infinite result can have come from the GEMM's input, unless
  // kIsSparse.
  template <int kCount, class Values>
  DEVICE bool has_finite_columns(Values accumulator) const {
    bool is_finite = true;
    UNROLL for (int i = 0; i < F::kRows; ++i) {
      UNROLL for (int j = 0; j < kCount; ++j) is_finite &= !has_row(i) | isfinite(f32(accumulator(i, j)));
    }
    return is_finite;
  }

  // Rarely runs, so it loads them again.
  DEVICE bool has_finite_loads() const {
    bool is_finite = true;
#pragma unroll 1
    for (int place = 0; place < kVectors * F::kRows; ++place) {
      const Index column = existing_column(place / F::kRows);
      is_finite &= epilogue_.fetch_columns(batch_, column).is_finite() &&
                   epilogue_.fetch_elements(batch_, existing_row(place % F::kRows), column).is_finite();
    }
    return is_finite;
  }

  // Rarely runs, so it is kept small: the loops stay rolled, and `values` is filled by shifting, as indexing
  // it by a variable would move it from registers to local memory.
  DEVICE void finish_exactly(Index row) const {
#pragma unroll 1
    for (int vector = 0; vector < kVectors && has_vector(vector); ++vector) {
      float values[E::kVector] = {};
#pragma unroll 1
      for (int lane = 0; lane < E::kVector; ++lane) {
        UNROLL for (int i = 0; i + 1 < E::kVector; ++i) values[i] = values[i + 1];
        values[E::kVector - 1] = epilogue_.exact_accumulator(row, column(vector) + lane);
      }
      epilogue_.finish(batch_, row, column(vector), values, epilogue_.fetch_columns(batch_, column(vector)),
                       epilogue_.fetch_elements(batch_, row, column(vector)));
    }
  }

  DEVICE Index column(int vector) const { return column_ + F::column(vector * kSpan) / E::kPairing; }
  DEVICE bool has_vector(int vector) const { return E::kWholeColumns || column(vector) < columns_; }
  DEVICE bool has_row(int i) const { return (owned_ >> i & 1) != 0 && row_ + layout_.row(i) < rows_; }

  // Points outside the result fetch those of a point inside it, so that no load needs a branch.
  DEVICE Index existing_row(int i) const { return has_row(i) ? row_ + layout_.row(i) : rows_ - 1; }
  DEVICE Index existing_column(int vector) const { return has_vector(vector) ? column(vector) : 0; }

  DEVICE void fetch_parts() {
    UNROLL for (int i = 0; i < F::kRows; ++i) parts_[i].load(epilogue_.norm_sums(existing_row(i)));
  }

  DEVICE void fetch_columns(int vector) {
    by_column_[vector] = epilogue_.fetch_columns(batch_, existing_column(vector));
  }

  DEVICE void fetch_elements(int vector) {
    if (E::kStagedElements || (E::kElementsRepeat && vector > 0)) return;
    UNROLL for (int i = 0; i < F::kRows; ++i) {
      by_element_[vector][i] = epilogue_.fetch_elements(batch_, existing_row(i), existing_column(vector));
    }
  }

  const E& epilogue_;
  const F layout_;
  Index batch_, row_, column_, rows_, columns_;
  u32 owned_;
  typename E::Columns shared_columns_, by_column_[kVectors];
  typename E::Elements by_element_[kVectors][F::kRows];
  RowParts<E> parts_[F::kRows];
  RowSums sums_[F::kRows];
};
