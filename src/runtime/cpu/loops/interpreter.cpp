#include "runtime/cpu/loops/interpreter.h"

#include <cstring>

#include "base/tensor_ops.h"

namespace castiron::cpu {
namespace {

using format::Op;

// The odd size keeps the slots from falling into the same sets of the cache.
constexpr int64_t kSlotBytes = kTileCapacity * sizeof(int64_t) + 320;

}  // namespace

Interpreter::Memory::Memory(Scratch& scratch, const TileProgram& program)
    : values(scratch.take<Tile>(count_of(program.code))),
      cells(scratch.take<int64_t>(count_of(program.code))),
      slots(scratch.take<std::byte>(program.slot_count * kSlotBytes)) {
  for (std::byte*& spare : spares) spare = scratch.take<std::byte>(kSlotBytes);
}

Interpreter::Interpreter(const TileProgram& program, const Call& call, Scratch& scratch, Failure& failure)
    : program_(program), call_(call), failure_(failure), memory_(scratch, program) {
  std::fill_n(start.begin(), program.extents.size(), 0);
  for (int i = 0; i < count_of(program.code); ++i) {
    const TileInstruction& instruction = program.code[i];
    memory_.cells[i] =
        instruction.op == Op::Parameter ? call.parameters[instruction.immediate] : instruction.immediate;
    memory_.values[i] = result_for(i, {});
  }
}

Address Interpreter::address_of(const TileInstruction& instruction) const {
  return {argument(instruction, 0),
          argument(instruction, 1),
          {argument(instruction, 2).at<int64_t>(), argument(instruction, 3).at<int64_t>()}};
}

std::byte* Interpreter::slot_of(const TileInstruction& instruction) const {
  return memory_.slots + instruction.slot * kSlotBytes;
}

Tile Interpreter::result_for(int number, Extent extent) const {
  if (extent.size() == 1) return {reinterpret_cast<std::byte*>(memory_.cells + number)};
  return Tile::dense(slot_of(program_.code[number]), extent);
}

std::byte* Interpreter::as_array(const Tile& value, Extent extent, size_t width, int spare) const {
  if (value.is_dense(extent)) return value.data;
  copy_matrix(memory_.spares[spare], {extent.columns, 1}, value.data, value.strides(), extent, width);
  return memory_.spares[spare];
}

void Interpreter::execute(int number) {
  const TileInstruction& instruction = program_.code[number];
  switch (instruction.op) {
    case Op::Start: memory_.cells[number] = start[instruction.immediate]; break;
    case Op::Reduce: accumulate(instruction); break;
    case Op::Store: store(instruction); break;
    case Op::Check:
      if (common_value(argument(instruction, 0), tile) != true) {
        failure_.report(static_cast<int>(instruction.immediate));
      }
      break;
    case Op::MulAdd:
      // Most instructions of a small kernel are this, on scalars.
      if (const Tile &a = argument(instruction, 0), &b = argument(instruction, 1),
          &c = argument(instruction, 2);
          a.uniform() && b.uniform() && c.uniform()) {
        memory_.cells[number] = multiply_add(a.at<int64_t>(), b.at<int64_t>(), c.at<int64_t>());
        memory_.values[number] = result_for(number, {});
        break;
      }
      [[fallthrough]];
    default: memory_.values[number] = compute(number);
  }
}

Tile Interpreter::compute(int number) {
  const TileInstruction& instruction = program_.code[number];
  switch (instruction.op) {
    case Op::MulAdd:
      return map_indices(number, [](int64_t a, int64_t b, int64_t c) { return multiply_add(a, b, c); });
    case Op::FloorDiv:
      return map_indices(number, [](int64_t a, int64_t b, int64_t) { return floor_div(a, b); });
    case Op::FloorMod:
      return map_indices(number, [](int64_t a, int64_t b, int64_t) { return floor_mod(a, b); });
    case Op::Min: return map_indices(number, [](int64_t a, int64_t b, int64_t) { return std::min(a, b); });
    case Op::Max: return map_indices(number, [](int64_t a, int64_t b, int64_t) { return std::max(a, b); });
    case Op::Broadcast:
      return map_indices(number, [](int64_t a, int64_t b, int64_t) { return a == 1 ? b : a; });
    case Op::Address: return address_values(address_of(instruction), tile, slot_of(instruction));
    case Op::InRange:
      return test_range(address_of(instruction), argument(instruction, 4), tile, slot_of(instruction));
    case Op::Load:
      return load_tile(call_.buffers[instruction.immediate], address_of(instruction),
                       argument(instruction, 4), instruction.width, tile, slot_of(instruction));
    case Op::Select: return select(number);
    case Op::Accumulator: return accumulator;
    default: break;
  }
  const Tile& a = argument(instruction, 0);
  const Tile& b = argument(instruction, instruction.argument_count - 1);
  const Extent extent = varying_extent(tile, a, b);
  const Tile result = result_for(number, extent);
  if (instruction.op == Op::Apply) {
    apply(instruction, result.data, a, b, extent);
  } else if (instruction.conversion != nullptr) {
    instruction.conversion(as_array(a, extent, size_of(instruction.source), 0), result.data, extent.size());
  } else {
    convert_elements(as_array(a, extent, size_of(instruction.source), 0), instruction.source, result.data,
                     instruction.dtype, extent.size());
  }
  return result;
}

template <class Function>
Tile Interpreter::map_indices(int number, Function function) {
  const TileInstruction& instruction = program_.code[number];
  const Tile a = argument(instruction, 0);
  const Tile b = argument(instruction, 1);
  const Tile c = argument(instruction, instruction.argument_count - 1);
  const Extent extent = varying_extent(tile, a, b, c);
  const Tile result = result_for(number, extent);
  auto* next = result.row<int64_t>(0);
  if (result.uniform()) {
    *next = function(a.at<int64_t>(), b.at<int64_t>(), c.at<int64_t>());
    return result;
  }
  for (int64_t i = 0; i < extent.rows; ++i) {
    for (int64_t j = 0; j < extent.columns; ++j) {
      *next++ = function(a.at<int64_t>(i, j), b.at<int64_t>(i, j), c.at<int64_t>(i, j));
    }
  }
  return result;
}

void Interpreter::map_floats(TileMap function, const Tile& result, const Tile& a, const Tile& b,
                             Extent extent) const {
  const auto is_flat = [&](const Tile& value) { return value.uniform() || value.is_dense(extent); };
  // Rows are joined where that is free, and where they are so short that they would leave the vectors almost
  // empty.
  if (!result.is_dense(extent) || (extent.columns >= 4 && !(is_flat(a) && is_flat(b))))
    return function(result, a, b, extent);
  const auto flat = [&](const Tile& value, int spare) {
    return value.uniform() ? value : Tile{as_array(value, extent, sizeof(float), spare), 0, true};
  };
  function(result, flat(a, 0), flat(b, 1), {1, extent.size()});
}

void Interpreter::apply(const TileInstruction& instruction, std::byte* result, Tile a, Tile b,
                        Extent extent) const {
  const TileFunction& function = instruction.function;
  if (function.on_tiles != nullptr)
    return map_floats(function.on_tiles, Tile::dense(result, extent), a, b, extent);
  const size_t width = size_of(instruction.source);
  const std::byte* x = as_array(a, extent, width, 0);
  const std::byte* y = arity(instruction.fn) == 2 ? as_array(b, extent, width, 1) : x;
  if (function.on_arrays != nullptr) return function.on_arrays(result, x, y, extent.size());
  apply_elements(instruction.fn, instruction.source, x, y, result, extent.size());
}

void Interpreter::store(const TileInstruction& instruction) const {
  std::byte* buffer = call_.buffers[instruction.immediate];
  const Address address = address_of(instruction);
  Tile value = argument(instruction, 4);
  if (const TileMap function = instruction.function.on_tiles) {
    const Tile& other = argument(instruction, 5);
    if (address.is_affine() && address.strides.column == 1) {
      const Tile target{buffer + address.at(0, 0) * sizeof(float), address.strides.row, true};
      return map_floats(function, target, value, other, varying_extent(tile, target));
    }
    const Extent extent = varying_extent(tile, value, other);
    const Tile result = Tile::dense(memory_.spares[2], extent);
    map_floats(function, result, value, other, extent);
    value = result;
  }
  store_tile(buffer, address, value, instruction.width, tile);
}

Tile Interpreter::select(int number) {
  const TileInstruction& instruction = program_.code[number];
  const Tile& condition = argument(instruction, 0);
  const Tile& a = argument(instruction, 1);
  const Tile& b = argument(instruction, 2);
  if (const std::optional<bool> common = common_value(condition, tile)) return *common ? a : b;
  const Extent extent = varying_extent(tile, condition, a, b);
  const Tile result = result_for(number, extent);
  select_elements(result.data, as_array(condition, extent, 1, 0), as_array(a, extent, instruction.width, 1),
                  as_array(b, extent, instruction.width, 2), extent.size(), instruction.width);
  return result;
}

// The part of the tile that lies along outer axes.
Extent Interpreter::kept_extent() const {
  return {program_.is_inner(program_.row_axis) ? 1 : tile.rows,
          program_.is_inner(program_.column_axis) ? 1 : tile.columns};
}

// Within a tile the sums form a tree, but from tile to tile they form a chain, whose error grows with its
// length.
bool Interpreter::sums_in_float64(const TileInstruction& reduction) const {
  return inner_tiles_ > 64 && reduction.fn == Fn::kAdd && reduction.dtype == DType::kF32;
}

void Interpreter::begin_reduction(int number, int64_t tile_count) {
  const TileInstruction& reduction = program_.code[number];
  const Extent kept = kept_extent();
  inner_tiles_ = tile_count;
  copy_matrix(slot_of(reduction), {kept.columns, 1}, &reduction.immediate, {0, 0}, kept,
              sums_in_float64(reduction) ? sizeof(double) : reduction.width);
  memory_.values[number] = Tile::dense(slot_of(reduction), kept);
}

void Interpreter::end_reduction(int number) {
  const TileInstruction& reduction = program_.code[number];
  if (!sums_in_float64(reduction)) return;
  const int64_t count = kept_extent().size();
  convert_elements(slot_of(reduction), DType::kF64, memory_.spares[0], DType::kF32, count);
  std::memcpy(slot_of(reduction), memory_.spares[0], count * sizeof(float));
}

int64_t Interpreter::extreme_so_far(int number) const {
  int64_t bits = 0;
  std::memcpy(&bits, slot_of(program_.code[number]), program_.code[number].width);
  return bits;
}

void Interpreter::add_extreme(int number, int64_t bits) {
  std::byte* total = slot_of(program_.code[number]);
  apply(program_.code[number], total, {total}, {reinterpret_cast<std::byte*>(&bits)}, {1, 1});
}

// Combines the rows of a matrix pairwise, into the first row of `memory`.
void Interpreter::fold(const TileInstruction& reduction, const std::byte* matrix, Strides strides,
                       Extent extent, std::byte* memory) const {
  copy_matrix(memory, {extent.columns, 1}, matrix, strides, extent, reduction.width);
  for (int64_t count = extent.rows; count > 1; count -= count / 2) {
    std::byte* upper = memory + (count - count / 2) * extent.columns * reduction.width;
    apply(reduction, memory, {memory, 0, true}, {upper, 0, true}, {1, count / 2 * extent.columns});
  }
}

// It keeps its partial results out of the first two spares, which apply() may use.
void Interpreter::accumulate(const TileInstruction& reduction) {
  Tile value = argument(reduction, 0);
  const Extent kept = kept_extent();
  if (kept.columns < tile.columns) {
    const int64_t rows = value.tall() ? tile.rows : 1;
    if (value.wide && reduction.function.along_rows != nullptr) {
      reduction.function.along_rows(memory_.spares[2], value, {rows, tile.columns});
    } else {
      fold(reduction, value.data, {value.wide ? 1 : 0, value.row_stride}, {tile.columns, rows},
           memory_.spares[2]);
    }
    value = Tile::dense(memory_.spares[2], {rows, 1});
  }
  if (kept.rows < tile.rows) {
    const int64_t columns = value.wide ? kept.columns : 1;
    if (value.wide && reduction.function.along_columns != nullptr) {
      reduction.function.along_columns(memory_.spares[3], value, {tile.rows, columns});
    } else {
      fold(reduction, value.data, value.strides(), {tile.rows, columns}, memory_.spares[3]);
    }
    value = Tile::dense(memory_.spares[3], {1, columns});
  }
  std::byte* total = slot_of(reduction);
  if (!sums_in_float64(reduction)) return apply(reduction, total, Tile::dense(total, kept), value, kept);
  convert_elements(as_array(value, kept, sizeof(float), 0), DType::kF32, memory_.spares[1], DType::kF64,
                   kept.size());
  program_.wide_sum.on_arrays(total, total, memory_.spares[1], kept.size());
}

}  // namespace castiron::cpu
