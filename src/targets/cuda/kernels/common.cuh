// Types, vector accesses and the launch protocol. Kernels include no toolkit header, so they compile quickly.
// The generated source defines `Index`, kDependentLaunch and PARAMETER_PREFIX before it includes this.
#pragma once

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

/// Whether the target has the instructions that came with sm_80, and those that came with sm_75.
constexpr bool kHasAmperePtx = __CUDA_ARCH__ >= 800;
constexpr bool kHasTuringPtx = __CUDA_ARCH__ >= 750;
constexpr bool kHasFp8Ptx = __CUDA_ARCH__ >= 890;

struct f16 {
  u16 bits;
  f16() = default;
  DEVICE explicit f16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  DEVICE explicit operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
  static DEVICE u32 pack(float low, float high) {
    u32 word;
    if constexpr (kHasAmperePtx) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    } else {
      asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(f16(low).bits), "h"(f16(high).bits));
    }
    return word;
  }
  static DEVICE float unpack(u32 word, int half) {
    float x;
    if (half == 0) asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, l;}" : "=f"(x) : "r"(word));
    if (half != 0) asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h;}" : "=f"(x) : "r"(word));
    return x;
  }
};

struct bf16 {
  u16 bits;
  bf16() = default;
  DEVICE explicit bf16(float x) {
    if constexpr (kHasAmperePtx) {
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    } else {
      // To the nearest, and a tie to the even one.
      const u32 word = __float_as_uint(x);
      bits = x != x ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
    }
  }
  DEVICE explicit operator float() const { return __uint_as_float(u32(bits) << 16); }
  static DEVICE u32 pack(float low, float high) {
    u32 word;
    if constexpr (kHasAmperePtx) {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    } else {
      word = bf16(low).bits | u32(bf16(high).bits) << 16;
    }
    return word;
  }
  static DEVICE float unpack(u32 word, int half) {
    return __uint_as_float(half == 0 ? word << 16 : word & 0xffff0000U);
  }
};

/// E4M3. Conversions saturate.
struct f8 {
  u8 bits;
  f8() = default;
  DEVICE explicit f8(float x) : bits(pack(x, 0)) {}
  DEVICE explicit operator float() const { return unpack(bits, 0); }
  static DEVICE u32 pack(float a, float b, float c, float d) {
    u32 word;
    asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(pack(a, b)), "h"(pack(c, d)));
    return word;
  }
  static DEVICE float unpack(u32 word, int byte) {
    if constexpr (kHasFp8Ptx) {
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(u16(word >> byte / 2 * 16)));
      return f16::unpack(word, byte % 2);
    } else {
      // A float16 with these bits behind its sign is 256 times smaller.
      const u32 code = word >> 8 * byte;
      return f16::unpack((code & 0x80) << 8 | ((code & 0x7f) == 0x7f ? 0x7fff : (code & 0x7f) << 7), 0) * 256;
    }
  }

 private:
  static DEVICE u16 pack(float low, float high) {
    u16 pair;
    if constexpr (kHasFp8Ptx) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    } else {
      pair = code_of(low) | code_of(high) << 8;
    }
    return pair;
  }
  // As Float8 of base/dtype.h does it.
  static DEVICE u32 code_of(float x) {
    const float magnitude = fminf(fabsf(x), 448);
    const u32 word = __float_as_uint(magnitude);
    const u32 code = magnitude < 0x1p-6F ? __float_as_uint(magnitude + 0x1p14F) - __float_as_uint(0x1p14F)
                                         : (word - (120U << 23) + 0x7ffff + (word >> 20 & 1)) >> 20;
    return (x != x ? 0x7f : code) | __float_as_uint(x) >> 31 << 7;
  }
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;
template <class T>
constexpr bool kNarrowFloat = kSame<T, f16> || kSame<T, bf16>;
template <class T>
constexpr bool kByte = kSame<T, i8> || kSame<T, u8>;

template <bool kFirst, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using Either = typename Choice<kFirst, A, B>::Type;

/// The elements of a chunk, which is the 16 bytes that a thread moves at once.
template <class T>
constexpr int kChunk = 16 / sizeof(T);

/// The type that arithmetic on a stored type is done in.
template <class T>
DEVICE auto widen(T x) {
  if constexpr (kNarrowFloat<T> || kSame<T, f8>) {
    return float(x);
  } else if constexpr (kSame<T, u32>) {
    return i64(x);
  } else if constexpr (sizeof(T) < 4 && !kSame<T, bool>) {
    return i32(x);
  } else {
    return x;
  }
}

/// V neighbouring elements, which move in accesses of up to 16 bytes.
template <class T, int V,
          int kPerWord = kNarrowFloat<T> && V % 2 == 0              ? 2
                         : (kByte<T> || kSame<T, f8>) && V % 4 == 0 ? 4
                                                                    : 1>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Pack {
  T items[V];
  DEVICE auto operator[](int lane) const { return widen(items[lane]); }
  template <class R>
  DEVICE void set(const R* values) {
    UNROLL for (int lane = 0; lane < V; ++lane) items[lane] = T(values[lane]);
  }
};

// Two 16-bit floats stay in one register until they are used.
template <class T, int V>
struct alignas(2 * V < 16 ? 2 * V : 16) Pack<T, V, 2> {
  u32 words[V / 2];
  DEVICE float operator[](int lane) const { return T::unpack(words[lane / 2], lane % 2); }
  DEVICE void set(const float* values) {
    UNROLL for (int i = 0; i < V / 2; ++i) words[i] = T::pack(values[2 * i], values[2 * i + 1]);
  }
};

// So do four bytes. Taking one out by a permutation keeps its conversion to float off the slow unit.
template <class T, int V>
struct alignas(V < 16 ? V : 16) Pack<T, V, 4> {
  u32 words[V / 4];
  DEVICE i32 operator[](int lane) const {
    const u32 choice = kSame<T, i8> ? 0x8880 + 0x1111 * (lane % 4) : 0x4440 + lane % 4;
    i32 x;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(x) : "r"(words[lane / 4]), "r"(choice));
    return x;
  }
  /// Saturates.
  DEVICE void set(const i32* values) {
    UNROLL for (int i = 0; i < V / 4; ++i) words[i] =
        shift_in(values + 4 * i, shift_in(values + 4 * i + 2, 0));
  }

 private:
  static DEVICE u32 shift_in(const i32* two, u32 word) {
    if constexpr (!kHasTuringPtx) {
      constexpr int kLeast = kSame<T, i8> ? -128 : 0;
      UNROLL for (int i = 1; i >= 0; --i) word = word << 8 | u8(min(max(two[i], kLeast), kLeast + 255));
    } else if constexpr (kSame<T, i8>) {
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(two[1]), "r"(two[0]));
    } else {
      asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(two[1]), "r"(two[0]));
    }
    return word;
  }
};

template <int V>
struct alignas(V < 16 ? V : 16) Pack<f8, V, 4> {
  u32 words[V / 4];
  DEVICE float operator[](int lane) const { return f8::unpack(words[lane / 4], lane % 4); }
  DEVICE void set(const float* values) {
    UNROLL for (int i = 0; i < V; i += 4) words[i / 4] =
        f8::pack(values[i], values[i + 1], values[i + 2], values[i + 3]);
  }
};

/// An element's address, which may be followed only if the element exists. One that does not counts as zero.
template <class T>
struct Guarded {
  const T* address;
  bool exists;

  DEVICE T load() const { return exists ? *address : T(); }
};

template <int V, class T>
DEVICE Pack<T, V> load_pack(const T* address) {
  return *reinterpret_cast<const Pack<T, V>*>(address);
}

template <int V, class T, class R>
DEVICE void store_pack(T* address, const R* values) {
  Pack<T, V> pack;
  pack.set(values);
  *reinterpret_cast<Pack<T, V>*>(address) = pack;
}

// Programmatic dependent launch (PDL). A kernel may start while those before it still run. Until it has
// called pdl_wait() it reads only constants and writes nothing, and every kernel calls it. Activations are
// never read through restrict pointers, because the compiler would move such loads above the wait.
//
// Independent kernels run side by side by the same means. The first of a group leads: it lets the others
// start only once it has waited itself. They follow: they need not wait, until they end. The runtime passes
// the role as the kernel's first parameter.

enum class Overlap : u32 { kNone, kLeads, kFollows };

DEVICE Overlap overlap() {
  u32 role;
  asm("ld.param.u32 %0, [" PARAMETER_PREFIX "0];" : "=r"(role));
  return Overlap(role);
}

DEVICE void pdl_launch_dependents() {
  if constexpr (kDependentLaunch) {
    if (overlap() != Overlap::kLeads) asm volatile("griddepcontrol.launch_dependents;");
  }
}

DEVICE void pdl_wait() {
  if constexpr (kDependentLaunch) {
    if (overlap() == Overlap::kFollows) {
      // The SM's L1 cache may still hold what an earlier kernel read at the same addresses.
      // NVRTC has the lighter fence from 12.8 on.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
      asm volatile("fence.acquire.gpu;" ::: "memory");
#else
      asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
    } else {
      asm volatile("griddepcontrol.wait;" ::: "memory");
      if (overlap() == Overlap::kLeads) asm volatile("griddepcontrol.launch_dependents;");
    }
  }
}

/// Ends every kernel. The next one waits only for this, so this must outlast those beside it.
DEVICE void pdl_finish() {
  if constexpr (kDependentLaunch) {
    if (overlap() == Overlap::kFollows && blockIdx.x == 0 && threadIdx.x == 0)
      asm volatile("griddepcontrol.wait;" ::: "memory");
  }
}

/// Which of `count` pieces of work comes `number`th. The kernel's second parameter says whether it goes
/// backwards; see fusion/directions.h.
DEVICE u32 in_order(u32 number, u32 count) {
  u32 is_backwards;
  asm("ld.param.u32 %0, [" PARAMETER_PREFIX "1];" : "=r"(is_backwards));
  return is_backwards != 0 ? count - 1 - number : number;
}

DEVICE u32 block_number() { return in_order(blockIdx.x, gridDim.x); }

/// Among a thread's accumulators of an MMA, that of its row i, of two that are eight apart, and its column j.
DEVICE constexpr int accumulator_place(int i, int j) { return j / 2 * 4 + i * 2 + j % 2; }

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

template <class T>
DEVICE T* from_shared(u32 address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

template <class T>
DEVICE T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
DEVICE T greater(T a, T b) {
  return a > b ? a : b;
}

// The operations of formulas. As on the host, dividing by zero gives zero.

template <class T>
DEVICE T floor_div(T a, T b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

template <class T>
DEVICE T floor_mod(T a, T b) {
  return b == 0 ? 0 : a - b * floor_div(a, b);
}

// For operands that are not negative. A zero divisor means an empty tensor, of which no element is used.
DEVICE i32 plain_div(i32 a, i32 b) { return u32(a) / u32(b); }
DEVICE i32 plain_mod(i32 a, i32 b) { return u32(a) % u32(b); }
DEVICE i64 plain_div(i64 a, i64 b) { return u64(a) / u64(b); }
DEVICE i64 plain_mod(i64 a, i64 b) { return u64(a) % u64(b); }

DEVICE bool in_range(i32 index, i32 extent) { return u32(index) < u32(extent); }
DEVICE bool in_range(i64 index, i64 extent) { return u64(index) < u64(extent); }

DEVICE float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

DEVICE float fast_reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

constexpr float kLog2E = 1.4426950408889634F;

/// Its absolute error is under 3e-7.
DEVICE float fast_tanh(float x) { return 1 - 2 * fast_reciprocal(1 + fast_exp2(2 * kLog2E * x)); }
