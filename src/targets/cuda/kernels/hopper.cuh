// The PTX of sm_90: transaction barriers, the tensor TMA, clusters and warpgroup GEMMs.
#pragma once

#include "common.cuh"

struct alignas(64) TensorMap {
  char bytes[128];
};

/// An mbarrier, by its address in shared memory.
struct Barrier {
  u32 address;

  DEVICE Barrier operator[](int index) const { return {address + 8 * index}; }
  DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  /// Arrives, and makes the phase also wait for `bytes` of asynchronous writes.
  DEVICE void expect(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  /// Waits for the end of a phase of this parity. A new barrier counts as having ended one of parity 1.
  DEVICE void wait(u32 parity) const {
    asm volatile(
        "{.reg .pred p;\nAGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n@p bra DONE;\nbra "
        "AGAIN;\nDONE:}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// The address of the same place in the shared memory of another block of the cluster.
DEVICE u32 in_block(u32 address, u32 rank) {
  u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

DEVICE void arrive_in_block(Barrier barrier, u32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier.address, rank))
               : "memory");
}

/// Both addresses come from in_block().
DEVICE void send(u32 address, u32 barrier, float a, float b, float c, float d) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
          address),
      "r"(barrier), "f"(a), "f"(b), "f"(c), "f"(d)
      : "memory");
}

DEVICE void send(u32 address, u32 barrier, i32 a, i32 b, i32 c, i32 d) {
  send(address, barrier, __int_as_float(a), __int_as_float(b), __int_as_float(c), __int_as_float(d));
}

DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

DEVICE void load_box(u32 to, const TensorMap& map, Barrier barrier, int x, int y) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], "
      "[%2];" ::"r"(to),
      "l"(&map), "r"(barrier.address), "r"(x), "r"(y)
      : "memory");
}

DEVICE void load_box(u32 to, const TensorMap& map, Barrier barrier, int x, int y, int z, int w) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, "
      "%6}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier.address), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}

/// Unfolds windows: the box starts at the pixel (x, y) of image n, and is shifted by a filter tap.
DEVICE void load_windows(u32 to, const TensorMap& map, Barrier barrier, int channel, int x, int y, int n,
                         int tap_x, int tap_y) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {%3, "
      "%4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(barrier.address), "r"(channel), "r"(x), "r"(y), "r"(n), "h"(u16(tap_x)), "h"(u16(tap_y))
      : "memory");
}

DEVICE void load_bytes(u32 to, const void* from, u32 bytes, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier.address)
      : "memory");
}

/// To the same place, and the same barrier, in both blocks of a pair.
DEVICE void load_bytes_to_pair(u32 to, const void* from, u32 bytes, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, "
      "[%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier.address), "h"(u16(3))
      : "memory");
}

DEVICE void prefetch_bytes(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

/// Describes swizzled rows of 128 or 64 bytes, in blocks of eight. Adding 2 moves 32 bytes on.
/// Where rows run along the result's columns, `slab_bytes` lie between each 64 of those.
template <int kRowBytes = 128>
DEVICE u64 swizzled_rows(u32 address, u32 slab_bytes = 16) {
  return u64((address & 0x3ffff) >> 4) | u64(slab_bytes >> 4) << 16 | u64(kRowBytes / 2) << 32 |
         u64(128 / kRowBytes) << 62;
}

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
DEVICE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of accumulators across the asynchronous GEMMs, for which ptxas
/// would serialise them.
template <int N>
DEVICE void pin(float (&values)[N]) {
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int N>
DEVICE void pin(i32 (&values)[N]) {
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

template <int kRegisters>
DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// A place in a ring of stages.
template <int kStages>
struct Ring {
  u32 stage = 0;
  u32 parity = 0;

  DEVICE void advance() {
    if (++stage == kStages) {
      stage = 0;
      parity ^= 1;
    }
  }
  DEVICE void skip(u32 steps) {
    parity ^= (stage + steps) / kStages & 1;
    stage = (stage + steps) % kStages;
  }
};
