// Candidates for kernels/gemm_mma.cuh and kernels/gemm_simt.cuh, which run on any supported card.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/gemm/weights.h"

namespace castiron::cuda {
namespace {

// A block's tile and the K of one step. Its warps, or without tensor cores its threads, form a grid of parts.
struct Tiling {
  int m, n, k, parts_m, parts_n, stages;
};

// K is that for 16-bit floats.
constexpr std::array<Tiling, 8> kMmaTilings = {{
    {.m = 128, .n = 128, .k = 32, .parts_m = 2, .parts_n = 2, .stages = 4},
    {.m = 128, .n = 128, .k = 32, .parts_m = 2, .parts_n = 4, .stages = 4},
    {.m = 128, .n = 64, .k = 32, .parts_m = 2, .parts_n = 2, .stages = 4},
    {.m = 64, .n = 128, .k = 32, .parts_m = 2, .parts_n = 2, .stages = 4},
    {.m = 64, .n = 64, .k = 64, .parts_m = 2, .parts_n = 2, .stages = 4},
    {.m = 64, .n = 32, .k = 64, .parts_m = 4, .parts_n = 1, .stages = 4},
    {.m = 32, .n = 32, .k = 64, .parts_m = 2, .parts_n = 2, .stages = 6},
    {.m = 16, .n = 32, .k = 128, .parts_m = 1, .parts_n = 2, .stages = 4},
}};

constexpr std::array<Tiling, 4> kSimtTilings = {{
    {.m = 128, .n = 128, .k = 8, .parts_m = 16, .parts_n = 16, .stages = 2},
    {.m = 128, .n = 64, .k = 16, .parts_m = 16, .parts_n = 16, .stages = 2},
    {.m = 64, .n = 64, .k = 16, .parts_m = 16, .parts_n = 16, .stages = 2},
    {.m = 32, .n = 32, .k = 16, .parts_m = 8, .parts_n = 8, .stages = 2},
}};

// The StridedMatrices of kernels/operands.cuh.
std::string print_matrices(KernelSource& source, const View& view, int line_axis, int k_axis) {
  const std::string data = source.operand(view.operand);
  const std::string offset = source.size(view.offset);
  return fmt::format("StridedMatrices<{}>{{{} + {}, {}}}",
                     type_name(source.region().operands[view.operand].dtype), data, offset,
                     source.sizes({view.shape[1], view.strides[0], view.strides[1], view.shape[line_axis],
                                   view.strides[line_axis], view.shape[k_axis], view.strides[k_axis]}));
}

std::string print_b(KernelSource& source, const Gemm& gemm, const WeightLayout& layout) {
  if (!gemm.packs_weights()) return print_matrices(source, gemm.b, 3, 2);
  const Tensor weights = packed_weights(gemm, layout);
  const std::string data = source.constant(weights);
  const int64_t n = packed_n(gemm);
  const int64_t k = round_up((gemm.conv != nullptr ? gemm.k : gemm.b.shape[2]).value(),
                             kChunkBytes / static_cast<int64_t>(size_of(weights.dtype())));
  const bool is_k_major = layout.kind == WeightLayout::Kind::kKMajor;
  return fmt::format("StridedMatrices<{}>{{{}, {}}}", type_name(weights.dtype()), data,
                     source.sizes({1, 0, 0, n, is_k_major ? k : 1, k, is_k_major ? 1 : n}));
}

Dim count_blocks(const Gemm& gemm, const Tiling& tiling) {
  return gemm.batches * ceil_div(gemm.m, tiling.m) * ceil_div(gemm.n, tiling.n);
}

// `text.entry` names the kernel's function and its header.
Kernel finish(KernelSource& source, const Gemm& gemm, const Tiling& tiling, const WeightLayout& layout,
              KernelText text) {
  const std::string a = gemm.conv != nullptr ? print_im2col(source, gemm, gemm.channels())
                                             : print_matrices(source, gemm.a, 2, 3);
  const std::string b = print_b(source, gemm, layout);
  text.headers = {"scalar.cuh", text.entry + ".cuh"};
  text.body = fmt::format("::{}<Config>({}, {}, {}, Epilogue{{PARAMETERS}});\n", text.entry, a, b,
                          source.size(gemm.n));
  text.entry += "_kernel";
  text.blocks = count_blocks(gemm, tiling);
  return source.finish(text);
}

// A step costs its arithmetic and the half of its loads that this does not hide; or else the latency of a
// load, which the loads in flight share. The constants are empirical estimates, and only rank the tilings.
double estimate_cycles(const Gemm& gemm, const Tiling& tiling, double macs_per_cycle) {
  constexpr double kLoadedBytesPerCycle = 24;
  constexpr double kLoadLatency = 600;
  constexpr double kMostLoadsInFlight = 8;
  constexpr double kResultsPerCycle = 16;
  const double waves =
      std::ceil(static_cast<double>(count_blocks(gemm, tiling).opt()) / gemm.target.device.sm_count);
  const double steps = std::ceil(static_cast<double>(gemm.k.opt()) / tiling.k);
  const double arithmetic = tiling.m * tiling.n * tiling.k / macs_per_cycle;
  const double loads = (tiling.m + tiling.n) * tiling.k * gemm.element_bytes() / kLoadedBytesPerCycle;
  const double latency = kLoadLatency / std::clamp(waves * (tiling.stages - 1), 1.0, kMostLoadsInFlight);
  return waves * (steps * std::max(arithmetic + loads / 2, latency) + tiling.m * tiling.n / kResultsPerCycle);
}

// The padding is as in the kernel.
int mma_shared_bytes(const Gemm& gemm, const Tiling& tiling) {
  const int line = tiling.k * gemm.element_bytes() + kChunkBytes;
  const int b = gemm.b_is_k_major() ? tiling.n * line : tiling.k * (tiling.n + 8) * gemm.element_bytes();
  return tiling.stages * (tiling.m * line + b);
}

WeightLayout mma_layout(const Gemm& gemm, const Tiling& tiling) {
  return {.run =
              gemm.packs_weights() ? std::min(tiling.n / tiling.parts_n / 4, widest_run(gemm)) : kNativeRun};
}

Kernel build_mma(const Gemm& gemm, const Tiling& tiling) {
  KernelSource source(gemm.region, gemm.target);
  const WeightLayout layout = mma_layout(gemm, tiling);
  KernelConfig config;
  config.type("Element", gemm.types.a)
      .type("Accumulator", gemm.types.accumulator)
      .number("kTileM", tiling.m)
      .number("kTileN", tiling.n)
      .number("kTileK", tiling.k)
      .number("kWarpsM", tiling.parts_m)
      .number("kWarpsN", tiling.parts_n)
      .number("kStages", tiling.stages)
      .number("kRun", layout.run)
      .flag("kSplit", gemm.splits_operands())
      .flag("kAAligned", is_aligned(gemm.a, 3, gemm.types.a))
      .flag("kBAligned",
            gemm.packs_weights() || is_aligned(gemm.b, gemm.b_is_k_major() ? 2 : 3, gemm.types.b))
      .flag("kBIsKMajor", gemm.b_is_k_major());
  ThreadShare share{.rows = tiling.m / tiling.parts_m / 8,
                    .columns = tiling.n / tiling.parts_n / 4,
                    .run = layout.run,
                    .tile_n = tiling.n,
                    .is_in_quads = true};
  share.spare_registers = share.rows * share.columns > 32 ? 24 : 48;
  const std::string epilogue = print_epilogue(source, gemm, share);
  return finish(source, gemm, tiling, layout,
                {.entry = "gemm_mma",
                 .definitions = config.text() + epilogue,
                 .threads = 32 * tiling.parts_m * tiling.parts_n,
                 .shared_bytes = mma_shared_bytes(gemm, tiling)});
}

Kernel build_simt(const Gemm& gemm, const Tiling& tiling) {
  KernelSource source(gemm.region, gemm.target);
  KernelConfig config;
  config.number("kTileM", tiling.m)
      .number("kTileN", tiling.n)
      .number("kTileK", tiling.k)
      .number("kThreadsM", tiling.parts_m)
      .number("kThreadsN", tiling.parts_n)
      .flag("kBIsKMajor", !gemm.packs_weights() && gemm.b.strides[2] == 1);
  const ThreadShare share{.rows = tiling.m / tiling.parts_m,
                          .columns = tiling.n / tiling.parts_n,
                          .run = 4,
                          .tile_n = tiling.n,
                          .spare_registers = 20};
  const std::string epilogue = print_epilogue(source, gemm, share);
  return finish(source, gemm, tiling, {WeightLayout::Kind::kNMajor},
                {.entry = "gemm_simt",
                 .definitions = config.text() + epilogue,
                 .threads = tiling.parts_m * tiling.parts_n});
}

}  // namespace

std::vector<Candidate> mma_candidates(const SharedGemm& gemm) {
  std::vector<Candidate> candidates;
  if (!gemm->can_use_tensor_cores()) return candidates;
  // Both the K of a step and the rate of the tensor cores go with the width of the elements.
  const double macs_per_cycle = 2.0 * gemm->target.generation().mma_sync_macs / gemm->element_bytes() /
                                (gemm->splits_operands() ? 3 : 1);
  for (Tiling tiling : kMmaTilings) {
    tiling.k = tiling.k * 2 / gemm->element_bytes();
    if (mma_shared_bytes(*gemm, tiling) > gemm->target.device.shared_bytes || !gemm->fits_block(tiling.n) ||
        !gemm->fits_sums(tiling.n / tiling.parts_n))
      continue;
    // Split operands take three times the registers.
    if (gemm->splits_operands() && tiling.m * tiling.n > 64 * 32 * tiling.parts_m * tiling.parts_n) continue;
    candidates.push_back({estimate_cycles(*gemm, tiling, macs_per_cycle),
                          {.name = fmt::format("mma_{}x{}x{}_w{}", tiling.m, tiling.n, tiling.k,
                                               tiling.parts_m * tiling.parts_n),
                           .build = [gemm, tiling] { return build_mma(*gemm, tiling); },
                           .weight_layout = mma_layout(*gemm, tiling).name()}});
  }
  return candidates;
}

std::vector<Candidate> simt_candidates(const SharedGemm& gemm) {
  std::vector<Candidate> candidates;
  if (gemm->region.precision != Precision::kFp32) return candidates;
  for (const Tiling& tiling : kSimtTilings) {
    if (!gemm->fits_block(tiling.n)) continue;
    candidates.push_back({estimate_cycles(*gemm, tiling, gemm->target.generation().fp32_macs),
                          {.name = fmt::format("simt_{}x{}x{}", tiling.m, tiling.n, tiling.k),
                           .build = [gemm, tiling] { return build_simt(*gemm, tiling); },
                           .weight_layout = WeightLayout{WeightLayout::Kind::kNMajor}.name()},
                          "no tensor cores"});
  }
  return candidates;
}

}  // namespace castiron::cuda
