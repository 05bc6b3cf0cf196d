// Cuts the axes of a loop program into tiles, and shares the outer ones among the threads.
#include <algorithm>

#include "runtime/cpu/loops/interpreter.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

// Fewer elements than this, times the length of the program, are not worth waking a thread for.
constexpr int64_t kLeastWork = 65536;

class Tiling {
 public:
  Tiling(const TileProgram& program, std::span<const int64_t> parameters) : program_(program) {
    for (int axis = 0; axis < count_of(program.extents); ++axis) {
      extents_[axis] = std::max<int64_t>(parameters[program.extents[axis]], 0);
      steps_[axis] = 1;
    }
    if (program.column_axis >= 0) full_.columns = cut(program.column_axis, program.most_columns, 16);
    if (program.row_axis >= 0)
      full_.rows = cut(program.row_axis, std::max<int64_t>(kTileSize / full_.columns, 1), 4);
    for (int axis = 0; axis < count_of(program.extents); ++axis) {
      counts_[axis] = extents_[axis] == steps_[axis] ? 1 : ceil_div(extents_[axis], steps_[axis]);
      (program.is_inner(axis) ? inner_tiles : outer_tiles) *= counts_[axis];
    }
  }

  int64_t outer_tiles = 1;
  int64_t inner_tiles = 1;

  int64_t tile_size() const { return full_.size(); }

  /// Goes to outer tile `number`, and to the first tile of the inner axes.
  void seek(int64_t number, Interpreter& interpreter) const {
    for (int axis = count_of(program_.extents) - 1; axis >= 0; --axis) {
      if (number == 0 || program_.is_inner(axis)) {
        move(axis, 0, interpreter);
      } else {
        move(axis, number % counts_[axis] * steps_[axis], interpreter);
        number /= counts_[axis];
      }
    }
  }

  /// After the last tile of the inner axes comes the first again.
  void advance_inner(Interpreter& interpreter) const {
    for (int axis = count_of(program_.extents) - 1; program_.is_inner(axis); --axis) {
      const int64_t next = interpreter.start[axis] + steps_[axis];
      move(axis, next < extents_[axis] ? next : 0, interpreter);
      if (next < extents_[axis]) return;
    }
  }

 private:
  // Chooses a step of at most `most` that cuts the axis about evenly.
  int64_t cut(int axis, int64_t most, int64_t multiple) {
    const int64_t extent = std::max<int64_t>(extents_[axis], 1);
    if (extent <= most) return steps_[axis] = extent;
    return steps_[axis] =
               std::min({round_up(ceil_div(extent, ceil_div(extent, most)), multiple), most, extent});
  }

  void move(int axis, int64_t start, Interpreter& interpreter) const {
    interpreter.start[axis] = start;
    // An empty inner axis still has one tile's worth of values that do not depend on it.
    const int64_t size = std::clamp<int64_t>(extents_[axis] - start, 1, steps_[axis]);
    if (axis == program_.row_axis) interpreter.tile.rows = size;
    if (axis == program_.column_axis) interpreter.tile.columns = size;
  }

  const TileProgram& program_;
  std::array<int64_t, kMostAxes> extents_, steps_, counts_;
  Extent full_;
};

class LoopKernel final : public Kernel {
 public:
  LoopKernel(const format::Loop& loop, const Signature& signature)
      : program_(loop, signature, false), bytes_each_(measure<Interpreter::Memory>(program_)) {}

  size_t scratch_bytes(std::span<const int64_t> /*parameters*/, const ThreadPool& pool) const override {
    return pool.threads() * bytes_each_;
  }

  std::optional<int> run(const Call& call) const override {
    const Tiling tiling(program_, call.parameters);
    Failure failure;
    // The steps of a recurrent layer are such, and dividing them up would take as long as their work.
    if (tiling.outer_tiles == 1) {
      Scratch scratch(call.scratch);
      Interpreter interpreter(program_, call, scratch, failure);
      run_tile(0, tiling, interpreter);
      return failure.message();
    }
    const int64_t work = tiling.tile_size() * tiling.inner_tiles * count_of(program_.code);
    const int64_t grain = std::max(ceil_div(kLeastWork, std::max<int64_t>(work, 64)),
                                   tiling.outer_tiles / (64 * call.pool->threads()));
    call.pool->run(ceil_div(tiling.outer_tiles, grain), [&](Tasks& tasks) {
      Scratch scratch = Scratch(call.scratch).share(tasks.thread(), bytes_each_);
      Interpreter interpreter(program_, call, scratch, failure);
      while (const auto task = tasks.next()) {
        for (int64_t tile = *task * grain; tile < std::min((*task + 1) * grain, tiling.outer_tiles); ++tile)
          run_tile(tile, tiling, interpreter);
      }
    });
    return failure.message();
  }

 private:
  void run_tile(int64_t tile, const Tiling& tiling, Interpreter& interpreter) const {
    tiling.seek(tile, interpreter);
    for (const Pass& pass : program_.passes) run_pass(pass, tiling, interpreter);
  }

  static void run_pass(const Pass& pass, const Tiling& tiling, Interpreter& interpreter) {
    for (const int instruction : pass.once) interpreter.execute(instruction);
    if (pass.looped.empty()) return;
    for (const int reduction : pass.reductions) interpreter.begin_reduction(reduction, tiling.inner_tiles);
    for (int64_t tile = 0; tile < tiling.inner_tiles; ++tile) {
      for (const Pass::Step& step : pass.looped) {
        if (!step.repeated || tiling.inner_tiles > 1) interpreter.execute(step.instruction);
      }
      tiling.advance_inner(interpreter);
    }
    for (const int reduction : pass.reductions) interpreter.end_reduction(reduction);
  }

  TileProgram program_;
  size_t bytes_each_;
};

}  // namespace

LoadedKernel load(const format::Loop& loop, const Signature& signature) {
  return std::make_unique<LoopKernel>(loop, signature);
}

}  // namespace castiron::cpu
