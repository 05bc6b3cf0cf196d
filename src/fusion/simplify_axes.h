#pragma once

#include "fusion/loop_program.h"
#include "ir/graph.h"

namespace castiron {

/// Drops axes of extent 1, splits those that the formulas divide, and merges neighbours that they walk as
/// one.
void simplify_axes(LoopProgram& program, SymbolTable& symbols);

}  // namespace castiron
