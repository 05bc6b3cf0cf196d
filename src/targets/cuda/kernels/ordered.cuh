// The primitives whose elements depend on one another: scans, sorting, scatters and NMS.
#pragma once

#include "scalar.cuh"

DEVICE Index global_thread() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

/// A thread for each line.
template <class T, class Combine>
DEVICE void scan_by_thread(const T* x, T* y, Index outer, Index extent, Index inner, Combine combine) {
  const Index line = global_thread();
  if (line >= outer * inner || extent == 0) return;
  Index at = line / inner * extent * inner + line % inner;
  auto total = widen(x[at]);
  y[at] = x[at];
  for (Index i = 1; i < extent; ++i) {
    at += inner;
    total = combine(total, widen(x[at]));
    y[at] = T(total);
  }
}

/// A block for each line, which it takes kThreads elements at a time.
template <int kThreads, class T, class Combine>
DEVICE void scan_by_block(const T* x, T* y, Index extent, Index inner, Combine combine) {
  using R = decltype(widen(T()));
  __shared__ R totals[kThreads];
  const Index start = Index(blockIdx.x) / inner * extent * inner + Index(blockIdx.x) % inner;
  for (Index first = 0; first < extent; first += kThreads) {
    const Index i = first + threadIdx.x;
    R value = i < extent ? widen(x[start + i * inner]) : R();
    if (first > 0 && threadIdx.x == 0) value = combine(totals[kThreads - 1], value);
    for (int distance = 1;; distance *= 2) {
      __syncthreads();
      totals[threadIdx.x] = value;
      __syncthreads();
      if (distance == kThreads) break;
      if (threadIdx.x >= distance) value = combine(totals[threadIdx.x - distance], value);
    }
    if (i < extent) y[start + i * inner] = T(value);
  }
}

/// A block for each row. It merges sorted runs of indices, each element finding its place in the other run by
/// bisection, and keeps only the first k of every run. `scratch` holds two indices for each element.
template <bool kLargest, class T>
DEVICE void top_k(const T* x, T* values, i64* indices, Index* scratch, Index extent, Index k) {
  x += Index(blockIdx.x) * extent;
  Index* from = scratch + 2 * i64(blockIdx.x) * extent;
  Index* to = from + extent;
  const auto is_less = [](auto a, auto b) { return a < b || (b != b && a == a); };
  const auto precedes = [&](Index i, Index j) {
    const auto a = widen(x[kLargest ? j : i]);
    const auto b = widen(x[kLargest ? i : j]);
    return is_less(a, b) || (!is_less(b, a) && i < j);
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

template <int kAxes>
struct ScatterTargets {
  const i64* indices[kAxes];
  Index extents[kAxes];
  int* error_slot;
  int error_code;

  /// The row-major position that update `i` goes to in outer slice `slice`, or -1 after reporting a bad
  /// index.
  DEVICE Index locate(Index slice, Index i) const {
    UNROLL for (int axis = 0; axis < kAxes; ++axis) {
      const i64 index = indices[axis][i];
      if (index < -i64(extents[axis]) || index >= extents[axis]) {
        *error_slot = error_code;
        return -1;
      }
      slice = slice * extents[axis] + Index(index < 0 ? index + extents[axis] : index);
    }
    return slice;
  }
};

/// A thread for each element of the updates.
template <class T, int kAxes>
DEVICE void scatter_replace(T* data, const T* updates, const ScatterTargets<kAxes>& targets, Index outer,
                            Index count, Index inner) {
  const Index at = global_thread();
  if (at >= outer * count * inner) return;
  const Index place = targets.locate(at / inner / count, at / inner % count);
  if (place >= 0) data[place * inner + at % inner] = updates[at];
}

/// A warp for each outer and inner position. It takes 32 updates at a time, and those that meet at one place
/// are combined by the first of their lanes, in order, so that the result is the same on every run.
template <class T, int kAxes, class Combine>
DEVICE void scatter_combine(T* data, const T* updates, const ScatterTargets<kAxes>& targets, Index count,
                            Index inner, Combine combine) {
  const Index slice = Index(blockIdx.x) / inner;
  const Index position = Index(blockIdx.x) % inner;
  for (Index first = 0; first < count; first += 32) {
    const Index place = first + threadIdx.x < count ? targets.locate(slice, first + threadIdx.x) : -1;
    u32 lanes = __match_any_sync(~0U, place);
    if (place >= 0 && __ffs(lanes) - 1 == threadIdx.x) {
      auto total = widen(data[place * inner + position]);
      for (; lanes != 0; lanes &= lanes - 1)
        total = combine(total, widen(updates[(slice * count + first + __ffs(lanes) - 1) * inner + position]));
      data[place * inner + position] = T(total);
    }
    __syncwarp();
  }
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
