#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "targets/cuda/codegen/wgmma_text.h"
#include "targets/cuda/families.h"
#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {
namespace {

struct Tiling {
  int warps, keys;
};

std::string heads(KernelSource& source, const View& view) {
  const Operand& operand = source.region().operands[view.operand];
  const std::string data = source.operand(view.operand);
  const std::string offset = source.size(view.offset);
  return fmt::format("Heads<{}{}>{{{} + {}, {}}}", operand.written ? "" : "const ", type_name(operand.dtype),
                     data, offset, source.sizes(view.strides));
}

bool has_even_pairs(const View& view) {
  const auto is_even = [](const Dim& dim) { return surely_multiple(dim, 2); };
  return view.strides[3] == 1 && is_even(view.shape[3]) && is_even(view.offset) &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, is_even);
}

int padded_size(const View& view) { return static_cast<int>(round_up(view.shape[3].value(), 16)); }

// What kernels/softmax.cuh needs to know.
std::string softmax_config(const Region& region, int keys, int value_size) {
  const auto& work = std::get<AttentionRegion>(region.work);
  return fmt::format(
      "using Element = {};\nstatic constexpr int kKeys = {}, kKeyColumns = {}, kKeySize = {}, kValueColumns "
      "= {}, kValueSize = {};\n"
      "static constexpr bool kHasBias = {}, kBiasInPairs = {}, kWholeKeys = {}, kZeroIfMasked = {}, "
      "kPositiveScale = {}, kHasFills = {};\n",
      type_name(matrix_dtype_of(region.precision)), keys, work.k.shape[3].value(), padded_size(work.k),
      work.v.shape[3].value(), value_size, work.bias.has_value(), work.bias && has_even_pairs(*work.bias),
      surely_multiple(work.k.shape[2], keys), work.attributes.zero_if_masked, work.attributes.scale > 0,
      work.attributes.fill_limit.has_value());
}

std::string sizes_text(KernelSource& source, const AttentionRegion& work) {
  return fmt::format("AttentionSizes{{{}, {}, {}}}",
                     source.sizes({work.q.shape[1], work.q.shape[2], work.k.shape[2]}),
                     literal_text(scalar_tensor(work.attributes.scale, DType::kF32)),
                     literal_text(scalar_tensor(work.attributes.fill_limit.value_or(0), DType::kF32)));
}

std::string bias_text(KernelSource& source, const AttentionRegion& work) {
  return work.bias ? heads(source, *work.bias) : "Heads<const f32>{}";
}

Dim count_blocks(const AttentionRegion& work, int rows) {
  return work.q.shape[0] * work.q.shape[1] * ceil_div(work.q.shape[2], rows);
}

int shared_bytes(const AttentionRegion& work, const Tiling& tiling) {
  const int stages = surely_at_most(work.k.shape[2], tiling.keys) ? 1 : 2;
  return 2 * (16 * tiling.warps * (padded_size(work.k) + 8) +
              stages * tiling.keys * (padded_size(work.k) + padded_size(work.v) + 16));
}

Kernel build(const Region& region, const TargetOptions& target, const Tiling& tiling) {
  const auto& work = std::get<AttentionRegion>(region.work);
  KernelSource source(region, target);
  const DType dtype = matrix_dtype_of(region.precision);
  const bool aligned =
      is_aligned(work.q, 3, dtype) && is_aligned(work.k, 3, dtype) && is_aligned(work.v, 3, dtype);
  KernelText text{"attention", {"attention_mma.cuh"}};
  text.definitions = fmt::format(
      "struct Config {{\n{}static constexpr int kWarps = {};\nstatic constexpr bool kAligned = {};\n}};\n",
      softmax_config(region, tiling.keys, padded_size(work.v)), tiling.warps, aligned);
  text.body = "attention_mma<Config>(" + sizes_text(source, work);
  for (const View* view : {&work.q, &work.k, &work.v}) text.body += ", " + heads(source, *view);
  text.body += ", " + bias_text(source, work);
  text.body += ", " + heads(source, work.result) + ");\n";
  text.blocks = count_blocks(work, 16 * tiling.warps);
  text.threads = 32 * tiling.warps;
  text.shared_bytes = shared_bytes(work, tiling);
  return source.finish(text);
}

double estimate_cycles(const AttentionRegion& work, const TargetOptions& target, const Tiling& tiling) {
  const double waves = std::ceil(static_cast<double>(count_blocks(work, 16 * tiling.warps).opt()) /
                                 target.device.multiprocessors);
  const double tiles = std::ceil(static_cast<double>(work.k.shape[2].opt()) / tiling.keys);
  const double products = std::ceil(waves * tiling.warps / 4) * tiling.keys * 16;
  return tiles * (products + waves * tiling.keys * 4 + 400);
}

struct HopperTiling {
  int groups, keys, stages, blocks_per_multiprocessor;
};

int slabs(const View& view) { return static_cast<int>(ceil_div(view.shape[3].value(), 64)); }

int shared_bytes(const AttentionRegion& work, const HopperTiling& tiling) {
  return 1024 +
         128 * (64 * tiling.groups * slabs(work.k) +
                tiling.stages * tiling.keys * (slabs(work.k) + slabs(work.v))) +
         16 * tiling.stages;
}

// The MappedHeads of kernels/attention_wgmma.cuh, for tiles of `rows` rows.
std::string mapped_heads(KernelSource& source, const View& view, int rows) {
  const auto step = [&](int axis) {
    return contains(view.broadcast_axes, axis) ? min(view.strides[axis], 1) : Dim(1);
  };
  const auto stored = [&](int axis) { return select(step(axis), view.shape[axis], 1); };
  // With no keys nothing is loaded, but a map cannot be empty.
  const Shape extents{view.shape[3], max(view.shape[2], 1), stored(1), stored(0)};
  Shape strides(view.strides.rbegin(), view.strides.rend());
  for (Dim& stride : strides) stride = max(stride, 8);
  const std::string map =
      source.tensor_map(view.operand, swizzled_map(matrix_dtype_of(source.region().precision), view.offset,
                                                   extents, strides, {64, rows, 1, 1}));
  return fmt::format("MappedHeads{{{}, {}}}", map, source.sizes({step(0), step(1)}));
}

Kernel build(const Region& region, const TargetOptions& target, const HopperTiling& tiling) {
  const auto& work = std::get<AttentionRegion>(region.work);
  KernelSource source(region, target);
  KernelText text{"attention", {"attention_wgmma.cuh"}};
  const int value_size = 64 * slabs(work.v);
  text.definitions =
      fmt::format("struct Config {{\n{}static constexpr int kGroups = {}, kStages = {};\n{}{}}};\n",
                  softmax_config(region, tiling.keys, value_size), tiling.groups, tiling.stages,
                  wgmma_function("score", tiling.keys, matrix_dtype_of(region.precision)),
                  wgmma_function("mix", value_size, matrix_dtype_of(region.precision), true));
  text.body = "attention_wgmma<Config>(" + sizes_text(source, work);
  for (const View* view : {&work.q, &work.k, &work.v})
    text.body += ", " + mapped_heads(source, *view, view == &work.q ? 64 * tiling.groups : tiling.keys);
  text.body += ", " + bias_text(source, work);
  text.body += ", " + heads(source, work.result) + ");\n";
  text.blocks = count_blocks(work, 64 * tiling.groups);
  text.threads = 128 * tiling.groups;
  text.shared_bytes = shared_bytes(work, tiling);
  text.blocks_per_multiprocessor = tiling.blocks_per_multiprocessor;
  return source.finish(text);
}

// Wide blocks share their keys, and narrow ones fill a card that has little to do.
void add_hopper_tactics(const Region& region, const TargetOptions& target, Tactics& tactics) {
  const auto& work = std::get<AttentionRegion>(region.work);
  const DType dtype = matrix_dtype_of(region.precision);
  const auto is_mappable = [&](const View& view) { return can_map(view, dtype, 2); };
  if (!has_wgmma(target) || !is_mappable(work.q) || !is_mappable(work.k) || !is_mappable(work.v)) return;
  const int bias_rows = !work.bias ? 0 : work.bias->strides[2] == 0 ? 1 : 2;
  std::vector<HopperTiling> tilings{{2, 64, 4, 2},  {2, 64, 4, 1},  {1, 64, 3, 3},  {3, 64, 4, 1},
                                    {2, 128, 3, 1}, {1, 128, 2, 1}, {1, 128, 4, 1}, {1, 64, 4, 1}};
  if (count_blocks(work, 128).opt() < target.device.multiprocessors) std::ranges::reverse(tilings);
  for (const HopperTiling& tiling : tilings) {
    const int registers = 28 + 32 * slabs(work.v) + tiling.keys * (3 + bias_rows) / 4;
    if (registers > std::min(512 / (tiling.groups * tiling.blocks_per_multiprocessor), 240) ||
        shared_bytes(work, tiling) * tiling.blocks_per_multiprocessor > target.device.shared_bytes) {
      continue;
    }
    tactics.push_back({fmt::format("wgmma_attention_{}x{}_s{}_b{}", 64 * tiling.groups, tiling.keys,
                                   tiling.stages, tiling.blocks_per_multiprocessor),
                       [&region, &target, tiling] { return build(region, target, tiling); }});
  }
}

}  // namespace

bool can_fuse_attention(const Graph& graph, const Node& node, Precision precision) {
  const auto fits = [&](int operand) {
    const Dim& size = graph.type(node.inputs[operand]).shape[3];
    return size.is_constant() && size.value() > 0 && size.value() <= 128 && size.value() % 8 == 0;
  };
  return matrix_dtype_of(precision) != DType::kF32 && fits(1) && fits(2);
}

Tactics attention_tactics(const Region& region, const TargetOptions& target) {
  const auto& work = std::get<AttentionRegion>(region.work);
  std::vector<Tiling> tilings;
  for (const Tiling tiling : {Tiling{4, 64}, {8, 64}, {2, 64}, {4, 32}, {4, 128}, {2, 128}}) {
    const int registers =
        tiling.keys / (work.bias ? 1 : 2) + padded_size(work.v) / 2 + padded_size(work.k) / 4;
    if (shared_bytes(work, tiling) <= target.device.shared_bytes && registers <= 176)
      tilings.push_back(tiling);
  }
  std::ranges::stable_sort(tilings, {},
                           [&](const Tiling& tiling) { return estimate_cycles(work, target, tiling); });
  Tactics tactics;
  add_hopper_tactics(region, target, tactics);
  for (const Tiling& tiling : tilings) {
    tactics.push_back({fmt::format("mma_attention_{}x{}", 16 * tiling.warps, tiling.keys),
                       [&region, &target, tiling] { return build(region, target, tiling); }});
  }
  return tactics;
}

}  // namespace castiron::cuda
