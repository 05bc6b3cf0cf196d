// The one place that knows how NVIDIA's GPUs differ. Other code asks for a feature, never for a number.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "runtime/cuda/device.h"

namespace castiron::cuda {

/// The architecture whose kernels are PTX, which the driver compiles for any card that Castiron supports.
constexpr std::string_view kPortableTarget = "compute_80";

struct Generation {
  int capability = 0;  ///< 90 for sm_90.

  /// A typical card, to build for when none is at hand.
  std::string_view card;
  int sm_count = 0;
  /// The most that one block may use.
  int shared_kib = 0;

  /// Follows the number in NVRTC's name for it. "a" unlocks instructions that no other generation has.
  std::string_view nvrtc_suffix;
  /// The capability of an earlier generation whose machine code it takes too, or 0. Other code of its family
  /// would run as well, but may count on more shared memory than it has.
  int also_runs = 0;

  /// Warpgroup MMA, fed by TMA.
  bool has_wgmma = false;
  /// Thread block clusters, whose blocks write to each other's shared memory.
  bool has_clusters = false;
  /// Programmatic dependent launch: a kernel may start while the one before it drains.
  bool has_dependent_launch = false;
  /// Whether stall_counts.h knows its machine code.
  bool has_known_encoding = false;

  /// Peak multiply-adds of one SM in one clock, from NVIDIA's data sheets: of FP32 without tensor cores, and
  /// of dense FP16 on them.
  int fp32_macs = 0;
  int tensor_macs = 0;
  /// What the cost model expects of mma.sync, which cannot reach that peak where there is a later
  /// instruction.
  int mma_sync_macs = 0;

  /// "sm_90"
  std::string name() const { return "sm_" + std::to_string(capability); }
};

/// Ascending.
std::span<const Generation> generations();

/// The row for a supported card. One that has no row takes the nearest before it, less what is particular to
/// that.
Generation generation_of(int capability);

/// The typical card of an architecture such as "sm_86", or of kPortableTarget.
DeviceInfo typical_device(std::string_view architecture);

/// Whether a plan's code for `architecture` runs on the device.
bool runs_on(std::string_view architecture, const DeviceInfo& device);

}  // namespace castiron::cuda
