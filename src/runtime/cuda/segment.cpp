#include "runtime/cuda/segment.h"

#include <algorithm>

#include "runtime/cuda/driver.h"

namespace castiron::cuda {
namespace {

constexpr size_t kMostBindings = 32;
// The first driver whose graphs can hold a programmatic dependent launch.
constexpr int kDependentLaunchInGraphs = 12030;

bool is_skipped(const fb::LaunchT& spec, const Frame& frame) {
  return std::ranges::any_of(spec.grid, [&](int extent) { return frame.registers[extent] <= 0; });
}

// Copies and the calls of libraries are not.
bool can_be_patched(const Segment::Item& item) {
  const fb::LaunchT* spec = item.step->action.AsLaunch();
  return spec != nullptr && spec->library.empty();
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

// The node that the last launch on a capturing stream has made.
void* last_node(void* stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* nodes = nullptr;
  size_t count = 0;
  driver().cuStreamGetCaptureInfo(static_cast<CUstream>(stream), &status, nullptr, nullptr, &nodes, &count);
  return count == 1 ? nodes[0] : nullptr;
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

Segment::Segment(const fb::VariantT& variant, std::vector<Item> items, Replay replay)
    : items_(std::move(items)), replay_(replay), launches_(items_.size()) {
  const auto storage_of = [&](int buffer) {
    return variant.allocations[variant.buffers[buffer].allocation()].storage();
  };
  std::set<int> registers;
  std::set<int> buffers;
  std::set<int> grids;
  for (const Item& item : items_) {
    Uses uses = uses_of(item.step->action);
    Uses& patched = patched_uses_.emplace_back();
    if (replay == Replay::kEqualKernels && can_be_patched(item)) {
      const fb::LaunchT& spec = *item.step->action.AsLaunch();
      grids.insert(spec.grid.begin(), spec.grid.end());
      patched = std::move(uses);
      continue;
    }
    registers.merge(uses.registers);
    for (const int buffer : uses.buffers) {
      const bool is_callers =
          storage_of(buffer) == fb::Storage::Input || storage_of(buffer) == fb::Storage::Output;
      (is_callers && can_be_patched(item) ? patched.buffers : buffers).insert(buffer);
    }
  }
  const auto varies = [&](int index) { return variant.program[index].op() != fb::IntOp::Constant; };
  std::ranges::copy_if(registers, std::back_inserter(registers_), varies);
  std::ranges::copy_if(grids, std::back_inserter(grids_), varies);
  std::ranges::copy_if(buffers, std::back_inserter(buffers_),
                       [&](int index) { return storage_of(index) != fb::Storage::Weight; });
}

void Segment::find_key(const Frame& frame) {
  key_.clear();
  for (const int index : registers_) key_.push_back(frame.registers[index]);
  for (const int index : buffers_) key_.push_back(reinterpret_cast<int64_t>(frame.buffers[index]));
  for (const int index : grids_) key_.push_back(frame.registers[index] > 0);
}

void Segment::run(const Frame& frame, const Queue& queue) {
  void* const stream = queue.stream();
  // A graph cannot be launched into another.
  if (queue.is_captured() || replay_ == Replay::kNone) {
    bind(frame, queue.is_captured());
    return enqueue(frame, stream, queue.is_captured());
  }
  find_key(frame);
  const auto found = std::ranges::find(recent_, key_, &Binding::key);
  if (found == recent_.end()) {
    bind(frame, false);
    enqueue(frame, stream, false);
    recent_.push_front({key_});
    if (recent_.size() > kMostBindings) recent_.pop_back();
    return;
  }
  recent_.splice(recent_.begin(), recent_, found);
  if (!found->graph) capture(frame, queue.capture_stream(), *found);
  found->kernels.follow(frame);
  check(driver().cuGraphLaunch(static_cast<CUgraphExec>(found->graph.get()), static_cast<CUstream>(stream)),
        "launching a graph");
  if (replay_ == Replay::kEqualKernels) found->kernels.anticipate(frame);
}

void Segment::start_timing() {
  recent_.clear();
  events_.resize(items_.size() + 1);
}

void Segment::bind(const Frame& frame, bool capturing) {
  const bool may_overlap = events_.empty() && (!capturing || driver().version >= kDependentLaunchInGraphs);
  bool follows_kernel = false;
  int last_group = 0;
  for (size_t i = 0; i < items_.size(); ++i) {
    const fb::LaunchT* spec = items_[i].step->action.AsLaunch();
    if (spec == nullptr) follows_kernel = false;
    if (spec == nullptr || is_skipped(*spec, frame)) continue;
    const int group = spec->dependent ? spec->group : 0;
    const Overlap overlap = group == 0                              ? Overlap::kNone
                            : follows_kernel && group == last_group ? Overlap::kFollows
                            : group == first_group(std::span(items_).subspan(i + 1), frame) ? Overlap::kLeads
                                                                                            : Overlap::kNone;
    launches_[i].bind(*items_[i].step, items_[i].function, frame, overlap, spec->dependent && follows_kernel);
    follows_kernel = may_overlap && spec->library.empty();
    last_group = group;
  }
}

void Segment::enqueue(const Frame& frame, void* stream, bool capturing, PatchedGraph* kernels) {
  const auto mark = [&](size_t event) {
    if (!events_.empty()) capturing ? events_[event].record_in_graph(stream) : events_[event].record(stream);
  };
  mark(0);
  for (size_t i = 0; i < items_.size(); ++i) {
    const fb::ActionUnion& action = items_[i].step->action;
    if (const auto* copy = action.AsCopy()) {
      copy_async(frame.buffers[copy->target], frame.buffers[copy->source], frame.registers[copy->bytes],
                 stream);
    } else if (!is_skipped(*action.AsLaunch(), frame)) {
      launches_[i].launch(stream);
      if (kernels != nullptr && !patched_uses_[i].buffers.empty())
        kernels->add(last_node(stream), launches_[i], patched_uses_[i]);
    }
    mark(i + 1);
  }
}

// The same kernels have been launched before, so nothing throws between the two ends of the capture.
void Segment::capture(const Frame& frame, void* capture_stream, Binding& binding) {
  auto* const stream = static_cast<CUstream>(capture_stream);
  bind(frame, true);
  binding.kernels = {};
  check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "recording a graph");
  enqueue(frame, stream, true, &binding.kernels);
  CUgraph graph = nullptr;
  check(driver().cuStreamEndCapture(stream, &graph), "recording a graph");
  Handle captured(graph, [](void* each) { driver().cuGraphDestroy(static_cast<CUgraph>(each)); });
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&executable, graph, 0), "preparing a graph");
  binding.graph = {executable,
                   [](void* each) { driver().cuGraphExecDestroy(static_cast<CUgraphExec>(each)); }};
  binding.kernels.finish(executable, frame);
  binding.captured = std::move(captured);
}

}  // namespace castiron::cuda
