#include "targets/cuda/gemm/mma_config.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/numeric.h"
#include "targets/cuda/gemm/operands.h"
#include "targets/cuda/gemm/tma_loaders.h"

namespace castiron::cuda {
namespace {

constexpr int kSmRegisters = 64 * 1024;
constexpr int kMostRegisters = 255;

// What is tried with a tile, besides one block for each. A warp that is as wide as its tile reads more from
// shared memory, so that is only for an epilogue that sums so many columns.
enum Variants : uint8_t { kPersistent = 1, kSplitK = 2, kOnlyForSums = 4 };

struct Tiling {
  int m, n, warps_m, warps_n;
  int variants = 0;
  /// For sliced K.
  int most_teams = 1;
};

constexpr std::array<Tiling, 19> kTilings = {{
    {128, 256, 2, 4, kPersistent},
    {256, 128, 4, 2, kPersistent},
    {128, 192, 4, 2},
    {128, 128, 2, 2, kPersistent | kSplitK},
    {128, 128, 2, 4},
    {128, 128, 4, 1, kOnlyForSums | kSplitK},
    {128, 128, 8, 1, kOnlyForSums},
    {64, 128, 4, 1, kOnlyForSums | kSplitK},
    {256, 64, 4, 1, kPersistent},
    {128, 96, 4, 1},
    {128, 64, 4, 1, kPersistent | kSplitK},
    {64, 128, 2, 2, kPersistent | kSplitK},
    {128, 32, 4, 1, kPersistent},
    {64, 64, 2, 2, kSplitK, 2},
    {64, 32, 4, 1, kSplitK, 2},
    {32, 64, 2, 2, kSplitK, 2},
    {32, 32, 2, 1, 0, 4},
    {32, 16, 2, 1, 0, 4},
    {16, 32, 1, 1, kSplitK, 8},
}};

// The cost model's constants, in cycles unless they say otherwise. They are fitted to the times of the GEMMs
// of ResNet-50 and BERT on an H200. The rates that a data sheet gives are in generations.cpp.
constexpr double kSharedBytesPerCycle = 128;
// What an SM gets from L2: alone, and while all SMs load.
constexpr double kBytesAlone = 165;
constexpr double kBytesShared = 41;
// Of the time of a step's other limits, the part that the longest does not hide.
constexpr double kUnhidden = 0.32;
constexpr double kLoadLatency = 700;
constexpr double kBarrier = 125;
// For a thread to address and issue one copy.
constexpr double kCopy = 8;
constexpr double kBlockStart = 475;
constexpr double kEpilogueStart = 385;
// For each accumulator of a thread: always, for each instruction of the epilogue, and if there are too many
// accumulators to load a residual early.
constexpr double kEpiloguePerAccumulator = 6.25;
constexpr double kEpiloguePerInstruction = 0.37;
constexpr double kLateLoads = 35;
constexpr int kMostForEarlyLoads = 64;
constexpr double kSumOfTeams = 450;
constexpr double kSecondLaunch = 2000;
constexpr double kPartialSumBytesPerCycle = 11;

// Small tiles leave room for a second block on the SM, which may be the next kernel's. Long rows come first,
// as they halve the barriers, if they leave three stages and are not mostly padding. None if nothing fits.
std::optional<MmaConfig> with_stages(const Gemm& gemm, MmaConfig config) {
  constexpr int kShortK = 512;
  constexpr int kEnoughBytes = 48 << 10;
  const int whole = gemm.target.device.shared_bytes;
  const bool has_cp_async = gemm.target.generation().has_cp_async;
  const int64_t k_bytes = gemm.k.opt() * gemm.element_bytes();
  const bool pads = k_bytes < kShortK && round_up(k_bytes, 128) - k_bytes >= 64;
  const bool is_alone = 2 * config.threads() * main_loop_registers(gemm, config) > kSmRegisters;
  for (const int limit : {is_alone ? whole : (whole - kReservedSharedBytes) / 2, whole}) {
    for (const int row_bytes : {128, 64}) {
      if (config.uses_tma ? row_bytes != tma_row_bytes(gemm) : row_bytes == 128 && pads) continue;
      config.row_bytes = row_bytes;
      const int64_t steps = ceil_div(mma_k_steps(gemm, config).opt(), config.teams * config.split_k);
      // As many as hide the latency of a load, and as there are steps.
      const int for_latency = std::clamp(kEnoughBytes / (config.teams * stage_bytes(gemm, config)) + 2, 4, 6);
      const auto most =
          static_cast<int>(!has_cp_async       ? 2
                           : config.persistent ? for_latency
                                               : std::clamp<int64_t>(steps + 1, 2, for_latency));
      for (config.stages = most; config.stages >= std::min(most, limit == whole && row_bytes == 64 ? 2 : 3);
           --config.stages) {
        // Teams add up through their stages.
        const bool holds_sums = config.teams == 1 || 4 * config.tile_m * config.tile_n <=
                                                         config.stages * stage_bytes(gemm, config);
        if (shared_bytes(gemm, config) <= limit && holds_sums &&
            main_loop_registers(gemm, config) <= kMostRegisters)
          return config;
      }
    }
  }
  return std::nullopt;
}

double epilogue_cycles(const Gemm& gemm, const MmaConfig& config) {
  const auto loads_activation = [&](const loop::Instruction& instruction) {
    const auto* load = instruction.as<loop::Load>();
    return load != nullptr && !gemm.region.operands[load->operand].constant;
  };
  const bool loads_late =
      config.accumulators() > kMostForEarlyLoads && std::ranges::any_of(gemm.epilogue.code, loads_activation);
  return kEpilogueStart + (config.teams > 1 ? kSumOfTeams : 0) +
         config.accumulators() *
             (kEpiloguePerAccumulator + kEpiloguePerInstruction * count_of(gemm.epilogue.code) +
              (loads_late ? kLateLoads : 0));
}

bool suits(const Gemm& gemm, const Tiling& tiling) {
  const int threads = 32 * tiling.warps_m * tiling.warps_n;
  const int chunks = tiling.n * gemm.element_bytes() / kChunkBytes;
  if ((tiling.variants & kOnlyForSums) != 0 && gemm.fits_sums(tiling.n / 2)) return false;
  return gemm.fits_block(tiling.n) && gemm.fits_sums(tiling.n / tiling.warps_n) &&
         (tiling.n <= 32 || tiling.n < 2 * gemm.n.range().max) &&
         (gemm.b_is_k_major() || threads % chunks == 0);
}

}  // namespace

int MmaConfig::copies(int lines) const {
  return static_cast<int>(ceil_div(lines * row_bytes, kChunkBytes * team_threads()));
}

Dim mma_k_steps(const Gemm& gemm, const MmaConfig& config) {
  if (config.uses_tma) return tma_k_steps(gemm);
  return ceil_div(gemm.k, config.row_bytes / gemm.element_bytes()) +
         (gemm.addend() ? mma_k_steps(*gemm.addend(), config) : 0);
}

// An N-major B is padded by eight columns.
int stage_bytes(const Gemm& gemm, const MmaConfig& config) {
  return (config.tile_m + config.tile_n + (gemm.b_is_k_major() ? 0 : 8)) * config.row_bytes;
}

int shared_bytes(const Gemm& gemm, const MmaConfig& config) {
  constexpr int kBarrierBytes = 8;
  return config.teams * config.stages * (stage_bytes(gemm, config) + (config.uses_tma ? kBarrierBytes : 0));
}

int main_loop_registers(const Gemm& gemm, const MmaConfig& config) {
  constexpr int kForAddresses = 36;
  const int fragments = (config.warp_m() + config.warp_n()) / 4;
  int registers = kForAddresses + config.accumulators() + 2 * fragments;
  // Split operands have three parts, and partial sums.
  if (gemm.splits_operands()) registers += 2 * fragments + config.accumulators() / 2;
  if (config.uses_tma || config.halo_registers) return registers + config.halo_registers.value_or(0);
  // The next tile's lines are found while the accumulators are live.
  if (config.persistent) registers += needs_im2col(gemm) ? 28 : 8;
  if (needs_im2col(gemm) || gemm.region.summed)
    registers += config.copies(config.tile_m) * (gemm.region.summed || !has_few_taps(gemm) ? 4 : 2);
  if (!gemm.target.generation().has_cp_async)
    registers += 4 * (config.copies(config.tile_m) + config.copies(config.tile_n));
  // Elements that load one by one.
  if (!gemm.a_is_aligned() || !gemm.b_is_aligned()) registers += 48;
  return registers;
}

int resident_blocks(const Gemm& gemm, const MmaConfig& config, int shared_bytes) {
  // A persistent kernel's grid counts on this, so there any number of registers must do.
  constexpr int kForEpilogue = 24;
  const int registers = config.persistent
                            ? kMostRegisters
                            : std::min(main_loop_registers(gemm, config) + kForEpilogue, kMostRegisters);
  return std::max(std::min(kSmRegisters / (config.threads() * registers),
                           (gemm.target.device.shared_bytes + kReservedSharedBytes) /
                               (shared_bytes + kReservedSharedBytes)),
                  1);
}

std::vector<MmaConfig> list_mma_configs(const Gemm& gemm, bool uses_tma) {
  constexpr int64_t kMostSplits = 32;
  std::vector<MmaConfig> configs;
  const auto add = [&](const MmaConfig& config) {
    if (const std::optional<MmaConfig> staged = with_stages(gemm, config)) configs.push_back(*staged);
  };
  for (const Tiling& tiling : kTilings) {
    if (!suits(gemm, tiling)) continue;
    MmaConfig config{tiling.m, tiling.n, tiling.warps_m, tiling.warps_n, 1, 1, false, uses_tma};
    // Each part of K should have a few steps.
    const int64_t most_parts = mma_k_steps(gemm, config).opt() / 2;
    const int64_t tiles = std::max<int64_t>(gemm.count_tiles(config.tile_m, config.tile_n).opt(), 1);
    add(config);
    if ((tiling.variants & kPersistent) != 0) {
      MmaConfig persistent = config;
      persistent.persistent = true;
      add(persistent);
    }
    for (MmaConfig sliced = config;
         (sliced.teams *= 2) <= std::min<int64_t>(tiling.most_teams, most_parts);) {
      if (4 * sliced.teams > tiling.most_teams) add(sliced);
    }
    // Enough blocks for each SM to have one.
    config.teams = tiling.most_teams > 4 ? 4 : 1;
    config.split_k = static_cast<int>(
        std::min({gemm.target.device.sm_count / tiles, most_parts / config.teams, kMostSplits}));
    if ((tiling.variants & kSplitK) != 0 && config.split_k > 1) add(config);
  }
  return configs;
}

// An SM's blocks share its tensor cores, its shared memory and its path to L2, which bounds their rate. Where
// few warps run, one warp's own chain of steps bounds it instead.
double estimate_cycles(const Gemm& gemm, const MmaConfig& config, const MmaWork& work) {
  const int sm_count = gemm.target.device.sm_count;
  const auto blocks = static_cast<double>(std::max<int64_t>(work.tiles, 1) * config.split_k);
  const double on_sm = std::ceil(blocks / sm_count);
  const double resident = std::min<double>(on_sm, resident_blocks(gemm, config, work.shared_bytes));
  const double steps = std::ceil(static_cast<double>(work.steps) / (config.teams * config.split_k));
  const int warps = config.warps_m * config.warps_n;

  // Every type takes as long for the same bytes of K.
  const double tensor = 16.0 * config.tile_m * config.tile_n * work.k_blocks *
                        (gemm.splits_operands() ? 3 : 1) / gemm.target.generation().mma_sync_macs;
  const double shared =
      (32.0 * warps * (config.warp_m() + config.warp_n()) * work.k_blocks + work.loaded_bytes) /
      kSharedBytesPerCycle;
  const double loads =
      work.loaded_bytes / std::lerp(kBytesAlone, kBytesShared, std::min(blocks / sm_count, 1.0));
  const double longest = std::max({tensor, shared, loads});
  const double copies =
      config.uses_tma ? 0 : kCopy * work.loaded_bytes / (kChunkBytes * config.team_threads());
  const double step = config.teams * (longest + kUnhidden * (tensor + shared + loads - longest));
  // A warp has one of the SM's four tensor cores.
  const double own_step = std::max(4 * tensor / warps + kBarrier + copies,
                                   steps >= config.stages ? kLoadLatency / (config.stages - 1) : 0);

  const double around = epilogue_cycles(gemm, config) + (config.persistent ? 0 : kBlockStart);
  const double rounds = std::ceil(on_sm / resident);
  // Persistent blocks share out the tiles beforehand, so an SM may get more than its share.
  const double busy =
      (config.persistent ? rounds * resident : on_sm) * steps * step + rounds * around / resident;
  const double partial_sums =
      on_sm * config.tile_m * config.tile_n * sizeof(float) / kPartialSumBytesPerCycle;
  return std::max(busy, rounds * (steps * own_step + around)) + (config.persistent ? kBlockStart : 0) +
         (config.split_k > 1 ? kSecondLaunch + partial_sums : 0);
}

}  // namespace castiron::cuda
