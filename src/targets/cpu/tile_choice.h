#pragma once

#include "fusion/loop_program.h"

namespace castiron::cpu {

/// The axes that a tile spans, counting the outer ones first. -1 stands for none.
struct TileChoice {
  int row_axis = -1;
  int column_axis = -1;
  int most_columns = 1;
};

/// The outer axes, and then the inner ones.
std::vector<loop::Axis> all_axes(const LoopProgram& program);

/// Columns go along the axis on which memory is most nearly contiguous, as they become vectors.
TileChoice choose_tile(const LoopProgram& program);

}  // namespace castiron::cpu
