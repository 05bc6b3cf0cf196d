// TopK and non-maximum suppression (NMS). Each has a form with a block for each row, and one that spreads a
// row over the whole GPU in two launches.
#pragma once

#include "scalar.cuh"

/// Whether the element `a` at position `i` comes before `b` at `j`. NaN is the largest value.
template <bool kLargest, class R>
DEVICE bool comes_before(R a, Index i, R b, Index j) {
  const auto is_less = [](R x, R y) { return x < y || (y != y && x == x); };
  return (kLargest ? is_less(b, a) : is_less(a, b)) || (!(kLargest ? is_less(a, b) : is_less(b, a)) && i < j);
}

/// A block for each row. It merges sorted runs of indices, each element finding its place in the other run by
/// bisection, and keeps only the first k of every run. `scratch` holds two indices for each element.
template <bool kLargest, class T>
DEVICE void top_k(const T* x, T* values, i64* indices, Index* scratch, Index extent, Index k) {
  x += Index(blockIdx.x) * extent;
  Index* from = scratch + 2 * i64(blockIdx.x) * extent;
  Index* to = from + extent;
  const auto precedes = [&](Index i, Index j) {
    return comes_before<kLargest>(widen(x[i]), i, widen(x[j]), j);
  };
  for (Index i = threadIdx.x; i < extent; i += blockDim.x) from[i] = i;
  for (i64 width = 1; width < extent; width *= 2) {
    __syncthreads();
    const Index kept = Index(lesser<i64>(width, k));
    for (Index slot = threadIdx.x; slot < (extent + width - 1) / width * kept; slot += blockDim.x) {
      const Index run = slot / kept;
      const Index rank = slot % kept;
      if (run * width + rank >= extent) break;
      const Index own = from[run * width + rank];
      const i64 other = (run ^ 1) * width;
      Index low = 0;
      for (Index high = Index(lesser<i64>(kept, extent - other)); low < high;) {
        const Index middle = (low + high) / 2;
        precedes(from[other + middle], own) ? low = middle + 1 : high = middle;
      }
      if (rank + low < k) to[(run & ~Index(1)) * width + rank + low] = own;
    }
    Index* const merged = to;
    to = from;
    from = merged;
  }
  __syncthreads();
  for (Index i = threadIdx.x; i < k; i += blockDim.x) {
    values[Index(blockIdx.x) * k + i] = x[from[i]];
    indices[Index(blockIdx.x) * k + i] = from[i];
  }
}

/// The sorted starts of a row's chunks, as [row][chunk][kept].
template <class T, int kChunk>
struct SortedChunks {
  T* values;
  Index* positions;
  Index extent, k;

  DEVICE Index count() const { return (extent + kChunk - 1) / kChunk; }
  DEVICE Index kept() const { return lesser<Index>(k, kChunk); }
  DEVICE Index kept_of(Index chunk) const { return lesser(kept(), extent - chunk * kChunk); }
};

/// A block of kChunk / 2 threads for each chunk, which it sorts with a bitonic network.
template <bool kLargest, class T, int kChunk>
DEVICE void sort_chunks(const T* x, const SortedChunks<T, kChunk>& sorted) {
  using R = decltype(widen(T()));
  __shared__ R values[kChunk];
  __shared__ u16 places[kChunk];
  const Index chunk = Index(blockIdx.x) % sorted.count();
  const int size = lesser<Index>(sorted.extent - chunk * kChunk, kChunk);
  x += Index(blockIdx.x) / sorted.count() * sorted.extent + chunk * kChunk;
  for (int i = threadIdx.x; i < size; i += kChunk / 2) {
    values[i] = widen(x[i]);
    places[i] = i;
  }
  // Every comparison moves the earlier element down, so the missing ones at the end never move.
  for (int width = 1; width < size; width *= 2) {
    for (int distance = width; distance > 0; distance /= 2) {
      __syncthreads();
      const int low = (threadIdx.x & -distance) * 2 + (threadIdx.x & (distance - 1));
      const int high = distance == width ? low ^ (2 * width - 1) : low + distance;
      if (high >= size) continue;
      const R a = values[low];
      const R b = values[high];
      const u16 i = places[low];
      const u16 j = places[high];
      if (comes_before<kLargest>(a, i, b, j)) continue;
      values[low] = b;
      values[high] = a;
      places[low] = j;
      places[high] = i;
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < sorted.kept_of(chunk); i += kChunk / 2) {
    sorted.values[Index(blockIdx.x) * sorted.kept() + i] = x[places[i]];
    sorted.positions[Index(blockIdx.x) * sorted.kept() + i] = chunk * kChunk + places[i];
  }
}

/// kGroup threads for each kept element. They find by bisection how many of each chunk come before it, and
/// the sum is its place in the result.
template <bool kLargest, int kGroup, class T, int kChunk>
DEVICE void merge_chunks(const SortedChunks<T, kChunk>& sorted, Index rows, T* values, i64* indices) {
  const Index own = Index(blockIdx.x) * (blockDim.x / kGroup) + threadIdx.x / kGroup;
  const Index row = own / sorted.kept() / sorted.count();
  const Index own_chunk = own / sorted.kept() % sorted.count();
  const bool exists = row < rows && own % sorted.kept() < sorted.kept_of(own_chunk);
  Index rank = 0;
  for (Index chunk = threadIdx.x % kGroup; exists && chunk < sorted.count(); chunk += kGroup) {
    const T* const others = sorted.values + (row * sorted.count() + chunk) * sorted.kept();
    Index low = chunk == own_chunk ? own % sorted.kept() : 0;
    for (Index high = chunk == own_chunk ? 0 : sorted.kept_of(chunk); low < high;) {
      const Index middle = (low + high) / 2;
      comes_before<kLargest>(widen(others[middle]), chunk, widen(sorted.values[own]), own_chunk)
          ? low = middle + 1
          : high = middle;
    }
    rank += low;
  }
  UNROLL for (int mask = 1; mask < kGroup; mask *= 2) rank += __shfl_xor_sync(~0U, rank, mask);
  if (!exists || rank >= sorted.k || threadIdx.x % kGroup != 0) return;
  values[row * sorted.k + rank] = sorted.values[own];
  indices[row * sorted.k + rank] = sorted.positions[own];
}

DEVICE float intersection_over_union(const float* a, const float* b) {
  float shared = 1;
  float area_a = 1;
  float area_b = 1;
  UNROLL for (int axis = 0; axis < 2; ++axis) {
    const float overlap = fminf(fmaxf(a[axis], a[axis + 2]), fmaxf(b[axis], b[axis + 2])) -
                          fmaxf(fminf(a[axis], a[axis + 2]), fminf(b[axis], b[axis + 2]));
    shared = exact_mul(shared, fmaxf(overlap, 0));
    area_a = exact_mul(area_a, fabsf(a[axis] - a[axis + 2]));
    area_b = exact_mul(area_b, fabsf(b[axis] - b[axis + 2]));
  }
  return shared > 0 ? shared / (area_a + area_b - shared) : 0;
}

/// Non-maximum suppression, with a block for each class of each group. Each box that is kept strikes out the
/// later ones that overlap it.
DEVICE void nms(const float* boxes, const i64* order, const bool* eligible, const float* threshold,
                bool* kept, Index classes, Index count) {
  const Index start = Index(blockIdx.x) * count;
  boxes += Index(blockIdx.x) / classes * count * 4;
  for (Index i = threadIdx.x; i < count; i += blockDim.x) kept[start + i] = eligible[start + i];
  __syncthreads();
  for (Index i = 0; i < count; ++i) {
    if (!kept[start + i]) continue;
    for (Index j = i + 1 + threadIdx.x; j < count; j += blockDim.x) {
      if (intersection_over_union(boxes + 4 * order[start + i], boxes + 4 * order[start + j]) > *threshold)
        kept[start + j] = false;
    }
    __syncthreads();
  }
}

/// A warp for each box of each class. Bit j of its row of `overlaps` says whether it strikes out the later
/// box j. Only the rows of eligible boxes are written, from the word that holds their own bit on.
DEVICE void find_overlaps(const float* boxes, const i64* order, const bool* eligible, const float* threshold,
                          u32* overlaps, Index lines, Index classes, Index count) {
  const Index own = Index(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
  if (own >= lines * count || !eligible[own]) return;
  const Index i = own % count;
  const Index words = (count + 31) / 32;
  boxes += own / count / classes * count * 4;
  for (Index word = i / 32; word < words; ++word) {
    const Index j = 32 * word + threadIdx.x % 32;
    const bool strikes =
        j > i && j < count && eligible[own - i + j] &&
        intersection_over_union(boxes + 4 * order[own], boxes + 4 * order[own - i + j]) > *threshold;
    const u32 bits = __ballot_sync(~0U, strikes);
    if (threadIdx.x % 32 == 0) overlaps[own * words + word] = bits;
  }
}

/// A block for each class, which settles 32 boxes at a time. There are at most 32 * kMostWords.
template <int kMostWords>
DEVICE void sweep_overlaps(const bool* eligible, const u32* overlaps, bool* kept, Index count) {
  __shared__ u32 alive[kMostWords];
  const Index start = Index(blockIdx.x) * count;
  const Index words = (count + 31) / 32;
  const int lane = threadIdx.x % 32;
  for (Index i = threadIdx.x; i < 32 * words; i += blockDim.x) {
    const u32 bits = __ballot_sync(~0U, i < count && eligible[start + i]);
    if (lane == 0) alive[i / 32] = bits;
  }
  for (Index word = 0; word < words; ++word) {
    __syncthreads();
    const u32* const rows = overlaps + (start + 32 * word) * words;
    u32 survivors = alive[word];
    const u32 struck = (survivors >> lane & 1) != 0 ? rows[lane * words + word] : 0;
    for (u32 left = survivors; left != 0; left &= survivors & (left - 1))
      survivors &= ~__shfl_sync(~0U, struck, __ffs(left) - 1);
    if (threadIdx.x < 32 && 32 * word + lane < count)
      kept[start + 32 * word + lane] = (survivors >> lane & 1) != 0;
    for (Index later = word + 1 + threadIdx.x; survivors != 0 && later < words; later += blockDim.x) {
      u32 bits = 0;
      UNROLL for (int i = 0; i < 32; ++i) bits |= (survivors >> i & 1) != 0 ? rows[i * words + later] : 0;
      alive[later] &= ~bits;
    }
  }
}
