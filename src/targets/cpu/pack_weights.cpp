#include "targets/cpu/pack_weights.h"

#include <array>

#include "base/numeric.h"
#include "runtime/cpu/gemm/int8_kernels.h"
#include "runtime/cpu/gemm/winograd.h"

namespace castiron::cpu {
namespace {

struct Array {
  Array(const Tensor& constant, const View& view)
      : data(constant.values<float>().data() + view.offset.value()),
        shape(static_shape(view.shape).value()),
        strides(static_shape(view.strides).value()) {}

  const float* data;
  std::vector<int64_t> shape, strides;
};

Tensor make_panels(int64_t matrices, int64_t size_k, int64_t columns) {
  return {DType::kF32, {matrices, ceil_div(columns, kPanelWidth), size_k, kPanelWidth}};
}

// Packs `count` filters, from `first` on, as one matrix.
void pack_filter_range(const Array& filters, int64_t first, int64_t count, float* to) {
  const int64_t channels = filters.shape[3];
  const int64_t taps = filters.shape[1] * filters.shape[2];
  // A panel at a time, as its taps are usually interleaved in the source.
  for (int64_t column = 0; column < count; column += kPanelWidth) {
    for (int64_t tap = 0; tap < taps; ++tap, to += channels * kPanelWidth) {
      const float* from = filters.data + (first + column) * filters.strides[0] +
                          tap / filters.shape[2] * filters.strides[1] +
                          tap % filters.shape[2] * filters.strides[2];
      pack_panels(to, from, {filters.strides[3], filters.strides[0]},
                  {channels, std::min(kPanelWidth, count - column)});
    }
  }
}

// For each point, the weights of a filter's three taps: the point's powers, over its distances to the other
// points.
std::vector<std::array<double, 3>> winograd_factors(int size) {
  const std::vector<double> points =
      size == 2 ? std::vector<double>{0, 1, -1}
                : std::vector<double>{0, kWinogradNear, -kWinogradNear, kWinogradFar, -kWinogradFar};
  std::vector<std::array<double, 3>> factors;
  for (const double point : points) {
    double distances = 1;
    for (const double other : points) distances *= other == point ? 1 : point - other;
    factors.push_back({1 / distances, point / distances, point * point / distances});
  }
  factors.push_back({0, 0, 1});
  return factors;
}

// Combines three arrays of `count` elements that follow one another.
template <class From, class To>
void combine_taps(const std::array<double, 3>& factors, const From* taps, int64_t count, To* result) {
  for (int64_t i = 0; i < count; ++i) {
    result[i] = static_cast<To>(factors[0] * taps[i] + factors[1] * taps[count + i] +
                                factors[2] * taps[2 * count + i]);
  }
}

}  // namespace

Tensor pack_matrix(const Tensor& constant, const View& view) {
  const Array matrix(constant, view);
  Tensor packed = make_panels(1, matrix.shape[2], matrix.shape[3]);
  pack_panels(packed.values<float>().data(), matrix.data, {matrix.strides[2], matrix.strides[3]},
              {matrix.shape[2], matrix.shape[3]});
  return packed;
}

Tensor pack_filters(const Tensor& constant, const View& view, int64_t groups) {
  const Array filters(constant, view);
  const int64_t count = filters.shape[0] / groups;
  Tensor packed = make_panels(groups, filters.shape[1] * filters.shape[2] * filters.shape[3], count);
  for (int64_t group = 0; group < groups; ++group) {
    pack_filter_range(filters, group * count, count,
                      packed.values<float>().data() + group * (packed.size() / groups));
  }
  return packed;
}

PackedQuads pack_quads(const Tensor& constant, const View& view, int64_t groups) {
  const std::vector<int64_t> shape = static_shape(view.shape).value();
  const std::vector<int64_t> strides = static_shape(view.strides).value();
  const int64_t count = shape[0] / groups;
  const int64_t quads = ceil_div(shape[3], kQuad);
  const int64_t taps = shape[1] * shape[2];
  const int64_t panels = ceil_div(count, kPanelWidth);
  PackedQuads packed{{DType::kI32, {groups, panels, taps * quads, kPanelWidth}},
                     std::vector<int64_t>(shape[0])};
  for (int64_t filter = 0; filter < shape[0]; ++filter) {
    const int64_t panel = filter / count * panels + filter % count / kPanelWidth;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int8_t* from = constant.values<int8_t>().data() + view.offset.value() + filter * strides[0] +
                           tap / shape[2] * strides[1] + tap % shape[2] * strides[2];
      int8_t* to = reinterpret_cast<int8_t*>(packed.panels.data()) +
                   ((panel * taps + tap) * quads * kPanelWidth + filter % count % kPanelWidth) * kQuad;
      const int64_t step = strides[3];
      int64_t sum = 0;
      for (uint64_t channel = 0, end = shape[3]; channel < end; ++channel, from += step) {
        to[channel / kQuad * kQuad * kPanelWidth + channel % kQuad] = *from;
        sum += *from;
      }
      packed.sums[filter] += sum;
    }
  }
  return packed;
}

Tensor pack_winograd(const Tensor& constant, const View& view, int size) {
  const Array filters(constant, view);
  const std::vector<std::array<double, 3>> factors = winograd_factors(size);
  const int64_t tap_size = filters.shape[3] * kPanelWidth;
  Tensor packed =
      make_panels(1, std::ssize(factors) * std::ssize(factors) * filters.shape[3], filters.shape[0]);
  float* next = packed.values<float>().data();
  std::vector<float> panel(9 * tap_size);
  std::vector<double> line(3 * tap_size);
  for (int64_t first = 0; first < filters.shape[0]; first += kPanelWidth) {
    pack_filter_range(filters, first, std::min(kPanelWidth, filters.shape[0] - first), panel.data());
    for (const auto& down : factors) {
      combine_taps(down, panel.data(), 3 * tap_size, line.data());
      for (const auto& across : factors) {
        combine_taps(across, line.data(), tap_size, next);
        next += tap_size;
      }
    }
  }
  return packed;
}

}  // namespace castiron::cpu
