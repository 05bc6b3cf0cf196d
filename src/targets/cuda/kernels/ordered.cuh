// The primitives whose elements depend on one another: scans and scatters.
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

template <int kAxes>
struct ScatterTargets {
  const i64* indices[kAxes];
  /// The second are those in memory.
  Index extents[kAxes], pitches[kAxes];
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
      slice = slice * pitches[axis] + Index(index < 0 ? index + extents[axis] : index);
    }
    return slice;
  }
};

DEVICE Index all_threads() { return Index(gridDim.x) * blockDim.x; }

template <class T, int kAxes>
DEVICE void scatter_replace(T* data, const T* updates, const ScatterTargets<kAxes>& targets, Index outer,
                            Index count, Index inner) {
  for (i64 next = global_thread(); next < outer * count * inner; next += all_threads()) {
    const Index at = next;
    const Index place = targets.locate(at / inner / count, at / inner % count);
    if (place >= 0) data[place * inner + at % inner] = updates[at];
  }
}

/// Saves what a scatter is about to overwrite; see ScatterRegion::Undo in fusion/region.h.
template <class T, int kAxes>
DEVICE void save_rows(const T* data, i64* places, T* rows, const ScatterTargets<kAxes>& targets, Index outer,
                      Index count, Index inner) {
  for (i64 next = global_thread(); next < outer * count * inner; next += all_threads()) {
    const Index at = next;
    const Index place = targets.locate(at / inner / count, at / inner % count);
    if (at % inner == 0) places[at / inner] = place;
    if (place >= 0) rows[at] = data[place * inner + at % inner];
  }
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
