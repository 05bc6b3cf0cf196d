// Squeeze-and-excite in one kernel: the mean of each channel over an image, two small dense layers, and the
// scaling of the image by their result.
//
// A cluster takes an image, and each of its blocks one of kChannelParts parts of the channels and one of
// kPixelParts parts of the pixels. The first layer is linear, so a block applies it to its own part of the
// sums, and the blocks exchange only the few hidden values. Each then computes the gates of its own channels.
//
// A large image needs more blocks than a cluster has. Unless kIsOneLaunch, a first launch therefore stores
// each block's sums, and every block of the second adds all of them up.
//
// Config also has Weight, kThreads, kAhead (the loads that a thread has in flight), kChannels, kOwnChannels,
// kHidden and kPaddedHidden; the sizes other than kHidden are multiples of 8. For each part of the channels
// the weights are [kPaddedHidden][kOwnChannels] and then [kOwnChannels][kPaddedHidden], padded with zeros.
// The three programs are epilogues; see epilogue.cuh.
#pragma once

#include "cp_async.cuh"
#include "hopper.cuh"

/// Shares the terms of each of kOutputs sums among neighbouring lanes, and adds them in a fixed order.
template <int kThreads, int kOutputs, int kTerms>
struct SharedSums {
  static DEVICE constexpr int count_lanes(int lanes = 32) {
    return lanes > 1 && (lanes * kOutputs > kThreads || lanes > kTerms) ? count_lanes(lanes / 2) : lanes;
  }
  static constexpr int kLanes = count_lanes();
  static_assert(kOutputs <= kThreads);

  static DEVICE int output() { return lesser<int>(threadIdx.x / kLanes, kOutputs - 1); }
  static DEVICE bool is_leader() { return threadIdx.x % kLanes == 0 && threadIdx.x / kLanes < kOutputs; }

  /// The sum of `term(i)` for the thread's output().
  template <class Term>
  static DEVICE float sum(Term term) {
    float total = 0;
    if (threadIdx.x / 32 * 32 >= kOutputs * kLanes) return total;
#pragma unroll 4
    for (int i = threadIdx.x % kLanes; i < kTerms; i += kLanes) total += term(i);
    UNROLL for (int bit = 1; bit < kLanes; bit *= 2) total += __shfl_xor_sync(~0U, total, bit);
    return total;
  }
};

template <class C>
class SqueezeExcite {
 public:
  template <class T>
  static DEVICE void store_sums(const T* x, Index pixels, float* sums) {
    extern __shared__ __align__(32) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Share share(pixels);
    pdl_launch_dependents();
    pdl_wait();
    sum_pixels(shared, x + share.image * pixels * C::kChannels + share.channel, share.first, share.end);
    __syncthreads();
    const float sum = Means::sum([&](int i) { return shared.sums[i][Means::output()]; });
    if (Means::is_leader())
      sums[(share.image * kBlocks + blockIdx.x % kBlocks) * C::kChannels + Means::output()] = sum;
  }

  template <class T, class Reduce, class Expand, class Scale>
  static DEVICE void run(const T* x, Index pixels, const float* sums, float factor,
                         const typename C::Weight* weights, const Reduce& reduce, const Expand& expand,
                         const Scale& scale) {
    extern __shared__ __align__(32) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Share share(pixels);
    const Index image = share.image, first = share.first, end = share.end;
    const int channel = share.channel;
    set_up(shared, weights + share.first_channel * 2 * C::kPaddedHidden);
    const int unit = lesser<int>(threadIdx.x, C::kHidden - 1);
    const int gated = lesser(share.first_channel + Gates::output(), C::kChannels - 1);

    const auto reduce_constants = reduce.fetch_columns(0, unit);
    const auto expand_constants = expand.fetch_columns(0, gated);
    const auto scale_constants = scale.fetch_columns(0, channel);
    pdl_launch_dependents();
    pdl_wait();

    if constexpr (C::kIsOneLaunch)
      sum_pixels(shared, x + image * pixels * C::kChannels + channel, first, end);
    typename Scale::Elements elements[kAhead];
    const auto fetch = [&](Index pixel) {
      UNROLL for (int i = 0; i < kAhead; ++i) {
        if (pixel + i * kRows < end) elements[i] = scale.fetch_elements(image, pixel + i * kRows, channel);
      }
    };
    fetch(first);
    if constexpr (!C::kIsOneLaunch)
      sum_pixels(shared, sums + image * kBlocks * C::kChannels + channel, threadIdx.x / kVectors, kBlocks);
    cp_async_wait<0>();
    __syncthreads();

    const float sum = Means::sum([&](int i) { return shared.sums[i][Means::output()]; });
    if (Means::is_leader()) shared.means[Means::output()] = sum * factor;
    __syncthreads();
    float value = hidden_product(shared);
    reduce.finish(0, image, unit, &value, reduce_constants, reduce.fetch_elements(0, image, unit));
    if (threadIdx.x < C::kPaddedHidden) shared.hidden[threadIdx.x] = threadIdx.x < C::kHidden ? value : 0;
    __syncthreads();
    value = Gates::sum([&](int i) {
      return dot(shared.weights + kLayerSize + Gates::output() * C::kPaddedHidden + 8 * i,
                 shared.hidden + 8 * i);
    });
    expand.finish(0, image, gated, &value, expand_constants, expand.fetch_elements(0, image, gated));
    if (Gates::is_leader()) shared.gates[Gates::output()] = value;
    __syncthreads();

    Pack<float, 8> gates = load_pack<8>(shared.gates + threadIdx.x % kVectors * 8);
    for (Index pixel = first; pixel < end; fetch(pixel += kAhead * kRows)) {
      UNROLL for (int i = 0; i < kAhead; ++i) {
        if (pixel + i * kRows < end)
          scale.finish(image, pixel + i * kRows, channel, gates.items, scale_constants, elements[i]);
      }
    }
  }

 private:
  static constexpr int kBlocks = C::kChannelParts * C::kPixelParts;
  static constexpr int kCluster = C::kIsOneLaunch ? kBlocks : 1;
  static_assert(C::kIsOneLaunch || C::kChannelParts == 1);
  static constexpr int kLayerSize = C::kOwnChannels * C::kPaddedHidden;
  // The threads form kRows rows of kVectors, and each takes 8 channels of every kRows-th pixel.
  static constexpr int kVectors = C::kOwnChannels / 8;
  static constexpr int kRows = C::kThreads / kVectors;
  static constexpr int kAhead = C::kAhead;

  using Means = SharedSums<C::kThreads, C::kOwnChannels, kRows>;
  using Hidden = SharedSums<C::kThreads, C::kPaddedHidden, kVectors>;
  using Gates = SharedSums<C::kThreads, C::kOwnChannels, C::kPaddedHidden / 8>;

  // A thread takes 8 channels of the pixels from `first` on.
  struct Share {
    Index image, first, end;
    int first_channel, channel;

    DEVICE explicit Share(Index pixels) : image(block_number() / kBlocks) {
      const u32 rank = blockIdx.x % kBlocks;
      const int row = threadIdx.x / kVectors;
      const Index count = (pixels + C::kPixelParts - 1) / C::kPixelParts;
      first_channel = rank % C::kChannelParts * C::kOwnChannels;
      channel = first_channel + threadIdx.x % kVectors * 8;
      first = rank / C::kChannelParts * count + row;
      end = row < kRows && channel < C::kChannels ? lesser(first - row + count, pixels) : 0;
      channel = lesser(channel, C::kChannels - 8);
    }
  };

  struct Shared {
    typename C::Weight weights[2 * kLayerSize];
    float sums[kRows][C::kOwnChannels + 4];
    float means[C::kOwnChannels], gates[C::kOwnChannels];
    float own_products[C::kPaddedHidden], hidden[C::kPaddedHidden];
    float inbox[kCluster][C::kPaddedHidden];
    u64 received;
  };

  static DEVICE float dot(const typename C::Weight* weights, const float* values) {
    const auto a = load_pack<8>(weights);
    const auto b = load_pack<8>(values);
    float sum = 0;
    UNROLL for (int i = 0; i < 8; ++i) sum = fmaf(a[i], b[i], sum);
    return sum;
  }

  static DEVICE void set_up(Shared& shared, const typename C::Weight* weights) {
    using Weight = typename C::Weight;
    for (int i = threadIdx.x * kChunk<Weight>; i < 2 * kLayerSize; i += C::kThreads * kChunk<Weight>)
      copy_chunk<true>(shared_address(shared.weights + i), true,
                       [&](int) { return Guarded<Weight>{weights + i, true}; });
    cp_async_commit();
    if constexpr (kCluster > 1) {
      if (threadIdx.x == 0) {
        const Barrier received{shared_address(&shared.received)};
        received.init(1);
        received.arrive_and_expect(sizeof(shared.inbox));
        fence_barrier_init();
      }
      cluster_sync();
    }
  }

  template <class T>
  static DEVICE void sum_pixels(Shared& shared, const T* x, Index first, Index end) {
    constexpr int kLoads = kAhead * 2 / sizeof(T);
    float sums[8] = {};
    for (Index pixel = first; pixel < end; pixel += kLoads * kRows) {
      Pack<T, 8> loaded[kLoads] = {};
      UNROLL for (int i = 0; i < kLoads; ++i) {
        if (pixel + i * kRows < end) loaded[i] = load_pack<8>(x + (pixel + i * kRows) * C::kChannels);
      }
      UNROLL for (int i = 0; i < 8 * kLoads; ++i) sums[i % 8] += loaded[i / 8][i % 8];
    }
    if (threadIdx.x < kRows * kVectors)
      store_pack<8>(shared.sums[threadIdx.x / kVectors] + threadIdx.x % kVectors * 8, sums);
  }

  // The first layer's product for the hidden unit that has the thread's number.
  static DEVICE float hidden_product(Shared& shared) {
    const float part = Hidden::sum([&](int i) {
      return dot(shared.weights + Hidden::output() * C::kOwnChannels + 8 * i, shared.means + 8 * i);
    });
    if (Hidden::is_leader()) shared.own_products[Hidden::output()] = part;
    __syncthreads();
    const int unit = lesser<int>(threadIdx.x, C::kPaddedHidden - 1);
    if constexpr (kCluster == 1) {
      return shared.own_products[unit];
    } else {
      const Barrier received{shared_address(&shared.received)};
      for (int i = threadIdx.x; i < kBlocks * C::kPaddedHidden / 4; i += C::kThreads) {
        const Pack<float, 4> four = load_pack<4>(shared.own_products + i / kBlocks * 4);
        store_async(
            map_to_rank(shared_address(shared.inbox[blockIdx.x % kBlocks] + i / kBlocks * 4), i % kBlocks),
            map_to_rank(received.address, i % kBlocks), four[0], four[1], four[2], four[3]);
      }
      float sum = 0;
      if (threadIdx.x >= C::kPaddedHidden) return sum;
      received.wait(0);
      UNROLL for (int block = 0; block < kBlocks; ++block) sum += shared.inbox[block][unit];
      return sum;
    }
  }
};
