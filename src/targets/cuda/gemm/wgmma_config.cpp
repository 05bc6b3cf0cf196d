#include "targets/cuda/gemm/wgmma_config.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"

namespace castiron::cuda {
namespace {

// The cost model's constants, in cycles unless they say otherwise. They are fitted to the times of the GEMMs
// of ResNet-50, EfficientNet, BERT, ViT and GPT-2 on an H200, and serve only to choose the candidates that
// the tuner times. The rates that a data sheet gives are in generations.h.

// A wgmma narrower than this takes as long, since it is bound by reading A from shared memory.
constexpr int kNarrowestFullRateN = 60;
// A step takes its arithmetic, at least this, and a cycle more for so many loaded bytes: with one SM at work,
// and with all.
constexpr double kShortestStep = 120;
constexpr double kBytesAlone = 156;
constexpr double kBytesShared = 80;
// What weights still cost if they are multicast, and if they load while the previous kernel runs.
constexpr double kMulticastShare = 0.77;
constexpr double kPreloadedShare = 0.7;
// From the issue of a TMA load to its barrier.
constexpr double kLoadLatency = 750;
// From a block's start to its first wgmma.
constexpr double kBlockStart = 750;
constexpr double kEpilogueStart = 350;
constexpr double kEpiloguePerAccumulator = 7;
constexpr double kEpiloguePerInstruction = 1.2;
// An activation such as GELU counts as this many more instructions.
constexpr int kInstructionsPerActivation = 6;
// How much longer an epilogue takes while a second warpgroup runs its own, and if a thread has too many
// accumulators to load a residual early.
constexpr double kSlowerEpilogue = 1.5;
constexpr int kMostForEarlyLoads = 96;
constexpr double kSplitKStart = 320;
constexpr double kSplitKPerColumn = 13;
constexpr double kSplitKPerBlock = 200;
constexpr double kClusterLaunch = 260;
// With split operands, what a warpgroup does in each step while none of its wgmmas runs.
constexpr double kSplitPause = 350;
// Their registers let this many blocks of one warpgroup share an SM.
constexpr double kMostResidentBlocks = 3;

// As many stages as there are steps and as fit, from a short list so that layers share their cubins.
WgmmaConfig with_stages(const Gemm& gemm, WgmmaConfig config, int64_t steps, int shared_limit) {
  config.split = gemm.splits_operands();
  config.promotes = gemm.region.has_exact_sums;
  WgmmaConfig best = config;
  best.stages = 2;
  for (const int stages : {3, 4, 5, 6, 8, 12}) {
    config.stages = stages;
    if (best.stages < steps && config.shared_bytes(gemm) <= shared_limit) best = config;
  }
  return best;
}

double epilogue_cycles(const Gemm& gemm, const WgmmaConfig& config) {
  int instructions = 0;
  bool loads_late = false;
  for (const loop::Instruction& instruction : gemm.epilogue.code) {
    const auto* apply = instruction.as<loop::Apply>();
    const auto* load = instruction.as<loop::Load>();
    const bool is_activation = apply != nullptr && (apply->fn == Fn::kSigmoid || apply->fn == Fn::kGelu ||
                                                    apply->fn == Fn::kGeluTanh);
    instructions += 1 + (is_activation ? kInstructionsPerActivation : 0);
    loads_late = loads_late || (load != nullptr && !gemm.region.operands[load->operand].constant &&
                                config.accumulators() > kMostForEarlyLoads && !config.staging);
  }
  const double per_accumulator =
      (kEpiloguePerAccumulator + kEpiloguePerInstruction * instructions / gemm.pairing()) *
      (config.warpgroups > 1 && !config.ping_pong ? kSlowerEpilogue : 1) * (loads_late ? kSlowerEpilogue : 1);
  return kEpilogueStart + config.accumulators() * per_accumulator / std::min(config.split_k, 2);
}

double bytes_per_cycle(const Gemm& gemm, double blocks) {
  return std::lerp(kBytesAlone, kBytesShared, std::min(blocks / gemm.target.device.sm_count, 1.0));
}

// `config` with its weights kept in the stages, unless that idles too many SMs or stages.
std::optional<WgmmaConfig> as_stationary(const Gemm& gemm, WgmmaConfig config) {
  constexpr double kLeastUse = 0.9;
  constexpr int kFewestStages = 3;
  if (config.multicast || config.split || !gemm.packs_weights()) return std::nullopt;
  const int sm_count = gemm.target.device.sm_count;
  config.keeps_b = true;
  config.stages -= config.stages % static_cast<int>(tma_k_steps(gemm).value());
  const bool pays = config.stages >= kFewestStages && count_tiles(gemm, config).opt() > 2 * sm_count &&
                    static_cast<double>(resident_clusters(gemm, config)) >= kLeastUse * sm_count;
  return pays ? std::optional(config) : std::nullopt;
}

// A cluster lies within one GPC, so large ones leave some SMs idle.
double usable_sms(const DeviceInfo& device, int cluster_size) {
  return device.sm_count * (cluster_size == 8 ? 0.73 : cluster_size == 4 ? 0.85 : 1);
}

}  // namespace

TmaTile WgmmaConfig::tma_tile(const Gemm& gemm) const { return {tile_m(), tile_n, run_for(gemm, tile_n)}; }

int WgmmaConfig::shared_bytes(const Gemm& gemm) const {
  constexpr int kAlignment = 1024;
  const int split_k_inbox = (split_k - 1) * (8 / split_k) * 32 * tile_n;
  const int barriers = 8 * (3 * stages + 3);
  return kAlignment + stages * (tile_m() + tile_n * (split ? 2 : 1)) * tma_row_bytes(gemm) + split_k_inbox +
         staging_bytes() + barriers;
}

std::string WgmmaConfig::name() const {
  return fmt::format("{}x{}_g{}_s{}{}{}{}{}", tile_m(), tile_n, warpgroups, stages,
                     split_k > 1 ? fmt::format("_splitk{}", split_k) : "",
                     ping_pong    ? "_pingpong"
                     : persistent ? "_persistent"
                                  : "",
                     multicast ? "_multicast"
                     : keeps_b ? "_stationary"
                               : "",
                     staging ? "_staged" : "");
}

Dim count_tiles(const Gemm& gemm, const WgmmaConfig& config) {
  return gemm.count_tiles(config.tile_m() * (config.multicast ? 2 : 1), config.tile_n);
}

int64_t resident_clusters(const Gemm& gemm, const WgmmaConfig& config) {
  const int64_t most = gemm.target.device.sm_count / config.cluster_size();
  return config.keeps_b ? most - most % ceil_div(gemm.n.value(), config.tile_n) : most;
}

std::vector<WgmmaConfig> list_wgmma_configs(const Gemm& gemm) {
  constexpr int64_t kMostSplits = 8;
  constexpr int64_t kFewestStepsForMulticast = 4;
  constexpr int64_t kPersistentStages = 8;
  constexpr int kFewestStagedStages = 3;
  const int64_t steps = tma_k_steps(gemm).opt();
  // Each block of a split has a step at any shape.
  const int64_t fewest_steps = tma_k_steps(gemm).range().min;
  const int whole = gemm.target.device.shared_bytes;
  std::vector<WgmmaConfig> configs;
  // For small problems: one tile for each block, with room for two, three or one of them on an SM.
  for (const int limit : {whole / 2 - kReservedSharedBytes, whole / 3 - kReservedSharedBytes, whole}) {
    for (const int n : {16, 32, 48, 64, 96, 128}) {
      for (int split_k = 1; split_k <= std::min(fewest_steps / 2, kMostSplits) || split_k == 1; split_k *= 2)
        configs.push_back(
            with_stages(gemm, {.tile_n = n, .split_k = split_k}, ceil_div(steps, split_k), limit));
    }
    for (const int n : {64, 128})
      configs.push_back(with_stages(gemm, {.warpgroups = 2, .tile_n = n}, steps, limit));
  }
  // For large ones: a persistent block on each SM.
  const auto add_persistent = [&](bool ping_pong, int blocks_m, std::initializer_list<int> widths) {
    for (const int n : widths) {
      for (const bool multicast : {false, true}) {
        if (multicast && (steps < kFewestStepsForMulticast || !gemm.packs_weights())) continue;
        WgmmaConfig config{.warpgroups = 2,
                           .blocks_m = blocks_m,
                           .tile_n = n,
                           .persistent = true,
                           .ping_pong = ping_pong,
                           .multicast = multicast};
        configs.push_back(with_stages(gemm, config, kPersistentStages, whole));
        if (gemm.region.summed) continue;
        config.staging = find_staging(gemm, n);
        config = with_stages(gemm, config, kPersistentStages, whole);
        if (config.staging && config.stages >= kFewestStagedStages) configs.push_back(config);
      }
    }
  };
  if (gemm.splits_operands() || gemm.region.has_exact_sums) {
    // A warpgroup pauses after each step to add up, so two must multiply at once.
    add_persistent(false, 1, {32, 64, 96, 128});
  } else {
    add_persistent(true, 1, {64, 128, 192, 256});
    add_persistent(true, 2, {32, 64, 96, 128});
    add_persistent(true, 4, {64});
    add_persistent(false, 1, {96, 128, 192, 256});
    add_persistent(false, 2, {128});
  }
  for (size_t i = 0, count = configs.size(); i < count; ++i) {
    const std::optional<WgmmaConfig> stationary =
        configs[i].persistent ? as_stationary(gemm, configs[i]) : std::nullopt;
    if (!stationary) continue;
    // Where it gives nothing up, it is always the faster.
    const bool is_free = stationary->stages == configs[i].stages &&
                         resident_clusters(gemm, *stationary) == resident_clusters(gemm, configs[i]);
    (is_free ? configs[i] : configs.emplace_back()) = *stationary;
  }
  // An N-major B comes in slabs of 64 columns.
  if (!gemm.b_is_k_major())
    std::erase_if(configs, [](const WgmmaConfig& config) { return config.tile_n % 64 != 0; });
  return configs;
}

// A step takes its arithmetic and its loads, or else the latency of a load spread over the stages. Blocks
// that share an SM hide each other's start and epilogue, and so do ping-pong warpgroups.
double estimate_cycles(const Gemm& gemm, const WgmmaConfig& config) {
  const DeviceInfo& device = gemm.target.device;

  const auto blocks =
      static_cast<double>(std::max<int64_t>(count_tiles(gemm, config).opt(), 1) * config.cluster_size());
  const double steps = std::ceil(static_cast<double>(tma_k_steps(gemm).opt()) / config.split_k);
  const double waves = std::ceil(blocks / usable_sms(device, config.cluster_size()));
  const int fitting =
      (device.shared_bytes + kReservedSharedBytes) / (config.shared_bytes(gemm) + kReservedSharedBytes);
  const double resident =
      config.persistent || config.warpgroups > 1
          ? std::min(fitting, 1)
          : std::min({waves, static_cast<double>(fitting), config.split ? 1 : kMostResidentBlocks});

  // Every type takes as long for the same bytes of K.
  const double row_bytes = tma_row_bytes(gemm);
  const double product = config.tile_m() * std::max(config.tile_n, kNarrowestFullRateN) * (row_bytes / 2) /
                         gemm.target.generation().tensor_macs;
  const double arithmetic =
      config.split ? std::max(3 * product, 3 * product / config.warpgroups + kSplitPause) : product;
  const double preloaded = std::min(config.stages * resident / (steps * waves), 1.0);
  const double weights = config.tile_n *
                         (config.multicast ? kMulticastShare
                          : config.keeps_b ? 1 / waves
                                           : 1) *
                         std::lerp(1, kPreloadedShare, preloaded);
  const double loads = (config.tile_m() + weights) * row_bytes / bytes_per_cycle(gemm, blocks);
  const double latency = steps > config.stages ? kLoadLatency / ((config.stages - 1) * resident) : 0;
  const double main_loop = steps * std::max(std::max(arithmetic, kShortestStep / resident) + loads, latency);

  const double epilogue = epilogue_cycles(gemm, config);
  const double reduction =
      config.split_k > 1 ? kSplitKStart + kSplitKPerColumn * config.tile_n + kSplitKPerBlock * config.split_k
                         : 0;
  const double exposed =
      (config.ping_pong ? 0 : epilogue) + (config.persistent ? 0 : kBlockStart + reduction);
  const double tile = std::max(main_loop + exposed / (resident * resident),
                               (main_loop + epilogue) / (config.ping_pong ? 2 : resident));
  const double last_tiles = resident * main_loop + std::sqrt(resident) * epilogue + reduction;
  return (waves - resident) * tile + last_tiles + (config.multicast ? kClusterLaunch : 0);
}

double estimate_persistent_cycles(const Gemm& gemm, const WgmmaConfig& config, int64_t tiles,
                                  double arithmetic, double bytes) {
  const int sm_count = gemm.target.device.sm_count;
  const double main_loop = arithmetic + bytes / bytes_per_cycle(gemm, static_cast<double>(tiles));
  const double epilogue = epilogue_cycles(gemm, config);
  const double tile =
      config.ping_pong ? std::max(main_loop, (main_loop + epilogue) / 2) : main_loop + epilogue;
  return static_cast<double>(ceil_div(std::max<int64_t>(tiles, 1), sm_count) - 1) * tile + main_loop +
         epilogue;
}

}  // namespace castiron::cuda
