#include "targets/cuda/attention/attention.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron::cuda {
namespace {

// Whether two neighbouring elements can always be loaded at once.
bool has_even_pairs(const View& view) {
  const auto is_even = [](const Dim& dim) { return surely_multiple(dim, 2); };
  return view.strides[3] == 1 && is_even(view.shape[3]) && is_even(view.offset) &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, is_even);
}

}  // namespace

int padded_head_size(const View& view) { return static_cast<int>(round_up(view.shape[3].value(), 16)); }

KernelConfig softmax_config(const Region& region, int keys, int value_size) {
  const auto& work = std::get<AttentionRegion>(region.work);
  return KernelConfig()
      .type("Element", region.types.a)
      .number("kKeys", keys)
      .number("kKeyColumns", work.k.shape[3].value())
      .number("kKeySize", padded_head_size(work.k))
      .number("kValueColumns", work.v.shape[3].value())
      .number("kValueSize", value_size)
      .flag("kHasBias", work.bias.has_value())
      .flag("kBiasInPairs", work.bias && has_even_pairs(*work.bias))
      .flag("kWholeKeys", surely_multiple(work.k.shape[2], keys))
      .flag("kZeroIfMasked", work.attributes.zero_if_masked)
      .flag("kPositiveScale", work.attributes.scale > 0)
      .flag("kHasFills", work.attributes.fill_limit.has_value());
}

std::string print_heads(KernelSource& source, const View& view) {
  const Operand& operand = source.region().operands[view.operand];
  const std::string data = source.operand(view.operand);
  const std::string offset = source.size(view.offset);
  return fmt::format("Heads<{}{}>{{{} + {}, {}}}", operand.written ? "" : "const ", type_name(operand.dtype),
                     data, offset, source.sizes(view.strides));
}

std::string print_bias(KernelSource& source, const AttentionRegion& work) {
  return work.bias ? print_heads(source, *work.bias) : "Heads<const f32>{}";
}

std::string print_sizes(KernelSource& source, const AttentionRegion& work) {
  return fmt::format("AttentionSizes{{{}, {}, {}}}",
                     source.sizes({work.q.shape[1], work.q.shape[2], work.k.shape[2]}),
                     literal_text(scalar_tensor(work.attributes.scale, DType::kF32)),
                     literal_text(scalar_tensor(work.attributes.fill_limit.value_or(0), DType::kF32)));
}

Dim count_attention_blocks(const AttentionRegion& work, int queries) {
  return work.q.shape[0] * work.q.shape[1] * ceil_div(work.q.shape[2], queries);
}

bool can_fuse_attention(const Graph& graph, const Node& node, Precision precision) {
  // The output of a larger head would not fit the registers.
  constexpr int64_t kLargestHead = 128;
  const auto fits = [&](int operand) {
    const Dim& size = graph.type(node.inputs[operand]).shape[3];
    return size.is_constant() && size.value() > 0 && size.value() <= kLargestHead && size.value() % 8 == 0;
  };
  return matrix_dtype_of(precision) != DType::kF32 && fits(1) && fits(2);
}

Tactics attention_tactics(const Region& region, const TargetOptions& target) {
  Tactics tactics = wgmma_attention_tactics(region, target);
  std::ranges::move(mma_attention_tactics(region, target), std::back_inserter(tactics));
  return tactics;
}

}  // namespace castiron::cuda
