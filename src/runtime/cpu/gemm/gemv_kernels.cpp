#include "runtime/cpu/gemm/gemv_kernels.h"

#include "base/dtype.h"
#include "runtime/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/gemv_kernels.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace castiron::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kColumns = BlockLayout::kPanelColumns;
constexpr int kVectors = kColumns / kLanes;
constexpr int64_t kLineBytes = 64;
// As many as leave registers for their sums.
constexpr int kMostRows = kVectors == 1 ? 4 : 2;

template <int kRows>
using RowSums = std::array<std::array<Floats, kVectors>, kRows>;

template <class T>
HWY_INLINE Floats load_widened(const std::byte* row, int vector) {
  const T* from = reinterpret_cast<const T*>(row) + vector * kLanes;
  if constexpr (std::is_same_v<T, float>) {
    return load(from);
  } else if constexpr (std::is_same_v<T, Half>) {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<hwy::float16_t, hn::ScalableTag<float>>(),
                                            reinterpret_cast<const hwy::float16_t*>(from)));
  } else {
    using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
    const Ints wide = hn::PromoteTo(
        kInts, hn::LoadU(hn::Rebind<Bits, hn::ScalableTag<float>>(), reinterpret_cast<const Bits*>(from)));
    return sizeof(T) == 1 ? hn::ConvertTo(kFloats, wide) : hn::BitCast(kFloats, hn::ShiftLeft<16>(wide));
  }
}

// Several sums for each column, so that an addition need not wait for the one before.
template <int kRows>
class Chains {
 public:
  static constexpr int kCount = kRows * kVectors >= 4 ? 1 : kRows * kVectors >= 2 ? 2 : 4;

  HWY_INLINE Chains() {
    CASTIRON_UNROLLED for (RowSums<kRows>& chain : chains_) {
      CASTIRON_UNROLLED for (auto& row : chain) row.fill(splat(0));
    }
  }

  HWY_INLINE void add(int turn, int vector, Floats weights, const float* x, int64_t stride) {
    CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
      Floats& sum = chains_[turn % kCount][row][vector];
      sum = hn::MulAdd(splat(x[row * stride]), weights, sum);
    }
  }

  HWY_INLINE Floats total(int row, int vector) const {
    Floats sum = chains_[0][row][vector];
    CASTIRON_UNROLLED for (int i = 1; i < kCount; ++i) sum = sum + chains_[i][row][vector];
    return sum;
  }

 private:
  std::array<RowSums<kRows>, kCount> chains_;
};

template <class T>
struct FloatPanel {
  template <int kRows>
  static HWY_INLINE void multiply(const StoredPanels& weights, const std::byte* panel, const float* x,
                                  float* sums, int64_t sums_stride) {
    constexpr int64_t kRowBytes = kColumns * sizeof(T);
    constexpr int64_t kAheadBytes = 4096;
    constexpr int kAtOnce = 4;
    const int64_t size_k = weights.size_k;
    Chains<kRows> chains;
    const auto add = [&](int turn, int64_t k) CASTIRON_INLINED {
      CASTIRON_UNROLLED for (int vector = 0; vector < kVectors; ++vector)
          chains.add(turn, vector, load_widened<T>(panel + k * kRowBytes, vector), x + k, size_k);
    };
    int64_t k = 0;
    for (; k + kAtOnce <= size_k; k += kAtOnce) {
      CASTIRON_UNROLLED for (int64_t byte = 0; byte < kAtOnce * kRowBytes; byte += kLineBytes)
          __builtin_prefetch(panel + k * kRowBytes + kAheadBytes + byte, 0, 2);
      CASTIRON_UNROLLED for (int turn = 0; turn < kAtOnce; ++turn) add(turn, k + turn);
    }
    for (; k < size_k; ++k) add(0, k);
    CASTIRON_UNROLLED for (int i = 0; i < kRows * kVectors; ++i) store(
        chains.total(i / kVectors, i % kVectors), sums + i / kVectors * sums_stride + i % kVectors * kLanes);
  }
};

// The scales and zero points of one panel.
class BlockScales {
 public:
  HWY_INLINE BlockScales(const BlockLayout& layout, const std::byte* panel)
      : layout_(layout),
        row_bytes_(kColumns * static_cast<int64_t>(layout.scale_dtype == DType::kF32 ? 4 : 2)),
        scales_(panel + layout.scales_offset()),
        zero_points_(layout.has_zero_points ? scales_ + layout.blocks() * row_bytes_ : nullptr),
        usual_zero_point_(static_cast<float>(layout.usual_zero_point())) {}

  HWY_INLINE Floats scale(int64_t block, int vector) const {
    const std::byte* row = scales_ + block * row_bytes_;
    return layout_.scale_dtype == DType::kF32   ? load_widened<float>(row, vector)
           : layout_.scale_dtype == DType::kF16 ? load_widened<Half>(row, vector)
                                                : load_widened<BFloat16>(row, vector);
  }
  HWY_INLINE Floats zero_point(int64_t block, int vector) const {
    return zero_points_ != nullptr ? load_widened<uint8_t>(zero_points_ + block * kColumns, vector)
                                   : splat(usual_zero_point_);
  }
  HWY_INLINE void prefetch(int64_t block, int64_t distance) const {
    __builtin_prefetch(scales_ + block * row_bytes_ + distance, 0, 2);
    if (zero_points_ != nullptr) __builtin_prefetch(zero_points_ + block * kColumns + distance, 0, 2);
  }

 private:
  const BlockLayout& layout_;
  int64_t row_bytes_;
  const std::byte *scales_, *zero_points_;
  float usual_zero_point_;
};

template <WeightFormat kFormat>
struct BlockPanel {
  static constexpr int kBits = kFormat == WeightFormat::kInt4 ? 4 : 8;
  static constexpr int kCodes = 32 / kBits;

  // Code `place` of each word. An integer stays where it is in its half of the word, which saves a shift, and
  // so is too large by the factor that prepare_row() takes off A.
  static HWY_INLINE Floats code_at(Ints words, int place) {
    if constexpr (kFormat == WeightFormat::kFp8) {
      // An E4M3's bits, behind the sign, make a float32 that is 2^120 times smaller.
      const Ints bits = hn::ShiftRight<4>(hn::ShiftLeftSame(words, 24 - 8 * place));
      return hn::BitCast(kFloats, hn::And(bits, hn::Set(kInts, static_cast<int32_t>(0x87f00000U)))) *
             splat(0x1p120F);
    } else {
      const Ints half = place < kCodes / 2 ? words : hn::ShiftRight<16>(words);
      return hn::ConvertTo(kFloats, hn::And(half, hn::Set(kInts, ((1 << kBits) - 1) << place * kBits % 16)));
    }
  }

  static HWY_INLINE Ints load_words(const std::byte* row, int vector) {
    return hn::LoadU(kInts, reinterpret_cast<const int32_t*>(row) + vector * kLanes);
  }

  // A block's sum is scale * (Σ code * x - zero point * Σ x).
  template <int kRows>
  static HWY_INLINE void multiply(const StoredPanels& weights, const std::byte* panel, const float* x,
                                  float* sums, int64_t sums_stride) {
    constexpr int64_t kUnit = BlockLayout::kBlockUnit;
    const BlockLayout& layout = *weights.blocks;
    const BlockScales scales(layout, panel);
    const int64_t stride = weights.prepared_size();
    const int64_t ahead = layout.panel_bytes();
    const int64_t size_k = layout.padded_k();
    RowSums<kRows> totals;
    CASTIRON_UNROLLED for (auto& row : totals) row.fill(splat(0));
    for (int64_t k = 0, block = 0; k < size_k; ++block) {
      scales.prefetch(block, ahead);
      Chains<kRows> chains;
      for (const int64_t end = std::min(k + layout.block, size_k); k < end; k += kUnit) {
        CASTIRON_UNROLLED for (int first = 0; first < kUnit; first += kCodes, panel += kLineBytes) {
          __builtin_prefetch(panel + ahead, 0, 2);
          CASTIRON_UNROLLED for (int i = 0; i < kCodes * kVectors; ++i) {
            chains.add(i / kVectors, i % kVectors, code_at(load_words(panel, i % kVectors), i / kVectors),
                       x + k + first + i / kVectors, stride);
          }
        }
      }
      CASTIRON_UNROLLED for (int vector = 0; vector < kVectors; ++vector) {
        const Floats scale = scales.scale(block, vector);
        const Floats zero = scales.zero_point(block, vector);
        CASTIRON_UNROLLED for (int row = 0; row < kRows; ++row) {
          const Floats sum =
              hn::NegMulAdd(zero, splat(x[row * stride + size_k + block]), chains.total(row, vector));
          totals[row][vector] = hn::MulAdd(scale, sum, totals[row][vector]);
        }
      }
    }
    CASTIRON_UNROLLED for (int i = 0; i < kRows * kVectors; ++i)
        store(totals[i / kVectors][i % kVectors], sums + i / kVectors * sums_stride + i % kVectors * kLanes);
  }

  static float factor_at(int64_t k) {
    return kFormat == WeightFormat::kFp8 ? 1 : 1 / static_cast<float>(1 << k % kCodes * kBits % 16);
  }

  static void prepare(const BlockLayout& layout, const float* row, float* prepared) {
    std::array<float, kLanes> pattern{};
    for (int64_t k = 0; k < kLanes; ++k) pattern[k] = factor_at(k);
    const Floats factors = load(pattern.data());
    for (int64_t k = 0, block = 0; k < layout.padded_k(); ++block) {
      Floats sum = splat(0);
      for (const int64_t end = std::min(k + layout.block, layout.padded_k()); k < end; k += kLanes) {
        const Floats x = k < layout.size_k ? load(row + k, layout.size_k - k) : splat(0);
        sum = sum + x;
        store(x * factors, prepared + k);
      }
      prepared[layout.padded_k() + block] = hn::GetLane(hn::SumOfLanes(kFloats, sum));
    }
  }

  static void widen(const BlockLayout& layout, const std::byte* panel, int64_t first, int64_t count,
                    float* to) {
    const BlockScales scales(layout, panel);
    for (int64_t k = first; k < first + count; k += kCodes) {
      CASTIRON_UNROLLED for (int vector = 0; vector < kVectors; ++vector) {
        const Floats scale = scales.scale(k / layout.block, vector);
        const Floats zero = scales.zero_point(k / layout.block, vector);
        const Ints words = load_words(panel + k / kCodes * kLineBytes, vector);
        CASTIRON_UNROLLED for (int place = 0; place < kCodes; ++place) {
          if (k + place >= first + count) break;
          store(hn::MulSub(code_at(words, place), splat(factor_at(place)), zero) * scale,
                to + (k + place - first) * kColumns + vector * kLanes);
        }
      }
    }
  }
};

template <class Panel>
void multiply_panel(const StoredPanels& weights, int64_t panel, const float* prepared, int64_t rows,
                    float* sums, int64_t sums_stride) {
  const std::byte* const start = weights.data + panel * weights.panel_bytes();
  const auto take = [&]<int kRows>() CASTIRON_INLINED {
    for (; rows >= kRows;
         rows -= kRows, prepared += kRows * weights.prepared_size(), sums += kRows * sums_stride)
      Panel::template multiply<kRows>(weights, start, prepared, sums, sums_stride);
  };
  if constexpr (kMostRows > 2) take.template operator()<kMostRows>();
  take.template operator()<2>();
  take.template operator()<1>();
}

template <class Visitor>
auto visit_format(WeightFormat format, Visitor visitor) {
  return format == WeightFormat::kInt4   ? visitor(BlockPanel<WeightFormat::kInt4>())
         : format == WeightFormat::kInt8 ? visitor(BlockPanel<WeightFormat::kInt8>())
                                         : visitor(BlockPanel<WeightFormat::kFp8>());
}

PanelProduct panel_product(const StoredPanels& weights) {
  if (weights.blocks)
    return visit_format(weights.blocks->format,
                        []<class Panel>(Panel) -> PanelProduct { return multiply_panel<Panel>; });
  return weights.dtype == DType::kF16    ? multiply_panel<FloatPanel<Half>>
         : weights.dtype == DType::kBF16 ? multiply_panel<FloatPanel<BFloat16>>
                                         : multiply_panel<FloatPanel<float>>;
}

void prepare_for_blocks(const BlockLayout& layout, const float* row, float* prepared) {
  visit_format(layout.format, [&]<class Panel>(Panel) { Panel::prepare(layout, row, prepared); });
}

void widen_panel(const BlockLayout& layout, const std::byte* panel, int64_t first, int64_t count, float* to) {
  visit_format(layout.format, [&]<class Panel>(Panel) { Panel::widen(layout, panel, first, count, to); });
}

}  // namespace
}  // namespace castiron::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace castiron::cpu {

HWY_EXPORT(panel_product);
HWY_EXPORT(prepare_for_blocks);
HWY_EXPORT(widen_panel);

PanelProduct find_panel_product(const StoredPanels& weights) {
  return HWY_DYNAMIC_DISPATCH(panel_product)(weights);
}

void prepare_row(const StoredPanels& weights, const float* row, float* prepared) {
  if (weights.blocks) return HWY_DYNAMIC_DISPATCH(prepare_for_blocks)(*weights.blocks, row, prepared);
  std::copy_n(row, weights.size_k, prepared);
}

void widen_blocks(const StoredPanels& weights, int64_t panel, int64_t first, int64_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(widen_panel)(*weights.blocks, weights.data + panel * weights.panel_bytes(), first,
                                    count, to);
}

}  // namespace castiron::cpu
#endif
