#pragma once

#include <string>
#include <vector>

#include "targets/cuda/gemm/staging.h"
#include "targets/cuda/gemm/tma_loaders.h"

namespace castiron::cuda {

/// One configuration of kernels/gemm_wgmma.cuh, which explains the fields.
struct WgmmaConfig {
  int warpgroups = 1;
  int blocks_m = 1;
  int tile_n = 64;
  int stages = 4;
  int split_k = 1;
  bool persistent = false;
  bool ping_pong = false;
  bool multicast = false;
  bool keeps_b = false;
  /// Gemm::splits_operands()
  bool split = false;
  /// Region::has_exact_sums
  bool promotes = false;
  /// Set if the epilogue is staged.
  std::optional<Staging> staging;

  int tile_m() const { return 64 * blocks_m * (ping_pong ? 1 : warpgroups); }
  int cluster_size() const { return multicast ? 2 : split_k; }
  /// Of one thread.
  int accumulators() const { return blocks_m * tile_n / 2; }
  /// Those, and with split operands the partial sums and A's fragments.
  int main_loop_registers() const {
    return split ? 2 * accumulators() + 48 : accumulators() * (promotes ? 2 : 1);
  }
  bool moves_registers() const {
    return warpgroups == 2 && (persistent || split || promotes) && main_loop_registers() > 64;
  }
  /// The consumers, and a warp or a warpgroup for the producer.
  int threads() const { return 128 * warpgroups + (moves_registers() || split ? 128 : 32); }
  TmaTile tma_tile(const Gemm& gemm) const;
  int staging_bytes() const {
    return staging ? staging->shared_bytes(64 * blocks_m * warpgroups, tile_n) : 0;
  }
  int shared_bytes(const Gemm& gemm) const;
  std::string name() const;
};

/// How many tiles the clusters share out.
Dim count_tiles(const Gemm& gemm, const WgmmaConfig& config);

/// How many clusters of a persistent kernel run.
int64_t resident_clusters(const Gemm& gemm, const WgmmaConfig& config);

/// The configurations that are worth ranking. Some may be equal.
std::vector<WgmmaConfig> list_wgmma_configs(const Gemm& gemm);

double estimate_cycles(const Gemm& gemm, const WgmmaConfig& config);
/// For persistent blocks that take `tiles`, each with so many cycles of arithmetic and bytes of loads.
double estimate_persistent_cycles(const Gemm& gemm, const WgmmaConfig& config, int64_t tiles,
                                  double arithmetic, double bytes);

/// Sets the fields that describe the consumer warpgroups, and gives their epilogue.
std::string print_consumers(KernelSource& source, const Gemm& gemm, const WgmmaConfig& config, int run,
                            KernelConfig& fields);

}  // namespace castiron::cuda
