// Tactics for kernels/attention_wgmma.cuh.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/attention/attention.h"
#include "targets/cuda/codegen/wgmma_text.h"

namespace castiron::cuda {
namespace {

struct Tiling {
  int warpgroups, keys, stages, blocks_per_sm;

  int queries() const { return 64 * warpgroups; }
};

// For a full card, the best first: wide blocks share their keys. Narrow ones fill a card that has little to
// do.
constexpr std::array<Tiling, 8> kTilings = {{
    {.warpgroups = 2, .keys = 64, .stages = 4, .blocks_per_sm = 2},
    {.warpgroups = 2, .keys = 64, .stages = 4, .blocks_per_sm = 1},
    {.warpgroups = 1, .keys = 64, .stages = 3, .blocks_per_sm = 3},
    {.warpgroups = 3, .keys = 64, .stages = 4, .blocks_per_sm = 1},
    {.warpgroups = 2, .keys = 128, .stages = 3, .blocks_per_sm = 1},
    {.warpgroups = 1, .keys = 128, .stages = 2, .blocks_per_sm = 1},
    {.warpgroups = 1, .keys = 128, .stages = 4, .blocks_per_sm = 1},
    {.warpgroups = 1, .keys = 64, .stages = 4, .blocks_per_sm = 1},
}};

constexpr int kSlabColumns = 64;

int slabs(const View& view) { return static_cast<int>(ceil_div(view.shape[3].value(), kSlabColumns)); }

int shared_bytes(const AttentionRegion& work, const Tiling& tiling) {
  constexpr int kAlignment = 1024;
  constexpr int kSlabRowBytes = 128;
  constexpr int kBarrierBytesPerStage = 16;
  const int slab_rows =
      tiling.queries() * slabs(work.k) + tiling.stages * tiling.keys * (slabs(work.k) + slabs(work.v));
  return kAlignment + kSlabRowBytes * slab_rows + kBarrierBytesPerStage * tiling.stages;
}

bool fits_registers(const AttentionRegion& work, const Tiling& tiling) {
  constexpr int kForAddresses = 28;
  constexpr int kMostPerThread = 240;
  // What the warpgroups on an SM share, for each of their lanes.
  constexpr int kRegisterFile = 512;
  // A thread holds two rows of scores, and the same as 16-bit probabilities. Its rows may share their bias.
  const int bias_rows = !work.bias ? 0 : work.bias->strides[2] == 0 ? 1 : 2;
  const int registers = kForAddresses + kSlabColumns / 2 * slabs(work.v) + tiling.keys * (3 + bias_rows) / 4;
  return registers <= std::min(kRegisterFile / (tiling.warpgroups * tiling.blocks_per_sm), kMostPerThread);
}

// The MappedHeads of the kernel, for tiles of `rows` rows.
std::string print_mapped_heads(KernelSource& source, const View& view, int rows) {
  const auto step = [&](int axis) {
    return contains(view.broadcast_axes, axis) ? min(view.strides[axis], 1) : Dim(1);
  };
  const auto stored = [&](int axis) { return select(step(axis), view.shape[axis], 1); };
  // With no keys nothing is loaded, but a tensor map cannot be empty.
  const Shape extents{view.shape[3], max(view.shape[2], 1), stored(1), stored(0)};
  Shape strides(view.strides.rbegin(), view.strides.rend());
  for (Dim& stride : strides) stride = max(stride, 8);
  const std::string map = source.tensor_map(
      view.operand,
      swizzled_map(source.region().types.a, view.offset, extents, strides, {kSlabColumns, rows, 1, 1}));
  return fmt::format("MappedHeads{{{}, {}}}", map, source.sizes({step(0), step(1)}));
}

Kernel build(const Region& region, const TargetOptions& target, const Tiling& tiling) {
  const auto& work = std::get<AttentionRegion>(region.work);
  KernelSource source(region, target);
  const int value_size = kSlabColumns * slabs(work.v);
  KernelConfig config = softmax_config(region, tiling.keys, value_size);
  config.number("kWarpgroups", tiling.warpgroups)
      .number("kStages", tiling.stages)
      .function(wgmma_function("score", tiling.keys, region.types.a))
      .function(wgmma_function("mix", value_size, region.types.a, true));
  std::string arguments = print_sizes(source, work);
  for (const View* view : {&work.q, &work.k, &work.v})
    arguments += ", " + print_mapped_heads(source, *view, view == &work.q ? tiling.queries() : tiling.keys);
  arguments += ", " + print_bias(source, work);
  arguments += ", " + print_heads(source, work.result);
  return source.finish({.entry = "attention",
                        .headers = {"attention_wgmma.cuh"},
                        .definitions = config.text(),
                        .body = "attention_wgmma<Config>(" + arguments + ");\n",
                        .blocks = count_attention_blocks(work, tiling.queries()),
                        .threads = 128 * tiling.warpgroups,
                        .shared_bytes = shared_bytes(work, tiling),
                        .blocks_per_sm = tiling.blocks_per_sm});
}

}  // namespace

Tactics wgmma_attention_tactics(const Region& region, const TargetOptions& target) {
  const auto& work = std::get<AttentionRegion>(region.work);
  const auto is_mappable = [&](const View& view) { return can_map(view, region.types.a, 2); };
  if (!target.generation().has_wgmma || !is_mappable(work.q) || !is_mappable(work.k) || !is_mappable(work.v))
    return {};
  Tactics tactics;
  for (const Tiling& tiling : kTilings) {
    if (!fits_registers(work, tiling) ||
        shared_bytes(work, tiling) * tiling.blocks_per_sm > target.device.shared_bytes)
      continue;
    tactics.push_back({fmt::format("wgmma_attention_{}x{}_s{}_b{}", tiling.queries(), tiling.keys,
                                   tiling.stages, tiling.blocks_per_sm),
                       [&region, &target, tiling] { return build(region, target, tiling); }});
  }
  if (count_attention_blocks(work, kTilings[0].queries()).opt() < target.device.sm_count)
    std::ranges::reverse(tactics);
  return tactics;
}

}  // namespace castiron::cuda
