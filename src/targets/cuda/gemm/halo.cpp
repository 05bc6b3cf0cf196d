// Candidates for kernels/conv_halo.cuh.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/wgmma_text.h"
#include "targets/cuda/gemm/column_sums.h"
#include "targets/cuda/gemm/tma_loaders.h"
#include "targets/cuda/gemm/weights.h"
#include "targets/cuda/gemm/wgmma_config.h"

namespace castiron::cuda {
namespace {

constexpr int kLongestBox = 256;

// One configuration of the kernel, which explains the fields.
class HaloConfig {
 public:
  HaloConfig(const Gemm& gemm, int blocks_m, int tile_n, bool ping_pong, bool is_tall)
      : wgmma{.warpgroups = 2,
              .blocks_m = blocks_m,
              .tile_n = tile_n,
              .persistent = true,
              .ping_pong = ping_pong},
        gemm_(&gemm) {
    const int blocks = wgmma.tile_m() / 64;
    block_height = gemm.kernel_height() == 1 ? 1 : 8;
    blocks_x = block_height == 1 ? blocks : std::min(blocks, is_tall ? 1 : 2);
    blocks_y = blocks / blocks_x;
    const std::vector<int64_t>& dilations = gemm.conv->attributes.dilations;
    patch_height = tile_height() + static_cast<int>((gemm.kernel_height() - 1) * dilations[0]);
    patch_width = tile_width() + static_cast<int>((gemm.b.shape[2].value() - 1) * dilations[1]);
    if (block_height == 1) {
      pieces = static_cast<int>(ceil_div(patch_width, kLongestBox));
      patch_width = static_cast<int>(round_up(patch_width, int64_t{8} * pieces));
    }
    // Short rows where the last long one would be half padding.
    const int64_t channel_bytes = gemm.channels().value() * gemm.element_bytes();
    row_bytes = round_up(channel_bytes, 128) - channel_bytes >= 64 ? 64 : 128;
    channel_steps = static_cast<int>(ceil_div(channel_bytes, row_bytes));
    choose_stages();
  }

  WgmmaConfig wgmma;
  int block_height, blocks_y, blocks_x, patch_height, patch_width, row_bytes, channel_steps;
  int pieces = 1;
  int patch_stages = 2;
  int weight_stages = 2;
  bool keeps_weights = false;

  int tile_height() const { return blocks_y * block_height; }
  int tile_width() const { return blocks_x * 64 / block_height; }
  int tap_steps() const { return static_cast<int>(gemm_->taps()) * channel_steps; }
  int patch_bytes() const { return patch_height * patch_width * row_bytes; }

  int shared_bytes() const {
    constexpr int kAlignment = 1024;
    return kAlignment + patch_stages * static_cast<int>(round_up(patch_bytes(), kAlignment)) +
           weight_stages * wgmma.tile_n * row_bytes + 16 * (patch_stages + weight_stages + 1);
  }
  bool fits() const {
    return shared_bytes() <= gemm_->target.device.shared_bytes && patch_height <= kLongestBox &&
           patch_width <= kLongestBox * pieces;
  }

  Dim tiles_per_image() const { return gemm_->tiles_per_image(tile_height(), tile_width()); }
  Dim count_tiles() const { return gemm_->a.shape[0] * tiles_per_image() * ceil_div(gemm_->n, wgmma.tile_n); }

  WeightLayout layout() const {
    return {WeightLayout::Kind::kSwizzled, run_for(*gemm_, wgmma.tile_n), row_bytes};
  }

  std::string name() const {
    return fmt::format("wgmma_halo_{}{}x{}x{}{}", gemm_->takes_moments() ? "moments_" : "", tile_height(),
                       tile_width(), wgmma.tile_n, wgmma.ping_pong ? "_pingpong" : "");
  }

 private:
  // Weights stay if they can. Then each ring gets what room is left, up to what hides the latency of a load.
  void choose_stages() {
    constexpr int kMostPatchStages = 4;
    constexpr int kMostWeightStages = 12;
    constexpr int kEnoughWeightStages = 6;
    const auto grow = [&](int& stages, int most) {
      while (stages < most && fits()) ++stages;
      if (!fits() && stages > 2) --stages;
    };
    weight_stages = tap_steps();
    keeps_weights = gemm_->n.value() <= wgmma.tile_n && fits();
    if (!keeps_weights) {
      weight_stages = 2;
      grow(weight_stages, kEnoughWeightStages);
    }
    grow(patch_stages, kMostPatchStages);
    if (!keeps_weights) grow(weight_stages, kMostWeightStages);
  }

  const Gemm* gemm_;
};

// A narrow wgmma is bound by reading its operands from shared memory, at 128 bytes a cycle.
double estimate_cycles(const Gemm& gemm, const HaloConfig& config) {
  const int n = config.wgmma.tile_n;
  const double slices = config.tap_steps() * (config.row_bytes / 32.0) * (config.wgmma.tile_m() / 64.0);
  const double arithmetic = slices * std::max(n / 2.0, 16 + n / 4.0);
  const double bytes =
      static_cast<double>(gemm.depth().taps) * config.channel_steps * config.patch_bytes() +
      (config.keeps_weights ? 0.0 : static_cast<double>(config.tap_steps()) * n * config.row_bytes);
  return estimate_persistent_cycles(gemm, config.wgmma, config.count_tiles().opt(), arithmetic, bytes);
}

Kernel build(const Gemm& gemm, const HaloConfig& config) {
  const op::Conv& conv = gemm.conv->attributes;
  const ConvDepth depth = gemm.depth();
  const int tile_k = config.row_bytes / gemm.element_bytes();
  KernelSource source(gemm.region, gemm.target, true);
  const ColumnSums sums = print_column_sums(
      source, gemm, config.tiles_per_image() * (config.wgmma.ping_pong ? 4 : 8), config.layout().run);
  KernelConfig fields;
  fields.number("kBundle", sums.bundle)
      .number("kTileK", tile_k)
      .number("kRowBytes", config.row_bytes)
      .number("kBlockHeight", config.block_height)
      .number("kBlocksY", config.blocks_y)
      .number("kBlocksX", config.blocks_x)
      .number("kTapsY", gemm.kernel_height())
      .number("kTapsX", gemm.b.shape[2].value())
      .number("kDilationY", conv.dilations[0])
      .number("kDilationX", conv.dilations[1])
      .number("kPatchHeight", config.patch_height)
      .number("kPatchWidth", config.patch_width)
      .number("kPieces", config.pieces)
      .number("kPatchStages", config.patch_stages)
      .number("kWeightStages", config.weight_stages)
      .flag("kKeepsWeights", config.keeps_weights)
      .function(wgmma_function("mma", config.wgmma.tile_n, gemm.types.a));
  const std::string epilogue = print_consumers(source, gemm, config.wgmma, config.layout().run, fields);
  const View& x = gemm.a;
  const std::string map = source.tensor_map(
      x.operand,
      swizzled_map(gemm.types.a, x.offset, {x.shape[3], x.shape[2], x.shape[1], depth.extent, x.shape[0]},
                   {1, x.strides[2], x.strides[1], depth.x_stride, x.strides[0]},
                   {tile_k, config.patch_width / config.pieces, config.patch_height, 1, 1}));
  const std::string weights = source.constant(packed_weights(gemm, config.layout()));
  const std::string sizes =
      as_ints(source, {x.shape[0], depth.output_extent, gemm.conv->output_height, gemm.conv->output_width,
                       gemm.n, packed_n(gemm), config.channel_steps, depth.taps, depth.stride, depth.dilation,
                       depth.before, conv.before[0], conv.before[1]});
  std::vector<KernelText> texts{
      {.entry = "conv_halo",
       .headers = {"scalar.cuh", "conv_halo.cuh"},
       .definitions = fields.text() + epilogue,
       .body = fmt::format("HaloConv<Config>({{{}}}).run({}, {}, Epilogue{{PARAMETERS}}, {});\n", sizes, map,
                           weights, sums.array),
       .blocks = min(config.count_tiles(), gemm.target.device.sm_count),
       .threads = 256 + (config.wgmma.moves_registers() ? 128 : 64),
       .shared_bytes = config.shared_bytes()}};
  if (sums.join) texts.push_back(*sums.join);
  return source.finish_all(texts);
}

}  // namespace

std::vector<Candidate> halo_candidates(const SharedGemm& gemm) {
  constexpr int kMostAccumulators = 128;
  std::vector<Candidate> candidates;
  if (!gemm->target.generation().has_wgmma || !gemm->has_halo() || !has_tma_operands(*gemm))
    return candidates;
  for (const int tile_n : {16, 32, 64, 96, 128, 160, 256}) {
    for (int blocks_m = 1; blocks_m <= 4 && blocks_m * tile_n / 2 <= kMostAccumulators; blocks_m *= 2) {
      for (const auto& [ping_pong, is_tall] :
           {std::pair{true, false}, {false, false}, {true, true}, {false, true}}) {
        const HaloConfig config(*gemm, blocks_m, tile_n, ping_pong, is_tall);
        const auto is_same = [&](const Candidate& known) { return known.tactic.name == config.name(); };
        if (!config.fits() || (tile_n > 16 && tile_n >= 2 * gemm->n.value()) ||
            std::ranges::any_of(candidates, is_same))
          continue;
        candidates.push_back({estimate_cycles(*gemm, config),
                              {.name = config.name(),
                               .build = [gemm, config] { return build(*gemm, config); },
                               .weight_layout = config.layout().name()},
                              ping_pong ? "halo in ping-pong" : "halo"});
      }
    }
  }
  return candidates;
}

}  // namespace castiron::cuda
