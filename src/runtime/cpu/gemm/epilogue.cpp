#include "runtime/cpu/gemm/epilogue.h"

namespace castiron::cpu {
namespace {

format::Rows checked(const format::Rows& rows, const Signature& signature) {
  return {signature.buffer(rows.buffer()), signature.parameter(rows.offset()),
          signature.parameter(rows.batch_stride()), signature.parameter(rows.row_stride())};
}

std::optional<format::Columns> checked(const format::Columns* columns, const Signature& signature) {
  if (columns == nullptr) return std::nullopt;
  return format::Columns(signature.buffer(columns->buffer()), signature.parameter(columns->offset()),
                         signature.parameter(columns->stride()));
}

// An array of a ColumnTable, combined with the `columns` of a call.
template <class T, class Combine>
const T* combined(const T* constants, int64_t count, const format::Columns& columns, const Call& call,
                  Scratch& scratch, Combine combine) {
  const T* values =
      reinterpret_cast<const T*>(call.buffers[columns.buffer()]) + call.parameters[columns.offset()];
  const int64_t stride = call.parameters[columns.stride()];
  T* result = scratch.take<T>(count + kPanelWidth);
  for (int64_t i = 0; i < count; ++i) result[i] = combine(constants[i], values[i * stride]);
  std::fill_n(result + count, kPanelWidth, T{});
  return result;
}

TileMap find_activation(const format::Epilogue& epilogue) {
  if (epilogue.activation() == format::Activation::None) return nullptr;
  if (epilogue.activation() == format::Activation::Silu) return find_gate();
  if (epilogue.activation() == format::Activation::HardSwish) return find_hard_swish();
  if (epilogue.activation() == format::Activation::LeakyRelu) return find_leaky_relu();
  const TileMap function = find_tile_function(static_cast<Fn>(epilogue.fn()), DType::kF32).on_tiles;
  expect(epilogue.activation() == format::Activation::Function && function != nullptr,
         "an activation is unknown");
  return function;
}

// A plan has the offsets for activations that are `plain`, and for ones `raised` by 128. Lowering them by 128
// needs the opposite correction. Like the accumulators, these wrap.
Tensor offsets_for_lowered(const int32_t* plain, const int32_t* raised, int64_t count) {
  Tensor lowered(DType::kI32, {count});
  const std::span<int32_t> values = lowered.values<int32_t>();
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<int32_t>(int64_t{2} * plain[i] - raised[i]);
  return lowered;
}

}  // namespace

Epilogue::Epilogue(const format::Epilogue& epilogue, const Signature& signature,
                   std::optional<IntegerSums> integers)
    : low_(epilogue.low()), high_(epilogue.high()) {
  if (epilogue.addends() != nullptr) {
    for (const format::Rows* addend : *epilogue.addends()) addends_.push_back(checked(*addend, signature));
  }
  expect(addends_.size() <= Finish().addends.size(), "an epilogue has too many addends");
  if (epilogue.result() != nullptr) {
    result_ = checked(*epilogue.result(), signature);
    activation_ = find_activation(epilogue);
    if (epilogue.activation() >= format::Activation::HardSwish) slope_ = epilogue.slope();
  } else {
    rest_.emplace(present(epilogue.rest()), signature, true);
  }
  if (integers) load_requantizer(present(epilogue.requantize()), signature, *integers);
}

void Epilogue::load_requantizer(const format::Requantize& stored, const Signature& signature,
                                IntegerSums integers) {
  addend_dtype_ = checked_dtype(stored.addend_dtype());
  dtype_ = checked_dtype(stored.dtype());
  requantizer_ = find_requantizer(stored.rounding() != nullptr,
                                  addends_.empty() ? std::nullopt : std::optional(addend_dtype_), dtype_);
  expect(requantizer_ != nullptr && addends_.size() <= 1 && (dtype_ == DType::kF32 || activation_ == nullptr),
         "an epilogue does not suit its types");
  const std::span<const std::byte> bytes = signature.constants[signature.buffer(stored.columns())];
  const int64_t length = integers.columns + kPanelWidth;
  expect(bytes.size() == ColumnTable::kArrays * length * sizeof(float), "the scales have the wrong size");
  const auto* floats = reinterpret_cast<const float*>(bytes.data());
  const auto* offsets = reinterpret_cast<const int32_t*>(bytes.data());
  if (integers.shift > 0) offsets += length;
  if (integers.shift < 0) {
    offsets_ = offsets_for_lowered(offsets, offsets + length, length);
    offsets = offsets_.values<int32_t>().data();
  }
  requantization_ = {{offsets, floats + 2 * length, floats + 3 * length},
                     std::nullopt,
                     stored.addend_scale(),
                     stored.zero_point()};
  if (stored.rounding() != nullptr) requantization_.rounding = *stored.rounding();
  columns_ = integers.columns;
  corrections_ = checked(stored.corrections(), signature);
  factors_ = checked(stored.factors(), signature);
}

size_t Epilogue::scratch_bytes() const {
  Scratch scratch;
  if (corrections_) scratch.take<int32_t>(columns_ + kPanelWidth);
  if (factors_) scratch.take<float>(columns_ + kPanelWidth);
  return scratch.used() + (rest_ ? measure<Interpreter::Memory>(*rest_) + kTileCapacity * sizeof(float) : 0);
}

Epilogue::Writer::Located::Located(const format::Rows& rows, DType dtype, const Call& call)
    : data(call.buffers[rows.buffer()] +
           call.parameters[rows.offset()] * static_cast<int64_t>(size_of(dtype))),
      width(static_cast<int64_t>(size_of(dtype))),
      batch_stride(call.parameters[rows.batch_stride()]),
      row_stride(call.parameters[rows.row_stride()]) {}

Epilogue::Writer::Writer(const Epilogue& epilogue, const Call& call, Scratch& scratch, Failure& failure)
    : epilogue_(epilogue),
      finish_{.low = epilogue.low_, .high = epilogue.high_},
      requantization_(epilogue.requantization_) {
  apply_run_time_columns(call, scratch);
  for (size_t i = 0; i < epilogue.addends_.size(); ++i) {
    addends_[i] = {epilogue.addends_[i], epilogue.addend_dtype_, call};
    finish_.addends[i].stride = addends_[i].row_stride;
  }
  if (epilogue.rest_) {
    interpreter_.emplace(*epilogue.rest_, call, scratch, failure);
    gathered_ = scratch.take<float>(kTileCapacity);
  } else {
    result_ = {epilogue.result_, epilogue.dtype_, call};
    finish_.result_stride = result_.row_stride;
  }
}

void Epilogue::Writer::apply_run_time_columns(const Call& call, Scratch& scratch) {
  ColumnTable& table = requantization_.table;
  const auto wrapping_minus = [](int64_t a, int64_t b) { return static_cast<int32_t>(a - b); };
  if (epilogue_.corrections_)
    table.offsets =
        combined(table.offsets, epilogue_.columns_, *epilogue_.corrections_, call, scratch, wrapping_minus);
  if (epilogue_.factors_)
    table.scales =
        combined(table.scales, epilogue_.columns_, *epilogue_.factors_, call, scratch, std::multiplies());
}

const Finish& Epilogue::Writer::next(const Place& place, Extent extent) {
  for (size_t i = 0; i < epilogue_.addends_.size(); ++i) finish_.addends[i].data = addends_[i].at(place);
  if (interpreter_) {
    gather(place, extent);
    return finish_;
  }
  if (epilogue_.activation_ != nullptr) {
    flush();
    extent_ = extent;
  }
  finish_.result = result_.at(place);
  return finish_;
}

void Epilogue::Writer::prefetch(const Place& place, Extent extent) const {
  constexpr int64_t kLine = 64;
  for (const Located* rows : {addends_.data(), &result_}) {
    if (rows->data == nullptr) continue;
    const auto* start = reinterpret_cast<const std::byte*>(rows->at(place));
    for (int64_t row = 0; row < extent.rows; ++row, start += rows->row_stride * rows->width) {
      for (int64_t byte = 0; byte < extent.columns * rows->width; byte += kLine)
        __builtin_prefetch(start + byte);
    }
  }
}

void Epilogue::Writer::requantize(const Matrix& accumulators, const Place& place, Extent extent) {
  epilogue_.requantizer_(accumulators, requantization_, place.column, next(place, extent), extent);
}

void Epilogue::Writer::gather(const Place& place, Extent extent) {
  const bool continues = place.batch == place_.batch && place.row == place_.row + extent_.rows &&
                         place.column == place_.column && extent.columns == extent_.columns;
  if (!continues || extent_.size() + extent.size() > kTileSize) {
    flush();
    place_ = place;
    extent_ = {0, extent.columns};
  }
  finish_.result = gathered_ + extent_.size();
  finish_.result_stride = extent.columns;
  extent_.rows += extent.rows;
}

void Epilogue::Writer::flush() {
  if (extent_.size() == 0) return;
  if (!interpreter_) {
    const Tile piece{reinterpret_cast<std::byte*>(finish_.result), finish_.result_stride, true};
    float slope = epilogue_.slope_.value_or(0);
    return epilogue_.activation_(piece, piece,
                                 epilogue_.slope_ ? Tile{reinterpret_cast<std::byte*>(&slope)} : piece,
                                 piece.is_dense(extent_) ? Extent{1, extent_.size()} : extent_);
  }
  interpreter_->start[0] = place_.batch;
  interpreter_->start[1] = place_.row;
  interpreter_->start[2] = place_.column;
  interpreter_->tile = extent_;
  interpreter_->accumulator = Tile::dense(reinterpret_cast<std::byte*>(gathered_), extent_);
  for (const int instruction : epilogue_.rest_->passes[0].once) interpreter_->execute(instruction);
}

}  // namespace castiron::cpu
