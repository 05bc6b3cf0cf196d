// Candidates for kernels/gemm_simt.cuh.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/gemm/operands.h"
#include "targets/cuda/gemm/weights.h"

namespace castiron::cuda {
namespace {

// A block's tile and the K of one step, and its grid of threads.
struct Tiling {
  int m, n, k, threads_m, threads_n;
};

constexpr std::array<Tiling, 4> kTilings = {{
    {.m = 128, .n = 128, .k = 8, .threads_m = 16, .threads_n = 16},
    {.m = 128, .n = 64, .k = 16, .threads_m = 16, .threads_n = 16},
    {.m = 64, .n = 64, .k = 16, .threads_m = 16, .threads_n = 16},
    {.m = 32, .n = 32, .k = 16, .threads_m = 8, .threads_n = 8},
}};

// The kernels that stream weights, and the one that unpacks them, have columns that run along K.
WeightLayout layout_of(const Gemm& gemm) {
  return {gemm.region.streams || gemm.blocks() != nullptr ? WeightLayout::Kind::kKMajor
                                                          : WeightLayout::Kind::kNMajor};
}

bool is_k_major(const Gemm& gemm) {
  return gemm.packs_weights() ? layout_of(gemm).kind == WeightLayout::Kind::kKMajor : gemm.b.strides[2] == 1;
}

std::string print_b(KernelSource& source, const Gemm& gemm) {
  if (!gemm.packs_weights()) return print_matrices(source, gemm.b, 3, 2);
  const WeightLayout layout = layout_of(gemm);
  const std::string data = print_weights(source, gemm, layout);
  const int64_t n = packed_n(gemm);
  const Dim k = gemm.conv != nullptr ? gemm.k : gemm.b.shape[2];
  return fmt::format("StridedMatrices<{}>{{{}, {}}}", type_name(packed_dtype(gemm, layout)), data,
                     source.sizes(is_k_major(gemm) ? Shape{1, 0, 0, n, packed_k(gemm, layout), k, 1}
                                                   : Shape{1, 0, 0, n, 1, k, n}));
}

// A step costs its arithmetic and the half of its loads that this does not hide; or else the latency of a
// load, which the loads in flight share. The constants are empirical estimates, and only rank the tilings.
double estimate_cycles(const Gemm& gemm, const Tiling& tiling) {
  constexpr double kLoadedBytesPerCycle = 24;
  constexpr double kLoadLatency = 600;
  constexpr double kMostLoadsInFlight = 8;
  constexpr double kResultsPerCycle = 16;
  const double waves = std::ceil(static_cast<double>(gemm.count_tiles(tiling.m, tiling.n).opt()) /
                                 gemm.target.device.sm_count);
  const double steps = std::ceil(static_cast<double>(gemm.k.opt()) / tiling.k);
  const double arithmetic =
      static_cast<double>(tiling.m * tiling.n * tiling.k) / gemm.target.generation().fp32_macs;
  const double loads = (tiling.m + tiling.n) * tiling.k * gemm.element_bytes() / kLoadedBytesPerCycle;
  const double latency = kLoadLatency / std::clamp(waves, 1.0, kMostLoadsInFlight);
  return waves * (steps * std::max(arithmetic + loads / 2, latency) + tiling.m * tiling.n / kResultsPerCycle);
}

Kernel build(const Gemm& gemm, const Tiling& tiling) {
  KernelSource source(gemm.region, gemm.target);
  KernelConfig config;
  config.type("Accumulator", gemm.types.accumulator)
      .number("kTileM", tiling.m)
      .number("kTileN", tiling.n)
      .number("kTileK", tiling.k)
      .number("kThreadsM", tiling.threads_m)
      .number("kThreadsN", tiling.threads_n)
      .flag("kBIsKMajor", is_k_major(gemm));
  const ThreadShare share{.rows = tiling.m / tiling.threads_m,
                          .columns = tiling.n / tiling.threads_n,
                          .run = 4,
                          .tile_n = tiling.n,
                          .spare_registers = 20};
  const std::string epilogue = print_epilogue(source, gemm, share);
  const std::string a = print_lines_of_a(source, gemm);
  const std::string b = print_b(source, gemm);
  Kernel kernel =
      source.finish({.entry = "gemm_simt_kernel",
                     .headers = {"scalar.cuh", "gemm_simt.cuh"},
                     .definitions = config.text() + epilogue,
                     .body = fmt::format("gemm_simt<Config>({}, {}, {}, Epilogue{{PARAMETERS}});\n", a, b,
                                         source.sizes({gemm.m, gemm.n, gemm.k})),
                     .blocks = gemm.count_tiles(tiling.m, tiling.n),
                     .threads = tiling.threads_m * tiling.threads_n});
  if (gemm.region.precision == Precision::kTf32) kernel.precision = Precision::kFp32;
  return kernel;
}

}  // namespace

std::vector<Candidate> simt_candidates(const SharedGemm& gemm) {
  std::vector<Candidate> candidates;
  const bool is_wanted = gemm->region.precision == Precision::kFp32 || !gemm->can_use_tensor_cores();
  // The sums of rows are taken in the layout of an MMA's accumulators.
  if (!is_wanted || (gemm->matmul != nullptr && (gemm->matmul->result_sums || gemm->matmul->norm)))
    return candidates;
  for (const Tiling& tiling : kTilings) {
    if (!gemm->fits_block(tiling.n)) continue;
    candidates.push_back({estimate_cycles(*gemm, tiling),
                          {.name = fmt::format("simt_{}x{}x{}", tiling.m, tiling.n, tiling.k),
                           .build = [gemm, tiling] { return build(*gemm, tiling); },
                           .weight_layout = layout_of(*gemm).name()},
                          "no tensor cores"});
  }
  return candidates;
}

}  // namespace castiron::cuda
