// A transposed convolution as ordinary ones (the sub-pixel decomposition).
//
// Along an axis, input i and tap t meet at output i * stride + t * dilation. The outputs with one remainder
// modulo the stride are a phase, and each phase is a convolution with only the taps that land on it. Phases
// whose taps reach the same inputs share one convolution, as further filters. No filter is padded with zeros
// to match another, because a zero weight would carry a NaN to outputs that it does not reach.
#include "frontends/lowerings/transposed_convolution.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

// Neighbouring phases of one axis that read the same inputs.
struct PhaseRun {
  int64_t first_phase = 0;
  int64_t phases = 1;
  /// The first tap of the first phase. Each further phase begins one tap later.
  int64_t first_tap = 0;
  /// Of each phase.
  int64_t taps = 0;
};

// The distance between two taps of one phase.
int64_t tap_period(const Sliding& axis) { return axis.stride / std::gcd(axis.stride, axis.dilation); }

// The phases on which some tap lands, in ascending order.
std::vector<PhaseRun> phase_runs(const Sliding& axis) {
  std::vector<PhaseRun> runs;
  for (int64_t tap = 0; tap < std::min(axis.size, tap_period(axis)); ++tap) {
    const int64_t taps = ceil_div(axis.size - tap, tap_period(axis));
    if (axis.dilation == 1 && !runs.empty() && runs.back().taps == taps) {
      ++runs.back().phases;
    } else {
      runs.push_back({.first_phase = tap * axis.dilation % axis.stride, .first_tap = tap, .taps = taps});
    }
  }
  std::ranges::sort(runs, {}, &PhaseRun::first_phase);
  return runs;
}

class SubPixelConvolution {
 public:
  SubPixelConvolution(Val x, Val w, const std::vector<Sliding>& axes, const Shape& sizes, int64_t groups)
      : x_(x), w_(w), axes_(axes), sizes_(sizes), groups_(groups), spatial_(count_of(axes)) {}

  Val result() const {
    Val y = all_phases({});
    for (int i = 0; i < spatial_; ++i)
      y = slice(merge_axes(y, i + 2, i + 4), i + 2, floor_mod(axes_[i].before, axes_[i].stride), sizes_[i]);
    return y;
  }

 private:
  // Gives [n, filters, positions, phases, positions, phases, ...]. The first axes have only the `chosen`
  // phases, and the others all of theirs.
  Val all_phases(std::vector<PhaseRun> chosen) const {
    const int i = count_of(chosen);
    if (i == spatial_) return convolved(chosen);
    const int phase_axis = 3 + 2 * i;
    const std::vector<PhaseRun> runs = phase_runs(axes_[i]);
    std::vector<Val> parts;
    chosen.emplace_back();
    for (size_t r = 0; r < runs.size(); ++r) {
      chosen.back() = runs[r];
      const int64_t next = r + 1 < runs.size() ? runs[r + 1].first_phase : axes_[i].stride;
      const int64_t without_taps = next - runs[r].first_phase - runs[r].phases;
      parts.push_back(pad_axis(all_phases(chosen), phase_axis, 0, without_taps));
    }
    return concat(parts, phase_axis);
  }

  // A pixel's filters then lie side by side in the result of a channels-last convolution. Groups must stay
  // whole.
  bool has_phases_first() const { return groups_ == 1; }

  // [filters * phases, channels / groups, taps...]
  Val weights(const std::vector<PhaseRun>& runs) const {
    Val w = w_;
    for (int i = 0; i < spatial_; ++i) {
      const PhaseRun& run = runs[i];
      const int64_t period = tap_period(axes_[i]);
      w = slice(w, i + 2, run.first_tap, run.phases + (run.taps - 1) * period);
      w = reverse(window(w, {{i + 2, run.taps, 1, period}}), w.rank());
    }
    // From [groups, channels, filters, phases..., taps...].
    w = move_axis(split_axis(w, 0, {groups_, floor_div(w.dim(0), groups_)}), 1, 2 + spatial_);
    return merge_axes(has_phases_first() ? move_axis(w, 1, 1 + spatial_) : w, 0, 2 + spatial_);
  }

  Val convolved(const std::vector<PhaseRun>& runs) const {
    op::Conv attributes{.strides = std::vector<int64_t>(spatial_, 1), .groups = groups_};
    Shape channels{w_.dim(1) * groups_};
    std::vector<int> interleaved{0, 1};
    for (int i = 0; i < spatial_; ++i) {
      const Sliding& axis = axes_[i];
      // A position of the result is a stride's worth of outputs. Its taps read the inputs from `nearest` to
      // `furthest` before it. The padding of the model crops whole positions here, and the rest at the end.
      const int64_t dilation = axis.dilation / std::gcd(axis.stride, axis.dilation);
      const int64_t nearest = runs[i].first_tap * axis.dilation / axis.stride;
      const int64_t furthest = nearest + (runs[i].taps - 1) * dilation;
      attributes.dilations.push_back(runs[i].taps == 1 ? 1 : dilation);
      attributes.before.push_back(furthest - floor_div(axis.before, axis.stride));
      attributes.after.push_back(ceil_div(axis.before + sizes_[i], axis.stride) - x_.dim(i + 2) - nearest);
      channels.emplace_back(runs[i].phases);
      interleaved.insert(interleaved.end(), {2 + spatial_ + i, 2 + i});
    }
    if (has_phases_first()) std::ranges::rotate(channels, channels.begin() + 1);
    const Val y = split_axis(conv(x_, weights(runs), attributes), 1, channels);
    return transpose(has_phases_first() ? move_axis(y, 1 + spatial_, 1) : y, interleaved);
  }

  Val x_, w_;
  const std::vector<Sliding>& axes_;
  const Shape& sizes_;
  int64_t groups_;
  int spatial_;
};

}  // namespace

Val convolve_transposed(Val x, Val w, const std::vector<Sliding>& axes, const Shape& sizes, int64_t groups) {
  check_windows(x, axes);
  if (groups < 1 || floor_mod(w.dim(0), groups) != 0 || is_equal(w.dim(0), x.dim(1)) == 0) {
    fail_invalid("weights of shape {} in {} group(s) do not fit an input of shape {}", to_string(w.shape()),
                 groups, to_string(x.shape()));
  }
  return SubPixelConvolution(x, w, axes, sizes, groups).result();
}

Shape transposed_extents(Val x, const std::vector<Sliding>& axes, const std::vector<int64_t>& extra) {
  check_windows(x, axes);
  Shape sizes;
  for (int i = 0; i < count_of(axes); ++i) {
    const Sliding& axis = axes[i];
    sizes.push_back((x.dim(i + 2) - 1) * axis.stride + axis.span() + extra.at(i) - axis.before - axis.after);
    x.builder().require(is_less(-1, sizes.back()), "the padding leaves {} elements", {sizes.back()});
  }
  return sizes;
}

}  // namespace castiron
