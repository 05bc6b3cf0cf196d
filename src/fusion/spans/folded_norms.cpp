// A norm of the rows of x is y = (x - mean) * scale * gamma + beta, with one mean and one scale for each row.
// So
//
//   y W = (x (gamma W) - mean * column sums of (gamma W)) * scale + beta W,
//
// and a GEMM can read x itself. An epilogue that adds y as a residual computes it from x. Both need only each
// row's sum and sum of squares, which the GEMM that writes x takes on the way. Packed weights cannot take
// gamma, so for those that GEMM stores x gamma as well.
#include <algorithm>
#include <cmath>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "fusion/spans/forms.h"
#include "fusion/spans/kinds.h"
#include "fusion/spans/tidy.h"
#include "fusion/splice.h"
#include "ir/recipe_math.h"

namespace castiron {
namespace {

Recipe filled(int64_t count, double value) {
  return broadcast_to(Recipe(scalar_tensor(value, DType::kF32)), {count});
}

struct Norm {
  Recipe gamma, beta;
  Operand x;
  int y = 0;
  bool is_centred = false;
  double epsilon = 0;
  /// x times FoldedWeights::factors, if a reader needs that.
  std::optional<Operand> scaled;
};

// The values of an instruction that is a constant vector with this index, or one number.
std::optional<Recipe> constant_vector(const Region& region, const LoopValue& value, const Dim& index,
                                      int64_t count) {
  if (const std::optional<double> number = value.literal()) return filled(count, *number);
  const auto* load = value.instruction().as<loop::Load>();
  if (load == nullptr || load->guard || load->gathered || !region.operands[load->operand].constant ||
      !(load->offset - index).is_constant())
    return std::nullopt;
  const Recipe all = region.operands[load->operand].constant->recipe();
  return cast(view(all, {count}, {1}, (load->offset - index).value()), DType::kF32);
}

// Takes the constant factors and terms off a value, into gamma and beta.
LoopValue without_affine(const Region& region, LoopValue value, const loop::Axis& column, Norm& norm) {
  if (!value.is(Fn::kMul) && !value.is(Fn::kAdd)) return value;
  for (const size_t side : {0, 1}) {
    const std::optional<Recipe> other =
        constant_vector(region, value[side], column.variable, column.extent.value());
    if (!other) continue;
    if (value.is(Fn::kAdd)) norm.beta = norm.beta + norm.gamma * *other;
    if (value.is(Fn::kMul)) norm.gamma = norm.gamma * *other;
    return without_affine(region, value[1 - side], column, norm);
  }
  return value;
}

std::optional<Norm> as_norm(const Region& region) {
  const auto* program = std::get_if<LoopProgram>(&region.work);
  if (program == nullptr || program->inner.size() != 1 || !program->inner[0].extent.is_constant() ||
      !region.messages.empty() || !program->code.back().inner)
    return std::nullopt;
  const std::optional<int> y = dense_result(region, *program);
  if (!y) return std::nullopt;
  const loop::Axis& column = program->inner[0];
  Norm norm{.gamma = filled(column.extent.value(), 1), .beta = filled(column.extent.value(), 0), .y = *y};
  const loop::Store& store = *program->code.back().as<loop::Store>();
  const LoopValue normalized = without_affine(region, {*program, store.value}, column, norm);
  if (!normalized.is(Fn::kMul) || !normalized[1].is(Fn::kRsqrt) || !normalized[1][0].is(Fn::kAdd))
    return std::nullopt;
  const LoopValue deviation = normalized[0];
  const std::optional<LoopValue> square = normalized[1][0][0].averaged();
  const std::optional<double> epsilon = normalized[1][0][1].literal();
  if (!square || !epsilon || !square->is(Fn::kMul) || (*square)[0] != deviation || (*square)[1] != deviation)
    return std::nullopt;
  norm.epsilon = *epsilon;
  norm.is_centred = deviation.is(Fn::kSub) && deviation[1].averaged() == deviation[0];
  const auto* load = (norm.is_centred ? deviation[0] : deviation).instruction().as<loop::Load>();
  if (load == nullptr || load->guard || load->gathered || load->offset != store.offset) return std::nullopt;
  norm.x = region.operands[load->operand];
  const Operand& result = region.operands[store.operand];
  const auto is_finite = [](double value) { return std::isfinite(value); };
  return size_of(result.dtype) == 2 && norm.x.dtype == result.dtype && norm.x.size == result.size &&
                 holds_for_all(norm.gamma, is_finite)
             ? std::optional(std::move(norm))
             : std::nullopt;
}

// The least power of two that no gamma exceeds, or 1 if all are 0.
Recipe unit_of(const Norm& norm) {
  constexpr int kFraction = 0x7fffff;
  const Recipe largest = reduce(Fn::kMax, map(Fn::kAbs, norm.gamma), 0);
  const Recipe bits = map(Fn::kBitcast, DType::kI32, {largest});
  const Recipe exponent =
      map(Fn::kAnd, DType::kI32, {bits + number_like(bits, kFraction), number_like(bits, ~kFraction)});
  return map(Fn::kSelect, DType::kF32,
             {map(Fn::kEqual, DType::kBool, {largest, filled(1, 0)}), filled(1, 1),
              map(Fn::kBitcast, DType::kF32, {exponent})});
}

// What the GEMM's weights W become.
struct FoldedWeights {
  // Gamma, over the unit that brings it to at most 1, so that no weight overflows.
  Recipe unit, factors;
  // W times those, with the axis `k_axis` for its rows, whichever order W has in memory.
  Recipe scaled;
  int k_axis = 0;
  // Of the weights as they will be rounded, so that a row's mean cancels exactly; and beta W.
  Recipe column_sums, shifts;
};

FoldedWeights fold_weights(const Region& region, const View& b, const Norm& norm) {
  const int k_axis = b.strides[2] == 1 ? 1 : 0;
  const auto in_order = [&](const Dim& for_k, const Dim& for_n) {
    return k_axis == 0 ? std::vector{for_k.value(), for_n.value()}
                       : std::vector{for_n.value(), for_k.value()};
  };
  const auto sums_of = [&](const Recipe& matrix) {
    return reshape(reduce(Fn::kAdd, matrix, k_axis), {b.shape[3].value()});
  };
  const Recipe unit = unit_of(norm);
  const Recipe zeros = filled(b.shape[3].value(), 0);
  FoldedWeights folded{unit, norm.gamma / unit, zeros, k_axis, zeros, zeros};
  const Weight& own = *region.operands[b.operand].constant;
  if (!norm.is_centred && stays_equal(norm.beta, 0) && !own.is_refittable() && !folded.factors.varies())
    return folded;
  const Recipe weights = cast(view(own.recipe(), in_order(b.shape[2], b.shape[3]),
                                   in_order(b.strides[2], b.strides[3]), b.offset.value()),
                              DType::kF32);
  folded.scaled = weights * reshape(folded.factors, in_order(b.shape[2], 1));
  if (norm.is_centred) folded.column_sums = sums_of(cast(cast(folded.scaled, region.types.b), DType::kF32));
  if (!stays_equal(norm.beta, 0))
    folded.shifts = sums_of(weights * reshape(norm.beta, in_order(b.shape[2], 1)));
  return folded;
}

// Rewrites a GEMM that reads y, as its A or in its epilogue, to read x.
class ReaderRewriter {
 public:
  ReaderRewriter(Dataflow& flow, const Region& reader, const Norm& norm)
      : flow_(flow),
        reader_(reader),
        norm_(norm),
        before_(std::get<MatMulRegion>(reader.work).epilogue),
        region_(reader),
        work_(std::get<MatMulRegion>(region_.work)),
        splicer_(region_, work_.epilogue) {}

  std::optional<Region> run(Operand sums, RowSums layout) {
    const auto columns = norm_.gamma.size();
    if (!is_layer(reader_) || work_.norm || before_.outer[1].extent * columns != norm_.x.size)
      return std::nullopt;
    work_.epilogue.code.clear();
    if (reader_.operands[work_.a.operand].buffer == norm_.y) {
      if (!is_layer(reader_) || !as_dense_matmul(reader_)) return std::nullopt;
      const bool is_packed = block_weights_of(reader_) != nullptr;
      work_.a.operand = splicer_.operand_for(is_packed ? norm_.scaled.value() : norm_.x);
      weights_ = fold_weights(reader_, work_.b, norm_);
      if (!is_packed) scale_rows();
      take_biases();
    }
    sums.written = false;
    layout.operand = splicer_.operand_for(sums);
    work_.norm = {layout, norm_.is_centred, norm_.epsilon};
    if (reader_.streams) work_.norm->x = splicer_.operand_for(norm_.x);
    // The splicer visits the instructions in order.
    loop::Ref ref = 0;
    splicer_.append(reader_, before_.code, {}, {},
                    [&](const loop::Instruction& instruction) { return replace(instruction, ref++); });
    tidy(region_);
    const bool reads_y =
        std::ranges::find(region_.operands, norm_.y, &Operand::buffer) != region_.operands.end();
    return reads_y ? std::nullopt : std::optional(std::move(region_));
  }

 private:
  const Dim& column() const { return before_.outer[2].variable; }

  // Packing applies the factors, which spares a copy. But a refit repeats only how packing moves weights.
  void scale_rows() {
    if (!weights_->scaled.varies()) {
      work_.row_factors = weights_->factors.evaluate();
      return;
    }
    Operand& operand = region_.operands[work_.b.operand];
    operand.constant =
        std::make_shared<const Weight>(cast(weights_->scaled, region_.types.b), operand.constant->name());
    operand.dtype = region_.types.b;
    operand.size = weights_->scaled.size();
    work_.b.offset = 0;
    work_.b.strides[2] = weights_->k_axis == 0 ? work_.b.shape[3] : 1;
    work_.b.strides[3] = weights_->k_axis == 0 ? 1 : work_.b.shape[2];
  }

  // A bias that is added to the product at once joins beta W, which saves a load.
  void take_biases() {
    const auto is_product = [&](loop::Ref ref) {
      return before_.code[ref].as<loop::Accumulator>() != nullptr;
    };
    std::vector<loop::Ref> users;
    for (loop::Ref ref = 0; ref < count_of(before_.code); ++ref) {
      if (std::ranges::any_of(before_.code[ref].arguments(), is_product)) users.push_back(ref);
    }
    if (work_.pair_distance != 0 || users.size() != 1) return;
    const auto* add = before_.code[users[0]].as<loop::Apply>();
    if (add == nullptr || add->fn != Fn::kAdd) return;
    const loop::Ref other = add->arguments[is_product(add->arguments[0]) ? 1 : 0];
    const std::optional<Recipe> bias =
        constant_vector(reader_, {before_, other}, column(), weights_->shifts.size());
    if (!bias) return;
    weights_->shifts = weights_->shifts + *bias;
    bias_addition_ = users[0];
  }

  std::optional<loop::Ref> replace(const loop::Instruction& instruction, loop::Ref ref) {
    if (ref == bias_addition_) return product_;
    if (const auto* value = instruction.as<loop::Accumulator>(); value != nullptr && weights_) {
      const Dim at = product_column(work_, column(), value->number);
      loop::Ref product = splicer_.add(instruction);
      if (norm_.is_centred)
        product =
            apply(Fn::kSub, product, apply(Fn::kMul, row_value(kRowMean), load(weights_->column_sums, at)));
      const loop::Ref unit = load(weights_->unit, 0);
      product_ =
          plus(apply(Fn::kMul, product, apply(Fn::kMul, row_value(kRowScale), unit)), weights_->shifts, at);
      return product_;
    }
    if (!loads_from(reader_, instruction, norm_.y)) return std::nullopt;
    loop::Load x = *instruction.as<loop::Load>();
    if (x.gathered || x.offset != position_of(before_.outer) || before_.outer[2].extent != norm_.gamma.size())
      return std::nullopt;
    x.operand = splicer_.operand_for(norm_.x);
    loop::Ref value = splicer_.add({x});
    if (norm_.is_centred) value = apply(Fn::kSub, value, row_value(kRowMean));
    value = apply(Fn::kMul, apply(Fn::kMul, value, row_value(kRowScale)), load(norm_.gamma, column()));
    return plus(value, norm_.beta, column());
  }

  loop::Ref apply(Fn fn, loop::Ref a, loop::Ref b) { return splicer_.add({loop::Apply{fn, {a, b}}}); }
  loop::Ref row_value(MatMulValue which) { return splicer_.add({loop::Accumulator{which}}); }

  // Even one number is loaded, so that layers with different weights are equal regions.
  loop::Ref load(const Recipe& values, const Dim& index) {
    const auto [entry, added] = constants_.try_emplace(&values);
    if (added) entry->second = splicer_.operand_for(flow_.new_constant(Weight(values)));
    return splicer_.add({loop::Load{entry->second, index}});
  }

  loop::Ref plus(loop::Ref value, const Recipe& terms, const Dim& index) {
    return stays_equal(terms, 0) ? value : apply(Fn::kAdd, value, load(terms, index));
  }

  Dataflow& flow_;
  const Region& reader_;
  const Norm& norm_;
  const LoopProgram& before_;
  Region region_;
  MatMulRegion& work_;
  Splicer splicer_;
  std::optional<FoldedWeights> weights_;
  std::optional<loop::Ref> bias_addition_;
  loop::Ref product_ = 0;
  std::map<const Recipe*, int> constants_;
};

// Makes the GEMM that stores x store Norm::scaled first.
void store_scaled(Dataflow& flow, Region& producer, Norm& norm) {
  LoopProgram& epilogue = std::get<MatMulRegion>(producer.work).epilogue;
  const loop::Instruction last = epilogue.code.back();
  const loop::Store& store = *last.as<loop::Store>();
  epilogue.code.pop_back();
  Splicer splicer(producer, epilogue);
  const int factors = splicer.operand_for(flow.new_constant(Weight(norm.gamma / unit_of(norm))));
  const loop::Ref factor = splicer.add({loop::Load{factors, epilogue.outer[2].variable}});
  const loop::Ref product = splicer.add({loop::Apply{Fn::kMul, {store.value, factor}}});
  Operand& scaled = norm.scaled.emplace(flow.new_buffer(norm.x.dtype, norm.x.size));
  splicer.add({loop::Store{splicer.operand_for(scaled), store.offset, product}});
  splicer.add(last);
  scaled.written = false;
}

// Narrow parts suit the small tiles of a small GEMM, and wide ones leave fewer sums to read.
int64_t part_columns(const Dim& rows, int64_t columns) {
  constexpr int64_t kSmall = 1 << 18;
  constexpr int64_t kLarge = 1 << 21;
  constexpr int64_t kWidest = 128;
  constexpr int64_t kEnoughParts = 24;
  const int64_t elements = rows.opt() * columns;
  int64_t width = elements <= kSmall || columns < kWidest       ? 32
                  : elements <= kLarge || columns < 4 * kWidest ? 64
                                                                : kWidest;
  while (width < kWidest && columns > kEnoughParts * width) width *= 2;
  return width;
}

}  // namespace

std::optional<Offer> fold_norm(Dataflow& flow, int place) {
  constexpr int64_t kMostParts = 64;
  std::optional<Norm> norm = as_norm(*flow.region(place));
  const std::optional<int> first =
      norm && !flow.escapes(norm->y) ? flow.writer(norm->x.buffer) : std::nullopt;
  if (!first || *first > place) return std::nullopt;
  Region producer = *flow.region(*first);
  auto* work = std::get_if<MatMulRegion>(&producer.work);
  const auto columns = norm->gamma.size();
  if (work == nullptr || !is_layer(producer) || size_of(producer.types.a) != 2 || work->pair_distance != 0 ||
      work->result_sums || work->epilogue.outer[2].extent != columns ||
      !dense_result(producer, work->epilogue))
    return std::nullopt;
  const Dim rows = work->epilogue.outer[1].extent;
  RowSums layout{.columns = columns, .part_columns = part_columns(rows, columns)};
  if (layout.parts() > kMostParts || columns % 8 != 0) return std::nullopt;
  for (const int reader : flow.readers(norm->y)) {
    const Region& region = *flow.region(reader);
    if (!std::holds_alternative<MatMulRegion>(region.work) || region.streams != producer.streams)
      return std::nullopt;
    if (block_weights_of(region) != nullptr && !norm->scaled) store_scaled(flow, producer, *norm);
  }

  const Operand sums = flow.new_buffer(DType::kF32, rows * layout.parts() * 2);
  Offer offer{{*first, place}};
  for (const int reader : flow.readers(norm->y)) {
    std::optional<Region> region = ReaderRewriter(flow, *flow.region(reader), *norm).run(sums, layout);
    if (!region) return std::nullopt;
    merge_sources(region->sources, flow.region(place)->sources);
    offer.replaced.push_back(reader);
    offer.regions.emplace(reader, *std::move(region));
  }
  layout.operand = count_of(producer.operands);
  producer.operands.push_back(sums);
  work->result_sums = layout;
  tidy(producer);
  offer.regions.emplace(*first, std::move(producer));
  return offer;
}

}  // namespace castiron
