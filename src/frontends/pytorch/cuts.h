#pragma once

#include <set>
#include <string>

#include "frontends/pytorch/program.h"

namespace castiron::pytorch {

/// The part of a graph that some of its values need, if others are given.
struct Needed {
  std::vector<const FxNode*> nodes;
  std::set<std::string> names;
};

/// It includes the nodes that write in place to memory which the part reads later. `wanted` are values as
/// their nodes give them, and `wanted_at_end` as all later writes leave them.
Needed find_needed(const FxGraph& graph, const std::vector<std::string>& wanted,
                   const std::vector<std::string>& wanted_at_end, const std::vector<std::string>& given);

}  // namespace castiron::pytorch
