#include "targets/cuda/attention/attention.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "targets/cuda/codegen/wgmma_text.h"
#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {

AttentionTile tile_of(int64_t value_columns, int queries, int keys, int widest, int step) {
  const int64_t splits = ceil_div(value_columns, widest);
  return {queries, keys, static_cast<int>(round_up(ceil_div(value_columns, splits), step)),
          static_cast<int>(splits)};
}

int padded_head_size(int64_t columns, DType dtype) {
  return static_cast<int>(round_up(columns, dtype == DType::kF8 ? 32 : 16));
}

KernelConfig softmax_config(const Region& region, const AttentionTile& tile) {
  const auto& work = std::get<AttentionRegion>(region.work);
  const Dim& keys = work.k.shape[2];
  const DType stored = region.operands[work.result.operand].dtype;
  return KernelConfig()
      .type("Element", region.types.a)
      .number("kQueries", tile.queries)
      .number("kKeys", tile.keys)
      .number("kKeyColumns", work.k.shape[3].value())
      .number("kKeySize", padded_head_size(work.k.shape[3].value(), region.types.a))
      .number("kValueColumns", work.v.shape[3].value())
      .number("kValueSize", tile.value_size)
      .number("kValueSplits", tile.value_splits)
      .number("kKeySharers", work.k_sharers)
      .number("kValueSharers", work.v_sharers)
      .flag("kScalesResult", work.attributes.value_scale != 1)
      .flag("kWholeChunks",
            is_aligned(work.result, 3, stored) &&
                (tile.value_splits == 1 || tile.value_size * size_of(stored) % kChunkBytes == 0))
      .flag("kHasBias", work.bias.has_value())
      .flag("kHasSpans", work.spans && !tile.is_dense)
      .flag("kWholeKeys", surely_multiple(keys, tile.keys) && keys.range().min > 0)
      .flag("kZeroIfMasked", work.attributes.zero_if_masked)
      .flag("kPositiveScale", work.attributes.scale > 0)
      .flag("kHasSoftCap", work.attributes.soft_cap.has_value())
      .flag("kHasFills", work.attributes.fill_limit.has_value());
}

std::string print_heads(KernelSource& source, const View& view) {
  const Operand& operand = source.region().operands[view.operand];
  const std::string data = source.operand(view.operand);
  const std::string offset = source.size(view.offset);
  return fmt::format("Heads<{}{}>{{{} + {}, {}}}", operand.written ? "" : "const ", type_name(operand.dtype),
                     data, offset, source.sizes({view.strides.begin(), view.strides.end() - 1}));
}

std::string print_problem(KernelSource& source, const AttentionRegion& work) {
  const auto real = [](double value) { return literal_text(scalar_tensor(value, DType::kF32)); };
  const std::string sizes =
      source.sizes({work.q.shape[0], work.q.shape[1], work.q.shape[2], work.k.shape[2]});
  return fmt::format("AttentionProblem{{{}, {}, {}, {}, {}, {}, {}}}", sizes, real(work.attributes.scale),
                     real(work.attributes.soft_cap.value_or(0)), real(work.attributes.value_scale),
                     real(work.result_zero), real(work.attributes.fill_limit.value_or(0)),
                     work.spans ? print_heads(source, *work.spans) : "{}");
}

Dim count_query_tiles(const AttentionRegion& work, const AttentionTile& tile) {
  return work.q.shape[0] * work.q.shape[1] * ceil_div(work.q.shape[2], tile.queries) * tile.value_splits;
}

bool has_tma_operands(const Region& region, const TargetOptions& target) {
  const auto& work = std::get<AttentionRegion>(region.work);
  const auto is_mappable = [&](const View& view) { return can_map(view, region.types.a, 2); };
  return target.generation().has_tma && size_of(region.types.a) <= 2 && is_mappable(work.q) &&
         is_mappable(work.k) && is_mappable(work.v);
}

bool can_fuse_attention(const Graph& graph, const Node& node, Precision precision,
                        const TargetOptions& target) {
  constexpr int64_t kLargestHead = 512;
  const auto size_of_head = [&](int operand) {
    const Dim& size = graph.type(node.inputs[operand]).shape[3];
    return size.is_constant() && size.value() <= kLargestHead ? size.value() : 0;
  };
  if (precision == Precision::kFp8) return fits_fp8_attention(graph, node);
  return size_of_head(1) > 0 && size_of_head(2) > 0 &&
         fits_mma_attention(size_of_head(1), size_of_head(2), matrix_dtype_of(precision), target);
}

Tactics attention_tactics(const Region& region, const TargetOptions& target) {
  Tactics tactics = wgmma_attention_tactics(region, target);
  std::ranges::move(mma_attention_tactics(region, target), std::back_inserter(tactics));
  return tactics;
}

}  // namespace castiron::cuda
