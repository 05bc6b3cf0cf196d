// A kernel launch as pure data, with sizes as formulas. plan.fbs has the stored form.
#pragma once

#include <array>
#include <string>
#include <variant>
#include <vector>

#include "base/dim.h"
#include "castiron/tensor.h"
#include "targets/target.h"

namespace castiron::cuda {

/// `buffer` counts among the Kernel's buffers.
struct Pointer {
  int buffer = 0;
};

/// The run is refused if the value does not fit.
struct Int32 {
  Dim value;
};

struct Int64 {
  Dim value;
};

/// Axes are fastest first; `offset` and `strides`, which skip the first axis, are in bytes.
struct TensorMap {
  int buffer = 0;
  Dim offset;
  int element_type = 0;
  Shape extents, strides;
  std::vector<int> box, element_strides;
  int swizzle = 0;
  std::vector<int> lower_corner, upper_corner;  ///< For im2col.
};

struct ErrorSlot {};
struct ErrorCode {};
/// See kernels/common.cuh for these two.
struct Overlap {};
struct Direction {};

using Argument = std::variant<Pointer, Int32, Int64, TensorMap, ErrorSlot, ErrorCode, Overlap, Direction>;

struct Launch {
  std::string source;
  std::string entry;
  Tensor cubin;  ///< Set by Target::compile().
  std::array<Dim, 3> grid{1, 1, 1};
  int threads = 0;
  int shared_bytes = 0;
  bool dependent = false;
  std::vector<Argument> arguments;
  /// If set, there is no source, and the arguments are a LibraryCall.
  std::string library;
};

struct Launches final : KernelCode {
  explicit Launches(std::vector<Launch> launches) : list(std::move(launches)) {}

  std::vector<Launch> list;

  std::vector<fb::ActionUnion> steps(const Dim& condition, StepWriter& writer) const override;
};

/// Of a kernel of this target.
inline std::vector<Launch>& launches_of(const Kernel& kernel) {
  return dynamic_cast<Launches&>(*kernel.code).list;
}

}  // namespace castiron::cuda
