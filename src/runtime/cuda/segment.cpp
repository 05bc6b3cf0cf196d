#include "runtime/cuda/segment.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <set>

#include "base/error.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/libraries.h"

namespace castiron::cuda {
namespace {

constexpr size_t kMostBindings = 32;
// The first driver whose graphs can hold a programmatic dependent launch.
constexpr int kDependentLaunchInGraphs = 12030;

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

// The values of an ArgumentKind::Overlap.
enum class Overlap : uint8_t { kNone, kLeads, kFollows };

bool is_skipped(const fb::LaunchT& spec, const Frame& frame) {
  return std::ranges::any_of(spec.grid, [&](int extent) { return frame.registers[extent] <= 0; });
}

// The group of the first of `items` that does anything, if that is a kernel that may start early, and else 0.
int first_group(std::span<const Segment::Item> items, const Frame& frame) {
  for (const Segment::Item& item : items) {
    const fb::LaunchT* spec = item.step->action.AsLaunch();
    if (spec == nullptr || !is_skipped(*spec, frame))
      return spec != nullptr && spec->dependent ? spec->group : 0;
  }
  return 0;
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

void launch(const Segment::Item& item, const Frame& frame, bool follows_kernel, Overlap overlap,
            void* stream) {
  const fb::LaunchT& spec = *item.step->action.AsLaunch();
  std::array<unsigned, 3> grid{};
  for (size_t axis = 0; axis < grid.size(); ++axis)
    grid.at(axis) = static_cast<unsigned>(narrow(frame.registers[spec.grid[axis]]));
  std::vector<CUtensorMap> maps;
  for (const auto& map : spec.tensor_maps) maps.push_back(encode(*map, frame));
  std::vector<int64_t> words(spec.arguments.size());
  std::vector<void*> arguments;
  for (size_t i = 0; i < words.size(); ++i) {
    const fb::Argument& argument = spec.arguments[i];
    words[i] = word_of(argument, *item.step, frame, overlap);
    arguments.push_back(argument.kind() == fb::ArgumentKind::TensorMap
                            ? static_cast<void*>(&maps[argument.value()])
                            : &words[i]);
  }
  if (!spec.library.empty()) {
    LibraryCall call{};
    std::memcpy(&call, words.data(), sizeof(call));
    reinterpret_cast<LibraryFunction>(item.function)(call, stream);
    return;
  }
  CUlaunchAttribute early_start{};
  early_start.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early_start.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{grid[0],
                              grid[1],
                              grid[2],
                              static_cast<unsigned>(spec.threads),
                              1,
                              1,
                              static_cast<unsigned>(spec.shared_bytes),
                              static_cast<CUstream>(stream),
                              &early_start,
                              spec.dependent && follows_kernel ? 1U : 0U};
  check(driver().cuLaunchKernelEx(&config, static_cast<CUfunction>(item.function), arguments.data(), nullptr),
        "launching a kernel");
}

}  // namespace

Uses uses_of(const fb::ActionUnion& action) {
  Uses uses;
  auto& [registers, buffers] = uses;
  if (const auto* copy = action.AsCopy()) {
    registers.insert(copy->bytes);
    buffers.insert({copy->source, copy->target});
    return uses;
  }
  const fb::LaunchT& spec = *action.AsLaunch();
  registers.insert(spec.grid.begin(), spec.grid.end());
  for (const fb::Argument& argument : spec.arguments) {
    if (argument.kind() == fb::ArgumentKind::Pointer) buffers.insert(argument.value());
    if (argument.kind() == fb::ArgumentKind::Int32 || argument.kind() == fb::ArgumentKind::Int64)
      registers.insert(argument.value());
  }
  for (const auto& map : spec.tensor_maps) {
    buffers.insert(map->buffer);
    registers.insert(map->offset);
    registers.insert(map->extents.begin(), map->extents.end());
    registers.insert(map->strides.begin(), map->strides.end());
  }
  return uses;
}

Segment::Segment(const fb::VariantT& variant, std::vector<Item> items, bool is_replayed)
    : items_(std::move(items)), is_replayed_(is_replayed) {
  std::set<int> registers;
  std::set<int> buffers;
  for (const Item& item : items_) {
    Uses uses = uses_of(item.step->action);
    registers.merge(uses.registers);
    buffers.merge(uses.buffers);
  }
  std::ranges::copy_if(registers, std::back_inserter(registers_),
                       [&](int index) { return variant.program[index].op() != fb::IntOp::Constant; });
  std::ranges::copy_if(buffers, std::back_inserter(buffers_), [&](int index) {
    return variant.allocations[variant.buffers[index].allocation()].storage() != fb::Storage::Weight;
  });
}

void Segment::run(const Frame& frame, const Queue& queue) {
  void* const stream = queue.stream();
  // A graph cannot be launched into another.
  if (queue.is_captured()) return enqueue(frame, stream, true);
  if (!is_replayed_) return enqueue(frame, stream, false);
  key_.clear();
  for (const int index : registers_) key_.push_back(frame.registers[index]);
  for (const int index : buffers_) key_.push_back(reinterpret_cast<int64_t>(frame.buffers[index]));
  const auto found = std::ranges::find(recent_, key_, &Binding::key);
  if (found == recent_.end()) {
    enqueue(frame, stream, false);
    recent_.push_front({key_});
    if (recent_.size() > kMostBindings) recent_.pop_back();
    return;
  }
  recent_.splice(recent_.begin(), recent_, found);
  if (!found->graph) found->graph = capture(frame, queue.capture_stream());
  check(driver().cuGraphLaunch(static_cast<CUgraphExec>(found->graph.get()), static_cast<CUstream>(stream)),
        "launching a graph");
}

void Segment::start_timing() {
  recent_.clear();
  events_.resize(items_.size() + 1);
}

void Segment::enqueue(const Frame& frame, void* stream, bool capturing) const {
  const bool may_overlap = !capturing || driver().version >= kDependentLaunchInGraphs;
  bool follows_kernel = false;
  int last_group = 0;
  auto event = events_.begin();
  const auto mark = [&] {
    if (event == events_.end()) return;
    capturing ? event->record_in_graph(stream) : event->record(stream);
    ++event;
    follows_kernel = false;
  };
  mark();
  for (size_t i = 0; i < items_.size(); ++i) {
    const Item& item = items_[i];
    if (const auto* copy = item.step->action.AsCopy()) {
      copy_async(frame.buffers[copy->target], frame.buffers[copy->source], frame.registers[copy->bytes],
                 stream);
      follows_kernel = false;
    } else if (const fb::LaunchT& spec = *item.step->action.AsLaunch(); !is_skipped(spec, frame)) {
      const int group = spec.dependent ? spec.group : 0;
      const Overlap overlap = group == 0                              ? Overlap::kNone
                              : follows_kernel && group == last_group ? Overlap::kFollows
                              : group == first_group(std::span(items_).subspan(i + 1), frame)
                                  ? Overlap::kLeads
                                  : Overlap::kNone;
      launch(item, frame, follows_kernel, overlap, stream);
      follows_kernel = may_overlap && spec.library.empty();
      last_group = group;
    }
    mark();
  }
}

// The same launches have succeeded before, so nothing throws between the two ends of the capture.
Handle Segment::capture(const Frame& frame, void* capture_stream) const {
  auto* const stream = static_cast<CUstream>(capture_stream);
  check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "recording a graph");
  enqueue(frame, stream, true);
  CUgraph graph = nullptr;
  check(driver().cuStreamEndCapture(stream, &graph), "recording a graph");
  CUgraphExec executable = nullptr;
  const CUresult result = driver().cuGraphInstantiateWithFlags(&executable, graph, 0);
  driver().cuGraphDestroy(graph);
  check(result, "preparing a graph");
  return {executable, [](void* each) { driver().cuGraphExecDestroy(static_cast<CUgraphExec>(each)); }};
}

}  // namespace castiron::cuda
