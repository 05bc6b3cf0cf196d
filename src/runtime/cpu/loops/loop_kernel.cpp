// Cuts the axes of a loop program into tiles, and shares the outer ones among the threads.
#include <algorithm>

#include "runtime/cpu/loops/interpreter.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

// Fewer elements than this, times the length of the program, are not worth waking a thread for.
constexpr int64_t kLeastWork = 65536;
constexpr int64_t kExtremeParts = 16;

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

  /// Whether the outer axes have one point.
  bool is_one_point() const {
    return std::all_of(extents_.begin(), extents_.begin() + program_.outer_count,
                       [](int64_t extent) { return extent == 1; });
  }

  /// Goes to a tile of the outer axes, and one of the inner axes.
  void seek(int64_t outer, int64_t inner, Interpreter& interpreter) const {
    for (int axis = count_of(program_.extents) - 1; axis >= 0; --axis) {
      int64_t& number = program_.is_inner(axis) ? inner : outer;
      if (number == 0) {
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
    if (tiling.inner_tiles >= 2 * kExtremeParts && starts_with_extreme() && tiling.is_one_point()) {
      run_with_shared_extreme(tiling, call, failure);
      return failure.message();
    }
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
    tiling.seek(tile, 0, interpreter);
    for (const Pass& pass : program_.passes) run_pass(pass, tiling, tiling.inner_tiles, interpreter);
  }

  bool starts_with_extreme() const {
    // Every part would repeat a store that comes before the reduction.
    const auto is_store = [&](int instruction) { return program_.code[instruction].op == format::Op::Store; };
    if (std::ranges::any_of(program_.passes[0].once, is_store)) return false;
    const std::vector<int>& reductions = program_.passes[0].reductions;
    return reductions.size() == 1 &&
           (program_.code[reductions[0]].fn == Fn::kMin || program_.code[reductions[0]].fn == Fn::kMax);
  }

  // The threads share the minimum or maximum of a whole tensor, as dynamic quantization needs them.
  void run_with_shared_extreme(const Tiling& tiling, const Call& call, Failure& failure) const {
    const Pass& first = program_.passes[0];
    const int reduction = first.reductions[0];
    std::array<int64_t, kExtremeParts> extremes{};
    call.pool->run(kExtremeParts, [&](Tasks& tasks) {
      Scratch scratch = Scratch(call.scratch).share(tasks.thread(), bytes_each_);
      Interpreter interpreter(program_, call, scratch, failure);
      while (const auto part = tasks.next()) {
        const int64_t start = *part * tiling.inner_tiles / kExtremeParts;
        tiling.seek(0, start, interpreter);
        run_pass(first, tiling, (*part + 1) * tiling.inner_tiles / kExtremeParts - start, interpreter);
        extremes[*part] = interpreter.extreme_so_far(reduction);
      }
    });
    Scratch scratch(call.scratch);
    Interpreter interpreter(program_, call, scratch, failure);
    tiling.seek(0, 0, interpreter);
    run_pass(first, tiling, 0, interpreter);
    for (const int64_t bits : extremes) interpreter.add_extreme(reduction, bits);
    for (const Pass& pass : std::span(program_.passes).subspan(1))
      run_pass(pass, tiling, tiling.inner_tiles, interpreter);
  }

  // Goes through `count` tiles of the inner axes.
  static void run_pass(const Pass& pass, const Tiling& tiling, int64_t count, Interpreter& interpreter) {
    for (const int instruction : pass.once) interpreter.execute(instruction);
    if (pass.looped.empty()) return;
    for (const int reduction : pass.reductions) interpreter.begin_reduction(reduction, tiling.inner_tiles);
    for (int64_t tile = 0; tile < count; ++tile) {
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
