// Tactics for kernels/attention_mma.cuh.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "targets/cuda/attention/attention.h"
#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {
namespace {

struct Tiling {
  int warps, keys;

  int queries() const { return 16 * warps; }
};

constexpr std::array<Tiling, 6> kTilings = {{
    {.warps = 4, .keys = 64},
    {.warps = 8, .keys = 64},
    {.warps = 2, .keys = 64},
    {.warps = 4, .keys = 32},
    {.warps = 4, .keys = 128},
    {.warps = 2, .keys = 128},
}};

// Rows of 16-bit elements, each padded by eight as in the kernel.
int shared_bytes(const AttentionRegion& work, const Tiling& tiling) {
  const int stages = surely_at_most(work.k.shape[2], tiling.keys) ? 1 : 2;
  const int key_pitch = padded_head_size(work.k) + 8;
  const int value_pitch = padded_head_size(work.v) + 8;
  return 2 * (tiling.queries() * key_pitch + stages * tiling.keys * (key_pitch + value_pitch));
}

// Whether a thread can hold its scores and their bias, its output and its queries without spilling.
bool fits_registers(const AttentionRegion& work, const Tiling& tiling) {
  constexpr int kMostRegisters = 176;
  const int scores = tiling.keys / 2 * (work.bias ? 2 : 1);
  return scores + padded_head_size(work.v) / 2 + padded_head_size(work.k) / 4 <= kMostRegisters;
}

// The constants are empirical estimates, and only rank the tilings.
double estimate_cycles(const AttentionRegion& work, const TargetOptions& target, const Tiling& tiling) {
  constexpr double kWarpSchedulers = 4;
  constexpr double kWarpCyclesPerKey = 16;
  constexpr double kLoadCyclesPerKey = 4;
  constexpr double kCyclesPerTile = 400;
  const double waves = std::ceil(static_cast<double>(count_attention_blocks(work, tiling.queries()).opt()) /
                                 target.device.sm_count);
  const double tiles = std::ceil(static_cast<double>(work.k.shape[2].opt()) / tiling.keys);
  const double arithmetic =
      std::ceil(waves * tiling.warps / kWarpSchedulers) * tiling.keys * kWarpCyclesPerKey;
  return tiles * (arithmetic + waves * tiling.keys * kLoadCyclesPerKey + kCyclesPerTile);
}

Kernel build(const Region& region, const TargetOptions& target, const Tiling& tiling) {
  const auto& work = std::get<AttentionRegion>(region.work);
  const std::array inputs{&work.q, &work.k, &work.v};
  KernelSource source(region, target);
  KernelConfig config = softmax_config(region, tiling.keys, padded_head_size(work.v));
  config.number("kWarps", tiling.warps).flag("kAligned", std::ranges::all_of(inputs, [&](const View* view) {
                                               return is_aligned(*view, 3, region.types.a);
                                             }));
  std::string arguments = print_sizes(source, work);
  for (const View* view : inputs) arguments += ", " + print_heads(source, *view);
  arguments += ", " + print_bias(source, work);
  arguments += ", " + print_heads(source, work.result);
  return source.finish({.entry = "attention",
                        .headers = {"attention_mma.cuh"},
                        .definitions = config.text(),
                        .body = "attention_mma<Config>(" + arguments + ");\n",
                        .blocks = count_attention_blocks(work, tiling.queries()),
                        .threads = 32 * tiling.warps,
                        .shared_bytes = shared_bytes(work, tiling)});
}

}  // namespace

Tactics mma_attention_tactics(const Region& region, const TargetOptions& target) {
  const auto& work = std::get<AttentionRegion>(region.work);
  std::vector<Tiling> tilings;
  std::ranges::copy_if(kTilings, std::back_inserter(tilings), [&](const Tiling& tiling) {
    return shared_bytes(work, tiling) <= target.device.shared_bytes && fits_registers(work, tiling);
  });
  std::ranges::stable_sort(tilings, {},
                           [&](const Tiling& tiling) { return estimate_cycles(work, target, tiling); });
  Tactics tactics;
  for (const Tiling& tiling : tilings) {
    tactics.push_back({fmt::format("mma_attention_{}x{}", tiling.queries(), tiling.keys),
                       [&region, &target, tiling] { return build(region, target, tiling); }});
  }
  return tactics;
}

}  // namespace castiron::cuda
