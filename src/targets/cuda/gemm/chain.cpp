// Candidates for kernels/gemm_chain.cuh.
#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/wgmma_text.h"
#include "targets/cuda/gemm/wgmma_config.h"

namespace castiron::cuda {
namespace {

// The second GEMM's accumulators for all of its columns stay in registers.
constexpr int64_t kWidestResult = 256;
constexpr int kSlabColumns = 64;

int shared_bytes(const Gemm& gemm, const WgmmaConfig& config) {
  constexpr int kAlignment = 1024;
  constexpr int kBarrierBytes = 16;
  const int stage = std::max((config.tile_m() + config.tile_n) * tma_row_bytes(gemm),
                             gemm.chained_columns() * kSlabColumns * gemm.element_bytes());
  return kAlignment + config.staging_bytes() + config.stages * (stage + kBarrierBytes);
}

Kernel build(const Gemm& first, const WgmmaConfig& config) {
  const int run = kChunkBytes / first.element_bytes();
  const DType element = first.region.chained_dtype;
  // Of those that a thread has, less what the main loop takes.
  const int registers = config.warpgroups == 3 ? 112 : 176;
  const Gemm second(first.region, first.target, &*first.region.chained, nullptr);
  const int width = first.chained_columns();
  KernelSource source(first.region, first.target, true);
  KernelConfig fields = loader_config(first, tma_row_bytes(first), false);
  fields.type("Element", element)
      .type("Accumulator", first.types.accumulator)
      .number("kStagingBytes", config.staging_bytes())
      .number("kWarpgroups", config.warpgroups)
      .number("kStages", config.stages)
      .number("kTileN", config.tile_n)
      .number("kSecondN", width)
      .number("kRun", run)
      .function(wgmma_function("mma", config.tile_n, first.types.a))
      .function(wgmma_function("second_mma", width, element, {.a_in_registers = true}));
  const auto share_of = [&](int columns, int taken_registers) {
    return ThreadShare{2, columns / 4, run, columns, registers - width / 2 - taken_registers, true};
  };
  ThreadShare middle = share_of(config.tile_n, config.tile_n * (first.element_bytes() == 1 ? 5 : 6) / 8);
  middle.is_staged = config.staging.has_value();
  middle.stages_residual = config.staging && config.staging->residual;
  std::string epilogues = print_epilogue(source, first, middle, "First");
  epilogues += print_epilogue(source, second, share_of(width, config.tile_n / 2), "Second");
  const std::string sizes = as_ints(source, {first.m, first.n, packed_n(first), tma_k_steps(first), 1});
  const std::string second_n = source.size(second.n);
  const std::string a = print_a_loader(source, first, config.tma_tile(first));
  const std::string b = print_b_loader(source, first, config.tma_tile(first));
  const std::string weights = source.constant(packed_weights(
      second, {WeightLayout::Kind::kSwizzled, run, kSlabColumns * first.element_bytes(), run}));
  const std::string maps = print_staged_maps(source, first, config.staging);
  return source.finish(
      {.entry = "gemm_chain",
       .headers = {"scalar.cuh", "gemm_chain.cuh"},
       .definitions = fields.text() + epilogues,
       .body = fmt::format(
           "WgmmaChain<Config>({{{}}}, {}).run({}, {}, {}, First{{PARAMETERS}}, Second{{PARAMETERS}}, {});\n",
           sizes, second_n, a, b, weights, maps),
       .blocks = min(ceil_div(first.m, config.tile_m()), first.target.device.sm_count),
       .threads = 128 * config.warpgroups + (config.warpgroups == 1 ? 32 : 128),
       .shared_bytes = shared_bytes(first, config)});
}

}  // namespace

std::vector<Candidate> chain_candidates(const SharedGemm& gemm) {
  constexpr int kMostStages = 8;
  std::vector<Candidate> candidates;
  if (!gemm->target.generation().has_wgmma || !gemm->can_chain() || !has_tma_loaders(*gemm) ||
      gemm->chained_columns() > kWidestResult)
    return candidates;
  const DeviceInfo& device = gemm->target.device;
  const bool is_small = gemm->m.opt() <= int64_t{64} * device.sm_count;
  for (const auto& [warpgroups, tile_n] : {std::pair{3, 64}, {2, 128}, {2, 64}, {1, 64}}) {
    const int64_t widest = warpgroups == 3         ? (gemm->element_bytes() == 2 ? 96 : 0)
                           : tile_n > kSlabColumns ? 128
                           : warpgroups == 2       ? 192
                                                   : kWidestResult;
    if (is_small != (warpgroups == 1) || gemm->chained_columns() > widest ||
        (tile_n > kSlabColumns && gemm->n.value() % tile_n != 0))
      continue;
    for (const bool is_staged : {true, false}) {
      WgmmaConfig config{.warpgroups = warpgroups, .tile_n = tile_n, .stages = kMostStages};
      if (is_staged && !is_small) config.staging = find_staging(*gemm, tile_n);
      // A small kernel leaves room for the next one to start beside it.
      while (config.stages > 3 && shared_bytes(*gemm, config) > device.shared_bytes / (is_small ? 2 : 1))
        --config.stages;
      if (is_staged && (!config.staging || shared_bytes(*gemm, config) > device.shared_bytes)) continue;
      candidates.push_back(
          {0,
           {.name = fmt::format("wgmma_chain_{}x{}{}", config.tile_m(), tile_n, is_staged ? "_staged" : ""),
            .build = [gemm, config] { return build(*gemm, config); }}});
    }
  }
  return candidates;
}

}  // namespace castiron::cuda
