#include "runtime/cpu/gemm/gemm.h"

#include "runtime/cpu/gemm/bands.h"
#include "runtime/cpu/thread_pool.h"

namespace castiron::cpu {
namespace {

constexpr int64_t kMostTaps = 64;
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
        packed(scratch.take<float>(packs ? blocking.depth * blocking.columns : 0)) {}

  float* partial;
  float* integers;
  float* packed;
};

}  // namespace

PackedWeights::PackedWeights(const format::Weights& weights, const Signature& signature,
                             format::Layout layout)
    : matrices(weights.matrices()),
      depth(weights.depth()),
      columns(weights.columns()),
      data(reinterpret_cast<const float*>(signature.constants[1].data())) {
  expect(weights.layout() == layout, "the layout of the weights is unknown");
  const auto size = static_cast<int64_t>(signature.constants[1].size() / sizeof(float));
  expect(std::min({matrices, depth, columns}) > 0 && columns <= size &&
             size / matrices / depth == round_up(columns, kPanelWidth),
         "the weights have the wrong size");
}

Blocking::Blocking(const format::Blocking& blocking)
    : rows(blocking.rows()), columns(blocking.columns()), depth(blocking.depth()) {
  expect(std::min({rows, columns, depth}) > 0 && std::max(rows, depth) <= 65536 &&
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

class Product::Worker {
 public:
  Worker(const Product& product, const Factors& factors, const Call& call, Scratch scratch, Failure& failure)
      : product_(product),
        factors_(factors),
        memory_(scratch, product.blocking_, product.packs_),
        writer_(product.epilogue_, call, scratch, failure),
        depth_(even_size(factors.depth, product.blocking_.depth, kPanelWidth)),
        taps_(even_size(factors.taps, std::min(product.blocking_.depth / depth_, kMostTaps))) {
    if (depth_ < factors.depth) taps_ = 1;
  }

  /// `following` is the block that this thread will probably take next.
  void run(const Place& place, Extent extent, const Place& following) {
    for (DepthBlock block = block_at(0, 0); block.taps > 0;) {
      const DepthBlock next = block.offset + block.depth < factors_.depth
                                  ? block_at(block.first_tap, block.offset + block.depth)
                                  : block_at(block.first_tap + block.taps, 0);
      const bool is_last = next.taps == 0;
      const float* upcoming =
          product_.packs_
              ? nullptr
              : factors_.weights(is_last ? following : place, is_last ? 0 : row_of(next), {}, nullptr).data;
      run_block(place, extent, block, is_last, upcoming);
      block = next;
    }
  }

 private:
  DepthBlock block_at(int64_t tap, int64_t offset) const {
    return {tap, std::min(taps_, factors_.taps - tap), offset, std::min(depth_, factors_.depth - offset)};
  }
  int64_t row_of(const DepthBlock& block) const { return block.first_tap * factors_.depth + block.offset; }

  void run_block(const Place& place, Extent extent, const DepthBlock& block, bool is_last,
                 const float* upcoming) {
    std::array<const float*, kMostTaps * kBandRows> runs;
    const int64_t depth = block.taps * block.depth;
    Band band{runs.data(), block.taps, block.depth,
              factors_.weights(place, row_of(block), {depth, extent.columns}, memory_.packed)};
    const Bands bands(extent.rows, band.weights, upcoming, depth);
    const std::optional<Matrix> plain = factors_.plain_rows(place.batch);
    const int64_t stride = round_up(extent.columns, kPanelWidth);
    Place result = place;
    if (factors_.side_by_side) result = {0, 0, place.batch * factors_.extent.columns + place.column};
    for (int64_t i = 0; i < bands.count(); ++i) {
      const Extent piece{bands.height(i), extent.columns};
      result.row = place.row + bands.first_row(i);
      if (plain) {
        for (int64_t row = 0; row < piece.rows; ++row)
          runs[row] = plain->data + (result.row + row) * plain->stride + block.offset * factors_.spread;
      } else {
        factors_.find_runs({place.batch, result.row}, piece.rows, block, runs.data());
      }
      float* partial = memory_.partial + bands.first_row(i) * stride;
      if (row_of(block) > 0) band.partial = {partial, stride};
      band.lookahead = bands.lookahead(i);
      if (is_last) {
        finish(band, result, piece, stride);
      } else {
        product_.micro_kernel_(band, {partial, stride}, piece);
      }
    }
  }

  void finish(const Band& band, const Place& place, Extent piece, int64_t stride) {
    if (!product_.epilogue_.takes_integers())
      return product_.micro_kernel_(band, writer_.next(place, piece), piece);
    product_.micro_kernel_(band, {memory_.integers, stride}, piece);
    writer_.requantize({memory_.integers, stride}, place, piece);
  }

  const Product& product_;
  const Factors& factors_;
  Memory memory_;
  Epilogue::Writer writer_;
  int64_t depth_, taps_;
};

Product::Product(const format::Blocking* blocking, Epilogue epilogue, MicroKernel micro_kernel, bool packs)
    : blocking_(present(blocking)),
      epilogue_(std::move(epilogue)),
      micro_kernel_(micro_kernel),
      packs_(packs) {}

size_t Product::scratch_bytes() const {
  return measure<Memory>(blocking_, packs_) + epilogue_.scratch_bytes();
}

std::optional<int> Product::run(const Factors& factors, const Call& call, const Scratch& scratch) const {
  // Below this many multiplications, handing work to another thread takes longer than doing it.
  constexpr double kLeastShared = 65536;
  const bool is_small = static_cast<double>(factors.batches * factors.extent.size()) *
                            static_cast<double>(factors.taps * factors.depth) <
                        kLeastShared;
  // With few rows the weights are the larger operand, so each thread should get a part of its own.
  const bool rows_first = factors.extent.rows <= std::min(blocking_.rows, factors.extent.columns);
  const BlockGrid grid(factors.batches, factors.extent, blocking_, 48, is_small ? 1 : call.pool->threads(),
                       rows_first);
  Failure failure;
  call.pool->run(grid.count(), [&](Tasks& tasks) {
    Worker worker(*this, factors, call, scratch.share(tasks.thread(), scratch_bytes()), failure);
    while (const auto task = tasks.next()) {
      const Place place = grid.place(*task);
      worker.run(place, grid.extent(place), grid.place(std::min(*task + 1, grid.count() - 1)));
    }
  });
  return failure.message();
}

}  // namespace castiron::cpu
