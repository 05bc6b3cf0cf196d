#pragma once

#include "base/recipe.h"
#include "ir/graph.h"

namespace castiron {

/// The recipe of a value that depends on no input and no symbol. A node that recipes cannot express, such as
/// a TopK, is computed now, which fixes the weights that it reads.
Recipe recipe_of(const Graph& graph, ValueId value);

}  // namespace castiron
