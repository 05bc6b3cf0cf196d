// Tactics for kernels/attention_mma.cuh.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/attention/attention.h"
#include "targets/cuda/codegen/wgmma_text.h"
#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {
namespace {

// One configuration of the kernel, which explains the fields.
struct Tiling {
  AttentionTile tile;
  int warp_blocks = 1;
  bool uses_tma = false;

  int warps() const { return tile.queries / (16 * warp_blocks); }
};

// The heads of a problem.
struct HeadSizes {
  HeadSizes(int64_t keys, int64_t values, DType dtype, const TargetOptions& target)
      : key_columns(keys),
        value_columns(values),
        key_size(padded_head_size(keys, dtype)),
        element_bytes(static_cast<int>(size_of(dtype))),
        uses_tensor_cores(target.generation().multiplies(dtype)) {}

  int64_t key_columns, value_columns;
  int key_size, element_bytes;
  bool uses_tensor_cores;

  // A thread has a quarter of a row's bytes twice over.
  int query_registers(const Tiling& tiling) const {
    return tiling.warp_blocks * key_size * element_bytes / 8;
  }
  bool keeps_queries(const Tiling& tiling) const {
    return uses_tensor_cores && element_bytes <= 2 && query_registers(tiling) <= 32;
  }

  // For its scores, bias, output and queries.
  int registers(const Tiling& tiling) const {
    return tiling.warp_blocks *
               (tiling.tile.keys * std::max(element_bytes, 2) / 2 + tiling.tile.value_size / 2) -
           (tiling.warp_blocks - 1) * tiling.tile.keys +
           (keeps_queries(tiling) ? query_registers(tiling) : 0);
  }

  // Rows are padded as in the kernel: by a chunk, or for TMA to whole slabs.
  int shared_bytes(const Tiling& tiling, int stages) const {
    constexpr int kBarrierBytes = 24;
    const auto pitch = [&](int columns) {
      return tiling.uses_tma ? static_cast<int>(round_up(columns * element_bytes, 128))
                             : columns * element_bytes + kChunkBytes;
    };
    const int key_pitch = pitch(key_size);
    return tiling.tile.queries * key_pitch +
           stages * tiling.tile.keys * (key_pitch + pitch(tiling.tile.value_size)) +
           (tiling.uses_tma ? kBarrierBytes : 0);
  }
};

// Those that fit a thread's registers, and whose stages fit the card.
std::vector<Tiling> list_tilings(const HeadSizes& heads, bool uses_tma, const TargetOptions& target) {
  constexpr int kMostRegisters = 176;
  constexpr int kWidestOutput = 192;
  // The parts of split operands take the registers that more scores would need.
  constexpr int kMostTf32Keys = 32;
  struct Size {
    int queries, keys, warp_blocks = 1;
  };
  constexpr std::array<Size, 13> kSizes = {{{128, 64, 2},
                                            {128, 32, 2},
                                            {64, 64, 2},
                                            {64, 64},
                                            {128, 64},
                                            {32, 64},
                                            {64, 32},
                                            {128, 32},
                                            {32, 32},
                                            {32, 128},
                                            {64, 16},
                                            {32, 16},
                                            {16, 16}}};
  std::vector<Tiling> tilings;
  for (const auto& [queries, keys, warp_blocks] : kSizes) {
    const Tiling tiling{tile_of(heads.value_columns, queries, keys, kWidestOutput, 16), warp_blocks,
                        uses_tma};
    if (heads.uses_tensor_cores ? heads.element_bytes == 4 && keys > kMostTf32Keys : warp_blocks > 1)
      continue;
    if (keys * heads.element_bytes < 2 * kChunkBytes) continue;
    // The narrowest tiles are for heads that leave no room for others.
    if (heads.registers(tiling) <= kMostRegisters &&
        heads.shared_bytes(tiling, 2) <= target.device.shared_bytes && (keys > 16 || tilings.size() < 2))
      tilings.push_back(tiling);
  }
  return tilings;
}

// The constants are empirical estimates, and only rank the tiles.
double estimate_cycles(const AttentionRegion& work, const TargetOptions& target, const Tiling& tiling) {
  constexpr double kWarpsAtOnce = 4;
  constexpr double kWarpCyclesPerKey = 16;
  // A second block of queries shares the warp's reads of keys and values.
  constexpr double kSecondBlockCyclesPerKey = 11;
  constexpr double kCyclesPerTile = 400;
  const double load_cycles_per_key = tiling.uses_tma ? 3 : 4;
  const AttentionTile& tile = tiling.tile;
  const double waves =
      std::ceil(static_cast<double>(count_query_tiles(work, tile).opt()) / target.device.sm_count);
  const double tiles = std::ceil(static_cast<double>(work.k.shape[2].opt()) / tile.keys);
  const double arithmetic = std::ceil(waves * tiling.warps() / kWarpsAtOnce) * tile.keys *
                            (kWarpCyclesPerKey + (tiling.warp_blocks - 1) * kSecondBlockCyclesPerKey);
  return tiles * (arithmetic + waves * tile.keys * load_cycles_per_key + kCyclesPerTile);
}

std::string print_loader(KernelSource& source, const AttentionRegion& work, const Tiling& tiling) {
  constexpr int kSlabColumns = 64;
  std::string matrices;
  for (const View* view : {&work.q, &work.k, &work.v}) {
    const int rows = view == &work.q ? tiling.tile.queries : tiling.tile.keys;
    matrices += (tiling.uses_tma ? print_mapped_matrices(source, *view, rows, kSlabColumns)
                                 : print_heads(source, *view)) +
                ", ";
  }
  return fmt::format("{}AttentionLoader<Config>{{{}}}", tiling.uses_tma ? "Tma" : "Copying", matrices);
}

Kernel build(const Region& region, const TargetOptions& target, const HeadSizes& heads,
             const Tiling& tiling) {
  const auto& work = std::get<AttentionRegion>(region.work);
  const AttentionTile& tile = tiling.tile;
  KernelSource source(region, target);
  KernelConfig config = softmax_config(region, tile);
  config.number("kWarps", tiling.warps())
      .number("kWarpBlocks", tiling.warp_blocks)
      .flag("kUsesTensorCores", heads.uses_tensor_cores)
      .flag("kUsesTma", tiling.uses_tma)
      .flag("kSplit", region.precision == Precision::kFp32)
      .flag("kKeepsQueries", heads.keeps_queries(tiling))
      .flag("kAligned", std::ranges::all_of(std::array{&work.q, &work.k, &work.v}, [&](const View* view) {
              return is_aligned(*view, 3, region.types.a);
            }));
  const std::string bias = print_bias(source, work, tile.keys);
  const std::string problem = print_problem(source, work);
  const std::string loader = print_loader(source, work, tiling);
  const bool has_one_stage = !tiling.uses_tma && surely_at_most(work.k.shape[2], tile.keys);
  return source.finish(
      {.entry = "attention",
       .headers = {"scalar.cuh", tiling.uses_tma ? "attention_tma_loader.cuh" : "attention_mma.cuh"},
       .definitions = config.text() + bias,
       .body = fmt::format("attention_mma<Config>({}, {}, Bias{{PARAMETERS}}, {});\n", problem, loader,
                           print_heads(source, work.result)),
       .blocks = count_query_tiles(work, tile),
       .threads = 32 * tiling.warps(),
       .shared_bytes = heads.shared_bytes(tiling, has_one_stage ? 1 : 2)});
}

}  // namespace

bool fits_mma_attention(int64_t key_columns, int64_t value_columns, DType dtype,
                        const TargetOptions& target) {
  return !list_tilings({key_columns, value_columns, dtype, target}, false, target).empty();
}

Tactics mma_attention_tactics(const Region& region, const TargetOptions& target) {
  const auto& work = std::get<AttentionRegion>(region.work);
  const HeadSizes heads(work.k.shape[3].value(), work.v.shape[3].value(), region.types.a, target);
  std::vector<Tiling> tilings = list_tilings(heads, false, target);
  if (has_tma_operands(region, target) && heads.element_bytes == 2)
    std::ranges::copy(list_tilings(heads, true, target), std::back_inserter(tilings));
  std::ranges::stable_sort(tilings, {},
                           [&](const Tiling& tiling) { return estimate_cycles(work, target, tiling); });
  Tactics tactics;
  for (const Tiling& tiling : tilings) {
    const std::string_view family = tiling.uses_tma ? "tma_mma" : heads.uses_tensor_cores ? "mma" : "simt";
    tactics.push_back(
        {fmt::format("{}_attention_{}x{}_w{}", family, tiling.tile.queries, tiling.tile.keys, tiling.warps()),
         [&region, &target, heads, tiling] { return build(region, target, heads, tiling); }});
  }
  return tactics;
}

}  // namespace castiron::cuda
