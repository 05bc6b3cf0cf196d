#include "targets/cpu/pack_weights.h"

#include <array>

#include "base/numeric.h"
#include "runtime/cpu/gemm/int8_kernels.h"
#include "runtime/cpu/gemm/packed_weights.h"

namespace castiron::cpu {

Tensor pack_matrix(const Tensor& constant, const View& view) {
  const std::vector<int64_t> shape = static_shape(view.shape).value();
  const std::vector<int64_t> strides = static_shape(view.strides).value();
  return pack_matrix(constant.data() + view.offset.value() * size_of(constant.dtype()), constant.dtype(),
                     {strides[2], strides[3]}, {shape[2], shape[3]});
}

Tensor pack_filters(const Tensor& constant, const View& view, int64_t groups) {
  const std::vector<int64_t> shape = static_shape(view.shape).value();
  const std::vector<int64_t> strides = static_shape(view.strides).value();
  const auto width = static_cast<int64_t>(size_of(constant.dtype()));
  const int64_t count = shape[0] / groups;
  const int64_t taps = shape[1] * shape[2];
  Tensor packed(constant.dtype(), {groups, ceil_div(count, kPanelWidth), taps * shape[3], kPanelWidth});
  std::byte* to = packed.data();
  // A panel at a time, as its taps are usually interleaved in the source.
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t column = 0; column < count; column += kPanelWidth) {
      for (int64_t tap = 0; tap < taps; ++tap, to += shape[3] * kPanelWidth * width) {
        const int64_t start = view.offset.value() + (group * count + column) * strides[0] +
                              tap / shape[2] * strides[1] + tap % shape[2] * strides[2];
        copy_matrix(to, {kPanelWidth, 1}, constant.data() + start * width, {strides[3], strides[0]},
                    {shape[3], std::min(kPanelWidth, count - column)}, width);
      }
    }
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

}  // namespace castiron::cpu
