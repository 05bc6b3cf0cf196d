#include "runtime/cpu/products/epilogue.h"

namespace castiron::cpu {
namespace {

format::Rows checked(const format::Rows& rows, const Signature& signature) {
  return {signature.buffer(rows.buffer()), signature.parameter(rows.offset()),
          signature.parameter(rows.batch_stride()), signature.parameter(rows.row_stride())};
}

}  // namespace

Epilogue::Epilogue(const format::Epilogue& epilogue, const Signature& signature)
    : low_(epilogue.low()), high_(epilogue.high()) {
  if (epilogue.addends() != nullptr) {
    for (const format::Rows* addend : *epilogue.addends()) addends_.push_back(checked(*addend, signature));
  }
  expect(addends_.size() <= Finish().addends.size(), "an epilogue has too many addends");
  if (epilogue.result() != nullptr) {
    result_ = checked(*epilogue.result(), signature);
  } else {
    rest_.emplace(present(epilogue.rest()), signature, true);
  }
}

size_t Epilogue::scratch_bytes() const {
  return rest_ ? measure<Interpreter::Memory>(*rest_) + kTileCapacity * sizeof(float) : 0;
}

Epilogue::Writer::Writer(const Epilogue& epilogue, const Call& call, Scratch& scratch, Failure& failure)
    : epilogue_(epilogue), call_(call) {
  if (!epilogue.rest_) return;
  interpreter_.emplace(*epilogue.rest_, call, scratch, failure);
  gathered_ = scratch.take<float>(kTileCapacity);
}

float* Epilogue::Writer::locate(const format::Rows& rows, const Place& place) const {
  const std::span<const int64_t> parameters = call_.parameters;
  return reinterpret_cast<float*>(call_.buffers[rows.buffer()]) + parameters[rows.offset()] +
         place.batch * parameters[rows.batch_stride()] + place.row * parameters[rows.row_stride()] + place.column;
}

Finish Epilogue::Writer::next(const Place& place, Extent extent) {
  Finish finish{.low = epilogue_.low_, .high = epilogue_.high_};
  for (size_t i = 0; i < epilogue_.addends_.size(); ++i) {
    const format::Rows& addend = epilogue_.addends_[i];
    finish.addends[i] = {locate(addend, place), call_.parameters[addend.row_stride()]};
  }
  if (!interpreter_) {
    finish.result = locate(epilogue_.result_, place);
    finish.result_stride = call_.parameters[epilogue_.result_.row_stride()];
    return finish;
  }
  const bool continues = place.batch == place_.batch && place.row == place_.row + extent_.rows &&
                         place.column == place_.column && extent.columns == extent_.columns;
  if (!continues || extent_.size() + extent.size() > kTileSize) {
    flush();
    place_ = place;
    extent_ = {0, extent.columns};
  }
  finish.result = gathered_ + extent_.size();
  finish.result_stride = extent.columns;
  extent_.rows += extent.rows;
  return finish;
}

void Epilogue::Writer::flush() {
  if (extent_.size() == 0) return;
  interpreter_->start[0] = place_.batch;
  interpreter_->start[1] = place_.row;
  interpreter_->start[2] = place_.column;
  interpreter_->tile = extent_;
  interpreter_->accumulator = Tile::dense(reinterpret_cast<std::byte*>(gathered_), extent_);
  for (const int instruction : epilogue_.rest_->passes[0].once) interpreter_->execute(instruction);
}

}  // namespace castiron::cpu
