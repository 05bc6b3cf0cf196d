// The PTX of sm_90: mbarriers, TMA, thread block clusters and wgmma. Addresses of type u32 are in shared
// memory.
#pragma once

#include "common.cuh"

/// A CUtensorMap, which the runtime encodes.
struct alignas(64) TensorMap {
  char bytes[128];
};

/// An mbarrier. A phase of it ends when all of its arrivals, and all the bytes that it expects, have come.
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
  DEVICE void arrive_and_expect(u32 bytes) const {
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

/// Makes new barriers visible to TMA and to the rest of the cluster.
DEVICE void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
}

/// Makes this thread's writes to shared memory visible to wgmma and TMA.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Stores four 8x8 matrices of 16 bits. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
DEVICE void stmatrix(u32 row, const u32 (&r)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(r[0]),
               "r"(r[1]), "r"(r[2]), "r"(r[3])
               : "memory");
}

/// One of the block's numbered barriers, which ends when kThreads have synced or arrived. 0 is
/// __syncthreads().
template <int kThreads>
DEVICE void named_barrier_sync(u32 number) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}
template <int kThreads>
DEVICE void named_barrier_arrive(u32 number) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}

/// A position in a ring of pipeline stages, with the parity of its barriers' current phase.
template <int kStages>
struct PipelineState {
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

/// The barriers of such a ring. TMA counts a stage's bytes on `full`, and its readers arrive at `empty`.
template <int kStages>
struct Ring {
  static constexpr int kBytes = 16 * kStages;

  Barrier full;

  DEVICE Barrier empty(u32 stage) const { return full[kStages + stage]; }
  DEVICE void init(int reading_warps, int writers = 1) const {
    for (int stage = 0; stage < kStages; ++stage) {
      full[stage].init(writers);
      empty(stage).init(reading_warps);
    }
  }
  /// The producer waits until the stage is free, and gets the barrier for a load of `bytes`.
  DEVICE Barrier acquire(const PipelineState<kStages>& at, u32 bytes) const {
    empty(at.stage).wait(at.parity ^ 1);
    full[at.stage].arrive_and_expect(bytes);
    return full[at.stage];
  }
  DEVICE void wait(const PipelineState<kStages>& at) const { full[at.stage].wait(at.parity); }
  /// All of a reading warp calls it.
  DEVICE void release(u32 stage) const {
    if (threadIdx.x % 32 == 0) empty(stage).arrive();
  }
};

// Clusters and distributed shared memory.

DEVICE void cluster_sync() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

/// The address of the same place in the shared memory of another block of the cluster.
DEVICE u32 map_to_rank(u32 address, u32 rank) {
  u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

DEVICE void arrive_at_rank(Barrier barrier, u32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(map_to_rank(barrier.address, rank))
               : "memory");
}

/// Writes 16 bytes to another block, and counts them on its barrier. Both addresses come from map_to_rank().
DEVICE void store_async(u32 address, u32 barrier, float a, float b, float c, float d) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
          address),
      "r"(barrier), "f"(a), "f"(b), "f"(c), "f"(d)
      : "memory");
}
DEVICE void store_async(u32 address, u32 barrier, i32 a, i32 b, i32 c, i32 d) {
  store_async(address, barrier, __int_as_float(a), __int_as_float(b), __int_as_float(c), __int_as_float(d));
}

// TMA. One thread starts a copy, and its bytes count on `barrier`. Coordinates are fastest first, and what
// lies outside the tensor arrives as zeros.

// Older PTX has only the form that may name another block, which sm_120 emulates with a call.
#if __CUDA_ARCH__ >= 1000
#define TO_OWN_BLOCK ".shared::cta"
#else
#define TO_OWN_BLOCK ".shared::cluster"
#endif

DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

DEVICE void tma_load(u32 to, const TensorMap& map, Barrier barrier, int x, int y) {
  asm volatile("cp.async.bulk.tensor.2d" TO_OWN_BLOCK
               ".global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], "
               "[%2];" ::"r"(to),
               "l"(&map), "r"(barrier.address), "r"(x), "r"(y)
               : "memory");
}

DEVICE void tma_load(u32 to, const TensorMap& map, Barrier barrier, int x, int y, int z, int w) {
  asm volatile("cp.async.bulk.tensor.4d" TO_OWN_BLOCK
               ".global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, "
               "%6}], [%2];" ::"r"(to),
               "l"(&map), "r"(barrier.address), "r"(x), "r"(y), "r"(z), "r"(w)
               : "memory");
}

DEVICE void tma_load(u32 to, const TensorMap& map, Barrier barrier, int x, int y, int z, int w, int v) {
  asm volatile("cp.async.bulk.tensor.5d" TO_OWN_BLOCK
               ".global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, "
               "%6, %7}], [%2];" ::"r"(to),
               "l"(&map), "r"(barrier.address), "r"(x), "r"(y), "r"(z), "r"(w), "r"(v)
               : "memory");
}

/// A [batch, head, row, column] array that TMA reads. The step of an axis that is broadcast is 0, and else 1.
struct MappedMatrices {
  const TensorMap& map;
  Index batch_step, head_step;

  DEVICE void load(u32 to, Barrier barrier, Index batch, Index head, Index row, Index column) const {
    tma_load(to, map, barrier, column, row, head * head_step, batch * batch_step);
  }
};

/// Loads one filter tap of consecutive output pixels. The first one's window starts at (x, y) of image n, and
/// TMA steps on from there by the convolution's strides, across the ends of lines and of images.
DEVICE void tma_load_im2col(u32 to, const TensorMap& map, Barrier barrier, int channel, int x, int y, int n,
                            int tap_x, int tap_y) {
  asm volatile("cp.async.bulk.tensor.4d" TO_OWN_BLOCK
               ".global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {%3, "
               "%4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
               "l"(&map), "r"(barrier.address), "r"(channel), "r"(x), "r"(y), "r"(n), "h"(u16(tap_x)),
               "h"(u16(tap_y))
               : "memory");
}

/// The same for volumes.
DEVICE void tma_load_im2col(u32 to, const TensorMap& map, Barrier barrier, int channel, int x, int y, int z,
                            int n, int tap_x, int tap_y, int tap_z) {
  asm volatile("cp.async.bulk.tensor.5d" TO_OWN_BLOCK
               ".global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {%3, "
               "%4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
               "l"(&map), "r"(barrier.address), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(n), "h"(u16(tap_x)),
               "h"(u16(tap_y)), "h"(u16(tap_z))
               : "memory");
}

/// Contiguous bytes, which need no tensor map.
DEVICE void tma_load_bulk(u32 to, const void* from, u32 bytes, Barrier barrier) {
  asm volatile("cp.async.bulk" TO_OWN_BLOCK
               ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier.address)
               : "memory");
}

constexpr u16 kBothRanks = 0b11;

/// These two load to the same place, and the same barrier, in both blocks of a cluster of two.
DEVICE void tma_multicast_bulk(u32 to, const void* from, u32 bytes, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, "
      "[%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier.address), "h"(kBothRanks)
      : "memory");
}

DEVICE void tma_multicast(u32 to, const TensorMap& map, Barrier barrier, int x, int y) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1, {%3, %4}], [%2], %5;" ::"r"(to),
      "l"(&map), "r"(barrier.address), "r"(x), "r"(y), "h"(kBothRanks)
      : "memory");
}

/// What lies outside the tensor is not written. A thread waits for its own stores, once it has committed
/// them.
DEVICE void tma_store(u32 from, const TensorMap& map, int x, int y) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];" ::"l"(&map),
               "r"(from), "r"(x), "r"(y)
               : "memory");
}
DEVICE void tma_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
DEVICE void tma_wait_for_reads() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }
DEVICE void tma_wait_for_writes() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

DEVICE void prefetch_to_l2(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

// wgmma. The instruction itself names every accumulator, so codegen/wgmma_text.h generates it.

/// The descriptor of an operand in shared memory whose rows have 128 or 64 bytes, with the swizzle of that
/// width, in groups of eight rows. Adding 2 to it moves 32 bytes along the rows, which is the K of one wgmma.
/// For an N-major B, `slab_bytes` lie between one 64 columns and the next. The swizzle is a function of
/// the address, so the operand may start at any row, and its groups may lie any kGroupPitch rows apart.
template <int kRowBytes = 128, int kGroupPitch = 8>
DEVICE u64 smem_descriptor(u32 address, u32 slab_bytes = 16) {
  // Each field counts 16 bytes: the start, the leading offset, and the stride between groups of eight rows.
  // The top bits choose the swizzle: 1 for 128 bytes, 2 for 64.
  return u64((address & 0x3ffff) >> 4) | u64(slab_bytes >> 4) << 16 |
         u64(kRowBytes * kGroupPitch / 16) << 32 | u64(128 / kRowBytes) << 62;
}

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Waits until at most kPending committed groups are still running.
template <int kPending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving a use of accumulators into the time in which a wgmma owns them. ptxas would
/// answer that by serialising every wgmma of the kernel.
template <int N>
DEVICE void fence_operands(float (&values)[N]) {
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+f"(values[i])::"memory");
}
template <class Integer, int N>
DEVICE void fence_operands(Integer (&values)[N]) {
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

/// These two move registers from a producer warpgroup to the consumers. All of a warpgroup calls them.
template <int kRegisters>
DEVICE void setmaxnreg_decrease() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
DEVICE void setmaxnreg_increase() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
