// Which queries a block of an attention kernel takes, and which keys those must visit.
#pragma once

#include "common.cuh"

DEVICE float minus_infinity() { return __uint_as_float(0xff800000U); }

/// Sums of exponentials are relative to the largest score so far, or to 0 while there is none.
DEVICE float base_of(float largest) { return largest == minus_infinity() ? 0.0F : largest; }

/// A [batch, head, row, column] array whose columns are contiguous.
template <class T>
struct Heads {
  T* data;
  Index batch_stride, head_stride, row_stride;

  DEVICE T* row(Index batch, Index head, Index index) const {
    return data + batch * batch_stride + head * head_stride + index * row_stride;
  }
};

struct AttentionProblem {
  Index batches, heads, queries, keys;
  float scale, soft_cap;
  float value_scale, result_zero;  ///< With kScalesResult.
  float fill_limit;                ///< With kHasFills, a bias that is at most this replaces its score.
  /// With kHasSpans; see base/key_span.h.
  Heads<const i64> spans;
};

/// kQueries rows of one head's output. A wide head has kValueSplits such tiles side by side, of kValueSize
/// columns, each of which computes the scores for itself.
struct QueryTile {
  Index batch, head, first;
  int first_column;
};

/// Under a causal mask later queries take longer, so blocks that take several tiles need them in some order.
enum TileOrder {
  kByHead,        ///< Neighbouring blocks share their keys in L2.
  kLongestFirst,  ///< The last tiles of all heads, and so on back. For keys that all fit L2.
  kInPairs,       ///< By head, and a block takes a tile from each end.
};

/// A stripe is all the tiles of one head that have the same columns.
template <class C>
DEVICE QueryTile query_tile(const AttentionProblem& problem, u32 stripe, u32 number) {
  const u32 matrix = in_order(stripe / C::kValueSplits, problem.batches * problem.heads);
  return {Index(matrix / u32(problem.heads)), Index(matrix % u32(problem.heads)), Index(number) * C::kQueries,
          int(stripe % C::kValueSplits * C::kValueSize)};
}

/// For a grid with a block for each tile.
template <class C>
DEVICE QueryTile only_query_tile(const AttentionProblem& problem) {
  const u32 tiles = u32(problem.queries + C::kQueries - 1) / C::kQueries;
  return query_tile<C>(problem, blockIdx.x / tiles, tiles - 1 - blockIdx.x % tiles);
}

/// Calls `visit` with each QueryTile of a persistent block.
template <class C, class Visit>
DEVICE void for_each_query_tile(const AttentionProblem& problem, Visit visit) {
  const u32 tiles = u32(problem.queries + C::kQueries - 1) / C::kQueries;
  const u32 stripes = u32(problem.batches * problem.heads) * C::kValueSplits;
  const u32 per_stripe = C::kOrder == kInPairs ? (tiles + 1) / 2 : tiles;
#pragma unroll 1
  for (u32 round = 0;; ++round) {
    const bool goes_back = C::kOrder == kLongestFirst && round % 2 != 0;
    const u32 item = (C::kOrder == kInPairs ? round / 2 : round) * gridDim.x +
                     (goes_back ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (item >= stripes * per_stripe) return;
    const u32 stripe = C::kOrder == kLongestFirst ? item % stripes : item / per_stripe;
    const u32 place = C::kOrder == kLongestFirst ? item / stripes : item % per_stripe;
    const bool is_second = C::kOrder == kInPairs && round % 2 != 0;
    if (!is_second || place != tiles - 1 - place)
      visit(query_tile<C>(problem, stripe, is_second ? place : tiles - 1 - place));
  }
}

/// The keys [first, end) of one query. If it `is_plain`, they have a bias of 0.
struct KeySpan {
  int first, end;
  bool is_plain;
};

/// A row beyond the last query counts as that query.
template <class C>
DEVICE KeySpan span_of(const AttentionProblem& problem, const QueryTile& tile, Index row) {
  if constexpr (!C::kHasSpans) return {0, int(problem.keys), !C::kHasBias};
  constexpr int kCountBits = 31;
  constexpr i64 kCount = (1LL << kCountBits) - 1;
  const i64 word = *problem.spans.row(tile.batch, tile.head, lesser(row, problem.queries - 1));
  return {int(word & kCount), int(problem.keys) - int(word >> kCountBits & kCount),
          word >> 2 * kCountBits == 0};
}

/// Tiles of kKeys keys.
struct KeyTiles {
  u32 first, end;
};

/// Those that any of the tile's queries must visit, for which a whole warp calls it. There is at least one:
/// if no key is visible, it lies beyond the keys.
template <class C>
DEVICE KeyTiles key_tiles_of(const AttentionProblem& problem, const QueryTile& tile) {
  u32 first = C::kHasSpans ? ~0U : 0;
  u32 end = C::kHasSpans ? 0 : problem.keys;
  if constexpr (C::kHasSpans) {
    UNROLL for (int row = 0; row < C::kQueries; row += 32) {
      const KeySpan span = span_of<C>(problem, tile, tile.first + row + threadIdx.x % 32);
      if (span.first >= span.end) continue;
      first = lesser<u32>(first, span.first);
      end = greater<u32>(end, span.end);
    }
#if __CUDA_ARCH__ >= 800
    first = __reduce_min_sync(~0U, first);
    end = __reduce_max_sync(~0U, end);
#else
    UNROLL for (int bit = 1; bit < 32; bit *= 2) {
      first = lesser(first, __shfl_xor_sync(~0U, first, bit));
      end = greater(end, __shfl_xor_sync(~0U, end, bit));
    }
#endif
  }
  const u32 beyond = u32(problem.keys) / C::kKeys + 1;
  return first < end ? KeyTiles{first / C::kKeys, (end + C::kKeys - 1) / C::kKeys}
                     : KeyTiles{beyond, beyond + 1};
}
