// Attention for a few queries and many keys, whose time is that of reading the keys and values.
//
// A block has one query of kHeads heads that share their keys, and one split of those keys. A team of kLanes
// neighbouring threads holds one key at a time between them, a chunk each, and runs a softmax of its own. The
// teams are merged at the end, and if there are several splits, so are those, by a second kernel.
#pragma once

#include "query_tiles.cuh"

DEVICE float relative_exp(float score, float largest) {
  return fast_exp2((score - base_of(largest)) * kLog2E);
}

/// Where there are several splits, each leaves for each query its output, its largest score and its sum.
template <class C>
struct SplitResults {
  static constexpr int kSize = C::kValueColumns + 2;

  float* data;
  Index splits, split_keys;

  DEVICE float* of(const AttentionProblem& problem, Index batch, Index query, Index head, int split) const {
    return data + (((batch * problem.queries + query) * problem.heads + head) * splits + split) * kSize;
  }
};

template <class C, class R>
DEVICE void store_normalized(R* result, float output, float sum) {
  *result = R(C::kZeroIfMasked && !(sum > 0) ? 0 : output / sum);
}

/// One head's softmax over a team's keys, with a lane's chunk of the output.
template <int kColumns>
struct TeamSoftmax {
  float largest = minus_infinity(), sum = 0;
  float output[kColumns] = {};

  DEVICE void raise_to(float score) {
    const float correction = relative_exp(largest, score);
    largest = score;
    sum *= correction;
    UNROLL for (float& each : output) each *= correction;
  }

  template <int kKeys, class Values>
  DEVICE void add(const float (&scores)[kKeys], const Values (&values)[kKeys]) {
    float most = largest;
    UNROLL for (const float score : scores) most = fmaxf(most, score);
    raise_to(most);
    UNROLL for (int i = 0; i < kKeys; ++i) {
      const float weight = relative_exp(scores[i], largest);
      sum += weight;
      UNROLL for (int j = 0; j < kColumns; ++j) output[j] += weight * values[i][j];
    }
  }

  /// Makes it that of all teams in the warp.
  template <int kLanes>
  DEVICE void merge_over_warp() {
    float most = largest;
    UNROLL for (int bit = kLanes; bit < 32; bit *= 2) most = fmaxf(most, __shfl_xor_sync(~0U, most, bit));
    raise_to(most);
    UNROLL for (int bit = kLanes; bit < 32; bit *= 2) {
      sum += __shfl_xor_sync(~0U, sum, bit);
      UNROLL for (float& each : output) each += __shfl_xor_sync(~0U, each, bit);
    }
  }
};

/// A key's score, from its dot product with the query.
template <class C, class Bias>
DEVICE float score_of(const AttentionProblem& problem, const Bias& bias, const QueryTile& tile,
                      const KeySpan& span, int key, float product) {
  if (key < span.first || key >= span.end) return minus_infinity();
  const float score =
      C::kHasSoftCap ? problem.soft_cap * fast_tanh(product * problem.scale) : product * problem.scale;
  if constexpr (C::kHasBias) {
    if (!span.is_plain) {
      float added;
      bias.evaluate(tile.batch, tile.head, tile.first, key,
                    bias.fetch(tile.batch, tile.head, tile.first, key), &added);
      return C::kHasFills && added <= problem.fill_limit ? added : score + added;
    }
  }
  return score;
}

/// Config has what softmax.cuh reads, and kHeads, kLanes, kWarps, kKeysAtOnce (for a team) and kPrefetches.
template <class C, class T, class Bias, class R>
DEVICE void attend_to_split(const AttentionProblem& problem, const Heads<const T>& q, const Heads<const T>& k,
                            const Heads<const T>& v, const Bias& bias, const Heads<R>& result,
                            const SplitResults<C>& partial) {
  using Chunk = Pack<T, kChunk<T>>;
  constexpr int kTeams = 32 * C::kWarps / C::kLanes;
  __shared__ float merged[C::kWarps][C::kHeads][SplitResults<C>::kSize];
  const int split = blockIdx.x % u32(partial.splits);
  const u32 row = blockIdx.x / u32(partial.splits) * C::kHeads;
  const Index first_head = row % u32(problem.heads);
  const Index query = row / u32(problem.heads) % u32(problem.queries);
  const Index batch = row / u32(problem.heads) / u32(problem.queries);
  const int team = threadIdx.x / C::kLanes;
  const int column = threadIdx.x % C::kLanes * kChunk<T>;
  const T* const keys = k.row(batch, u32(first_head) / C::kKeySharers, 0) + column;
  const T* const values = v.row(batch, u32(first_head) / C::kValueSharers, 0) + column;
  const int start = split * partial.split_keys;
  const int end = lesser<Index>(start + partial.split_keys, problem.keys);

  pdl_launch_dependents();
  // The L2 cache sees what earlier kernels still write, so it may be filled before they have finished.
  for (int key = start + team; C::kPrefetches && key < end; key += kTeams) {
    if (column < C::kKeyColumns) asm volatile("prefetch.global.L2 [%0];" ::"l"(keys + key * k.row_stride));
    if (column < C::kValueColumns)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(values + key * v.row_stride));
  }
  pdl_wait();
  Chunk queries[C::kHeads] = {};
  KeySpan spans[C::kHeads];
  int first = end;
  int last = start;
  UNROLL for (int head = 0; head < C::kHeads; ++head) {
    if (column < C::kKeyColumns)
      queries[head] = load_pack<kChunk<T>>(q.row(batch, first_head + head, query) + column);
    spans[head] = span_of<C>(problem, {batch, first_head + head}, query);
    spans[head].end = lesser(spans[head].end, end);
    first = lesser(first, greater(spans[head].first, start));
    last = greater(last, spans[head].end);
  }

  TeamSoftmax<kChunk<T>> softmax[C::kHeads];
#pragma unroll 1
  for (; first < last; first += kTeams * C::kKeysAtOnce) {
    Chunk own_keys[C::kKeysAtOnce] = {};
    Chunk own_values[C::kKeysAtOnce] = {};
    UNROLL for (int i = 0; i < C::kKeysAtOnce; ++i) {
      const int key = first + i * kTeams + team;
      if (key < last && column < C::kKeyColumns)
        own_keys[i] = load_pack<kChunk<T>>(keys + key * k.row_stride);
      if (key < last && column < C::kValueColumns)
        own_values[i] = load_pack<kChunk<T>>(values + key * v.row_stride);
    }
    UNROLL for (int head = 0; head < C::kHeads; ++head) {
      float scores[C::kKeysAtOnce];
      UNROLL for (int i = 0; i < C::kKeysAtOnce; ++i) {
        float product = 0;
        UNROLL for (int j = 0; j < kChunk<T>; ++j) product += queries[head][j] * own_keys[i][j];
        UNROLL for (int bit = 1; bit < C::kLanes; bit *= 2) product += __shfl_xor_sync(~0U, product, bit);
        scores[i] = score_of<C>(problem, bias, {batch, first_head + head, query}, spans[head],
                                first + i * kTeams + team, product);
      }
      softmax[head].add(scores, own_values);
    }
  }

  UNROLL for (int head = 0; head < C::kHeads; ++head) {
    softmax[head].template merge_over_warp<C::kLanes>();
    if (threadIdx.x % 32 >= C::kLanes || column >= C::kValueColumns) continue;
    float* const own = merged[threadIdx.x / 32][head];
    UNROLL for (int j = 0; j < kChunk<T>; ++j) own[column + j] = softmax[head].output[j];
    if (column != 0) continue;
    own[C::kValueColumns] = softmax[head].largest;
    own[C::kValueColumns + 1] = softmax[head].sum;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < C::kHeads * C::kValueColumns; i += 32 * C::kWarps) {
    const int head = i / C::kValueColumns;
    const int place = i % C::kValueColumns;
    float largest = minus_infinity();
    float sum = 0;
    float output = 0;
    UNROLL for (const auto& own : merged) largest = fmaxf(largest, own[head][C::kValueColumns]);
    UNROLL for (const auto& own : merged) {
      const float weight = relative_exp(own[head][C::kValueColumns], largest);
      sum += weight * own[head][C::kValueColumns + 1];
      output += weight * own[head][place];
    }
    if (partial.splits == 1) {
      store_normalized<C>(result.row(batch, first_head + head, query) + place, output, sum);
      continue;
    }
    float* const own = partial.of(problem, batch, query, first_head + head, split);
    own[place] = output;
    if (place != 0) continue;
    own[C::kValueColumns] = largest;
    own[C::kValueColumns + 1] = sum;
  }
}

/// A block for each query of each head, with a thread for each column. Lane s weighs split s, of at most 32.
template <class C, class R>
DEVICE void merge_splits(const AttentionProblem& problem, const Heads<R>& result,
                         const SplitResults<C>& partial) {
  constexpr int kSize = SplitResults<C>::kSize;
  const Index head = blockIdx.x % u32(problem.heads);
  const Index query = blockIdx.x / u32(problem.heads) % u32(problem.queries);
  const Index batch = blockIdx.x / u32(problem.heads) / u32(problem.queries);
  const float* const splits = partial.of(problem, batch, query, head, 0);
  const int lane = threadIdx.x % 32;
  const int column = lesser<int>(threadIdx.x, C::kValueColumns - 1);
  pdl_launch_dependents();
  pdl_wait();
  float outputs[32];
  UNROLL for (int i = 0; i < 32; ++i) outputs[i] = i < partial.splits ? splits[i * kSize + column] : 0;
  const float own_largest =
      lane < partial.splits ? splits[lane * kSize + C::kValueColumns] : minus_infinity();
  float sum = lane < partial.splits ? splits[lane * kSize + C::kValueColumns + 1] : 0;
  float largest = own_largest;
  UNROLL for (int bit = 1; bit < 32; bit *= 2) largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, bit));
  const float weight = relative_exp(own_largest, largest);
  sum *= weight;
  UNROLL for (int bit = 1; bit < 32; bit *= 2) sum += __shfl_xor_sync(~0U, sum, bit);
  float output = 0;
  UNROLL for (int i = 0; i < 32; ++i) output += __shfl_sync(~0U, weight, i) * outputs[i];
  if (threadIdx.x < C::kValueColumns)
    store_normalized<C>(result.row(batch, head, query) + column, output, sum);
}
