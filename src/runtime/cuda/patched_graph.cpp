#include "runtime/cuda/patched_graph.h"

#include <algorithm>

#include "castiron/error.h"

namespace castiron::cuda {

void PatchedGraph::add(void* node, const BoundLaunch& launch, const Uses& followed) {
  nodes_.push_back({node, launch, followed});
}

void PatchedGraph::finish(void* graph, const Frame& frame) {
  graph_ = graph;
  Uses all;
  for (const Node& node : nodes_) {
    all.registers.insert(node.followed.registers.begin(), node.followed.registers.end());
    all.buffers.insert(node.followed.buffers.begin(), node.followed.buffers.end());
  }
  registers_.assign(all.registers.begin(), all.registers.end());
  buffers_.assign(all.buffers.begin(), all.buffers.end());
  for (Node& node : nodes_) {
    for (const int index : node.followed.registers)
      node.places.push_back(std::ranges::lower_bound(registers_, index) - registers_.begin());
    for (const int index : node.followed.buffers)
      node.places.push_back(registers_.size() +
                            (std::ranges::lower_bound(buffers_, index) - buffers_.begin()));
  }
  read(frame, now_);
  patched_ = last_ = before_last_ = expected_ = now_;
}

void PatchedGraph::read(const Frame& frame, Values& values) const {
  values.clear();
  for (const int index : registers_) values.push_back(frame.registers[index]);
  for (const int index : buffers_) values.push_back(reinterpret_cast<int64_t>(frame.buffers[index]));
}

void PatchedGraph::patch(const Frame& frame, const Values& values) {
  if (values == patched_) return;
  // An error may leave it half done.
  before_.swap(patched_);
  patched_.clear();
  const auto has_changed = [&](size_t place) { return before_.empty() || before_[place] != values[place]; };
  for (Node& node : nodes_) {
    if (std::ranges::none_of(node.places, has_changed)) continue;
    rebound_ = node.launch;
    rebound_.rebind(frame);
    if (rebound_ == node.launch) continue;
    rebound_.patch(graph_, node.handle);
    node.launch = rebound_;
  }
  patched_ = values;
}

void PatchedGraph::follow(const Frame& frame) {
  read(frame, now_);
  patch(frame, now_);
}

// Each value is expected to change as it did a run earlier, which holds for a length that grows and for
// buffers that take turns. A wrong guess is never launched, since follow() mends it.
void PatchedGraph::anticipate(const Frame& frame) {
  const bool was_expected = expected_ == now_;
  for (size_t i = 0; i < now_.size(); ++i)
    expected_[i] = static_cast<int64_t>(static_cast<uint64_t>(now_[i]) + last_[i] - before_last_[i]);
  before_last_.swap(last_);
  last_ = now_;
  if (!was_expected) return;
  next_registers_.assign(frame.registers.begin(), frame.registers.end());
  next_buffers_.assign(frame.buffers.begin(), frame.buffers.end());
  auto value = expected_.begin();
  for (const int index : registers_) next_registers_[index] = *value++;
  for (const int index : buffers_) next_buffers_[index] = reinterpret_cast<std::byte*>(*value++);
  try {
    patch({next_registers_, next_buffers_, frame.error_slot}, expected_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): no run can have those values.
  }
}

}  // namespace castiron::cuda
