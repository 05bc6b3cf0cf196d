// The first half of forming a loop program: which nodes it computes, and at which indices.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "fusion/buffer_assignment.h"

namespace castiron {

/// Conditions under which alone an element exists: that of `parent`, and all `tests`. Guard 0 always holds.
struct Guard {
  int parent = 0;
  std::vector<loop::InRange> tests;
};

/// One element of a value that the kernel needs at each of its points.
struct Request {
  Index index;
  int guard = 0;
  /// Whether several points need the same element, so that computing it here would repeat work.
  bool repeated = false;
  /// The requests that it makes of the node's operands, or -1 for an operand that it does not need.
  std::vector<int> operands;
};

struct LoopPlan {
  struct Entry {
    std::vector<Request> requests;
    int reads = 0;
    bool computed = false;  ///< Otherwise it is loaded.
  };

  /// Later values come first.
  std::map<ValueId, Entry, std::greater<>> entries;
  std::vector<Guard> guards{1};
  std::vector<loop::Axis> outer, inner;
};

struct LoopGoal {
  ValueId root = 0;
  Index index;
  std::vector<loop::Axis> axes;
  /// Whether the kernel is the one that computes the root. If not, it is a copy for one reader.
  bool owns_root = true;
  int device = 0;
  const Epilogue* epilogue = nullptr;
  /// Whether the program is the bias of an attention, which takes in only views and Analysis::is_inlined.
  bool is_bias = false;
};

/// Works back from the root. A node joins the kernel if only this kernel reads it, at one index and without
/// repeats; reductions join if they all span the same axes.
LoopPlan plan_loop(const BufferAssignment& assignment, const LoopGoal& goal);

}  // namespace castiron
