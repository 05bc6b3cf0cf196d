#pragma once

#include <optional>
#include <span>

#include "passes/match.h"

namespace castiron {

/// A MatMul by one constant matrix for the whole batch, and the Add of a constant row if only that reads it.
struct Linear {
  Expr gemm;
  Expr weights;  ///< A literal whose batch extents are 1.
  Expr bias;     ///< A literal with one element, or one for each column; or nothing.
  Expr result;   ///< The Add, or else the GEMM.
};

std::optional<Linear> as_linear(const Graph& graph, const Node& node,
                                std::span<const Node* const> sole_users);

/// `rows` times the matrix `weights`, plus `bias` unless that is empty. Their leading axes of 1 do not
/// matter.
Val add_linear(Val rows, Val weights, Val bias);

}  // namespace castiron
