// Candidates for kernels/gemm_sparse_wgmma.cuh and kernels/gemm_sparse_mma.cuh.
#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/wgmma_text.h"
#include "targets/cuda/gemm/mma_printer.h"
#include "targets/cuda/gemm/operands.h"
#include "targets/cuda/gemm/sparse_weights.h"
#include "targets/cuda/gemm/wgmma_config.h"

namespace castiron::cuda {
namespace {

constexpr std::string_view kLayout = "sparse";
constexpr int kRun = 4;
constexpr int kWarpRows = 32;

int stage_bytes(const Gemm& gemm, int tile_m) { return tile_m * kSparseStepBytes + sparse_stage_bytes(gemm); }

int parts_of(int tile_m) { return tile_m > 128 ? 2 : 1; }

// A thread has many rows and few columns, and holds what the epilogue loads for all rows of a part at once.
int element_registers(const Gemm& gemm, int tile_m) {
  int bytes = 0;
  for (const loop::Instruction& instruction : gemm.epilogue.code) {
    const auto* load = instruction.as<loop::Load>();
    const Dim& row = gemm.epilogue.outer.end()[-2].variable;
    if (load != nullptr && (row.is_constant() || load->offset.depends_on(row.symbol()->id)))
      bytes += kRun * static_cast<int>(size_of(gemm.region.operands[load->operand].dtype));
  }
  return bytes / 4 * (tile_m / parts_of(tile_m) / 4);
}

Dim count_cluster_tiles(const Gemm& gemm, int tile_m, int cluster) {
  return gemm.count_tiles(tile_m, kSparseColumns * cluster);
}

Kernel build_wgmma(const Gemm& gemm, int tile_m, int cluster, int spare_registers) {
  constexpr int kMostStages = 12;
  // For the stages' alignment and the barriers.
  constexpr int kOtherBytes = 1024 + 16 * (kMostStages + 1);
  const int stages =
      std::min((gemm.target.device.shared_bytes - kOtherBytes) / stage_bytes(gemm, tile_m), kMostStages);
  KernelSource source(gemm.region, gemm.target, true);
  KernelConfig fields = loader_config(gemm, kSparseStepBytes, cluster > 1);
  fields.type("Element", gemm.types.a)
      .type("Accumulator", gemm.types.accumulator)
      .number("kTileM", tile_m)
      .number("kParts", parts_of(tile_m))
      .number("kStages", stages)
      .flag("kHasOddSteps", sparse_k_steps(gemm) % 2 != 0)
      .function(sparse_wgmma_function("mma", tile_m, gemm.types.a));
  const std::string epilogue = print_epilogue(source, gemm,
                                              {.rows = tile_m / parts_of(tile_m) / 4,
                                               .columns = kRun,
                                               .run = kRun,
                                               .tile_n = kSparseColumns * cluster,
                                               .spare_registers = spare_registers,
                                               .is_sparse = true});
  const std::string sizes = as_ints(source, {gemm.m, gemm.n, 0, sparse_k_steps(gemm), 1});
  const std::string a = print_a_loader(source, gemm, {.m = tile_m / cluster});
  const std::string weights = source.constant(sparse_weights(gemm));
  return source.finish(
      {.entry = "gemm_sparse_wgmma",
       .headers = {"scalar.cuh", "gemm_sparse_wgmma.cuh"},
       .definitions = fields.text() + epilogue,
       .body = fmt::format("SparseWgmmaGemm<Config>({{{}}}).run({}, {}, Epilogue{{PARAMETERS}});\n", sizes, a,
                           weights),
       .blocks =
           min(count_cluster_tiles(gemm, tile_m, cluster), gemm.target.device.sm_count / cluster) * cluster,
       .threads = 384,
       .shared_bytes = kOtherBytes + stages * stage_bytes(gemm, tile_m),
       .cluster = cluster});
}

// The wgmmas' reads and TMA's writes share the 128 bytes that shared memory moves in a cycle.
double estimate_wgmma_cycles(const Gemm& gemm, int tile_m, int cluster) {
  // The bytes of each row that count as a further load from L2 without multicast.
  constexpr double kUnsharedCost = 8;
  const auto steps = static_cast<double>(sparse_k_steps(gemm));
  const WgmmaConfig alike{
      .warpgroups = 2, .blocks_m = 2, .tile_n = tile_m, .persistent = true, .ping_pong = true};
  return estimate_persistent_cycles(gemm, alike, count_cluster_tiles(gemm, tile_m, cluster).opt() * cluster,
                                    steps * (4 * (16 + tile_m / 2.0) + stage_bytes(gemm, tile_m) / 128.0),
                                    cluster > 1 ? 0 : steps * tile_m * kUnsharedCost);
}

// `config` is that of the transposed product.
Kernel build_mma(const Gemm& gemm, const MmaConfig& config) {
  constexpr int kSpareRegisters = 96;
  KernelSource source(gemm.region, gemm.target);
  const std::string epilogue = print_epilogue(source, gemm,
                                              {.rows = kWarpRows / 4,
                                               .columns = config.warp_m() / 8,
                                               .run = kRun,
                                               .tile_n = kSparseColumns,
                                               .spare_registers = kSpareRegisters,
                                               .is_sparse = true});
  const std::string sizes = source.sizes({gemm.m, gemm.n, sparse_k_steps(gemm)});
  const std::string a = print_lines_of_a(source, gemm);
  const std::string weights = source.constant(sparse_weights(gemm));
  return source.finish(
      {.entry = "gemm_sparse_mma",
       .headers = {"scalar.cuh", "gemm_sparse_mma.cuh"},
       .definitions = pipeline_config(gemm, config).text() + epilogue,
       .body = fmt::format("SparseMmaGemm<Config>{{{}}}.run({}, {}, Epilogue{{PARAMETERS}});\n", sizes, a,
                           weights),
       .blocks = gemm.count_tiles(config.tile_n, kSparseColumns),
       .threads = config.threads(),
       .shared_bytes = config.stages * stage_bytes(gemm, config.tile_n)});
}

}  // namespace

std::vector<Candidate> sparse_wgmma_candidates(const SharedGemm& gemm) {
  constexpr int kUsableRegisters = 192;
  std::vector<Candidate> candidates;
  if (!gemm->target.generation().has_wgmma || !can_skip_zeros(*gemm) || !has_tma_loaders(*gemm))
    return candidates;
  for (const int tile_m : {160, 144, 128, 96, 64, 32}) {
    const int spare = kUsableRegisters - tile_m;
    if (element_registers(*gemm, tile_m) > spare) continue;
    for (const int cluster : {2, 1}) {
      if (cluster > 1 && (needs_im2col(*gemm) || gemm->n.value() <= kSparseColumns)) continue;
      candidates.push_back(
          {estimate_wgmma_cycles(*gemm, tile_m, cluster),
           {.name =
                fmt::format("wgmma_sparse_{}x{}{}", tile_m, kSparseColumns, cluster > 1 ? "_multicast" : ""),
            .build = [gemm, tile_m, cluster, spare] { return build_wgmma(*gemm, tile_m, cluster, spare); },
            .weight_layout = std::string(kLayout)},
           cluster > 1 ? "sparse with multicast" : "sparse"});
    }
  }
  return candidates;
}

std::vector<Candidate> sparse_mma_candidates(const SharedGemm& gemm) {
  // Of the time of a dense kernel with the same tiles.
  constexpr double kShare = 0.7;
  std::vector<Candidate> candidates;
  if (!can_skip_zeros(*gemm)) return candidates;
  for (const int tile_m : {128, 64}) {
    const MmaConfig config{
        .tile_m = kSparseColumns, .tile_n = tile_m, .warps_m = 2, .warps_n = tile_m / kWarpRows, .stages = 3};
    const MmaWork work{.tiles = gemm->count_tiles(tile_m, kSparseColumns).opt(),
                       .steps = sparse_k_steps(*gemm),
                       .k_blocks = kSparseStepBytes / 32,
                       .loaded_bytes = stage_bytes(*gemm, tile_m),
                       .shared_bytes = config.stages * stage_bytes(*gemm, tile_m)};
    if (work.shared_bytes > gemm->target.device.shared_bytes) continue;
    candidates.push_back({kShare * estimate_cycles(*gemm, config, work),
                          {.name = fmt::format("mma_sparse_{}x{}", tile_m, kSparseColumns),
                           .build = [gemm, config] { return build_mma(*gemm, config); },
                           .weight_layout = std::string(kLayout)},
                          "sparse"});
  }
  return candidates;
}

}  // namespace castiron::cuda
