#pragma once

#include <set>
#include <vector>

#include "runtime/cuda/bound_launch.h"

namespace castiron::cuda {

/// What a Launch or a Copy refers to.
struct Uses {
  std::set<int> registers, buffers;
};

/// The kernels of an executable graph, whose grids and arguments follow the runs that replay it.
class PatchedGraph {
 public:
  /// Notes the node that a captured launch has made, and what of the frame it is to follow.
  void add(void* node, const BoundLaunch& launch, const Uses& followed);
  /// Ends the capture, which was of `frame`.
  void finish(void* graph, const Frame& frame);

  /// Comes before a replay.
  void follow(const Frame& frame);
  /// Comes after it. Patching takes longer than launching, so the next run's is done while the GPU is busy.
  void anticipate(const Frame& frame);

 private:
  using Values = std::vector<int64_t>;

  struct Node {
    void* handle = nullptr;
    BoundLaunch launch;
    Uses followed;
    /// The places of those among the values.
    std::vector<size_t> places;
  };

  void read(const Frame& frame, Values& values) const;
  void patch(const Frame& frame, const Values& values);

  void* graph_ = nullptr;
  std::vector<Node> nodes_;
  std::vector<int> registers_, buffers_;
  /// The values of those: as the graph has them, in this run and the two before, and as expected of the next.
  Values patched_, now_, last_, before_last_, expected_;
  // Reused from run to run.
  BoundLaunch rebound_;
  Values before_, next_registers_;
  std::vector<std::byte*> next_buffers_;
};

}  // namespace castiron::cuda
