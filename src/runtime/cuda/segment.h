#pragma once

#include <list>
#include <set>
#include <span>
#include <vector>

#include "plan/plan_data.h"
#include "runtime/cuda/queue.h"

namespace castiron::cuda {

/// What turns a plan's numbers into sizes and addresses for one run.
struct Frame {
  std::span<const int64_t> registers;
  std::span<std::byte* const> buffers;
  int* error_slot = nullptr;
};

/// What a Launch or a Copy refers to.
struct Uses {
  std::set<int> registers, buffers;
};
Uses uses_of(const fb::ActionUnion& action);

/// Consecutive launches and copies within the device. The first run with given sizes and addresses launches
/// them one by one; later ones replay a CUDA graph. A bounded number of graphs is kept.
class Segment {
 public:
  struct Item {
    const fb::StepT* step = nullptr;
    void* function = nullptr;  ///< Null for a copy.
  };

  /// Unless it `is_replayed`, every run launches its items one by one.
  Segment(const fb::VariantT& variant, std::vector<Item> items, bool is_replayed);

  size_t size() const { return items_.size(); }

  void run(const Frame& frame, const Queue& queue);

  /// Makes later runs record an event between their items, which then do not overlap.
  void start_timing();
  /// An item's time in the last run, which must have finished.
  double milliseconds(size_t item) const { return events_[item + 1].milliseconds_since(events_[item]); }

 private:
  struct Binding {
    std::vector<int64_t> key;
    Handle graph{nullptr, nullptr};
  };

  void enqueue(const Frame& frame, void* stream, bool capturing) const;
  Handle capture(const Frame& frame, void* capture_stream) const;

  std::vector<Item> items_;
  bool is_replayed_;
  // The registers and buffers that can differ between runs.
  std::vector<int> registers_, buffers_;
  std::vector<int64_t> key_;
  std::vector<Event> events_;
  std::list<Binding> recent_;
};

}  // namespace castiron::cuda
