#include "runtime/cpu/gemm/gemm.h"

#include "runtime/cpu/gemm/bands.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

// The widest micro-kernel's.
constexpr int64_t kLeastColumns = 64;

// The size, a multiple of `multiple`, that cuts `whole` most evenly into as many pieces as `most` does.
int64_t even_size(int64_t whole, int64_t most, int64_t multiple = 1) {
  return whole <= most ? std::max<int64_t>(whole, 1)
                       : std::min(most, round_up(ceil_div(whole, ceil_div(whole, most)), multiple));
}

struct Memory {
  Memory(Scratch& scratch, const Blocking& blocking, bool packs)
      : partial(scratch.take<float>(blocking.rows * blocking.columns)),
        integers(scratch.take<float>(kBandRows * blocking.columns)),
        packed(scratch.take<float>(packs ? blocking.size_k * blocking.columns : 0)) {}

  float* partial;
  float* integers;
  float* packed;
};

}  // namespace

Blocking::Blocking(const format::Blocking& blocking)
    : rows(blocking.rows()), columns(blocking.columns()), size_k(blocking.size_k()) {
  expect(std::min({rows, columns, size_k}) > 0 && std::max(rows, size_k) <= 65536 &&
             columns % kLeastColumns == 0 && columns * kBandRows <= kTileCapacity,
         "a block size is out of range");
}

BlockGrid::BlockGrid(int64_t batches, Extent extent, const Blocking& blocking, int64_t least_rows,
                     int threads, bool rows_first)
    : batches_(batches), rows_first_(rows_first), whole_(extent) {
  Extent most{blocking.rows, blocking.columns};
  while (true) {
    block_ = {even_size(extent.rows, most.rows, kBandRows),
              even_size(extent.columns, most.columns, kLeastColumns)};
    counts_ = {ceil_div(extent.rows, block_.rows), ceil_div(extent.columns, block_.columns)};
    const bool is_even = 10 * count() >= 9 * round_up(count(), threads);
    if (threads == 1 || count() >= (is_even ? 4 : 8) * threads) return;
    const bool can_lower = block_.rows >= 2 * least_rows;
    if (block_.columns > kLeastColumns && (!can_lower || block_.columns > block_.rows)) {
      most.columns = round_up(block_.columns / 2, kLeastColumns);
    } else if (can_lower) {
      most.rows = round_up(ceil_div(block_.rows, 2), kBandRows);
    } else if (!is_even && block_.columns > kLeastColumns / 2) {
      most.columns = kLeastColumns / 2;
    } else {
      return;
    }
  }
}

Place BlockGrid::place(int64_t task) const {
  const int64_t block = task % counts_.size();
  const int64_t row = rows_first_ ? block % counts_.rows : block / counts_.columns;
  const int64_t column = rows_first_ ? block / counts_.rows : block % counts_.columns;
  return {task / counts_.size(), row * block_.rows, column * block_.columns};
}

Extent BlockGrid::extent(const Place& place) const {
  return {std::min(block_.rows, whole_.rows - place.row),
          std::min(block_.columns, whole_.columns - place.column)};
}

class Gemm::Worker {
 public:
  Worker(const Gemm& gemm, const GemmOperands& operands, const Call& call, Scratch scratch, Failure& failure)
      : gemm_(gemm),
        operands_(operands),
        memory_(scratch, gemm.blocking_, gemm.packs_),
        writer_(gemm.epilogue_, call, scratch, failure),
        size_k_(even_size(operands.size_k, gemm.blocking_.size_k, kPanelWidth)),
        taps_(even_size(operands.taps, std::min(gemm.blocking_.size_k / size_k_, kMostTaps))),
        backwards_(call.backwards) {
    if (size_k_ < operands.size_k) taps_ = 1;
  }

  /// `following` is the block that this thread will probably take next.
  void run(const Place& place, Extent extent, const Place& following) {
    for (KBlock block = block_at(0, 0); block.taps > 0;) {
      const KBlock next = block.offset + block.size_k < operands_.size_k
                              ? block_at(block.first_tap, block.offset + block.size_k)
                              : block_at(block.first_tap + block.taps, 0);
      const bool is_last = next.taps == 0;
      const float* upcoming =
          gemm_.packs_
              ? nullptr
              : operands_.weights(is_last ? following : place, is_last ? 0 : row_of(next), {}, nullptr).data;
      run_block(place, extent, block, is_last, upcoming);
      block = next;
    }
  }

 private:
  KBlock block_at(int64_t tap, int64_t offset) const {
    return {tap, std::min(taps_, operands_.taps - tap), offset, std::min(size_k_, operands_.size_k - offset)};
  }
  int64_t row_of(const KBlock& block) const { return block.first_tap * operands_.size_k + block.offset; }

  void run_block(const Place& place, Extent extent, const KBlock& block, bool is_last,
                 const float* upcoming) {
    std::array<const float*, kMostTaps * kBandRows> runs;
    const int64_t size_k = block.taps * block.size_k;
    Band band{runs.data(), block.taps, block.size_k,
              operands_.weights(place, row_of(block), {size_k, extent.columns}, memory_.packed)};
    band.backwards = backwards_;
    band.short_sums = operands_.short_sums;
    const Bands bands(extent.rows, band.weights, upcoming, size_k);
    const std::optional<Matrix> plain = operands_.plain_rows(place.batch);
    const int64_t stride = round_up(extent.columns, kPanelWidth);
    Place result = place;
    if (operands_.side_by_side) result = {0, 0, place.batch * operands_.extent.columns + place.column};
    for (int64_t i = 0; i < bands.count(); ++i) {
      const Extent piece{bands.height(i), extent.columns};
      result.row = place.row + bands.first_row(i);
      if (plain) {
        for (int64_t row = 0; row < piece.rows; ++row)
          runs[row] = plain->data + (result.row + row) * plain->stride + block.offset * operands_.spread;
      } else {
        operands_.find_runs({place.batch, result.row}, piece.rows, block, runs.data());
      }
      float* partial = memory_.partial + bands.first_row(i) * stride;
      if (row_of(block) > 0) band.partial = {partial, stride};
      band.lookahead = bands.lookahead(i);
      if (is_last) {
        finish(band, result, piece, stride);
      } else {
        gemm_.micro_kernel_(band, {partial, stride}, piece);
      }
    }
  }

  void finish(const Band& band, const Place& place, Extent piece, int64_t stride) {
    if (!gemm_.epilogue_.takes_integers())
      return gemm_.micro_kernel_(band, writer_.next(place, piece), piece);
    writer_.prefetch(place, piece);
    gemm_.micro_kernel_(band, {memory_.integers, stride}, piece);
    writer_.requantize({memory_.integers, stride}, place, piece);
  }

  const Gemm& gemm_;
  const GemmOperands& operands_;
  Memory memory_;
  Epilogue::Writer writer_;
  int64_t size_k_, taps_;
  bool backwards_;
};

Gemm::Gemm(const format::Blocking* blocking, Epilogue epilogue, MicroKernel micro_kernel, bool packs)
    : blocking_(present(blocking)),
      epilogue_(std::move(epilogue)),
      micro_kernel_(micro_kernel),
      packs_(packs) {}

size_t Gemm::scratch_bytes() const { return measure<Memory>(blocking_, packs_) + epilogue_.scratch_bytes(); }

std::optional<int> Gemm::run(const GemmOperands& operands, const Call& call, const Scratch& scratch) const {
  // Below this many multiplications, handing work to another thread takes longer than doing it.
  constexpr double kLeastShared = 65536;
  const bool is_small = static_cast<double>(operands.batches * operands.extent.size()) *
                            static_cast<double>(operands.taps * operands.size_k) <
                        kLeastShared;
  // With few rows the weights are the larger operand, so each thread should get a part of its own.
  const bool rows_first = operands.extent.rows <= std::min(blocking_.rows, operands.extent.columns);
  const BlockGrid grid(operands.batches, operands.extent, blocking_, 48, is_small ? 1 : call.pool->threads(),
                       rows_first);
  Failure failure;
  call.pool->run(
      grid.count(),
      [&](Tasks& tasks) {
        Worker worker(*this, operands, call, scratch.share(tasks.thread(), scratch_bytes()), failure);
        while (const auto task = tasks.next()) {
          const Place place = grid.place(*task);
          const int64_t following =
              std::clamp<int64_t>(*task + (call.backwards ? -1 : 1), 0, grid.count() - 1);
          worker.run(place, grid.extent(place), grid.place(following));
        }
      },
      call.backwards);
  return failure.message();
}

}  // namespace castiron::cpu
