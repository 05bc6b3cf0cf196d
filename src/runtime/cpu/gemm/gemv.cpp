#include "runtime/cpu/gemm/gemv.h"

#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

constexpr int64_t kWidestTask = 256;

struct GemvMemory {
  GemvMemory(Scratch& scratch, const StoredPanels& weights, int64_t rows)
      : prepared(scratch.take<float>(rows * weights.prepared_size())),
        sums(scratch.take<float>(rows * kWidestTask)) {}

  float* prepared;
  float* sums;
};

}  // namespace

Gemv::Gemv(const StoredPanels& weights, int64_t columns, Epilogue epilogue)
    : weights_(weights),
      columns_(columns),
      epilogue_(std::move(epilogue)),
      multiply_(find_panel_product(weights)),
      finish_(find_micro_kernel()) {}

// A Gemm reads float32 as it is, and widens other weights to memory first. Those that stay in the cache gain
// nothing from streaming.
bool Gemv::suits(int64_t rows) const {
  constexpr int64_t kMostRows = 16;
  constexpr int64_t kLeastStreamed = 1 << 18;
  if (weights_.blocks || weights_.dtype != DType::kF32) return rows <= kMostRows;
  return rows <= 2 && weights_.size_k * columns_ >= kLeastStreamed;
}

size_t Gemv::scratch_bytes(int64_t rows) const {
  return measure<GemvMemory>(weights_, rows) + epilogue_.scratch_bytes();
}

std::optional<int> Gemv::run(const Matrix& a, int64_t rows, const Call& call) const {
  constexpr int64_t kTasksPerThread = 8;
  constexpr int64_t kLeastWeightsPerTask = 1 << 14;
  const int64_t wanted =
      std::max(columns_ / (kTasksPerThread * call.pool->threads()), kLeastWeightsPerTask / weights_.size_k);
  const int64_t width = std::clamp(round_up(wanted, kPanelWidth), kPanelWidth, kWidestTask);
  Failure failure;
  const auto work = [&](Tasks& tasks) {
    Scratch scratch = Scratch(call.scratch).share(tasks.thread(), scratch_bytes(rows));
    const GemvMemory memory(scratch, weights_, rows);
    Epilogue::Writer writer(epilogue_, call, scratch, failure);
    for (int64_t row = 0; row < rows; ++row)
      prepare_row(weights_, a.data + row * a.stride, memory.prepared + row * weights_.prepared_size());
    while (const auto task = tasks.next()) {
      const int64_t first = *task * width;
      const int64_t count = std::min(width, columns_ - first);
      for (int64_t column = 0; column < count; column += kPanelWidth)
        multiply_(weights_, (first + column) / kPanelWidth, memory.prepared, rows, memory.sums + column,
                  width);
      // A micro-kernel with nothing to multiply does the start of the epilogue.
      for (int64_t row = 0; row < rows; row += kBandRows) {
        const Extent piece{std::min(kBandRows, rows - row), count};
        finish_({.weights = {memory.sums}, .partial = {memory.sums + row * width, width}},
                writer.next({0, row, first}, piece), piece);
      }
    }
  };
  call.pool->run(ceil_div(columns_, width), work, call.backwards);
  return failure.message();
}

}  // namespace castiron::cpu
