#pragma once

#include <span>
#include <vector>

#include "runtime/cuda/queue.h"
#include "runtime/engine_state.h"
#include "runtime/workspace.h"

namespace castiron {

/// One state of one context, in the memory of the engine's device. On a GPU, its work goes to the queue's
/// current stream.
class StateTensor {
 public:
  using Extents = std::vector<int64_t>;

  /// The elements lie at the start of each axis of a dense array of the shape `room`.
  struct Layout {
    DType dtype = DType::kF32;
    Extents shape, room;

    int64_t bytes() const;
  };

  /// `queue` is null on the CPU.
  StateTensor(const detail::EngineState& engine, cuda::Queue* queue) : engine_(engine), queue_(queue) {}

  const Layout& layout() const { return layout_; }
  std::byte* data() const { return memory_.data(); }

  /// Its shape must fit the room.
  void set_shape(const Extents& shape) { layout_.shape = shape; }

  // A new value is written beside the present one, so a failure on the way leaves that as it was.

  std::byte* reserve_next(int64_t bytes);
  /// Makes what was written there the value.
  void take_next(const Layout& layout);

  /// Each of these writes a next value of the layout `to`.
  void write_next(const Layout& to, const TensorView& value);
  void write_next(const Layout& to, const StateTensor& source);
  void write_next_rows(const Layout& to, int axis, std::span<const int64_t> rows);

  /// Moves the value to another room or type, and lets go of the memory that it had.
  void move_to(const Layout& to);
  /// Becomes `value`, or else zeros, with no care for what it held.
  void restart(const Layout& to, const std::optional<TensorView>& value);
  /// Lets go of the memory for a next value, which a state that is updated in place seldom needs.
  void release_next();

  Tensor read(DType dtype) const;
  /// Puts rows of `row_bytes` back at the places of a plan's Undo. Both arrays are where the state is.
  void restore(const std::byte* places, const std::byte* rows, int64_t count, int64_t row_bytes);

 private:
  std::byte* reserve(Workspace& workspace, int64_t bytes);
  void write(std::byte* target, const Layout& to, const TensorView& value) const;
  void copy(std::byte* target, std::span<const int64_t> target_room, const std::byte* source,
            std::span<const int64_t> source_room, const Layout& part) const;
  Tensor download(const std::byte* source, DType dtype, int64_t count) const;
  void wait() const;

  const detail::EngineState& engine_;
  cuda::Queue* queue_;
  Layout layout_;
  Workspace memory_, next_;
};

}  // namespace castiron
