// Candidates for kernels/gemm_wgmma.cuh.
#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/wgmma_text.h"
#include "targets/cuda/gemm/tma_loaders.h"
#include "targets/cuda/gemm/weights.h"
#include "targets/cuda/gemm/wgmma_config.h"

namespace castiron::cuda {
namespace {

// With setmaxnreg, one producer and two consumer warpgroups share an SM's 512 registers for each lane so.
constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;

// What a consumer thread has left for the epilogue's loads.
int spare_registers(const WgmmaConfig& config) {
  // Three warps on each of an SM's four schedulers can have this many; a block that is alone can have nearly
  // 255.
  constexpr int kSharedLimit = 168;
  constexpr int kAloneLimit = 248;
  constexpr int kForMainLoop = 40;
  const int limit = config.moves_registers()                                      ? kConsumerRegisters
                    : config.warpgroups == 1 && config.main_loop_registers() > 64 ? kAloneLimit
                                                                                  : kSharedLimit;
  return limit - config.main_loop_registers() - kForMainLoop;
}

// An epilogue that both uses a norm and sums for the next keeps several values for each of a thread's rows.
bool spills(const Gemm& gemm, const WgmmaConfig& config) {
  return gemm.matmul != nullptr && gemm.matmul->norm && gemm.matmul->result_sums && config.blocks_m > 1 &&
         config.accumulators() > 64;
}

// The operand that neighbouring tiles share is read from memory once, so that should be the larger.
bool walks_columns_first(const Gemm& gemm, const WgmmaConfig& config) {
  // Weights mostly stay in L2 anyway, so they must be much the larger to count.
  constexpr int64_t kWeightsDiscount = 4;
  return !config.persistent || config.keeps_b ||
         gemm.m.opt() * gemm.channels().opt() >= gemm.n.opt() * gemm.k.opt() / kWeightsDiscount;
}

Kernel build(const Gemm& gemm, const WgmmaConfig& config) {
  KernelSource source(gemm.region, gemm.target, true);
  KernelConfig fields = loader_config(gemm, tma_row_bytes(gemm), config.multicast);
  fields.number("kWarpgroups", config.warpgroups)
      .number("kStages", config.stages)
      .number("kSplitK", config.split_k)
      .flag("kPersistent", config.persistent)
      .flag("kColumnsFirst", walks_columns_first(gemm, config))
      .number("kStagingBytes", config.staging_bytes())
      .flag("kKeepsB", config.keeps_b)
      .flag("kBatched", gemm.batches != 1)
      .flag("kSplit", config.split)
      .flag("kPromotes", config.promotes)
      .flag("kBIsConstant", gemm.region.operands[gemm.b.operand].constant != nullptr)

      .function(wgmma_function("mma", config.tile_n, gemm.types.a, {config.split, !gemm.b_is_k_major()}));
  const std::string epilogue = print_consumers(source, gemm, config, config.tma_tile(gemm).run, fields);
  const std::string a = print_a_loader(source, gemm, config.tma_tile(gemm));
  const std::string sizes = as_ints(
      source, {gemm.m, gemm.n, gemm.packs_weights() ? packed_n(gemm) : 0, tma_k_steps(gemm), gemm.batches});
  const std::string b = print_b_loader(source, gemm, config.tma_tile(gemm));
  const std::string maps = print_staged_maps(source, gemm, config.staging);
  const Dim tiles = count_tiles(gemm, config);
  const Dim clusters = config.persistent ? min(tiles, resident_clusters(gemm, config)) : tiles;
  return source.finish(
      {.entry = "gemm_wgmma",
       .headers = {"scalar.cuh", "gemm_wgmma.cuh"},
       .definitions = fields.text() + epilogue,
       .body = fmt::format("WgmmaGemm<Config>({{{}}}).run({}, {}, Epilogue{{PARAMETERS}}, {});\n", sizes, a,
                           b, maps),
       .blocks = clusters * config.cluster_size(),
       .threads = config.threads(),
       .shared_bytes = config.shared_bytes(gemm),
       .cluster = config.cluster_size()});
}

}  // namespace

std::string print_consumers(KernelSource& source, const Gemm& gemm, const WgmmaConfig& config, int run,
                            KernelConfig& fields) {
  fields.type("Accumulator", gemm.types.accumulator)
      .number("kBlocksM", config.blocks_m)
      .number("kTileN", config.tile_n)
      .number("kRun", run)
      .flag("kPingPong", config.ping_pong)
      .flag("kMovesRegisters", config.moves_registers())
      .number("kProducerRegisters", kProducerRegisters)
      .number("kConsumerRegisters", kConsumerRegisters);
  const ThreadShare share{.rows = 2 * config.blocks_m,
                          .columns = config.tile_n / 4,
                          .run = run,
                          .tile_n = config.tile_n,
                          .spare_registers = spare_registers(config),
                          .is_in_quads = true,
                          .is_staged = config.staging.has_value(),
                          .stages_residual = config.staging && config.staging->residual};
  return print_epilogue(source, gemm, share);
}

std::vector<Candidate> wgmma_candidates(const SharedGemm& gemm) {
  std::vector<Candidate> candidates;
  if (!gemm->target.generation().has_wgmma || !has_tma_loaders(*gemm)) return candidates;
  for (const WgmmaConfig& config : list_wgmma_configs(*gemm)) {
    const std::string name = (gemm->region.summed ? "wgmma_sum_" : "wgmma_") + config.name();
    const auto is_same = [&](const Candidate& known) { return known.tactic.name == name; };
    if (spills(*gemm, config) || !gemm->fits_block(config.tile_n) || !gemm->fits_sums(config.tile_n) ||
        std::ranges::any_of(candidates, is_same))
      continue;
    candidates.push_back({estimate_cycles(*gemm, config),
                          {.name = name,
                           .build = [gemm, config] { return build(*gemm, config); },
                           .weight_layout = tma_layout(*gemm, config.tma_tile(*gemm)).name()},
                          config.staging      ? "staged"
                          : config.ping_pong  ? "ping-pong"
                          : config.persistent ? "persistent"
                                              : "one tile"});
  }
  return candidates;
}

}  // namespace castiron::cuda
