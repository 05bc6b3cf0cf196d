// Candidates for kernels/gemm_mma.cuh and kernels/gemm_simt.cuh, which run on any supported card.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {
namespace {

std::string element_type(const Gemm& gemm) { return std::string(type_name(gemm.dtype)); }

std::string matrices(KernelSource& source, const Gemm& gemm, const View& view, int line_axis,
                     int depth_axis) {
  const std::string data = source.operand(view.operand);
  const std::string offset = source.size(view.offset);
  return fmt::format(
      "Matrices<{}>{{{} + {}, {}}}", element_type(gemm), data, offset,
      source.sizes({view.shape[1], view.strides[0], view.strides[1], view.shape[line_axis],
                    view.strides[line_axis], view.shape[depth_axis], view.strides[depth_axis]}));
}

std::string operand_b(KernelSource& source, const Gemm& gemm, WeightLayout layout) {
  if (!gemm.has_weights()) return matrices(source, gemm, gemm.b, 3, 2);
  const std::string data = source.constant(gemm.weights(layout));
  const int64_t depth =
      round_up((gemm.conv != nullptr ? gemm.depth : gemm.b.shape[2]).value(), 16 / gemm.element_bytes());
  const bool by_rows = layout.kind == WeightLayout::Kind::kRows;
  return fmt::format("Matrices<{}>{{{}, {}}}", is_byte(gemm.dtype) ? "i8" : element_type(gemm), data,
                     source.sizes({1, 0, 0, gemm.stored_columns(), by_rows ? 1 : depth, depth,
                                   by_rows ? gemm.stored_columns() : 1}));
}

struct Tiling {
  int rows, columns, depth, down, across, stages;
};

Dim count_blocks(const Gemm& gemm, const Tiling& tiling) {
  return gemm.batches * ceil_div(gemm.rows, tiling.rows) * ceil_div(gemm.columns, tiling.columns);
}

Kernel finish(KernelSource& source, const Gemm& gemm, const Tiling& tiling, WeightLayout layout,
              KernelText text) {
  const std::string a = gemm.conv != nullptr ? print_windows(source, gemm, gemm.channels())
                                             : matrices(source, gemm, gemm.a, 2, 3);
  const std::string b = operand_b(source, gemm, layout);
  text.headers = {"scalar.cuh", text.entry + ".cuh"};
  text.body = fmt::format("::{}<Config>({}, {}, {}, Epilogue{{PARAMETERS}});\n", text.entry, a, b,
                          source.size(gemm.columns));
  text.entry += "_kernel";
  text.blocks = count_blocks(gemm, tiling);
  return source.finish(text);
}

// A step costs its arithmetic or its loads, and at least a latency that resident blocks share.
double estimate_cycles(const Gemm& gemm, const Tiling& tiling, double products_per_cycle,
                       double bytes_per_element) {
  const double waves =
      std::ceil(static_cast<double>(count_blocks(gemm, tiling).opt()) / gemm.target.device.multiprocessors);
  const double steps = std::ceil(static_cast<double>(gemm.depth.opt()) / tiling.depth);
  const double arithmetic = tiling.rows * tiling.columns * tiling.depth / products_per_cycle;
  const double loads = (tiling.rows + tiling.columns) * tiling.depth * bytes_per_element / 24;
  return waves *
         (steps * std::max(arithmetic + loads / 2, 600 / std::clamp(waves * (tiling.stages - 1), 1.0, 8.0)) +
          tiling.rows * tiling.columns / 16.0);
}

bool b_runs_along_depth(const Gemm& gemm) { return gemm.has_weights() || gemm.b.strides[2] == 1; }

int mma_shared_bytes(const Gemm& gemm, const Tiling& tiling) {
  const int line = tiling.depth * gemm.element_bytes() + 16;
  const int b = b_runs_along_depth(gemm) ? tiling.columns * line
                                         : tiling.depth * (tiling.columns + 8) * gemm.element_bytes();
  return tiling.stages * (tiling.rows * line + b);
}

Kernel build_mma(const Gemm& gemm, const Tiling& tiling) {
  KernelSource source(gemm.region, gemm.target);
  const int warp_rows = tiling.rows / tiling.down;
  const int warp_columns = tiling.columns / tiling.across;
  const int run = gemm.has_weights() ? std::min(warp_columns / 4, gemm.widest_run()) : 2;
  const bool along_depth = b_runs_along_depth(gemm);
  const EpilogueText epilogue = print_epilogue(
      source, gemm,
      {warp_rows / 8, warp_columns / 4, run, tiling.columns, warp_rows * warp_columns > 1024 ? 24 : 48});
  KernelText text{.entry = "gemm_mma",
                  .threads = 32 * tiling.down * tiling.across,
                  .shared_bytes = mma_shared_bytes(gemm, tiling)};
  text.definitions = fmt::format(
      "struct Config {{\nusing Element = {};\nstatic constexpr int kRows = {}, kColumns = {}, kDepth = {}, "
      "kWarpsDown = {}, kWarpsAcross = {}, kStages = {}, kRun = {};\n"
      "static constexpr bool kAAligned = {}, kBAligned = {}, kBAlongDepth = {};\n{}}};\n{}",
      element_type(gemm), tiling.rows, tiling.columns, tiling.depth, tiling.down, tiling.across,
      tiling.stages, run, is_aligned(gemm.a, 3, gemm.dtype),
      gemm.has_weights() || is_aligned(gemm.b, along_depth ? 2 : 3, gemm.dtype), along_depth, epilogue.config,
      epilogue.definition);
  return finish(source, gemm, tiling, {WeightLayout::Kind::kColumns, run}, std::move(text));
}

Kernel build_simt(const Gemm& gemm, const Tiling& tiling) {
  KernelSource source(gemm.region, gemm.target);
  const EpilogueText epilogue = print_epilogue(
      source, gemm, {tiling.rows / tiling.down, tiling.columns / tiling.across, 4, tiling.columns, 20});
  KernelText text{.entry = "gemm_simt", .threads = tiling.down * tiling.across};
  text.definitions = fmt::format(
      "struct Config {{\nstatic constexpr int kRows = {}, kColumns = {}, kDepth = {}, kDown = {}, kAcross = "
      "{};\nstatic constexpr bool kBAlongDepth = {};\n{}}};\n{}",
      tiling.rows, tiling.columns, tiling.depth, tiling.down, tiling.across,
      !gemm.has_weights() && gemm.b.strides[2] == 1, epilogue.config, epilogue.definition);
  return finish(source, gemm, tiling, {WeightLayout::Kind::kRows}, std::move(text));
}

}  // namespace

std::string print_windows(KernelSource& source, const Gemm& gemm, const Dim& channels) {
  const View& x = gemm.a;
  const op::Conv& conv = gemm.conv->attributes;
  const std::string data = source.operand(x.operand);
  const std::string offset = source.size(x.offset);
  return fmt::format(
      "Windows<{}>{{{} + {}, {}}}", element_type(gemm), data, offset,
      source.sizes({gemm.rows, gemm.depth, x.strides[0], x.strides[1], x.strides[2], x.shape[1], x.shape[2],
                    channels, gemm.conv->output_height, gemm.conv->output_width, gemm.b.shape[2],
                    conv.strides[0], conv.strides[1], conv.dilations[0], conv.dilations[1], conv.before[0],
                    conv.before[1], gemm.block ? gemm.block->filters : 0}));
}

std::vector<Candidate> mma_candidates(const SharedGemm& gemm) {
  std::vector<Candidate> candidates;
  if (!gemm->uses_tensor_cores()) return candidates;
  // The depths are those for 16-bit floats.
  for (Tiling tiling : {Tiling{128, 128, 32, 2, 2, 4},
                        {128, 128, 32, 2, 4, 4},
                        {128, 64, 32, 2, 2, 4},
                        {64, 128, 32, 2, 2, 4},
                        {64, 64, 64, 2, 2, 4},
                        {64, 32, 64, 4, 1, 4},
                        {32, 32, 64, 2, 2, 6},
                        {16, 32, 128, 1, 2, 4}}) {
    tiling.depth = tiling.depth * 2 / gemm->element_bytes();
    if (mma_shared_bytes(*gemm, tiling) > gemm->target.device.shared_bytes ||
        !gemm->fits_block(tiling.columns))
      continue;
    candidates.push_back(
        {estimate_cycles(*gemm, tiling, 2048.0 / gemm->element_bytes(), gemm->element_bytes()),
         {fmt::format("mma_{}x{}x{}_w{}", tiling.rows, tiling.columns, tiling.depth,
                      tiling.down * tiling.across),
          [gemm, tiling] { return build_mma(*gemm, tiling); }}});
  }
  return candidates;
}

std::vector<Candidate> simt_candidates(const SharedGemm& gemm) {
  std::vector<Candidate> candidates;
  if (gemm->uses_tensor_cores()) return candidates;
  for (const Tiling& tiling : {Tiling{128, 128, 8, 16, 16, 2},
                               {128, 64, 16, 16, 16, 2},
                               {64, 64, 16, 16, 16, 2},
                               {32, 32, 16, 8, 8, 2}}) {
    candidates.push_back({estimate_cycles(*gemm, tiling, 128, 4),
                          {fmt::format("simt_{}x{}x{}", tiling.rows, tiling.columns, tiling.depth),
                           [gemm, tiling] { return build_simt(*gemm, tiling); }}});
  }
  return candidates;
}

}  // namespace castiron::cuda
