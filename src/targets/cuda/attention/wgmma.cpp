// Tactics for kernels/attention_wgmma.cuh.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/attention/attention.h"
#include "targets/cuda/codegen/wgmma_text.h"

namespace castiron::cuda {
namespace {

constexpr int kSlabRowBytes = 128;

// As in kernels/query_tiles.cuh.
enum class TileOrder : uint8_t { kByHead, kLongestFirst, kInPairs };

struct Tiling {
  AttentionTile tile;
  DType dtype = DType::kF16;
  int blocks_per_sm = 1;
  int stages = 2;
  int query_stages = 1;
  TileOrder order = TileOrder::kByHead;
  bool takes_turns = false;
  bool chains_tiles = false;

  int slab_columns() const { return kSlabRowBytes / static_cast<int>(size_of(dtype)); }
  bool transposes() const { return dtype == DType::kF8; }
  int warpgroups() const { return tile.queries / 64; }
  // With setmaxnreg, the producer's warpgroup and the consumers' share 512 registers for each lane.
  int producer_registers() const { return warpgroups() == 2 ? 40 : 32; }
  int consumer_registers() const { return warpgroups() == 3 ? 160 : blocks_per_sm == 2 ? 168 : 232; }

  std::string name() const {
    constexpr std::array kOrders{"", "_longest", "_pairs"};
    return fmt::format("wgmma_attention_{}x{}_b{}{}{}{}{}", tile.queries, tile.keys, blocks_per_sm,
                       kOrders.at(static_cast<size_t>(order)), takes_turns ? "_turns" : "",
                       chains_tiles ? "_chained" : "", tile.is_dense ? "_dense" : "");
  }
};

int shared_bytes(const AttentionRegion& work, const Tiling& tiling) {
  constexpr int kAlignment = 1024;
  constexpr int kBarrierBytes = 320;
  const auto key_slabs = static_cast<int>(ceil_div(work.k.shape[3].value(), tiling.slab_columns()));
  const auto value_slabs = static_cast<int>(ceil_div(tiling.tile.value_size, tiling.slab_columns()));
  const int slab_rows = tiling.query_stages * tiling.tile.queries * key_slabs +
                        tiling.stages * (tiling.tile.keys * (key_slabs + value_slabs) +
                                         (tiling.transposes() ? tiling.tile.value_size : 0));
  return kAlignment + kSlabRowBytes * slab_rows + kBarrierBytes;
}

// As that of a padding mask is.
bool is_bias_of_keys(const AttentionRegion& work) {
  return work.bias && !dependence_on(*work.bias, work.bias->outer[2].variable).back();
}

int registers_for_bias(const AttentionRegion& work) { return !work.bias || is_bias_of_keys(work) ? 0 : 32; }

// A thread holds two rows of the output, of scores, and of the last tile's scores as 16-bit probabilities.
bool fits_registers(const AttentionRegion& work, const Tiling& tiling) {
  constexpr int kForAddresses = 30;
  // Beside three warpgroups, the warps that transpose have few registers.
  if (tiling.transposes() && tiling.warpgroups() == 3 && tiling.tile.value_size > 64) return false;
  return kForAddresses + registers_for_bias(work) + tiling.tile.value_size / 2 + tiling.tile.keys * 3 / 4 <=
         tiling.consumer_registers();
}

// Whether queries differ in how many keys they visit.
bool is_uneven(const AttentionRegion& work) { return work.spans && work.spans->strides[2] != 0; }

Dim count_items(const AttentionRegion& work, const Tiling& tiling) {
  AttentionTile item = tiling.tile;
  item.queries *= tiling.order == TileOrder::kInPairs ? 2 : 1;
  return count_query_tiles(work, item);
}

// A warpgroup's step is bound by its MMAs, or by the 16 exponentials that an SM takes in a cycle. The more
// warpgroups an SM has, the better the two overlap. The constants are empirical estimates.
double estimate_cycles(const AttentionRegion& work, const TargetOptions& target, const Tiling& tiling) {
  constexpr double kCyclesPerStep = 150;
  constexpr double kCyclesPerTile = 1500;
  const AttentionTile& tile = tiling.tile;
  const double mma =
      tile.keys *
      static_cast<double>(padded_head_size(work.k.shape[3].value(), tiling.dtype) + tile.value_size) * 2 /
      tiling.slab_columns();
  const double softmax = tile.keys * (work.bias && !work.spans ? 7.0 : 5.0) + kCyclesPerStep;
  const double tiles_per_sm =
      std::ceil(static_cast<double>(count_query_tiles(work, tile).opt()) / target.device.sm_count);
  const double resident = tiling.warpgroups() * std::min<double>(tiles_per_sm, tiling.blocks_per_sm);
  const double step = std::max(mma, softmax) + std::min(mma, softmax) / (1 + resident);
  const double steps = std::ceil(static_cast<double>(work.k.shape[2].opt()) / tile.keys);
  return tiles_per_sm * tiling.warpgroups() * (steps * step + kCyclesPerTile / resident);
}

// Keys that fit L2 together can be visited in any order.
TileOrder order_for(const AttentionRegion& work) {
  constexpr int64_t kCachedElements = 1 << 24;
  if (!is_uneven(work)) return TileOrder::kByHead;
  return (product(work.k.shape) + product(work.v.shape)).opt() <= kCachedElements ? TileOrder::kLongestFirst
                                                                                  : TileOrder::kInPairs;
}

std::vector<Tiling> list_tilings(const AttentionRegion& work, DType dtype, const TargetOptions& target) {
  constexpr int kWidestOutput = 256;
  constexpr int kMostStages = 4;
  std::vector<Tiling> tilings;
  for (const auto& [queries, blocks_per_sm] : {std::pair{128, 1}, {192, 1}, {64, 1}, {64, 2}}) {
    for (const int keys : {128, 64, 80, 96, 112, 176, 192, 208, 32}) {
      Tiling tiling{.tile = tile_of(work.v.shape[3].value(), queries, keys, kWidestOutput, 8),
                    .dtype = dtype,
                    .blocks_per_sm = blocks_per_sm,
                    .order = order_for(work),
                    .takes_turns = queries > 64};
      const auto fits = [&] {
        return (shared_bytes(work, tiling) + kReservedSharedBytes) * blocks_per_sm <=
               target.device.shared_bytes + kReservedSharedBytes;
      };
      if (tiling.transposes() && (keys % 32 != 0 || keys > kSlabRowBytes || blocks_per_sm > 1)) continue;
      // A mask's edges fall on the corners of tiles whose sides are powers of two.
      if (!fits() || !fits_registers(work, tiling) || (is_uneven(work) && 128 % keys != 0)) continue;
      tiling.query_stages = 2;
      if (!fits()) tiling.query_stages = 1;
      // A large bias is read through L1, which has what shared memory leaves.
      const int most_stages = work.bias && !is_bias_of_keys(work) ? 2 : kMostStages;
      while (tiling.stages < most_stages && fits()) ++tiling.stages;
      if (!fits()) --tiling.stages;
      tilings.push_back(tiling);
    }
  }
  std::ranges::stable_sort(tilings, {},
                           [&](const Tiling& tiling) { return estimate_cycles(work, target, tiling); });
  // Whether turns pay depends on the balance of the two, so the best is offered without them too.
  const auto best = std::ranges::find_if(tilings, &Tiling::takes_turns);
  if (best != tilings.end()) tilings.insert(best + 1, *best)->takes_turns = false;
  // Where blocks take several tiles, the best few are offered with those chained too.
  constexpr size_t kMostChained = 4;
  for (size_t i = std::min(tilings.size(), kMostChained); i-- > 0;) {
    Tiling chained = tilings[i];
    chained.chains_tiles = true;
    if (count_query_tiles(work, chained.tile).opt() > target.device.sm_count * chained.blocks_per_sm)
      tilings.insert(tilings.begin() + static_cast<ptrdiff_t>(i), chained);
  }
  constexpr int64_t kMostDenseKeys = 256;
  if (work.bias && work.spans && work.k.shape[2].opt() <= kMostDenseKeys) {
    for (size_t i = std::min<size_t>(tilings.size(), 2); i-- > 0;) {
      Tiling dense = tilings[i];
      dense.tile.is_dense = true;
      tilings.insert(tilings.begin() + static_cast<ptrdiff_t>(i), dense);
    }
  }
  return tilings;
}

Kernel build(const Region& region, const TargetOptions& target, const Tiling& tiling) {
  const auto& work = std::get<AttentionRegion>(region.work);
  const AttentionTile& tile = tiling.tile;
  KernelSource source(region, target);
  KernelConfig config = softmax_config(region, tile);
  config.number("kWarpgroups", tiling.warpgroups())
      .number("kStages", tiling.stages)
      .number("kQueryStages", tiling.query_stages)
      .number("kOrder", static_cast<int>(tiling.order))
      .number("kProducerRegisters", tiling.producer_registers())
      .number("kConsumerRegisters", tiling.consumer_registers())
      .flag("kTakesTurns", tiling.takes_turns)
      .flag("kChainsTiles", tiling.chains_tiles)
      .flag("kConstantSpans", work.spans && region.operands[work.spans->operand].constant)
      .flag("kEarlyBias", is_bias_of_keys(work) && (!work.spans || tile.is_dense) && !tiling.chains_tiles)
      .function(wgmma_function("score", tile.keys, region.types.a))
      .function(wgmma_function("mix", tile.value_size, region.types.a,
                               {.a_in_registers = true, .b_is_n_major = !tiling.transposes()}));
  const std::string bias = print_bias(source, work, tile.keys);
  const std::string problem = print_problem(source, work);
  std::string arguments;
  for (const View* view : {&work.q, &work.k, &work.v})
    arguments += print_mapped_matrices(source, *view, view == &work.q ? tile.queries : tile.keys,
                                       tiling.slab_columns()) +
                 ", ";
  arguments += "Bias{PARAMETERS}, " + print_heads(source, work.result);
  return source.finish(
      {.entry = "attention",
       .headers = {"scalar.cuh", "attention_wgmma.cuh"},
       .definitions = config.text() + bias,
       .body = fmt::format("WgmmaAttention<Config>({}).run({});\n", problem, arguments),
       .blocks = min(count_items(work, tiling), target.device.sm_count * tiling.blocks_per_sm),
       .threads = 2 * tile.queries + (tiling.warpgroups() > 1 || tiling.transposes() ? 128 : 32),
       .shared_bytes = shared_bytes(work, tiling),
       .blocks_per_sm = tiling.blocks_per_sm});
}

}  // namespace

Tactics wgmma_attention_tactics(const Region& region, const TargetOptions& target) {
  const auto& work = std::get<AttentionRegion>(region.work);
  if (!target.generation().has_wgmma || !has_tma_operands(region, target)) return {};
  Tactics tactics;
  for (const Tiling& tiling : list_tilings(work, region.types.a, target))
    tactics.push_back({tiling.name(), [&region, &target, tiling] { return build(region, target, tiling); }});
  return tactics;
}

}  // namespace castiron::cuda
