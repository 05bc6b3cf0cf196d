#pragma once

#include "runtime/cpu/loops/address.h"
#include "runtime/cpu/loops/tile_program.h"
#include "runtime/cpu/scratch.h"

namespace castiron::cpu {

/// Runs the instructions of a program over one tile at a time, on one thread.
class Interpreter {
 public:
  struct Memory {
    Memory(Scratch& scratch, const TileProgram& program);

    Tile* values;
    int64_t* cells;  ///< One for each instruction, for a result that is uniform.
    std::byte* slots;
    std::array<std::byte*, 4> spares;
  };

  Interpreter(const TileProgram& program, const Call& call, Scratch& scratch, Failure& failure);

  /// Where the tile starts on each axis, and its size.
  std::array<int64_t, kMostAxes> start;
  Extent tile;
  Tile accumulator;

  void execute(int number);

  /// A reduction is begun, executed for each of `tile_count` tiles of the inner axes, and ended.
  void begin_reduction(int number, int64_t tile_count);
  void end_reduction(int number);

  /// For a minimum or maximum of one element: its bits so far, and the same for taking in another
  /// interpreter's.
  int64_t extreme_so_far(int number) const;
  void add_extreme(int number, int64_t bits);

 private:
  const Tile& argument(const TileInstruction& instruction, int index) const {
    return memory_.values[instruction.arguments[index]];
  }
  Address address_of(const TileInstruction& instruction) const;
  std::byte* slot_of(const TileInstruction& instruction) const;
  /// Where the result of an instruction goes.
  Tile result_for(int number, Extent extent) const;
  /// The elements of `value` as a dense array, which is a copy in a spare if need be.
  std::byte* as_array(const Tile& value, Extent extent, size_t width, int spare) const;

  Tile compute(int number);
  template <class Function>
  Tile map_indices(int number, Function function);
  void apply(const TileInstruction& instruction, std::byte* result, Tile a, Tile b, Extent extent) const;
  void map_floats(TileMap function, const Tile& result, const Tile& a, const Tile& b, Extent extent) const;
  Tile select(int number);
  void store(const TileInstruction& instruction) const;

  Extent kept_extent() const;
  bool sums_in_float64(const TileInstruction& reduction) const;
  void fold(const TileInstruction& reduction, const std::byte* matrix, Strides strides, Extent extent,
            std::byte* memory) const;
  void accumulate(const TileInstruction& reduction);

  const TileProgram& program_;
  const Call& call_;
  Failure& failure_;
  Memory memory_;
  int64_t inner_tiles_ = 1;
};

}  // namespace castiron::cpu
