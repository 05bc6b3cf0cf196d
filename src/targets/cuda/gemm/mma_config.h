// What the families on kernels/mma_pipeline.cuh share.
#pragma once

#include <string>
#include <vector>

#include "targets/cuda/gemm/weights.h"

namespace castiron::cuda {

/// One configuration of kernels/mma_pipeline.cuh and kernels/gemm_mma.cuh, which explain the fields.
struct MmaConfig {
  int tile_m = 64;
  int tile_n = 64;
  int warps_m = 2;
  int warps_n = 2;
  int teams = 1;
  int split_k = 1;
  bool persistent = false;
  bool uses_tma = false;
  /// Set for kernels/conv_halo_mma.cuh: what its loader needs.
  std::optional<int> halo_registers;
  int row_bytes = 128;
  int stages = 2;

  int warp_m() const { return tile_m / warps_m; }
  int warp_n() const { return tile_n / warps_n; }
  int team_threads() const { return 32 * warps_m * warps_n; }
  int threads() const { return teams * team_threads(); }
  /// Of one thread.
  int accumulators() const { return warp_m() * warp_n() / 32; }
  /// See WeightLayout::run.
  int run(const Gemm& gemm) const { return run_for(gemm, warp_n()); }
  /// The chunks that each thread copies of so many lines of a stage.
  int copies(int lines) const;
};

/// The pipeline steps of a GEMM's K.
Dim mma_k_steps(const Gemm& gemm, const MmaConfig& config);
/// For one team.
int stage_bytes(const Gemm& gemm, const MmaConfig& config);
int shared_bytes(const Gemm& gemm, const MmaConfig& config);

/// About what a thread needs in the main loop.
int main_loop_registers(const Gemm& gemm, const MmaConfig& config);
/// How many blocks share an SM, if each has so much shared memory.
int resident_blocks(const Gemm& gemm, const MmaConfig& config, int shared_bytes);

/// The configurations of kernels/gemm_mma.cuh that fit the GEMM and the card.
std::vector<MmaConfig> list_mma_configs(const Gemm& gemm, bool uses_tma);

/// What a block does, for the cost model.
struct MmaWork {
  int64_t tiles = 0;
  /// Of one tile, and the k-blocks and loaded bytes of each.
  int64_t steps = 0;
  int k_blocks = 0;
  int loaded_bytes = 0;
  int shared_bytes = 0;
};

double estimate_cycles(const Gemm& gemm, const MmaConfig& config, const MmaWork& work);

}  // namespace castiron::cuda
