#pragma once

#include <set>
#include <vector>

#include "runtime/cuda/bound_launch.h"

namespace castiron::cuda {

/// The kernels of an executable graph, whose grids and arguments follow the runs that replay it.
class PatchedGraph {
 public:
  /// Notes the node that a captured launch has made.
  void add(void* node, const BoundLaunch& launch) { nodes_.push_back({node, launch}); }
  /// Ends the capture, which was of `frame`. `registers` and `buffers` are those that the launches read.
  void finish(void* graph, const Frame& frame, const std::set<int>& registers, const std::set<int>& buffers);

  /// Comes before a replay.
  void follow(const Frame& frame);
  /// Comes after it. Patching takes longer than launching, so the next run's is done while the GPU is busy.
  void anticipate(const Frame& frame);

 private:
  using Values = std::vector<int64_t>;

  struct Node {
    void* handle = nullptr;
    BoundLaunch launch;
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
  Values next_registers_;
  std::vector<std::byte*> next_buffers_;
};

}  // namespace castiron::cuda
