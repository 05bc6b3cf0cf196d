#include "targets/cpu/tile_choice.h"

#include <algorithm>
#include <cmath>

#include "base/numeric.h"
#include "runtime/cpu/loops/tile.h"

namespace castiron::cpu {
namespace {

// How the formulas of a program behave along one axis.
struct AxisAccess {
  double extent = 1;
  int contiguous = 0;
  int strided = 0;
  /// Accesses that need an index for each element.
  int irregular = 0;
};

AxisAccess access_along(const LoopProgram& program, const loop::Axis& axis) {
  AxisAccess access{static_cast<double>(std::max<int64_t>(axis.extent.opt(), 1))};
  if (axis.variable.is_constant()) return access;
  const std::vector<bool> depends = dependence_on(program, axis.variable);
  for (const loop::Instruction& instruction : program.code) {
    const auto* load = instruction.as<loop::Load>();
    const bool is_access = load != nullptr || instruction.as<loop::Store>() != nullptr;
    for (const Dim& formula : instruction.formulas()) {
      const std::optional<Affine> affine = as_affine(formula, axis.variable);
      if (!affine || (load != nullptr && load->gathered && depends[*load->gathered])) {
        ++access.irregular;
      } else if (is_access && !(affine->stride == 0)) {
        ++(affine->stride == 1 ? access.contiguous : access.strided);
      }
    }
  }
  return access;
}

// Roughly the cycles that each element takes if the columns go this way.
double cost_as_columns(const AxisAccess& access, bool is_reduced) {
  constexpr double kCyclesPerRow = 8;
  const double per_row =
      kCyclesPerRow * (access.contiguous + access.strided + access.irregular + (is_reduced ? 3 : 1));
  return 0.1 * access.contiguous + access.strided + 1.5 * access.irregular +
         per_row / std::min<double>(access.extent, kTileSize);
}

// Rows fill the tile up, and bring in the neighbours of what the columns reach with a stride.
double worth_as_rows(const AxisAccess& access, const AxisAccess& columns, bool is_reduced) {
  const double rows = std::clamp(kTileSize / columns.extent, 8.0, 64.0);
  const bool transposes = columns.strided > 0 && access.contiguous > 0;
  return std::log2(std::min(access.extent, rows)) + (transposes && access.extent > 1 ? 4 : 0) -
         (is_reduced ? 0.5 : 0);
}

}  // namespace

std::vector<loop::Axis> all_axes(const LoopProgram& program) {
  std::vector<loop::Axis> axes = program.outer;
  axes.insert(axes.end(), program.inner.begin(), program.inner.end());
  return axes;
}

TileChoice choose_tile(const LoopProgram& program) {
  std::vector<AxisAccess> accesses;
  for (const loop::Axis& axis : all_axes(program)) accesses.push_back(access_along(program, axis));
  const auto is_reduced = [&](int axis) { return axis >= count_of(program.outer); };
  // Of equal axes the later wins, as it is the faster in memory.
  const auto best_axis = [&](int excluded, const auto& worth) {
    int best = -1;
    for (int axis = 0; axis < count_of(accesses); ++axis) {
      if (axis != excluded && (best < 0 || worth(axis) >= worth(best))) best = axis;
    }
    return best;
  };
  const int column =
      best_axis(-1, [&](int axis) { return -cost_as_columns(accesses[axis], is_reduced(axis)); });
  if (column < 0) return {};
  const AxisAccess& columns = accesses[column];
  const int row =
      best_axis(column, [&](int axis) { return worth_as_rows(accesses[axis], columns, is_reduced(axis)); });
  // A reduction that fits one tile keeps its values from pass to pass.
  if (is_reduced(column)) return {row, column, columns.strided > 0 && row >= 0 ? 256 : int{kTileCapacity}};
  // Narrow tiles share the work of transposing and of indexing among more rows, and the reduced rows among
  // threads.
  const bool is_narrow = row >= 0 && (columns.strided > 0 || columns.irregular > 0 || is_reduced(row));
  const double rows = is_narrow ? std::min(accesses[row].extent, 32.0) : 1;
  return {row, column,
          static_cast<int>(std::min(kTileSize, round_up(static_cast<int64_t>(kTileSize / rows), 64)))};
}

}  // namespace castiron::cpu
