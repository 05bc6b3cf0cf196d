#include "runtime/cuda/bound_launch.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/libraries.h"

namespace castiron::cuda {
namespace {

// On Blackwell, drivers of CUDA 12 and 13 can set a bit with which TMA reads beyond a small tensor. NVIDIA's
// notes on release 595.71.05 say to clear it.
void mend_small_map(CUtensorMap& map, std::span<const cuuint64_t> extents,
                    std::span<const cuuint64_t> strides) {
  constexpr cuuint64_t kSmallBytes = 128 << 10;
  constexpr int kFirstUnaffected = 14000;
  for (size_t axis = 1; axis < extents.size(); ++axis) {
    if (extents[axis] > 0 && (extents[axis] - 1) * strides[axis - 1] >= kSmallBytes) return;
  }
  if (driver().version < kFirstUnaffected) map.opaque[1] &= ~(cuuint64_t{1} << 21U);
}

CUtensorMap encode(const fb::TensorMapT& map, const Frame& frame) {
  std::array<cuuint64_t, 5> extents{};
  std::array<cuuint64_t, 5> strides{};
  std::array<cuuint32_t, 5> box{};
  std::array<cuuint32_t, 5> steps{};
  std::ranges::transform(map.extents, extents.begin(), [&](int index) { return frame.registers[index]; });
  std::ranges::transform(map.strides, strides.begin(), [&](int index) { return frame.registers[index]; });
  std::ranges::copy(map.box, box.begin());
  std::ranges::copy(map.element_strides, steps.begin());
  const auto type = static_cast<CUtensorMapDataType>(map.element_type);
  const auto swizzle = static_cast<CUtensorMapSwizzle>(map.swizzle);
  const auto rank = static_cast<cuuint32_t>(map.extents.size());
  std::byte* start = frame.buffers[map.buffer] + frame.registers[map.offset];
  CUtensorMap result;
  check(map.lower_corner.empty()
            ? driver().cuTensorMapEncodeTiled(&result, type, rank, start, extents.data(), strides.data(),
                                              box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                              swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
            : driver().cuTensorMapEncodeIm2col(
                  &result, type, rank, start, extents.data(), strides.data(), map.lower_corner.data(),
                  map.upper_corner.data(), box[0], box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                  swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describing a tensor for TMA");
  mend_small_map(result, extents, strides);
  return result;
}

int64_t narrow(int64_t value) {
  if (value > std::numeric_limits<int32_t>::max() || value < std::numeric_limits<int32_t>::min()) {
    fail_invalid(
        "these shapes are too large for the plan's 32-bit indices; build it with --shape to cover them");
  }
  return value;
}

// A little-endian word serves for 32-bit arguments too.
int64_t word_of(const fb::Argument& argument, const fb::StepT& step, const Frame& frame, Overlap overlap) {
  switch (argument.kind()) {
    case fb::ArgumentKind::Pointer: return reinterpret_cast<int64_t>(frame.buffers[argument.value()]);
    case fb::ArgumentKind::Int32: return narrow(frame.registers[argument.value()]);
    case fb::ArgumentKind::Int64: return frame.registers[argument.value()];
    case fb::ArgumentKind::ErrorSlot: return reinterpret_cast<int64_t>(frame.error_slot);
    case fb::ArgumentKind::Overlap: return static_cast<int64_t>(overlap);
    default: return step.first_message + 1;
  }
}

}  // namespace

void BoundLaunch::bind(const fb::StepT& step, void* function, const Frame& frame, Overlap overlap,
                       bool starts_early) {
  step_ = &step;
  spec_ = step.action.AsLaunch();
  function_ = function;
  overlap_ = overlap;
  starts_early_ = starts_early;
  rebind(frame);
}

void BoundLaunch::rebind(const Frame& frame) {
  for (size_t axis = 0; axis < grid_.size(); ++axis)
    grid_.at(axis) = static_cast<unsigned>(narrow(frame.registers[spec_->grid[axis]]));
  maps_.clear();
  for (const auto& map : spec_->tensor_maps) maps_.push_back(std::bit_cast<TensorMap>(encode(*map, frame)));
  words_.clear();
  for (const fb::Argument& argument : spec_->arguments)
    words_.push_back(word_of(argument, *step_, frame, overlap_));
}

void** BoundLaunch::arguments() const {
  arguments_.clear();
  for (size_t i = 0; i < words_.size(); ++i) {
    const fb::Argument& argument = spec_->arguments[i];
    const void* value = argument.kind() == fb::ArgumentKind::TensorMap
                            ? static_cast<const void*>(&maps_[argument.value()])
                            : &words_[i];
    arguments_.push_back(const_cast<void*>(value));
  }
  return arguments_.data();
}

void BoundLaunch::launch(void* stream) const {
  if (!spec_->library.empty()) {
    LibraryCall call{};
    std::memcpy(&call, words_.data(), sizeof(call));
    reinterpret_cast<LibraryFunction>(function_)(call, stream);
    return;
  }
  CUlaunchAttribute early_start{};
  early_start.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early_start.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{grid_[0],
                              grid_[1],
                              grid_[2],
                              static_cast<unsigned>(spec_->threads),
                              1,
                              1,
                              static_cast<unsigned>(spec_->shared_bytes),
                              static_cast<CUstream>(stream),
                              &early_start,
                              starts_early_ ? 1U : 0U};
  check(driver().cuLaunchKernelEx(&config, static_cast<CUfunction>(function_), arguments(), nullptr),
        "launching a kernel");
}

void BoundLaunch::patch(void* graph, void* node) const {
  const CUDA_KERNEL_NODE_PARAMS parameters{static_cast<CUfunction>(function_),
                                           grid_[0],
                                           grid_[1],
                                           grid_[2],
                                           static_cast<unsigned>(spec_->threads),
                                           1,
                                           1,
                                           static_cast<unsigned>(spec_->shared_bytes),
                                           arguments()};
  check(driver().cuGraphExecKernelNodeSetParams(static_cast<CUgraphExec>(graph),
                                                static_cast<CUgraphNode>(node), &parameters),
        "updating a graph");
}

}  // namespace castiron::cuda
