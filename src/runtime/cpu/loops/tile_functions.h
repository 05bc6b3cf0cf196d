// The vectorised scalar functions, for this processor's best instruction set.
#pragma once

#include "base/scalar.h"
#include "runtime/cpu/loops/tile.h"

namespace castiron::cpu {

/// Takes tiles as they are. The rows of `result` are contiguous.
using TileMap = void (*)(const Tile& result, const Tile& a, const Tile& b, Extent extent);

/// The ways to compute one Fn on one type. Those that do not exist are null; apply_elements() does the rest.
/// A result may be the first operand.
struct TileFunction {
  TileMap on_tiles = nullptr;
  /// Takes dense arrays.
  void (*on_arrays)(void* result, const void* a, const void* b, int64_t count) = nullptr;
  /// These combine the elements of each row, or of each column, of a wide tile.
  void (*along_rows)(void* result, const Tile& a, Extent extent) = nullptr;
  void (*along_columns)(void* result, const Tile& a, Extent extent) = nullptr;
};

TileFunction find_tile_function(Fn fn, DType dtype);

/// The float32 a * sigmoid(b).
TileMap find_gate();
/// The float32 round(a / b).
TileMap find_rounded_quotient();

/// The activations of an epilogue whose second operand is their slope.
TileMap find_hard_swish();
TileMap find_leaky_relu();

/// Fn::kSelect on dense arrays of elements of `width` bytes.
void select_elements(void* result, const void* condition, const void* a, const void* b, int64_t count,
                     size_t width);

}  // namespace castiron::cpu
