// Candidates for kernels/gemm_wgmma.cuh.
#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/wgmma_text.h"
#include "targets/cuda/gemm/weights.h"
#include "targets/cuda/gemm/wgmma_config.h"

namespace castiron::cuda {
namespace {

// With setmaxnreg, one producer and two consumer warpgroups share an SM's 512 registers for each lane so.
constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;

// Whether the rows of A are windows of an image, rather than those of a plain matrix. A 1x1 convolution of
// evenly spaced pixels is a plain GEMM.
bool needs_im2col(const Gemm& gemm) {
  if (gemm.conv == nullptr) return false;
  const op::Conv& conv = gemm.conv->attributes;
  const View& x = gemm.a;
  Dim next = x.strides[2];
  for (int axis = 2; axis >= 0; --axis) {
    if (x.shape[axis] == 1) continue;
    if (next == 0) next = x.strides[axis];
    if (x.strides[axis] != next) return true;
    next = next * x.shape[axis];
  }
  return gemm.block || gemm.taps() != 1 || conv.strides != std::vector<int64_t>{1, 1} ||
         conv.before != Shape{0, 0} || conv.after != Shape{0, 0};
}

// How far the last window's first pixel lies from the image's last pixel.
int64_t upper_corner(const Gemm& gemm, int axis) {
  return gemm.conv->attributes.after[axis].value() -
         (gemm.b.shape[axis + 1].value() - 1) * gemm.conv->attributes.dilations[axis];
}

// The limits are those of cuTensorMapEncodeIm2col for a tensor of rank 4.
bool fits_tma_im2col(const Gemm& gemm) {
  constexpr int64_t kLargestCorner = 127;
  constexpr int64_t kLargestStride = 8;
  constexpr int64_t kLargestTapOffset = 255;
  const op::Conv& conv = gemm.conv->attributes;
  return std::ranges::all_of(std::array{0, 1}, [&](int axis) {
    return conv.before[axis].is_constant() && conv.after[axis].is_constant() &&
           conv.before[axis].value() <= kLargestCorner &&
           std::abs(upper_corner(gemm, axis)) <= kLargestCorner && conv.strides[axis] <= kLargestStride &&
           (gemm.b.shape[axis + 1].value() - 1) * conv.dilations[axis] <= kLargestTapOffset;
  });
}

bool applies(const Gemm& gemm) {
  const bool can_load_b = gemm.packs_weights() || (gemm.matmul != nullptr && gemm.matmul->is_tied &&
                                                   is_aligned(gemm.b, 2, gemm.types.b));
  return gemm.target.generation().has_wgmma && gemm.uses_tensor_cores() && can_load_b &&
         can_map(gemm.a, gemm.types.a) && gemm.k.is_constant() && gemm.k != 0 && gemm.n != 0 &&
         (!needs_im2col(gemm) || fits_tma_im2col(gemm));
}

WeightLayout layout_of(const Gemm& gemm, const WgmmaConfig& config) {
  return {WeightLayout::Kind::kSwizzled,
          gemm.packs_weights() ? std::gcd(config.tile_n / 4, widest_run(gemm)) : kNativeRun,
          wgmma_row_bytes(gemm)};
}

std::string as_ints(KernelSource& source, const Shape& dims) {
  std::string text;
  for (const Dim& dim : dims) text += "int(" + source.size(dim) + "), ";
  return text;
}

// These two give loaders of kernels/tma_loaders.cuh.
std::string print_a(KernelSource& source, const Gemm& gemm, const WgmmaConfig& config) {
  const View& a = gemm.a;
  const std::vector<int> box{wgmma_tile_k(gemm), config.tile_m()};
  if (!needs_im2col(gemm)) {
    const int row_axis = a.shape[2] != 1 ? 2 : a.shape[1] != 1 ? 1 : 0;
    const TensorMap map =
        swizzled_map(gemm.types.a, a.offset, {a.shape[3], gemm.m}, {1, a.strides[row_axis]}, box);
    return fmt::format("MatrixLoader<Config>{{{}}}", source.tensor_map(a.operand, map));
  }
  const op::Conv& conv = gemm.conv->attributes;
  TensorMap map = swizzled_map(gemm.types.a, a.offset, {a.shape.rbegin(), a.shape.rend()},
                               {a.strides.rbegin(), a.strides.rend()}, box);
  for (const int axis : {1, 0}) {
    map.element_strides[2 - axis] = static_cast<int>(conv.strides[axis]);
    map.lower_corner.push_back(static_cast<int>(-conv.before[axis].value()));
    map.upper_corner.push_back(static_cast<int>(upper_corner(gemm, axis)));
  }
  std::string sizes = as_ints(source, {gemm.conv->output_height, gemm.conv->output_width, conv.strides[0],
                                       conv.strides[1], conv.before[0], conv.before[1], conv.dilations[0],
                                       conv.dilations[1], gemm.b.shape[2], wgmma_channel_steps(gemm)});
  if (gemm.block) sizes += as_ints(source, {gemm.block->filters, gemm.block->channels});
  return fmt::format("Im2colLoader<Config>{{{}, {}}}", source.tensor_map(a.operand, map), sizes);
}

std::string print_b(KernelSource& source, const Gemm& gemm, const WgmmaConfig& config) {
  if (gemm.packs_weights())
    return fmt::format("PackedWeightLoader<Config>{{{}}}",
                       source.constant(packed_weights(gemm, layout_of(gemm, config))));
  const TensorMap map = swizzled_map(gemm.types.b, gemm.b.offset, {gemm.k, gemm.n}, {1, gemm.b.strides[3]},
                                     {wgmma_tile_k(gemm), config.tile_n});
  return fmt::format("TiedWeightLoader<Config>{{{}}}", source.tensor_map(gemm.b.operand, map));
}

// What a consumer thread has left for the epilogue's loads.
int spare_registers(const WgmmaConfig& config) {
  // Three warps on each of an SM's four schedulers can have this many; a block that is alone can have nearly
  // 255.
  constexpr int kSharedLimit = 168;
  constexpr int kAloneLimit = 248;
  constexpr int kForMainLoop = 40;
  const int limit = config.moves_registers()                               ? kConsumerRegisters
                    : config.warpgroups == 1 && config.accumulators() > 64 ? kAloneLimit
                                                                           : kSharedLimit;
  return limit - config.accumulators() - kForMainLoop;
}

// The operand that neighbouring tiles share is read from memory once, so that should be the larger.
bool walks_columns_first(const Gemm& gemm, const WgmmaConfig& config) {
  // Weights mostly stay in L2 anyway, so they must be much the larger to count.
  constexpr int64_t kWeightsDiscount = 4;
  return !config.persistent ||
         gemm.m.opt() * gemm.channels().opt() >= gemm.n.opt() * gemm.k.opt() / kWeightsDiscount;
}

Kernel build(const Gemm& gemm, const WgmmaConfig& config) {
  KernelSource source(gemm.region, gemm.target, true);
  const int run = layout_of(gemm, config).run;
  KernelConfig fields;
  fields.number("kWarpgroups", config.warpgroups)
      .number("kBlocksM", config.blocks_m)
      .number("kTileN", config.tile_n)
      .number("kTileK", wgmma_tile_k(gemm))
      .number("kRowBytes", wgmma_row_bytes(gemm))
      .number("kStages", config.stages)
      .number("kSplitK", config.split_k)
      .number("kRun", run)
      .flag("kPersistent", config.persistent)
      .flag("kPingPong", config.ping_pong)
      .flag("kMulticast", config.multicast)
      .flag("kColumnsFirst", walks_columns_first(gemm, config))
      .flag("kGrouped", gemm.block.has_value())
      .flag("kMovesRegisters", config.moves_registers())
      .number("kProducerRegisters", kProducerRegisters)
      .number("kConsumerRegisters", kConsumerRegisters)
      .function(wgmma_function("mma", config.tile_n, gemm.types.a));
  const ThreadShare share{.rows = 2 * config.blocks_m,
                          .columns = config.tile_n / 4,
                          .run = run,
                          .tile_n = config.tile_n,
                          .spare_registers = spare_registers(config)};
  const std::string epilogue = print_epilogue(source, gemm, share, fields);
  const std::string a = print_a(source, gemm, config);
  const std::string sizes = as_ints(source, {gemm.m, gemm.n, packed_n(gemm), wgmma_k_steps(gemm)});
  const std::string b = print_b(source, gemm, config);
  const Dim tiles = count_tiles(gemm, config);
  const Dim clusters =
      config.persistent ? min(tiles, gemm.target.device.sm_count / config.cluster_size()) : tiles;
  return source.finish(
      {.entry = "gemm_wgmma",
       .headers = {"scalar.cuh", "gemm_wgmma.cuh"},
       .definitions = fields.text() + epilogue,
       .body = fmt::format("WgmmaGemm<Config>({{{}}}).run({}, {}, Epilogue{{PARAMETERS}});\n", sizes, a, b),
       .blocks = clusters * config.cluster_size(),
       .threads = config.threads(),
       .shared_bytes = config.shared_bytes(gemm),
       .cluster = config.cluster_size()});
}

}  // namespace

std::vector<Candidate> wgmma_candidates(const SharedGemm& gemm) {
  std::vector<Candidate> candidates;
  if (!applies(*gemm)) return candidates;
  for (const WgmmaConfig& config : list_wgmma_configs(*gemm)) {
    const std::string name = config.name();
    const auto is_same = [&](const Candidate& known) { return known.tactic.name == name; };
    if (!gemm->fits_block(config.tile_n) || std::ranges::any_of(candidates, is_same)) continue;
    candidates.push_back({estimate_cycles(*gemm, config),
                          {.name = name,
                           .build = [gemm, config] { return build(*gemm, config); },
                           .weight_layout = layout_of(*gemm, config).name()}});
  }
  return candidates;
}

}  // namespace castiron::cuda
