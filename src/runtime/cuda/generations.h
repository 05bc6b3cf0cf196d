// The one place that knows how NVIDIA's GPUs differ. Other code asks for a feature, never for a number.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "castiron/tensor.h"
#include "runtime/cuda/device.h"

namespace castiron::cuda {

/// The types that a generation's tensor cores multiply through mma.sync.
enum class TensorCores : uint8_t { kNone, kFp16AndInt8, kAllButFp8, kAll };

struct Generation {
  int capability = 0;  ///< 90 for sm_90.

  /// A typical card, to build for when none is at hand.
  std::string_view card;
  int sm_count = 0;
  /// The most that one block may use.
  int shared_kib = 0;

  /// The first version of NVRTC that compiles Castiron's kernels for it, and the first that no longer does.
  int first_nvrtc = kOldestCuda;
  std::optional<int> dropped_by_nvrtc;
  /// Follows the number in NVRTC's name for it. "a" unlocks instructions that no other generation has.
  std::string_view nvrtc_suffix;
  /// A Jetson shares no machine code with other cards.
  bool is_jetson = false;

  TensorCores tensor_cores = TensorCores::kAll;
  /// Copies from global to shared memory that need no registers.
  bool has_cp_async = true;
  /// The Tensor Memory Accelerator, which copies whole tiles.
  bool has_tma = false;
  /// Warpgroup MMA.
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

  /// Whether mma.sync takes operands of this type. float32 stands for TF32.
  bool multiplies(DType dtype) const;
  /// Whether they skip the zeros of 2:4 sparse weights.
  bool has_sparse_mma() const { return tensor_cores >= TensorCores::kAllButFp8; }
};

/// Ascending.
std::span<const Generation> generations();

/// The row for a supported card. One that has no row takes the nearest before it, less what is particular to
/// that.
Generation generation_of(int capability);

/// What kernels are compiled to: machine code, as "sm_86", or PTX that the driver finishes, as "compute_86".
struct Architecture {
  int capability = 0;
  bool is_ptx = false;

  /// None unless the name has one of those forms, and is that of a supported card.
  static std::optional<Architecture> parse(std::string_view name);
  /// For a name that a user gives, which must have a row.
  static Architecture of_target(std::string_view name);

  std::string name() const;
  /// What its kernels may use. PTX has only what later cards have too.
  Generation features() const;
  /// The card to build for when none is at hand.
  DeviceInfo typical_device() const;
  /// Machine code runs on the later cards of its major version, and PTX on all later cards.
  bool runs_on(const DeviceInfo& device) const;
  /// Of two that run on a card, machine code comes before PTX, and then the later before the earlier.
  bool is_closer_than(const Architecture& other) const;
};

}  // namespace castiron::cuda
