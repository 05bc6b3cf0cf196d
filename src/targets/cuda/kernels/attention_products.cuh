// The two products of flash attention, Q Kᵀ and P V, for one warp with kWarpBlocks blocks of 16 queries. They
// come on mma.sync, and in plain arithmetic for a card whose tensor cores lack the type. Both keep the
// accumulator layout that softmax.cuh describes.
#pragma once

#include "fragments.cuh"
#include "softmax.cuh"

template <class C>
using WarpScores = float[C::kWarpBlocks][C::kKeys / 2];
template <class C>
using WarpOutput = float[C::kWarpBlocks][C::kValueSize / 2];

/// With kKeepsQueries, their fragments stay in registers. It takes float32 too, as TF32 or, with kSplit, as
/// 3xTF32.
template <class C>
class MmaProducts {
 public:
  /// `queries` starts with the warp's.
  template <class Matrix>
  DEVICE void keep(Matrix queries) {
    if constexpr (C::kKeepsQueries) {
      UNROLL for (int slice = 0; slice < kSlices; ++slice) load_queries(queries, slice);
    }
  }

  template <class Queries, class Keys>
  DEVICE void score(WarpScores<C>& scores, Queries queries, Keys keys) {
#pragma unroll(C::kKeepsQueries ? kSlices : C::kUsesTma ? 4 : 2)
    for (int slice = 0; slice < kSlices; ++slice) {
      if constexpr (!C::kKeepsQueries) load_queries(queries, slice);
      UNROLL for (int j = 0; j < C::kKeys / 16; ++j) {
        u32 bits[4];
        load_fragment_b(bits, keys, 16 * j, 2 * slice);
        multiply_columns(scores, queries_[C::kKeepsQueries ? slice : 0], 2 * j, bits[0], bits[1]);
        multiply_columns(scores, queries_[C::kKeepsQueries ? slice : 0], 2 * j + 1, bits[2], bits[3]);
      }
    }
  }

  template <class Values>
  static DEVICE void mix(WarpOutput<C>& output, const WarpScores<C>& probabilities, Values values) {
    Fragments a;
    if constexpr (kSame<T, f32>) {
      // An A fragment has the columns t and t + 4, where a thread has the keys 2t and 2t + 1. B follows suit.
      const auto value = [&](int key, int column) {
        return *from_shared<u32>(values.at(threadIdx.x % 4 * 2, 0, key, column / 4) +
                                 threadIdx.x % 32 / 4 * 4);
      };
      UNROLL for (int j = 0; j < C::kKeys / 8; ++j) {
        UNROLL for (int i = 0; i < C::kWarpBlocks; ++i) {
          const float* p = probabilities[i] + 4 * j;
          a[i].set(
              {__float_as_uint(p[0]), __float_as_uint(p[2]), __float_as_uint(p[1]), __float_as_uint(p[3])});
        }
        UNROLL for (int e = 0; e < C::kValueSize / 8; ++e)
            multiply_columns(output, a, e, value(8 * j, 8 * e), value(8 * j + 1, 8 * e));
      }
    } else {
      UNROLL for (int j = 0; j < C::kKeys / (2 * kChunk<T>); ++j) {
        UNROLL for (int i = 0; i < C::kWarpBlocks; ++i)
            pack_probabilities<T>(a[i].whole, probabilities[i], j);
        UNROLL for (int e = 0; e < C::kValueSize / 16; ++e) {
          u32 bits[4];
          if constexpr (kSame<T, f8>) {
            load_bytes_transposed(bits, values, 32 * j, e);
          } else {
            load_fragment_b_transposed<T>(bits, values, 16 * j, 16 * e);
          }
          multiply_columns(output, a, 2 * e, bits[0], bits[1]);
          multiply_columns(output, a, 2 * e + 1, bits[2], bits[3]);
        }
      }
    }
  }

 private:
  using T = typename C::Element;
  using Fragments = FragmentA<T, C::kSplit>[C::kWarpBlocks];
  /// The MMAs along a head.
  static constexpr int kSlices = C::kKeySize / (2 * kChunk<T>);

  template <class Matrix>
  DEVICE void load_queries(Matrix queries, int slice) {
    UNROLL for (int i = 0; i < C::kWarpBlocks; ++i) {
      u32 bits[4];
      load_fragment_a(bits, queries, 16 * i, 2 * slice);
      queries_[C::kKeepsQueries ? slice : 0][i].set(bits);
    }
  }

  // All of the warp's blocks share one fragment of B, which gives the columns from 8 * `eighth` on.
  template <class Sums>
  static DEVICE void multiply_columns(Sums& sums, const Fragments& a, int eighth, u32 b0, u32 b1) {
    const FragmentB<T, C::kSplit> b(b0, b1);
    UNROLL for (int i = 0; i < C::kWarpBlocks; ++i) multiply_add(sums[i] + 4 * eighth, a[i], b);
  }

  Fragments queries_[C::kKeepsQueries ? kSlices : 1];
};

template <class C>
class PlainProducts {
 public:
  template <class Matrix>
  DEVICE void keep(Matrix) const {}

  template <class Queries, class Keys>
  static DEVICE void score(WarpScores<C>& scores, Queries queries, Keys keys) {
    const u32 lane = threadIdx.x % 32;
#pragma unroll 1
    for (int chunk = 0; chunk < C::kKeySize / kChunk<T>; ++chunk) {
      const Chunk rows[2] = {*from_shared<Chunk>(queries.at(lane / 4, 0, 0, chunk)),
                             *from_shared<Chunk>(queries.at(lane / 4, 0, 8, chunk))};
      UNROLL for (int j = 0; j < C::kKeys / 4; ++j) {
        const Chunk key = *from_shared<Chunk>(keys.at(lane % 4 * 2, 0, j / 2 * 8 + j % 2, chunk));
        UNROLL for (int i = 0; i < 2 * kChunk<T>; ++i) {
          float& sum = scores[0][accumulator_place(i % 2, j)];
          sum = fmaf(rows[i % 2][i / 2], key[i / 2], sum);
        }
      }
    }
  }

  /// The four lanes of a row take turns to hand out their probabilities.
  template <class Values>
  static DEVICE void mix(WarpOutput<C>& output, const WarpScores<C>& probabilities, Values values) {
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
      UNROLL for (int j = 0; j < C::kKeys / 4; ++j) {
        const float p[2] = {__shfl_sync(~0U, probabilities[0][accumulator_place(0, j)], owner, 4),
                            __shfl_sync(~0U, probabilities[0][accumulator_place(1, j)], owner, 4)};
        const T* row = from_shared<T>(values.at(2 * owner, 0, j / 2 * 8 + j % 2)) + threadIdx.x % 4 * 2;
        UNROLL for (int block = 0; block < C::kValueSize / 8; ++block) {
          const Pack<T, 2> pair = load_pack<2>(row + 8 * block);
          UNROLL for (int i = 0; i < 4; ++i) output[0][4 * block + i] =
              fmaf(p[i / 2], pair[i % 2], output[0][4 * block + i]);
        }
      }
    }
  }

 private:
  using T = typename C::Element;
  using Chunk = Pack<T, kChunk<T>>;
  static_assert(C::kWarpBlocks == 1 && !C::kUsesTma);
};
