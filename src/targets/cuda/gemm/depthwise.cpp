// Candidates for kernels/depthwise.cuh.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/instruction_printer.h"
#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {
namespace {

struct Tiling {
  int vector, height, width;
};

constexpr int kThreads = 128;

Dim count_threads(const Gemm& gemm, const Tiling& tiling) {
  return gemm.a.shape[0] * ceil_div(gemm.conv->output_height, tiling.height) *
         ceil_div(gemm.conv->output_width, tiling.width) * floor_div(gemm.columns, tiling.vector);
}

Kernel build(const Gemm& gemm, const Tiling& tiling) {
  const op::Conv& conv = gemm.conv->attributes;
  KernelSource source(gemm.region, gemm.target);
  const EpilogueText epilogue =
      print_epilogue(source, gemm, {1, tiling.vector, tiling.vector, tiling.vector, 0});
  const std::string x = print_windows(source, gemm, gemm.columns);
  const std::string images = source.size(gemm.a.shape[0]);
  const std::string weights = source.constant(gemm.weights({WeightLayout::Kind::kRows}));
  KernelText text{"depthwise_kernel", {"scalar.cuh", "depthwise.cuh"}};
  text.definitions = fmt::format(
      "struct Config {{\nstatic constexpr int kTileHeight = {}, kTileWidth = {}, kHeight = {}, kWidth = {};\n"
      "static constexpr int kStrideY = {}, kStrideX = {}, kDilationY = {}, kDilationX = {};\n{}}};\n{}",
      tiling.height, tiling.width, gemm.b.shape[1].value(), gemm.b.shape[2].value(), conv.strides[0],
      conv.strides[1], conv.dilations[0], conv.dilations[1], epilogue.config, epilogue.definition);
  text.body = fmt::format("depthwise<Config>({}, {}, {}, {}, Epilogue{{PARAMETERS}});\n", x, images, weights,
                          gemm.stored_columns());
  text.blocks = ceil_div(count_threads(gemm, tiling), kThreads);
  text.threads = kThreads;
  return source.finish(text);
}

// Instructions bound a full card; the length of one thread bounds an empty one.
double estimate_cycles(const Gemm& gemm, const Tiling& tiling) {
  const op::Conv& conv = gemm.conv->attributes;
  const auto span = [&](int axis, int count) {
    return (count - 1) * conv.strides[axis] + gemm.b.shape[axis + 1].value();
  };
  const int64_t loads = span(0, tiling.height) * span(1, tiling.width) + 2 * gemm.taps();
  const auto instructions = static_cast<double>(
      loads * (6 + tiling.vector) + (gemm.taps() + 12) * tiling.height * tiling.width * tiling.vector + 60);
  const double warps =
      static_cast<double>(count_threads(gemm, tiling).opt()) / (128.0 * gemm.target.device.multiprocessors);
  return instructions * std::max(warps, 2.0);
}

}  // namespace

std::vector<Candidate> depthwise_candidates(const SharedGemm& gemm) {
  int widest = widest_vector(gemm->columns, 4);
  for (const Dim& step : {gemm->a.offset, gemm->a.strides[0], gemm->a.strides[1], gemm->a.strides[2]})
    widest = widest_vector(step, widest);
  std::vector<Candidate> candidates;
  for (Tiling tiling : {Tiling{4, 1, 1},
                        {4, 1, 2},
                        {4, 1, 4},
                        {4, 2, 2},
                        {4, 2, 4},
                        {4, 4, 2},
                        {4, 1, 7},
                        {2, 1, 2},
                        {2, 2, 7},
                        {2, 4, 4}}) {
    if (tiling.vector < 4 && widest < 4) continue;
    tiling.vector = std::min(tiling.vector, widest);
    candidates.push_back({estimate_cycles(*gemm, tiling),
                          {fmt::format("depthwise_{}x{}_v{}", tiling.height, tiling.width, tiling.vector),
                           [gemm, tiling] { return build(*gemm, tiling); }}});
  }
  return candidates;
}

}  // namespace castiron::cuda
