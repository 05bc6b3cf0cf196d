// Exporters give one name to axes that may differ, such as the batches of a text and an image encoder. To
// tell, a model is imported with a symbol for each such axis. Those that its checks then relate are tied, and
// share a symbol in the plan, which makes for simpler kernels. The others stay free.
#pragma once

#include <map>
#include <vector>

#include "ir/graph.h"

namespace castiron {

class AxisTies {
 public:
  /// `axes` are the symbols of the axes of one name.
  explicit AxisTies(std::vector<Dim> axes) : axes_(std::move(axes)) {}

  /// Takes in the checks that have been added to a growing graph since the last call.
  void add_checks(const Graph& graph);
  /// For each axis, the position of the first that it is tied to.
  std::vector<int> groups() const;
  bool are_all_tied() const;

 private:
  void add_node(const Node& node);
  int leader_of(int symbol) const;

  std::vector<Dim> axes_;
  /// By the ids of symbols. One that is missing leads itself.
  std::map<int, int> leaders_;
  size_t seen_ = 0;
};

}  // namespace castiron
