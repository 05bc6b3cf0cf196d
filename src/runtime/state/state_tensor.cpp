#include "runtime/state/state_tensor.h"

#include <cstring>
#include <utility>

#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron {

int64_t StateTensor::Layout::bytes() const {
  return element_count(room) * static_cast<int64_t>(size_of(dtype));
}

void StateTensor::wait() const {
  if (queue_ != nullptr) queue_->synchronize();
}

// Kernels that are still queued may use the memory, and a caller's allocator does not wait for them.
std::byte* StateTensor::reserve(Workspace& workspace, int64_t bytes) {
  if (bytes > workspace.capacity()) {
    wait();
    workspace = {};
  }
  return workspace.reserve(engine_.allocator(), bytes, engine_.memory());
}

std::byte* StateTensor::reserve_next(int64_t bytes) {
  if (bytes > next_.capacity()) wait();
  return next_.reserve(engine_.allocator(), bytes, engine_.memory());
}

void StateTensor::take_next(const Layout& layout) {
  layout_ = layout;
  std::swap(memory_, next_);
}

void StateTensor::release_next() {
  wait();
  next_ = {};
}

// The axes behind the last on which a room is larger make one run, and the whole axes before it count runs.
void StateTensor::copy(std::byte* target, std::span<const int64_t> target_room, const std::byte* source,
                       std::span<const int64_t> source_room, const Layout& part) const {
  const Extents& shape = part.shape;
  if (element_count(shape) == 0) return;
  const auto is_whole = [&](int axis) {
    return shape[axis] == target_room[axis] && shape[axis] == source_room[axis];
  };
  const auto bytes_from = [&](std::span<const int64_t> extents, int axis) {
    return element_count(extents.subspan(axis)) * size_of(part.dtype);
  };
  const auto last_padded_before = [&](int end) {
    int axis = std::max(end - 1, 0);
    while (axis > 0 && is_whole(axis)) --axis;
    return axis;
  };
  const int first_of_run = last_padded_before(count_of(shape));
  const int first_counted = last_padded_before(first_of_run);
  const auto count = element_count(std::span(shape).subspan(first_counted, first_of_run - first_counted));
  const size_t bytes = bytes_from(shape, first_of_run);
  const size_t target_pitch = bytes_from(target_room, first_of_run);
  const size_t source_pitch = bytes_from(source_room, first_of_run);
  for (int64_t outer = 0; outer < element_count(std::span(shape).first(first_counted)); ++outer) {
    std::byte* to = target;
    const std::byte* from = source;
    for (int64_t rest = outer, axis = first_counted; axis > 0; rest /= shape[--axis]) {
      to += rest % shape[axis - 1] * bytes_from(target_room, static_cast<int>(axis));
      from += rest % shape[axis - 1] * bytes_from(source_room, static_cast<int>(axis));
    }
    if (queue_ != nullptr) {
      cuda::copy_runs_async(to, target_pitch, from, source_pitch, bytes, count, queue_->stream());
      continue;
    }
    for (int64_t run = 0; run < count; ++run)
      std::memcpy(to + run * target_pitch, from + run * source_pitch, bytes);
  }
}

Tensor StateTensor::download(const std::byte* source, DType dtype, int64_t count) const {
  Tensor result(dtype, {count});
  copy(result.data(), result.shape(), source, result.shape(), {dtype, result.shape()});
  wait();
  return result;
}

void StateTensor::write(std::byte* target, const Layout& to, const TensorView& value) const {
  const auto* source = static_cast<const std::byte*>(value.data);
  Tensor stored;
  if (value.dtype != to.dtype) {
    const Tensor given = download(source, value.dtype, element_count(to.shape));
    if (const std::optional<double> beyond =
            to.dtype == DType::kF16 ? first_beyond(given, to.dtype) : std::nullopt)
      fail_invalid("the state's value holds {}, which FP16 cannot; build with --precision=bf16", *beyond);
    stored = converted(given, to.dtype);
  }
  copy(target, to.room, value.dtype == to.dtype ? source : stored.data(), to.shape, to);
  wait();
}

void StateTensor::write_next(const Layout& to, const TensorView& value) {
  write(reserve(next_, to.bytes()), to, value);
}

void StateTensor::write_next(const Layout& to, const StateTensor& source) {
  if (to.dtype == source.layout_.dtype)
    return copy(reserve(next_, to.bytes()), to.room, source.data(), source.layout_.room, to);
  const Tensor value = source.read(to.dtype);
  write_next(to, {value.dtype(), value.shape(), value.data()});
}

void StateTensor::write_next_rows(const Layout& to, int axis, std::span<const int64_t> rows) {
  std::byte* const target = reserve(next_, to.bytes());
  Layout row = to;
  row.shape[axis] = 1;
  const size_t row_bytes = element_count(std::span(to.room).subspan(axis + 1)) * size_of(to.dtype);
  for (size_t i = 0; i < rows.size(); ++i)
    copy(target + i * row_bytes, to.room, data() + rows[i] * row_bytes, layout_.room, row);
}

void StateTensor::move_to(const Layout& to) {
  write_next(to, *this);
  take_next(to);
  release_next();
}

void StateTensor::restart(const Layout& to, const std::optional<TensorView>& value) {
  std::byte* const target = reserve(memory_, to.bytes());
  layout_ = to;
  if (value) return write(target, to, *value);
  if (element_count(to.shape) == 0) return;
  queue_ != nullptr ? cuda::clear_async(target, to.bytes(), queue_->stream())
                    : static_cast<void>(std::memset(target, 0, to.bytes()));
}

Tensor StateTensor::read(DType dtype) const {
  Tensor stored(layout_.dtype, layout_.shape);
  copy(stored.data(), layout_.shape, data(), layout_.room, layout_);
  wait();
  return converted(stored, dtype);
}

// It is rare, so it is done on the host.
void StateTensor::restore(const std::byte* places, const std::byte* rows, int64_t count, int64_t row_bytes) {
  Tensor whole = download(data(), DType::kU8, layout_.bytes());
  const Tensor numbers = download(places, DType::kI64, count);
  const Tensor saved = download(rows, DType::kU8, count * row_bytes);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t place = numbers.values<int64_t>()[i];
    if (place >= 0 && (place + 1) * row_bytes <= whole.size())
      std::copy_n(saved.data() + i * row_bytes, row_bytes, whole.data() + place * row_bytes);
  }
  copy(data(), whole.shape(), whole.data(), whole.shape(), {DType::kU8, whole.shape()});
  wait();
}

}  // namespace castiron
