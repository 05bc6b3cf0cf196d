// Candidates for kernels/conv_halo_mma.cuh.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/gemm/column_sums.h"
#include "targets/cuda/gemm/mma_printer.h"
#include "targets/cuda/gemm/operands.h"

namespace castiron::cuda {
namespace {

// One configuration of the kernel, which explains the fields.
struct HaloConfig {
  const Gemm* gemm;
  MmaConfig mma;
  int tile_height;

  int tile_width() const { return mma.tile_m / tile_height; }
  int taps_x() const { return static_cast<int>(gemm->b.shape[2].value()); }
  int taps_y() const { return static_cast<int>(gemm->kernel_height()); }
  int patch_height() const {
    return tile_height + (taps_y() - 1) * static_cast<int>(gemm->conv->attributes.dilations[0]);
  }
  int patch_width() const {
    return tile_width() + (taps_x() - 1) * static_cast<int>(gemm->conv->attributes.dilations[1]);
  }
  int64_t channel_steps() const {
    return ceil_div(gemm->channels().value() * gemm->element_bytes(), mma.row_bytes);
  }
  int64_t steps() const { return gemm->depth().taps * channel_steps(); }
  int k_blocks() const { return taps_y() * taps_x() * mma.row_bytes / 32; }
  int weight_bytes() const { return taps_y() * taps_x() * mma.tile_n * mma.row_bytes; }

  // Each pixel is padded by a chunk.
  int shared_bytes() const {
    const int patch = patch_height() * patch_width() * (mma.row_bytes + kChunkBytes);
    return mma.stages * (weight_bytes() + static_cast<int>(round_up(patch, 128)));
  }

  // Without cp.async, a thread holds its share of a stage.
  int held_registers() const {
    if (gemm->target.generation().has_cp_async) return 0;
    return 5 * mma.copies(patch_height() * patch_width()) + 4 * taps_y() * taps_x() * mma.copies(mma.tile_n);
  }

  Dim tiles_per_image() const { return gemm->tiles_per_image(tile_height, tile_width()); }
  Dim count_tiles() const { return gemm->a.shape[0] * tiles_per_image() * ceil_div(gemm->n, mma.tile_n); }

  WeightLayout layout() const { return {WeightLayout::Kind::kSwizzled, mma.run(*gemm), mma.row_bytes}; }

  std::string name() const {
    return fmt::format("mma_halo_{}{}x{}x{}_k{}_s{}{}", gemm->takes_moments() ? "moments_" : "", tile_height,
                       tile_width(), mma.tile_n, mma.row_bytes / gemm->element_bytes(), mma.stages,
                       mma.persistent ? "_persistent" : "");
  }
};

// Longer rows come first. Two blocks on an SM hide each other's loads, so they need only two stages each.
std::optional<HaloConfig> with_stages(HaloConfig config) {
  constexpr int kMostRegisters = 232;
  // A step is unrolled.
  constexpr int kMostKBlocks = 27;
  const Gemm& gemm = *config.gemm;
  const int whole = gemm.target.device.shared_bytes;
  const bool is_alone = config.mma.threads() > 128;
  for (const int limit : {is_alone ? whole : (whole - kReservedSharedBytes) / 2, whole}) {
    for (const int row_bytes : {64, 32}) {
      config.mma.row_bytes = row_bytes;
      const int64_t channel_bytes = gemm.channels().value() * gemm.element_bytes();
      if ((row_bytes > 32 && round_up(channel_bytes, row_bytes) - channel_bytes >= 32) ||
          config.k_blocks() > kMostKBlocks)
        continue;
      config.mma.halo_registers = config.held_registers();
      if (main_loop_registers(gemm, config.mma) > kMostRegisters) continue;
      const bool is_deep =
          gemm.target.generation().has_cp_async && (config.steps() > 1 || config.mma.persistent);
      for (config.mma.stages = is_deep ? 3 : 2; config.mma.stages >= 2; --config.mma.stages) {
        if (config.shared_bytes() <= limit) return config;
      }
    }
  }
  return std::nullopt;
}

Kernel build(const HaloConfig& config) {
  const Gemm& gemm = *config.gemm;
  KernelSource source(gemm.region, gemm.target);
  const ColumnSums sums =
      print_column_sums(source, gemm, config.tiles_per_image() * config.mma.warps_m, config.layout().run);
  KernelConfig fields = pipeline_config(gemm, config.mma);
  fields.number("kBundle", sums.bundle)
      .number("kBlockHeight", config.tile_height == 1 ? 1 : 2)
      .number("kTileHeight", config.tile_height)
      .number("kTileWidth", config.tile_width())
      .number("kPatchHeight", config.patch_height())
      .number("kPatchWidth", config.patch_width())
      .number("kTapsZ", gemm.depth().taps)
      .number("kTapsY", config.taps_y())
      .number("kTapsX", config.taps_x())
      .number("kDilationY", gemm.conv->attributes.dilations[0])
      .number("kDilationX", gemm.conv->attributes.dilations[1])
      .number("kChannelSteps", config.channel_steps());
  const std::string epilogue = print_mma_epilogue(source, gemm, config.mma, config.mma.warp_m(), fields);
  const std::string image = print_im2col(source, gemm, gemm.channels());
  const std::string weights = print_packed_weights(source, gemm, config.layout());
  const int slots = gemm.target.device.sm_count * resident_blocks(gemm, config.mma, config.shared_bytes());
  std::vector<KernelText> texts{
      {.entry = "conv_halo_mma",
       .headers = {"scalar.cuh", "conv_halo_mma.cuh"},
       .definitions = fields.text() + epilogue,
       .body = fmt::format("MmaHaloConv<Config>({}, {}, {}).run(Epilogue{{PARAMETERS}}, {});\n", image,
                           weights, source.sizes({gemm.a.shape[0], gemm.n}), sums.array),
       .blocks = config.mma.persistent ? min(config.count_tiles(), slots) : config.count_tiles(),
       .threads = config.mma.threads(),
       .shared_bytes = config.shared_bytes()}};
  if (sums.join) texts.push_back(*sums.join);
  return source.finish_all(texts);
}

}  // namespace

std::vector<Candidate> mma_halo_candidates(const SharedGemm& gemm) {
  constexpr int kMostBesideAStage = 32;
  struct Tiling {
    int height, width, n, warps_m, warps_n;
  };
  constexpr std::array<Tiling, 11> kTilings = {{{16, 16, 128, 4, 2},
                                                {8, 16, 128, 2, 2},
                                                {16, 16, 64, 4, 1},
                                                {32, 8, 64, 4, 1},
                                                {8, 16, 64, 4, 1},
                                                {8, 8, 64, 2, 2},
                                                {8, 16, 96, 4, 1},
                                                {16, 16, 32, 4, 1},
                                                {8, 16, 32, 4, 1},
                                                {8, 8, 32, 4, 1},
                                                {16, 16, 16, 4, 1}}};
  std::vector<Candidate> candidates;
  if (!gemm->has_halo() || !gemm->a_is_aligned()) return candidates;
  for (const Tiling& tiling : kTilings) {
    if (tiling.n > 16 && tiling.n >= 2 * gemm->n.value()) continue;
    for (const bool persistent : {false, true}) {
      const MmaConfig mma{.tile_m = tiling.height * tiling.width,
                          .tile_n = tiling.n,
                          .warps_m = tiling.warps_m,
                          .warps_n = tiling.warps_n,
                          .persistent = persistent};
      // A stage that is held in registers leaves room for little else.
      if (!gemm->target.generation().has_cp_async && (persistent || mma.accumulators() > kMostBesideAStage))
        continue;
      const std::optional<HaloConfig> config =
          with_stages({gemm.get(), mma, gemm->kernel_height() == 1 ? 1 : tiling.height});
      const auto is_same = [&](const Candidate& known) { return known.tactic.name == config->name(); };
      if (!config || std::ranges::any_of(candidates, is_same)) continue;
      const MmaWork work{
          .tiles = config->count_tiles().opt(),
          .steps = config->steps(),
          .k_blocks = config->k_blocks(),
          .loaded_bytes =
              config->weight_bytes() + config->patch_height() * config->patch_width() * config->mma.row_bytes,
          .shared_bytes = config->shared_bytes()};
      candidates.push_back({estimate_cycles(*gemm, config->mma, work),
                            {.name = config->name(),
                             .build = [gemm, chosen = *config] { return build(chosen); },
                             .weight_layout = config->layout().name()},
                            "halo"});
    }
  }
  return candidates;
}

}  // namespace castiron::cuda
