#pragma once

#include <set>
#include <string>

#include "castiron/compiler.h"
#include "fusion/schedule.h"

namespace castiron {

/// Which of the model's nodes run on the CPU of a GPU plan, and why. Steps keep the graph's order, so
/// segments cannot form a cycle.
class Placement {
 public:
  /// Everything runs on the plan's device.
  Placement() = default;
  /// Takes the pinned nodes, and custom operators without GPU code. Refuses them if fallback is not allowed.
  Placement(const Graph& graph, const CompileOptions& options);

  bool empty() const { return reasons_.empty(); }
  bool falls_back(const Node& node) const;

  /// Moves runs of fewer than `min_size` GPU kernels between two CPU steps to the CPU, where they cost less
  /// than their copies. Gives whether there were any, and so whether the graph must be fused again.
  bool absorb_islands(const Block& block, int min_size);

  /// How much runs where, and why.
  std::string summary(const Schedule& schedule, const std::string& device) const;

 private:
  void add_reasons(const Graph& graph, const CompileOptions& options, std::vector<bool>& pattern_used);
  void add(const std::shared_ptr<const Source>& source, const std::string& reason);

  std::set<const Source*> sources_;
  std::vector<std::pair<std::string, std::string>> reasons_;
};

}  // namespace castiron
