// A gated activation reads column c of a GEMM's result with column c + n / 2, and RoPE with the one half a
// head further on. If the GEMM computes such pairs in one thread, those loops fit its epilogue.
#include <algorithm>
#include <array>

#include "base/numeric.h"
#include "fusion/spans/forms.h"
#include "fusion/spans/kinds.h"
#include "fusion/spans/tidy.h"
#include "fusion/splice.h"

namespace castiron {
namespace {

// The result of the GEMM.
struct Matrix {
  int buffer = 0;
  Dim rows;
  int64_t columns = 0;
};

// One store of a loop, as a loop over rows, blocks of columns and the pairs in a block. Its Accumulators are
// the two elements of the pair.
struct Reader {
  Region region;
  int64_t first_column = 0, distance = 0;
};

// The store, for pairs that start at `first_column`, if it reads no other element of the matrix.
std::optional<Reader> as_reader(Dataflow& flow, const Matrix& matrix, const Region& loop,
                                const LoopProgram& store, int64_t first_column, int64_t distance,
                                int results) {
  const int64_t width = points_of(store.outer).opt() / matrix.rows.opt();
  if (width % (results * distance) != 0 || first_column + 2 * width / results > matrix.columns)
    return std::nullopt;
  const std::vector axes{flow.new_axis(matrix.rows), flow.new_axis(width / (results * distance)),
                         flow.new_axis(distance)};
  const Dim first =
      axes[0].variable * matrix.columns + first_column + axes[1].variable * (2 * distance) + axes[2].variable;
  Region region{LoopProgram{axes}};
  auto& program = std::get<LoopProgram>(region.work);
  Splicer splicer(region, program);
  const auto take_pair = [&](const loop::Instruction& instruction) -> std::optional<loop::Ref> {
    if (!loads_from(loop, instruction, matrix.buffer) || instruction.as<loop::Load>()->gathered)
      return std::nullopt;
    const Dim beyond = instruction.as<loop::Load>()->offset - first;
    if (beyond != 0 && beyond != distance) return std::nullopt;
    return splicer.add({loop::Accumulator{beyond == 0 ? 0 : kPairedProduct}});
  };
  for (int result = 0; result < results; ++result) {
    const Dim column = (axes[1].variable * results + result) * distance + axes[2].variable;
    splicer.append(loop, store.code, store.outer,
                   reshape_index({axes[0].variable, column}, {matrix.rows, width}, extents_of(store.outer)),
                   take_pair);
  }
  tidy(program);
  const auto is_unfit = [&](const loop::Instruction& instruction) {
    const auto* load = instruction.as<loop::Load>();
    return load != nullptr &&
           (load->guard || load->gathered || loads_from(region, instruction, matrix.buffer));
  };
  if (std::ranges::any_of(program.code, is_unfit)) return std::nullopt;
  return Reader{std::move(region), first_column, distance};
}

// The columns that the first point loads show where pairs could lie. A rotation has two results for each
// pair, and a gate has one. A store that loads one column, as a write to a cache does, fits the pairs of
// others, if their distance is `known`.
std::optional<Reader> as_reader(Dataflow& flow, const Matrix& matrix, const Region& loop,
                                const LoopProgram& store, int64_t known) {
  constexpr int64_t kVector = 8;
  std::vector<int64_t> columns;
  for (const loop::Instruction& instruction : store.code) {
    if (!loads_from(loop, instruction, matrix.buffer)) continue;
    const Dim offset = instruction.as<loop::Load>()->offset.substitute(
        [](const Symbol& symbol) { return symbol.extent ? std::optional<Dim>(0) : std::nullopt; });
    if (offset.is_constant() && offset.value() >= 0) columns.push_back(offset.value());
  }
  if (columns.size() == 1 && known != 0) columns.push_back(columns[0] + known);
  for (const int64_t first : columns) {
    for (const int64_t second : columns) {
      const int64_t distance = second - first;
      if (distance <= 0 || distance % kVector != 0 || first % (2 * distance) != 0 ||
          matrix.columns % (2 * distance) != 0)
        continue;
      for (const int results : {1, 2}) {
        if (auto reader = as_reader(flow, matrix, loop, store, first, distance, results)) return reader;
      }
    }
  }
  return std::nullopt;
}

// Each store of an elementwise loop over the matrix's rows, as a program of its own.
std::vector<LoopProgram> stores_in(const Matrix& matrix, const Region& loop) {
  const LoopProgram* program = as_elementwise(loop);
  if (program == nullptr) return {};
  const Dim points = points_of(program->outer);
  if (points.opt() == 0 || points.opt() / matrix.rows.opt() * matrix.rows != points) return {};
  std::vector<LoopProgram> stores;
  LoopProgram so_far{program->outer};
  for (const loop::Instruction& instruction : program->code) {
    so_far.code.push_back(instruction);
    if (instruction.as<loop::Store>() == nullptr) continue;
    tidy(stores.emplace_back(so_far));
    // Later stores do without this one.
    so_far.code.back() = {loop::Index{0}, DType::kI64};
  }
  return stores;
}

// That of the first store that reads pairs, or 0.
int64_t find_distance(Dataflow& flow, const Matrix& matrix) {
  for (const int place : flow.readers(matrix.buffer)) {
    for (const LoopProgram& store : stores_in(matrix, *flow.region(place))) {
      if (const auto reader = as_reader(flow, matrix, *flow.region(place), store, 0)) return reader->distance;
    }
  }
  return 0;
}

// Empty unless each store of the loop is a reader.
std::vector<Reader> readers_in(Dataflow& flow, const Matrix& matrix, const Region& loop, int64_t distance) {
  std::vector<Reader> readers;
  for (const LoopProgram& store : stores_in(matrix, loop)) {
    std::optional<Reader> reader = as_reader(flow, matrix, loop, store, distance);
    if (!reader) return {};
    readers.push_back(*std::move(reader));
  }
  return readers;
}

// Attention reads some heads of a matrix, and any other region may read all.
Interval columns_read(const Region& region, const Matrix& matrix) {
  const Interval all{0, matrix.columns - 1};
  const auto* work = std::get_if<AttentionRegion>(&region.work);
  const auto is_load = [&](const loop::Instruction& each) { return loads_from(region, each, matrix.buffer); };
  if (work == nullptr || (work->bias && std::ranges::any_of(work->bias->code, is_load))) return all;
  Interval read{matrix.columns, 0};
  for (const View* view : {&work->q, &work->k, &work->v}) {
    if (region.operands[view->operand].buffer != matrix.buffer) continue;
    Dim last = view->offset;
    for (size_t axis = 0; axis < view->shape.size(); ++axis) {
      if (surely_multiple(view->strides[axis], matrix.columns)) continue;
      if (view->strides[axis].range().min < 0) return all;
      last = last + (view->shape[axis] - 1) * view->strides[axis];
    }
    if (last.range().max >= matrix.columns) return all;
    read = {std::min(read.min, view->offset.range().min), std::max(read.max, last.range().max)};
  }
  return read;
}

class Pairer {
 public:
  Pairer(Dataflow& flow, const Region& gemm, int64_t distance)
      : region_(gemm), work_(std::get<MatMulRegion>(region_.work)), splicer_(region_, work_.epilogue) {
    const LoopProgram before = std::exchange(work_.epilogue, {work_.epilogue.outer});
    work_.pair_distance = distance;
    work_.epilogue.outer[2] = flow.new_axis(before.outer[2].extent.value() / 2);
    const std::vector values(before.code.begin(), before.code.end() - 1);
    const loop::Store& store = *before.code.back().as<loop::Store>();
    for (const int half : {0, 1}) {
      const Dim column = product_column(work_, pair(), half);
      const auto number = [&](const loop::Instruction& instruction) -> std::optional<loop::Ref> {
        const auto* value = instruction.as<loop::Accumulator>();
        if (value == nullptr || value->number != 0) return std::nullopt;
        return splicer_.add({loop::Accumulator{half}});
      };
      const std::vector<loop::Ref> renamed =
          splicer_.append(gemm, values, {before.outer[2]}, {column}, number);
      stores_.at(half) = {store.operand, store.offset.substitute(before.outer[2].variable, column),
                          renamed[store.value]};
    }
  }

  void add(const Reader& reader) {
    const auto& program = std::get<LoopProgram>(reader.region.work);
    const int64_t first_block = reader.first_column / (2 * reader.distance);
    const loop::Ref guard = is_among(first_block, program.outer[1].extent.value());
    const auto replace = [&](const loop::Instruction& instruction) -> std::optional<loop::Ref> {
      const auto* value = instruction.as<loop::Accumulator>();
      return value != nullptr ? std::optional(stores_.at(value->number).value) : std::nullopt;
    };
    const Index point{work_.epilogue.outer[1].variable, floor_div(pair(), reader.distance) - first_block,
                      floor_mod(pair(), reader.distance)};
    const std::vector<loop::Ref> renamed =
        splicer_.append(reader.region, program.code, program.outer, point, replace);
    // What is the same for each block, as a table of angles is, can be loaded for any of them.
    const std::vector<bool> by_block = dependence_on(program, program.outer[1].variable);
    for (size_t ref = 0; ref < renamed.size(); ++ref) {
      auto& op = work_.epilogue.code[renamed[ref]].op;
      if (program.code[ref].as<loop::Store>() != nullptr) std::get<loop::Store>(op).guard = guard;
      if (program.code[ref].as<loop::Load>() != nullptr && by_block[ref])
        std::get<loop::Load>(op).guard = guard;
    }
  }

  // Stores these columns of the matrix as before.
  void keep(Interval columns) {
    const int64_t block = 2 * work_.pair_distance;
    const loop::Ref guard = is_among(columns.min / block, columns.max / block - columns.min / block + 1);
    for (loop::Store store : stores_) {
      store.guard = guard;
      splicer_.add({store});
    }
  }

  Region finish() {
    tidy(region_);
    return std::move(region_);
  }

 private:
  Dim pair() const { return work_.epilogue.outer[2].variable; }

  loop::Ref is_among(int64_t first_block, int64_t blocks) {
    return splicer_.add(
        {loop::InRange{pair() - first_block * work_.pair_distance, blocks * work_.pair_distance},
         DType::kBool});
  }

  Region region_;
  MatMulRegion& work_;
  Splicer splicer_;
  std::array<loop::Store, 2> stores_;
};

}  // namespace

std::optional<Offer> pair_columns(Dataflow& flow, int place) {
  const Region& gemm = *flow.region(place);
  const auto* work = std::get_if<MatMulRegion>(&gemm.work);
  if (work == nullptr || !is_any_layer(gemm) || work->pair_distance != 0 || work->result_sums)
    return std::nullopt;
  const std::optional<int> result = dense_result(gemm, work->epilogue);
  if (!result || flow.escapes(*result) || points_of(work->epilogue.outer).opt() == 0) return std::nullopt;
  const Matrix matrix{*result, work->epilogue.outer[1].extent, work->epilogue.outer[2].extent.value()};

  const int64_t distance = find_distance(flow, matrix);
  if (distance == 0) return std::nullopt;

  Offer offer{{place}};
  std::vector<Reader> readers;
  Interval kept{matrix.columns, 0};
  for (const int other : flow.readers(*result)) {
    std::vector<Reader> found = readers_in(flow, matrix, *flow.region(other), distance);
    if (found.empty()) {
      const Interval read = columns_read(*flow.region(other), matrix);
      kept = {std::min(kept.min, read.min), std::max(kept.max, read.max)};
      continue;
    }

    offer.replaced.push_back(other);
    std::ranges::move(found, std::back_inserter(readers));
  }
  const auto differs = [&](const Reader& reader) { return reader.distance != distance; };
  if (readers.empty() || std::ranges::any_of(readers, differs)) return std::nullopt;
  const std::optional<int> meeting = flow.meeting_place(offer.replaced);
  if (!meeting) return std::nullopt;
  Pairer pairer(flow, gemm, distance);
  for (const Reader& reader : readers) pairer.add(reader);
  if (kept.min <= kept.max) pairer.keep(kept);
  offer.regions.emplace(*meeting, pairer.finish());
  return offer;
}

}  // namespace castiron
