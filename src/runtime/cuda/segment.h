#pragma once

#include <list>
#include <span>
#include <vector>

#include "runtime/cuda/patched_graph.h"
#include "runtime/cuda/queue.h"

namespace castiron::cuda {

Uses uses_of(const fb::ActionUnion& action);

/// Consecutive launches and copies within the device. A first run launches them one by one, and later ones
/// like it replay a CUDA graph. A bounded number of graphs is kept. Sizes that no kernel can take are refused
/// before anything is queued.
class Segment {
 public:
  struct Item {
    const fb::StepT* step = nullptr;
    void* function = nullptr;  ///< Null for a copy.
  };

  /// Which runs share a graph.
  enum class Replay : uint8_t {
    kNone,
    /// Those with the same sizes and working memory. The nodes that use the caller's inputs and outputs are
    /// patched if those have moved.
    kEqualSizes,
    /// Those that launch the same kernels. The nodes whose arguments have changed are patched, so one graph
    /// serves a state at every length.
    kEqualKernels,
  };

  Segment(const fb::VariantT& variant, std::vector<Item> items, Replay replay);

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
    /// The graph as it was captured, which owns the nodes.
    Handle captured{nullptr, nullptr};
    PatchedGraph kernels;
  };

  void find_key(const Frame& frame);
  void bind(const Frame& frame, bool capturing);
  void enqueue(const Frame& frame, void* stream, bool capturing, PatchedGraph* kernels = nullptr);
  void capture(const Frame& frame, void* capture_stream, Binding& binding);

  std::vector<Item> items_;
  Replay replay_;
  // The registers and buffers that can differ between runs.
  std::vector<int> registers_, buffers_;
  // For kEqualKernels: the extents of grids that can differ, which say whether their kernels are launched.
  std::vector<int> grids_;
  std::vector<int64_t> key_;
  // For each item.
  std::vector<BoundLaunch> launches_;
  std::vector<Uses> patched_uses_;
  std::vector<Event> events_;
  std::list<Binding> recent_;
};

}  // namespace castiron::cuda
