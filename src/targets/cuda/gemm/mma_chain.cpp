// Candidates for kernels/gemm_chain_mma.cuh.
#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/gemm/mma_printer.h"

namespace castiron::cuda {
namespace {

constexpr int kSlabColumns = 64;
constexpr int kUsableRegisters = 236;

// A slab is loaded as many steps early as the stages are, and must find its buffer free.
int count_slabs(const Gemm& gemm, const MmaConfig& config) {
  return 1 + static_cast<int>(ceil_div(config.stages - 1, mma_k_steps(gemm, config).value()));
}

int chain_shared_bytes(const Gemm& gemm, const MmaConfig& config) {
  return shared_bytes(gemm, config) +
         count_slabs(gemm, config) * gemm.chained_columns() * kSlabColumns * gemm.element_bytes();
}

Kernel build(const Gemm& first, const MmaConfig& config) {
  const Gemm second(first.region, first.target, &*first.region.chained, nullptr);
  const int width = first.chained_columns();
  const int run = config.run(first);
  const int rows = config.warp_m() / 8;
  KernelSource source(first.region, first.target);
  KernelConfig fields =
      pipeline_config(first, config).number("kSecondN", width).number("kSlabs", count_slabs(first, config));
  const int spare = kUsableRegisters - main_loop_registers(first, config) - rows * width / 4;
  std::string epilogues =
      print_epilogue(source, first, {rows, kSlabColumns / 4, run, kSlabColumns, spare, true}, "First");
  epilogues +=
      print_epilogue(source, second, {rows, width / 4, run, width, config.accumulators(), true}, "Second");
  const std::string loader = print_mma_loader(source, first, config);
  const std::string sizes = source.sizes({first.m, first.n, second.n, mma_k_steps(first, config)});
  const std::string weights =
      source.constant(packed_weights(second, {.kind = WeightLayout::Kind::kSwizzled,
                                              .run = run,
                                              .row_bytes = kSlabColumns * first.element_bytes(),
                                              .k_run = run}));
  const int shared = chain_shared_bytes(first, config);
  return source.finish(
      {.entry = "gemm_chain_mma",
       .headers = {"scalar.cuh", "gemm_chain_mma.cuh"},
       .definitions = fields.text() + epilogues,
       .body =
           fmt::format("{}MmaChain<Config>({}).run(loader, {}, First{{PARAMETERS}}, Second{{PARAMETERS}});\n",
                       loader, sizes, weights),
       .blocks = min(ceil_div(first.m, config.tile_m),
                     first.target.device.sm_count * resident_blocks(first, config, shared)),
       .threads = config.threads(),
       .shared_bytes = shared});
}

}  // namespace

std::vector<Candidate> mma_chain_candidates(const SharedGemm& gemm) {
  constexpr int kMostSecondAccumulators = 64;
  constexpr int kMostStages = 4;
  std::vector<Candidate> candidates;
  if (gemm->element_bytes() != 2 || !gemm->can_chain() || !gemm->a_is_aligned()) return candidates;
  // A warp has 32 rows or 16. Two blocks of four warps share an SM if they can.
  for (const auto& [tile_m, warps] : {std::pair{128, 4}, {128, 8}, {64, 4}}) {
    MmaConfig config{.tile_m = tile_m,
                     .tile_n = kSlabColumns,
                     .warps_m = warps,
                     .warps_n = 1,
                     .persistent = true,
                     .stages = gemm->target.generation().has_cp_async ? kMostStages : 2};
    const int whole = gemm->target.device.shared_bytes;
    while (config.stages > 2 && chain_shared_bytes(*gemm, config) >= whole / (warps == 4 ? 2 : 1))
      --config.stages;
    const int second_accumulators = config.warp_m() * gemm->chained_columns() / 32;
    if (main_loop_registers(*gemm, config) + second_accumulators > kUsableRegisters ||
        second_accumulators > kMostSecondAccumulators || chain_shared_bytes(*gemm, config) > whole)
      continue;
    candidates.push_back({0,
                          {.name = fmt::format("mma_chain_{}x{}_w{}", tile_m, kSlabColumns, warps),
                           .build = [gemm, config] { return build(*gemm, config); }}});
  }
  return candidates;
}

}  // namespace castiron::cuda
