// Candidates for kernels/gemm_mma.cuh.
#include <algorithm>

#include "base/error.h"
#include "targets/cuda/gemm/mma_printer.h"
#include "targets/cuda/gemm/tma_loaders.h"

namespace castiron::cuda {
namespace {

std::string name_of(const Gemm& gemm, const MmaConfig& config) {
  return fmt::format("{}mma_{}{}x{}x{}_w{}_s{}{}{}{}", config.uses_tma ? "tma_" : "",
                     gemm.region.summed ? "sum_" : "", config.tile_m, config.tile_n,
                     config.row_bytes / gemm.element_bytes(), config.warps_m * config.warps_n, config.stages,
                     config.teams > 1 ? fmt::format("_slicedk{}", config.teams) : "",
                     config.split_k > 1 ? fmt::format("_splitk{}", config.split_k) : "",
                     config.persistent ? "_persistent" : "");
}

// Blocks that get one tile each are not persistent in any way that counts.
std::string_view style_of(const Gemm& gemm, const MmaConfig& config) {
  if (config.split_k > 1) return config.uses_tma ? "split-K by TMA" : "split-K";
  if (config.persistent && gemm.count_tiles(config.tile_m, config.tile_n).opt() > gemm.target.device.sm_count)
    return config.uses_tma ? "persistent by TMA" : "persistent";
  return config.uses_tma ? "one tile by TMA" : "one tile";
}

Kernel build(const Gemm& gemm, const MmaConfig& config) {
  constexpr int kStripRows = 16;
  KernelSource source(gemm.region, gemm.target);
  const bool splits = config.split_k > 1;
  KernelConfig fields = pipeline_config(gemm, config).number("kSplitK", config.split_k);
  const std::string epilogue =
      print_mma_epilogue(source, gemm, config, splits ? kStripRows : config.warp_m(), fields);
  const std::string loader = print_mma_loader(source, gemm, config);
  const std::string kernel = fmt::format(
      "MmaGemm<Config>({})", source.sizes({gemm.batches, gemm.m, gemm.n, mma_k_steps(gemm, config)}));
  const Dim tiles = gemm.count_tiles(config.tile_m, config.tile_n);
  const int shared = shared_bytes(gemm, config);
  KernelText text{.entry = "gemm_mma",
                  .headers = {"scalar.cuh", "gemm_mma.cuh"},
                  .definitions = fields.text() + epilogue,
                  .body = loader + kernel + ".run(loader, Epilogue{PARAMETERS});\n",
                  .blocks = config.persistent ? min(tiles, gemm.target.device.sm_count *
                                                               resident_blocks(gemm, config, shared))
                                              : tiles * config.split_k,
                  .threads = config.threads(),
                  .shared_bytes = shared};
  if (config.uses_tma) text.headers.emplace_back("mma_tma_loader.cuh");
  if (!splits) return source.finish(text);

  const std::string sums =
      source.scratch(text.blocks * (config.tile_m * config.tile_n), gemm.types.accumulator);
  text.body = fmt::format("{}{}.store_sums(loader, {});\n", loader, kernel, sums);
  return source.finish_all(
      {text,
       {.entry = "finish_split_k",
        .headers = text.headers,
        .definitions = text.definitions,
        .body = fmt::format("{}.finish_sums({}, Epilogue{{PARAMETERS}});\n", kernel, sums),
        .blocks = tiles * (config.tile_m / kStripRows * config.warps_n),
        .threads = 32}});
}

}  // namespace

std::vector<Candidate> mma_candidates(const SharedGemm& gemm) {
  std::vector<Candidate> candidates;
  if (!gemm->can_use_tensor_cores() || (gemm->region.summed && !gemm->can_sum())) return candidates;
  for (const bool uses_tma : {true, false}) {
    if (uses_tma && (!has_tma_loaders(*gemm) || !gemm->b_is_k_major())) continue;
    for (const MmaConfig& config : list_mma_configs(*gemm, uses_tma)) {
      const MmaWork work{.tiles = gemm->count_tiles(config.tile_m, config.tile_n).opt(),
                         .steps = mma_k_steps(*gemm, config).opt(),
                         .k_blocks = config.row_bytes / 32,
                         .loaded_bytes = stage_bytes(*gemm, config),
                         .shared_bytes = shared_bytes(*gemm, config)};
      candidates.push_back({estimate_cycles(*gemm, config, work),
                            {.name = name_of(*gemm, config),
                             .build = [gemm, config] { return build(*gemm, config); },
                             .weight_layout = mma_layout(*gemm, config).name()},
                            style_of(*gemm, config)});
    }
  }
  return candidates;
}

}  // namespace castiron::cuda
