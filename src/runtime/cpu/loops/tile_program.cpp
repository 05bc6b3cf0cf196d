#include "runtime/cpu/loops/tile_program.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/numeric.h"

namespace castiron::cpu {
namespace {

using format::Op;

std::vector<size_t> argument_widths(const TileInstruction& instruction) {
  const size_t source = size_of(instruction.source);
  switch (instruction.op) {
    case Op::Literal:
    case Op::Parameter:
    case Op::Start:
    case Op::Accumulator: return {};
    case Op::MulAdd: return {8, 8, 8};
    case Op::Address: return {8, 8, 8, 8};
    case Op::InRange: return {8, 8, 8, 8, 8};
    case Op::Load: return {8, 8, 8, 8, 1};
    case Op::Store: return {8, 8, 8, 8, instruction.width};
    case Op::Apply: return std::vector<size_t>(arity(instruction.fn), source);
    case Op::Select: return {1, instruction.width, instruction.width};
    case Op::Convert: return {source};
    case Op::Saturate: return {sizeof(float)};
    case Op::Reduce: return {instruction.width};
    case Op::Check: return {1};
    default: return {8, 8};
  }
}

DType result_type(const TileInstruction& instruction) {
  if (instruction.op >= Op::Parameter && instruction.op <= Op::Address) return DType::kI64;
  switch (instruction.op) {
    case Op::InRange: return DType::kBool;
    case Op::Accumulator: return instruction.dtype == DType::kI32 ? DType::kI32 : DType::kF32;
    case Op::Saturate: return instruction.dtype == DType::kI8 ? DType::kI8 : DType::kU8;
    case Op::Apply: return gives_bool(instruction.fn) ? DType::kBool : instruction.source;
    case Op::Reduce: return instruction.source;
    default: return instruction.dtype;
  }
}

void resolve_function(TileInstruction& instruction) {
  const bool compares_bytes =
      is_8_bit_integer(instruction.source) && (instruction.fn == Fn::kMin || instruction.fn == Fn::kMax);
  expect(instruction.fn < Fn::kSelect &&
             (register_type(instruction.source) == instruction.source || compares_bytes) &&
             accepts(instruction.fn, instruction.source),
         "a function does not suit its type");
  instruction.function = find_tile_function(instruction.fn, instruction.source);
  if (instruction.op != Op::Reduce) return;
  const Tensor identity =
      identity_of(checked_combiner(static_cast<uint8_t>(instruction.fn)), instruction.dtype);
  std::memcpy(&instruction.immediate, identity.data(), instruction.width);
}

TileInstruction decode(const format::Instruction& stored, const TileProgram& program,
                       const Signature& signature) {
  TileInstruction result{stored.op(), checked_dtype(stored.dtype()), checked_dtype(stored.source()),
                         static_cast<Fn>(stored.fn()), stored.inner()};
  result.immediate = stored.immediate();
  result.width = size_of(result.dtype);
  expect(result.op <= Op::MAX && result.dtype == result_type(result), "an instruction is unknown");
  const std::vector<size_t> widths = argument_widths(result);
  expect(flatbuffers::VectorLength(stored.arguments()) == widths.size(), "an argument is missing");
  for (const size_t width : widths) {
    const int argument = stored.arguments()->Get(result.argument_count);
    expect(argument >= 0 && argument < count_of(program.code), "an argument is missing");
    const TileInstruction& producer = program.code[argument];
    expect(producer.width == width && producer.op != Op::Store && producer.op != Op::Check &&
               (!producer.inner || result.inner || result.op == Op::Reduce),
           "an argument does not suit its instruction");
    result.arguments[result.argument_count++] = argument;
  }
  if (result.op == Op::Parameter) signature.parameter(result.immediate);
  if (result.op == Op::Load || result.op == Op::Store) signature.buffer(result.immediate);
  if (result.op == Op::Store) expect(signature.constants[result.immediate].empty(), "a constant is written");
  if (result.op == Op::Start) {
    expect(static_cast<size_t>(result.immediate) < program.extents.size(), "an axis is missing");
  }
  if (result.op == Op::Reduce) expect(!result.inner, "a reduction is nested");
  if (result.op == Op::Apply || result.op == Op::Reduce) resolve_function(result);
  if (result.op == Op::Convert) result.conversion = find_conversion(result.source, result.dtype);
  if (result.op == Op::Saturate) {
    result.source = DType::kF32;
    result.conversion = find_saturation(result.dtype);
  }
  return result;
}

// Saves trips through memory: a gate takes in its sigmoid, a rounding its quotient, and a store the function
// whose result it writes.
void merge_instructions(std::vector<TileInstruction>& code) {
  std::vector<int> readers(code.size());
  for (const TileInstruction& instruction : code) {
    for (const int input : instruction.inputs()) ++readers[input];
  }
  for (TileInstruction& instruction : code) {
    const auto is_own = [&](int input) {
      return readers[input] == 1 && code[input].op == Op::Apply && code[input].function.on_tiles != nullptr &&
             code[input].inner == instruction.inner;
    };
    std::array<int, 6>& arguments = instruction.arguments;
    if (instruction.op == Op::Apply && instruction.fn == Fn::kMul && instruction.source == DType::kF32) {
      const auto is_gate = [&](int input) { return is_own(input) && code[input].fn == Fn::kSigmoid; };
      if (is_gate(arguments[0])) std::swap(arguments[0], arguments[1]);
      if (!is_gate(arguments[1])) continue;
      arguments[1] = std::exchange(code[arguments[1]], {}).arguments[0];
      instruction.function = {find_gate()};
    } else if (instruction.op == Op::Apply && instruction.fn == Fn::kRound && is_own(arguments[0]) &&
               code[arguments[0]].fn == Fn::kDiv && instruction.source == DType::kF32) {
      instruction = std::exchange(code[arguments[0]], {});
      instruction.function = {find_rounded_quotient()};
    } else if (instruction.op == Op::Store && is_own(arguments[4])) {
      const TileInstruction value = std::exchange(code[arguments[4]], {});
      instruction.function = value.function;
      arguments[4] = value.inputs().front();
      arguments[5] = value.inputs().back();
      instruction.argument_count = 6;
    }
  }
}

bool is_preset(const TileInstruction& instruction) {
  return instruction.op == Op::Literal || instruction.op == Op::Parameter;
}

// Inner values are computed again in each pass that needs them.
std::vector<Pass> plan_passes(const std::vector<TileInstruction>& code) {
  std::vector<int> depths(code.size());
  int deepest = 0;
  for (int i = 0; i < count_of(code); ++i) {
    for (const int input : code[i].inputs()) depths[i] = std::max(depths[i], depths[input]);
    if (code[i].op == Op::Reduce) deepest = std::max(deepest, ++depths[i]);
  }
  std::vector<Pass> passes(deepest + 1);
  std::vector<bool> computed(code.size());
  for (int depth = 0; depth <= deepest; ++depth) {
    std::vector<bool> needed(code.size());
    for (int i = count_of(code) - 1; i >= 0; --i) {
      const bool has_effect = code[i].inner && (code[i].op == Op::Store || code[i].op == Op::Check);
      if (code[i].op == Op::Reduce ? depths[i] == depth + 1 : has_effect && depths[i] == depth)
        needed[i] = true;
      if (!needed[i]) continue;
      for (const int input : code[i].inputs()) needed[input] = code[input].inner;
    }
    for (int i = 0; i < count_of(code); ++i) {
      if (is_preset(code[i])) continue;
      if (needed[i]) {
        passes[depth].looped.push_back({i, computed[i]});
        computed[i] = true;
        if (code[i].op == Op::Reduce) passes[depth].reductions.push_back(i);
      } else if (!code[i].inner && depths[i] == depth && code[i].op != Op::Reduce) {
        passes[depth].once.push_back(i);
      }
    }
  }
  return passes;
}

struct Lifetime {
  int first = -1;
  int last = -1;
};

std::vector<Lifetime> find_lifetimes(const TileProgram& program) {
  std::vector<Lifetime> lives(program.code.size());
  int now = 0;
  const auto touch = [&](int value, int until) {
    if (lives[value].first < 0) lives[value].first = now;
    lives[value].last = std::max(lives[value].last, until);
  };
  const auto visit = [&](int instruction, int end_of_loop) {
    // What is not computed inside a loop must last through all its rounds.
    for (const int value : program.code[instruction].inputs()) {
      touch(value, program.code[value].inner ? now : end_of_loop);
    }
    touch(instruction, now);
    ++now;
  };
  for (const Pass& pass : program.passes) {
    for (const int instruction : pass.once) visit(instruction, now);
    const int end = now + count_of(pass.looped);
    for (const int reduction : pass.reductions) touch(reduction, end);
    for (const Pass::Step& step : pass.looped) visit(step.instruction, end);
  }
  // A select whose condition is the same all over a tile hands on one of its choices where it lies.
  for (int i = count_of(lives) - 1; i >= 0; --i) {
    if (program.code[i].op != Op::Select) continue;
    for (const int choice : program.code[i].inputs().subspan(1)) {
      lives[choice].last = std::max(lives[choice].last, lives[i].last);
    }
  }
  return lives;
}

void assign_slots(TileProgram& program) {
  struct Event {
    int time;
    bool ends;
    int value;
    auto operator<=>(const Event&) const = default;
  };
  std::vector<Event> events;
  const std::vector<Lifetime> lives = find_lifetimes(program);
  for (int i = 0; i < count_of(lives); ++i) {
    const Op op = program.code[i].op;
    if (lives[i].first < 0 || op <= Op::Start || op == Op::Store || op == Op::Accumulator || op == Op::Check)
      continue;
    events.push_back({lives[i].first, false, i});
    events.push_back({lives[i].last, true, i});
  }
  std::ranges::sort(events);
  // The slot that was freed last is the likeliest to be in the cache.
  std::vector<int> free;
  for (const Event& event : events) {
    int& slot = program.code[event.value].slot;
    if (event.ends) {
      free.push_back(slot);
    } else if (free.empty()) {
      slot = program.slot_count++;
    } else {
      slot = free.back();
      free.pop_back();
    }
  }
}

}  // namespace

TileProgram::TileProgram(const format::Loop& loop, const Signature& signature, bool is_epilogue)
    : outer_count(loop.outer_count()),
      row_axis(loop.row_axis()),
      column_axis(loop.column_axis()),
      most_columns(loop.most_columns()),
      wide_sum(find_tile_function(Fn::kAdd, DType::kF64)) {
  if (loop.extents() != nullptr) {
    for (const int parameter : *loop.extents()) extents.push_back(signature.parameter(parameter));
  }
  const int axes = count_of(extents);
  expect(axes <= kMostAxes && outer_count >= 0 && outer_count <= axes, "the axes do not add up");
  expect(std::min(row_axis, column_axis) >= -1 && std::max(row_axis, column_axis) < axes &&
             (row_axis != column_axis || row_axis == -1) && most_columns > 0 && most_columns <= kTileCapacity,
         "the tile does not fit the axes");
  expect(!is_epilogue || (axes == 3 && outer_count == 3 && row_axis == 1 && column_axis == 2),
         "an epilogue has other axes than its GEMM");
  if (loop.code() != nullptr) {
    for (const format::Instruction* stored : *loop.code()) {
      code.push_back(decode(*stored, *this, signature));
      expect(is_epilogue || code.back().op != Op::Accumulator, "an accumulator has no GEMM");
    }
  }
  merge_instructions(code);
  passes = plan_passes(code);
  assign_slots(*this);
}

}  // namespace castiron::cpu
