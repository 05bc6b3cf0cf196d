#include "compiler/legalize/packed_tables.h"

#include <numeric>

#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/weight_matrices.h"

namespace castiron {
namespace {

// The gathered rows of a table, which are columns of its BlockMatrix. Results are [rows, items].
class GatheredRows {
 public:
  GatheredRows(Val words, const BlockLayout& layout, Val rows)
      : words_(words), layout_(layout), rows_(rows) {}

  Val values() const {
    Builder& builder = words_.builder();
    const int per_word = layout_.codes_per_word();
    const Val shifts = cast(iota(builder, per_word), DType::kI32) * layout_.bits();
    const Val packed = unsqueeze(items(0, layout_.padded_k() / per_word, 4), 2);
    const Val codes = along_k(map(Fn::kShiftRight, packed, shifts) & ((1 << layout_.bits()) - 1));
    const auto scale_bytes = static_cast<int64_t>(size_of(layout_.scale_dtype));
    const Val scale_bits = items(layout_.scales_offset(), layout_.blocks(), scale_bytes);
    const Val scales =
        bitcast(scale_bytes == 2 ? cast(scale_bits, DType::kU16) : scale_bits, layout_.scale_dtype);
    return steps_of(codes) * for_each_k(cast(scales, DType::kF32));
  }

 private:
  // `count` items of `bytes` each, from an offset in each panel, in the low bits of int32.
  Val items(int64_t offset, int64_t count, int64_t bytes) const {
    const int64_t across = BlockLayout::kPanelColumns * bytes / 4;
    const Val part = reshape(slice(words_, 1, offset / 4, count * across), {layout_.panels(), count, across});
    const Val byte =
        map(Fn::kRem, rows_, scalar_like(rows_, BlockLayout::kPanelColumns)) * static_cast<double>(bytes);
    const Val words = gather(swap_axes(part, 1, 2), {rows_ / BlockLayout::kPanelColumns, byte / 4}, 0, false);
    if (bytes == 4) return words;
    return map(Fn::kShiftRight, words, unsqueeze((byte & 3) * 8, 1)) & ((1 << 8 * bytes) - 1);
  }

  Val along_k(Val x) const {
    return slice(reshape(x, {x.dim(0), x.dim(1) * x.dim(2)}), 1, 0, layout_.size_k);
  }

  Val for_each_k(Val of_blocks) const {
    return along_k(
        broadcast_to(unsqueeze(of_blocks, 2), {of_blocks.dim(0), layout_.blocks(), layout_.block}));
  }

  Val steps_of(Val codes) const {
    if (layout_.format == WeightFormat::kFp8) {
      Tensor table(DType::kF32, {256});
      for (int code = 0; code < table.size(); ++code) table.values<float>()[code] = from_e4m3(code);
      return gather(words_.builder().constant(table), {codes}, 0, false);
    }
    const Val zeros = layout_.has_zero_points
                          ? for_each_k(items(layout_.zero_points_offset(), layout_.blocks(), 1))
                          : scalar_like(codes, layout_.usual_zero_point());
    return cast(codes - zeros, DType::kF32);
  }

  Val words_;
  const BlockLayout& layout_;
  Val rows_;
};

}  // namespace

Graph unpack_gathered_rows(const Graph& graph) {
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const std::optional<WeightMatrix> table =
        node.is<op::Gather>() ? weight_matrix_of(graph, node) : std::nullopt;
    const BlockMatrix* blocks = table ? table->blocks() : nullptr;
    if (blocks == nullptr) return Val();
    Builder& builder = rewriter.builder();
    // Looking an index up among the rows' numbers wraps it and checks it, as the Gather would have.
    Tensor numbers(DType::kI32, {table->columns});
    std::iota(numbers.values<int32_t>().begin(), numbers.values<int32_t>().end(), 0);
    const Val rows = builder.add(node.op, {builder.constant(numbers), rewriter[node.inputs[1]]});
    const GatheredRows gathered(builder.constant(blocks->words(), table->weight->name()), blocks->layout(),
                                reshape(rows, {product(rows.shape())}));
    const TensorType& type = graph.type(node.outputs[0]);
    return reshape(cast(gathered.values(), type.dtype), type.shape);
  });
}

}  // namespace castiron
