// Candidates for kernels/depthwise.cuh.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/instruction_printer.h"
#include "targets/cuda/gemm/operands.h"
#include "targets/cuda/gemm/weights.h"

namespace castiron::cuda {
namespace {

// What one thread computes.
struct Tiling {
  int channels, height, width;
};

// Widths of 7 divide the feature maps of 224-pixel images.
constexpr std::array<Tiling, 10> kTilings = {{
    {.channels = 4, .height = 1, .width = 1},
    {.channels = 4, .height = 1, .width = 2},
    {.channels = 4, .height = 1, .width = 4},
    {.channels = 4, .height = 2, .width = 2},
    {.channels = 4, .height = 2, .width = 4},
    {.channels = 4, .height = 4, .width = 2},
    {.channels = 4, .height = 1, .width = 7},
    {.channels = 2, .height = 1, .width = 2},
    {.channels = 2, .height = 2, .width = 7},
    {.channels = 2, .height = 4, .width = 4},
}};

constexpr int kThreads = 128;

Dim count_threads(const Gemm& gemm, const Tiling& tiling) {
  return gemm.a.shape[0] * ceil_div(gemm.conv->output_height, tiling.height) *
         ceil_div(gemm.conv->output_width, tiling.width) * floor_div(gemm.n, tiling.channels);
}

bool uses_dp4a(const Gemm& gemm, const Tiling& tiling) {
  return is_8_bit_integer(gemm.types.a) && tiling.channels == 4;
}

// As the kernel's add_bytes() describes them.
Tensor shifted_weights(const Gemm& gemm) {
  const Tensor plain = packed_weights(gemm, {WeightLayout::Kind::kNMajor});
  const int64_t width = gemm.b.shape[2].value();
  const int64_t dilation = gemm.conv->attributes.dilations[1];
  const int64_t words = ceil_div((width - 1) * dilation + 4, 4);
  const int64_t pitch = packed_n(gemm);
  Tensor shifted(DType::kU32, {gemm.b.shape[1].value(), 4, words, pitch});
  for (int64_t tap = 0; tap < gemm.taps(); ++tap) {
    for (int64_t shift = 0; shift < 4; ++shift) {
      const int64_t byte = shift + tap % width * dilation;
      const int64_t line = (tap / width * 4 + shift) * words + byte / 4;
      for (int64_t channel = 0; channel < pitch; ++channel)
        shifted.data()[(line * pitch + channel) * 4 + byte % 4] = plain.data()[tap * pitch + channel];
    }
  }
  return shifted;
}

Kernel build(const Gemm& gemm, const Tiling& tiling) {
  const op::Conv& conv = gemm.conv->attributes;
  KernelSource source(gemm.region, gemm.target);
  KernelConfig config;
  config.type("Accumulator", gemm.types.accumulator)
      .number("kTileHeight", tiling.height)
      .number("kTileWidth", tiling.width)
      .number("kHeight", gemm.b.shape[1].value())
      .number("kWidth", gemm.b.shape[2].value())
      .number("kStrideY", conv.strides[0])
      .number("kStrideX", conv.strides[1])
      .number("kDilationY", conv.dilations[0])
      .number("kDilationX", conv.dilations[1]);
  const std::string epilogue = print_epilogue(
      source, gemm,
      {.rows = 1, .columns = tiling.channels, .run = tiling.channels, .tile_n = tiling.channels});
  const std::string x = print_im2col(source, gemm, gemm.n);
  const std::string images = source.size(gemm.a.shape[0]);
  const std::string weights = source.constant(
      uses_dp4a(gemm, tiling) ? shifted_weights(gemm) : packed_weights(gemm, {WeightLayout::Kind::kNMajor}));
  return source.finish({.entry = "depthwise_kernel",
                        .headers = {"scalar.cuh", "depthwise.cuh"},
                        .definitions = config.text() + epilogue,
                        .body = fmt::format("depthwise<Config>({}, {}, {}, {}, Epilogue{{PARAMETERS}});\n", x,
                                            images, weights, packed_n(gemm)),
                        .blocks = ceil_div(count_threads(gemm, tiling), kThreads),
                        .threads = kThreads});
}

// The kernel is bound by the issue of instructions. The counts are estimates from its source.
double estimate_cycles(const Gemm& gemm, const Tiling& tiling) {
  constexpr int kInstructionsPerLoad = 6;     // For its address and its test of the border.
  constexpr int kInstructionsPerResult = 12;  // A typical epilogue.
  constexpr int kInstructionsPerThread = 60;  // To find its tile.
  // An SM issues for four warps at once, and each needs a second one to hide its latency.
  constexpr double kThreadsIssuing = 128;
  constexpr double kLeastWarpsPerScheduler = 2;
  const op::Conv& conv = gemm.conv->attributes;
  const auto span = [&](int axis, int count) {
    return (count - 1) * conv.strides[axis] + gemm.b.shape[axis + 1].value();
  };
  const int64_t loads = span(0, tiling.height) * span(1, tiling.width) + 2 * gemm.taps();
  const int results = tiling.height * tiling.width * tiling.channels;
  const auto instructions =
      static_cast<double>(loads * (kInstructionsPerLoad + tiling.channels) +
                          (gemm.taps() + kInstructionsPerResult) * results + kInstructionsPerThread);
  const double warps = static_cast<double>(count_threads(gemm, tiling).opt()) /
                       (kThreadsIssuing * gemm.target.device.sm_count);
  return instructions * std::max(warps, kLeastWarpsPerScheduler);
}

}  // namespace

std::vector<Candidate> depthwise_candidates(const SharedGemm& gemm) {
  int widest = widest_vector(gemm->n, 4);
  for (const Dim& step : {gemm->a.offset, gemm->a.strides[0], gemm->a.strides[1], gemm->a.strides[2]})
    widest = widest_vector(step, widest);
  std::vector<Candidate> candidates;
  for (Tiling tiling : kTilings) {
    if (tiling.channels < 4 && (widest < 4 || gemm->element_bytes() == 1)) continue;
    tiling.channels = std::min(tiling.channels, widest);
    candidates.push_back({estimate_cycles(*gemm, tiling),
                          {fmt::format("depthwise_{}x{}_v{}", tiling.height, tiling.width, tiling.channels),
                           [gemm, tiling] { return build(*gemm, tiling); }}});
  }
  return candidates;
}

}  // namespace castiron::cuda
