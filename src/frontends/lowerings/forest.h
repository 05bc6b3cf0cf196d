// Ensembles of decision trees.
#pragma once

#include <array>
#include <vector>

#include "ir/math.h"

namespace castiron {

struct TreeNode {
  int64_t feature = 0;
  double threshold = 0;
  /// The next node if the feature is below, at or above the threshold, or is NaN. A leaf names itself.
  std::array<int64_t, 4> next{};
};

/// What a leaf adds to one of the results.
struct Vote {
  int64_t leaf = 0;
  int64_t target = 0;
  double weight = 0;
};

struct Forest {
  std::vector<TreeNode> nodes;
  std::vector<int64_t> roots;
  std::vector<Vote> votes;
  int64_t targets = 1;
};

/// [rows, targets] for `x` [rows, features], in its type: the votes of the leaves that each row reaches,
/// combined by kAdd, kMin or kMax. A target without a vote is 0.
Val predict(const Forest& forest, Val x, Fn combine);

}  // namespace castiron
