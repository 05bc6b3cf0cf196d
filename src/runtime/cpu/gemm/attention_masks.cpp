#include "runtime/cpu/gemm/attention_masks.h"

#include <algorithm>
#include <utility>

namespace castiron::cpu {
namespace {

constexpr int kRowBuffer = 3;
constexpr int kStoredBias = 4;
constexpr int kKeyAxis = 3;

}  // namespace

AttentionMasks::AttentionMasks(const format::Attention& attention, const Signature& signature)
    : is_stored_(attention.biased()), buffer_count_(signature.constants.size()) {
  if (attention.bias() != nullptr) {
    program_.emplace(*attention.bias(), signature, false);
    expect(program_->extents.size() == kKeyAxis + 1 && program_->outer_count == kKeyAxis + 1 &&
               program_->passes.size() == 1,
           "a bias has the wrong axes");
    for (const format::Instruction* each : *attention.bias()->code()) {
      if (each->op() == format::Op::Start && each->immediate() < kKeyAxis)
        reads_axis_.at(each->immediate()) = true;
    }
  }
  if (const format::Rows* spans = attention.spans()) {
    spans_ = {signature.buffer(spans->buffer()), signature.parameter(spans->offset()),
              signature.parameter(spans->batch_stride()), signature.parameter(spans->row_stride())};
    span_head_stride_ = signature.parameter(attention.span_head_stride());
  }
}

size_t AttentionMasks::scratch_bytes(int64_t keys) const {
  Scratch scratch;
  scratch.take<float>(keys);
  scratch.take<std::byte*>(static_cast<int64_t>(buffer_count_));
  return scratch.used() + (program_ ? measure<Interpreter::Memory>(*program_) : 0);
}

AttentionMasks::Reader::Reader(const AttentionMasks& masks, const Call& call, Scratch& scratch)
    : masks_(masks),
      sizes_(read_sizes<AttentionSizes>(call.parameters)),
      row_(scratch.take<float>(sizes_.keys)),
      call_(call) {
  const std::span buffers(scratch.take<std::byte*>(std::ssize(call.buffers)), call.buffers.size());
  std::ranges::copy(call.buffers, buffers.begin());
  buffers[kRowBuffer] = reinterpret_cast<std::byte*>(row_);
  call_.buffers = buffers;
  if (masks.program_) interpreter_.emplace(*masks.program_, call_, scratch, failure_);
}

KeySpan AttentionMasks::Reader::span_of(const Query& query) const {
  if (!masks_.spans_) return {};
  const format::Rows& spans = *masks_.spans_;
  const std::span<const int64_t> sizes = call_.parameters;
  return {reinterpret_cast<const int64_t*>(
      call_.buffers[spans.buffer()])[sizes[spans.offset()] + query.batch * sizes[spans.batch_stride()] +
                                     query.head * sizes[masks_.span_head_stride_] +
                                     query.row * sizes[spans.row_stride()]]};
}

const float* AttentionMasks::Reader::bias_of(const Query& query, int64_t first, int64_t end) {
  if (masks_.is_stored_) {
    const float* bias = matrix_at<float>(call_.buffers[kStoredBias], sizes_.bias, query.batch, query.head) +
                        query.row * sizes_.bias.strides[2];
    if (sizes_.bias.strides[3] == 1) return bias;
    copy_matrix(row_, {}, bias, {0, sizes_.bias.strides[3]}, {1, sizes_.keys}, sizeof(float));
    return row_;
  }
  if (!interpreter_) return nullptr;
  // A padding mask is the same for all of a sequence's heads and queries.
  const std::array<bool, 3>& reads = masks_.reads_axis_;
  const std::array<int64_t, 5> wanted{reads[0] ? query.batch : 0, reads[1] ? query.head : 0,
                                      reads[2] ? query.row : 0, first, end};
  if (std::exchange(computed_, wanted) == wanted) return row_;
  for (; first < end; first += kTileSize) {
    std::ranges::copy(std::array{query.batch, query.head, query.row, first}, interpreter_->start.begin());
    interpreter_->tile = {1, std::min(end - first, kTileSize)};
    for (const int instruction : masks_.program_->passes[0].once) interpreter_->execute(instruction);
  }
  return row_;
}

}  // namespace castiron::cpu
