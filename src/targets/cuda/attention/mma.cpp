// Tactics for kernels/attention_mma.cuh.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/attention/attention.h"
#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {
namespace {

// The heads of a problem.
struct HeadSizes {
  int64_t key_columns, value_columns;
  int element_bytes;

  // A thread has a quarter of a row's bytes twice over.
  int query_registers() const { return padded_head_size(key_columns) * element_bytes / 8; }
  bool keeps_queries() const { return element_bytes == 2 && query_registers() <= 32; }

  // Each row is padded by a chunk, as in the kernel.
  int shared_bytes(const AttentionTile& tile, int stages) const {
    const int key_pitch = padded_head_size(key_columns) * element_bytes + kChunkBytes;
    const int value_pitch = tile.value_size * element_bytes + kChunkBytes;
    return tile.queries * key_pitch + stages * tile.keys * (key_pitch + value_pitch);
  }
};

// Those whose scores, bias, output and queries fit a thread's registers, and whose stages fit the card.
std::vector<AttentionTile> list_tiles(const HeadSizes& heads, const TargetOptions& target) {
  constexpr int kMostRegisters = 176;
  constexpr int kWidestOutput = 192;
  constexpr std::array<std::pair<int, int>, 9> kQueriesAndKeys = {
      {{64, 64}, {128, 64}, {32, 64}, {64, 32}, {128, 32}, {32, 128}, {64, 16}, {32, 16}, {16, 16}}};
  std::vector<AttentionTile> tiles;
  for (const auto& [queries, keys] : kQueriesAndKeys) {
    const AttentionTile tile = tile_of(heads.value_columns, queries, keys, kWidestOutput, 16);
    const int registers = keys * heads.element_bytes / 2 + tile.value_size / 2 +
                          (heads.keeps_queries() ? heads.query_registers() : 0);
    // The narrowest tiles are for heads that leave no room for others.
    if (registers <= kMostRegisters && heads.shared_bytes(tile, 2) <= target.device.shared_bytes &&
        (keys > 16 || tiles.size() < 2))
      tiles.push_back(tile);
  }
  return tiles;
}

// The constants are empirical estimates, and only rank the tiles.
double estimate_cycles(const AttentionRegion& work, const TargetOptions& target, const AttentionTile& tile) {
  constexpr double kQueriesAtOnce = 64;
  constexpr double kWarpCyclesPerKey = 16;
  constexpr double kLoadCyclesPerKey = 4;
  constexpr double kCyclesPerTile = 400;
  const double waves =
      std::ceil(static_cast<double>(count_query_tiles(work, tile).opt()) / target.device.sm_count);
  const double tiles = std::ceil(static_cast<double>(work.k.shape[2].opt()) / tile.keys);
  const double arithmetic = std::ceil(waves * tile.queries / kQueriesAtOnce) * tile.keys * kWarpCyclesPerKey;
  return tiles * (arithmetic + waves * tile.keys * kLoadCyclesPerKey + kCyclesPerTile);
}

Kernel build(const Region& region, const TargetOptions& target, const HeadSizes& heads,
             const AttentionTile& tile) {
  const auto& work = std::get<AttentionRegion>(region.work);
  const std::array inputs{&work.q, &work.k, &work.v};
  KernelSource source(region, target);
  KernelConfig config = softmax_config(region, tile);
  config.number("kWarps", tile.queries / 16)
      .flag("kSplit", region.precision == Precision::kFp32)
      .flag("kKeepsQueries", heads.keeps_queries())
      .flag("kAligned", std::ranges::all_of(
                            inputs, [&](const View* view) { return is_aligned(*view, 3, region.types.a); }));
  const std::string bias = print_bias(source, work, tile.keys);
  std::string arguments = print_problem(source, work);
  for (const View* view : inputs) arguments += ", " + print_heads(source, *view);
  arguments += ", Bias{PARAMETERS}, " + print_heads(source, work.result);
  return source.finish(
      {.entry = "attention",
       .headers = {"scalar.cuh", "attention_mma.cuh"},
       .definitions = config.text() + bias,
       .body = "attention_mma<Config>(" + arguments + ");\n",
       .blocks = count_query_tiles(work, tile),
       .threads = 2 * tile.queries,
       .shared_bytes = heads.shared_bytes(tile, surely_at_most(work.k.shape[2], tile.keys) ? 1 : 2)});
}

}  // namespace

bool fits_mma_attention(int64_t key_columns, int64_t value_columns, DType dtype,
                        const TargetOptions& target) {
  return !list_tiles({key_columns, value_columns, static_cast<int>(size_of(dtype))}, target).empty();
}

Tactics mma_attention_tactics(const Region& region, const TargetOptions& target) {
  const auto& work = std::get<AttentionRegion>(region.work);
  const HeadSizes heads{work.k.shape[3].value(), work.v.shape[3].value(),
                        static_cast<int>(size_of(region.types.a))};
  std::vector<AttentionTile> tiles = list_tiles(heads, target);
  std::ranges::stable_sort(tiles, {},
                           [&](const AttentionTile& tile) { return estimate_cycles(work, target, tile); });
  Tactics tactics;
  for (const AttentionTile& tile : tiles) {
    tactics.push_back({fmt::format("mma_attention_{}x{}", tile.queries, tile.keys),
                       [&region, &target, heads, tile] { return build(region, target, heads, tile); }});
  }
  return tactics;
}

}  // namespace castiron::cuda
