#include "precision/weight_rounding.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/dtype.h"
#include "base/parallel.h"
#include "precision/lanes.h"

namespace castiron {
namespace {

// Four bits need short blocks and zero points. Scales in bfloat16 have float32's range, and their own
// rounding does no harm, since the codes are chosen afterwards.
BlockLayout layout_for(const WeightMatrix& matrix, WeightFormat format) {
  const bool is_int4 = format == WeightFormat::kInt4;
  return {format, matrix.size_k, matrix.columns, is_int4 ? 32 : 64, DType::kBF16, is_int4};
}

// For magnitudes below 2^22.
float nearest_integer(float x) { return x + 0x1.8p23F - 0x1.8p23F; }

// The values that one block of each column can take: `scale` times a step from `least` to `most`.
struct Grid {
  Lanes scale{}, inverse{}, least{}, most{};

  void set(size_t lane, float wanted, float first, float last) {
    constexpr float kSmallest = 0x1p-120F;
    scale[lane] = static_cast<float>(BFloat16(std::max(wanted, kSmallest)));
    inverse[lane] = 1 / scale[lane];
    least[lane] = first;
    most[lane] = last;
  }
  float step(size_t lane, float weight) const {
    return nearest_integer(std::min(std::max(weight * inverse[lane], least[lane]), most[lane]));
  }
};

class PanelRounder {
 public:
  PanelRounder(const BlockLayout& layout, const ErrorFeedback* feedback)
      : layout_(layout), feedback_(feedback), columns_(kLaneCount, BlockColumn(layout)) {}

  const BlockColumn& column(size_t lane) const { return columns_[lane]; }

  // Each of `weights`, which has one entry for each k, is replaced by its error.
  void run(std::span<Lanes> weights) {
    for (int64_t first = 0; first < layout_.size_k; first += layout_.block) {
      const int64_t end = std::min(first + layout_.block, layout_.size_k);
      targets_.assign(weights.begin() + first, weights.begin() + end);
      for (int64_t k = first; feedback_ != nullptr && k < end; ++k)
        targets_[k - first] = add_multiples(weights[k], factors_of(k), weights.first(first));
      const Grid grid = find_grid(first);
      for (size_t lane = 0; lane < kLaneCount; ++lane) {
        BlockColumn& column = columns_[lane];
        column.scales[first / layout_.block] = grid.scale[lane];
        if (!layout_.has_zero_points) continue;
        column.zero_points[first / layout_.block] = static_cast<uint8_t>(-grid.least[lane]);
        std::fill(column.codes.begin() + end, column.codes.begin() + first + layout_.block,
                  static_cast<uint8_t>(-grid.least[lane]));
      }
      for (int64_t k = first; k < end; ++k) {
        const Lanes target = feedback_ != nullptr ? add_multiples(targets_[k - first], factors_of(k) + first,
                                                                  weights.subspan(first, k - first))
                                                  : weights[k];
        for (size_t lane = 0; lane < kLaneCount; ++lane)
          weights[k][lane] -= grid.scale[lane] * encode(grid, lane, target[lane], columns_[lane].codes[k]);
      }
    }
  }

 private:
  const float* factors_of(int64_t k) const {
    return feedback_->factors.values<float>().data() + k * layout_.size_k;
  }

  // Gives the step that the code stands for.
  float encode(const Grid& grid, size_t lane, float weight, uint8_t& code) const {
    if (layout_.format == WeightFormat::kFp8) return from_e4m3(code = to_e4m3(weight * grid.inverse[lane]));
    const float step = grid.step(lane, weight);
    code = static_cast<uint8_t>(step - grid.least[lane]);
    return step;
  }

  Grid find_grid(int64_t first) const {
    Lanes low{};
    Lanes high{};
    for (const Lanes& row : targets_) {
      for (size_t lane = 0; lane < kLaneCount; ++lane) {
        low[lane] = std::min(low[lane], row[lane]);
        high[lane] = std::max(high[lane], row[lane]);
      }
    }
    if (layout_.format == WeightFormat::kInt4) return search_grid(first, low, high);
    const float largest_step = layout_.format == WeightFormat::kFp8 ? 448 : 127;
    Grid grid;
    for (size_t lane = 0; lane < kLaneCount; ++lane)
      grid.set(lane, std::max(high[lane], -low[lane]) / largest_step, -128, 127);
    return grid;
  }

  // With 16 steps it pays to clip the ends a little.
  Grid search_grid(int64_t first, const Lanes& low, const Lanes& high) const {
    constexpr float kSteps = 15;
    constexpr std::array kRanges = {1.04F, 1.0F, 0.97F, 0.94F, 0.91F, 0.88F, 0.84F, 0.8F};
    Grid best;
    Lanes least_error;
    for (const float range : kRanges) {
      Grid grid;
      for (size_t lane = 0; lane < kLaneCount; ++lane) {
        const float span = high[lane] / kSteps - low[lane] / kSteps;
        const float middle = span > 0 ? (high[lane] / 2 + low[lane] / 2) / (range * span) : 0;
        const float zero = std::clamp(nearest_integer(kSteps / 2 - middle), 0.0F, kSteps);
        grid.set(lane, range * span, -zero, kSteps - zero);
      }
      const Lanes error = error_on(grid, first);
      for (size_t lane = 0; lane < kLaneCount; ++lane) {
        if (range != kRanges[0] && !(error[lane] < least_error[lane])) continue;
        least_error[lane] = error[lane];
        best.set(lane, grid.scale[lane], grid.least[lane], grid.most[lane]);
      }
    }
    return best;
  }

  Lanes error_on(const Grid& grid, int64_t first) const {
    Lanes error{};
    for (size_t i = 0; i < targets_.size(); ++i) {
      const float cost = feedback_ != nullptr ? feedback_->costs[first + i] : 1;
      for (size_t lane = 0; lane < kLaneCount; ++lane) {
        const float miss = targets_[i][lane] - grid.scale[lane] * grid.step(lane, targets_[i][lane]);
        error[lane] += cost * miss * miss;
      }
    }
    return error;
  }

  const BlockLayout& layout_;
  const ErrorFeedback* feedback_;
  std::vector<BlockColumn> columns_;
  std::vector<Lanes> targets_;
};

// False if a weight is not finite.
template <class T>
bool read_panel(const WeightMatrix& matrix, const T* elements, int64_t first_column,
                std::span<Lanes> weights) {
  bool is_finite = true;
  for (int64_t k = 0; k < matrix.size_k; ++k) {
    for (int64_t lane = 0; lane < std::ssize(weights[k]); ++lane) {
      const int64_t column = std::min(first_column + lane, matrix.columns - 1);
      weights[k][lane] =
          convert<float>(elements[matrix.offset + k * matrix.k_stride + column * matrix.column_stride]);
      is_finite &= std::isfinite(weights[k][lane]);
    }
  }
  return is_finite;
}

}  // namespace

std::optional<BlockMatrix> round_weights(const WeightMatrix& matrix, WeightFormat format,
                                         const ErrorFeedback* feedback) {
  constexpr int64_t kPanelsAtOnce = 4;
  const BlockLayout layout = layout_for(matrix, format);
  const Tensor elements = matrix.weight->elements();
  BlockMatrix result(layout);
  std::atomic<bool> is_finite = true;
  run_in_parallel(ceil_div(layout.panels(), kPanelsAtOnce), [&](size_t part) {
    PanelRounder rounder(layout, feedback);
    std::vector<Lanes> weights(layout.size_k);
    const auto start = static_cast<int64_t>(part * kPanelsAtOnce * kLaneCount);
    const int64_t end = std::min<int64_t>(start + kPanelsAtOnce * kLaneCount, layout.columns);
    for (int64_t first = start; first < end; first += kLaneCount) {
      const auto read = [&]<class T>(T) {
        return read_panel(matrix, elements.values<T>().data(), first, weights);
      };
      if (!(elements.dtype() == DType::kF16    ? read(Half())
            : elements.dtype() == DType::kBF16 ? read(BFloat16())
                                               : read(0.0F)))
        is_finite = false;
      if (!is_finite) return;
      rounder.run(weights);
      for (int64_t column = first; column < std::min<int64_t>(first + kLaneCount, end); ++column)
        result.write(column, rounder.column(column - first));
    }
  });
  return is_finite ? std::optional(result) : std::nullopt;
}

}  // namespace castiron
