// Tactics for kernels/attention_split.cuh.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/attention/attention.h"
#include "targets/cuda/gemm/gemm.h"

namespace castiron::cuda {
namespace {

constexpr int kSplitWarps = 8;
// A warp of the second kernel has a lane for each.
constexpr int64_t kMostSplits = 32;

// The threads that hold a key.
int64_t team_lanes(const Region& region) {
  const auto& work = std::get<AttentionRegion>(region.work);
  const int64_t columns = std::max(work.k.shape[3].value(), work.v.shape[3].value());
  return static_cast<int64_t>(std::bit_ceil(columns * size_of(region.types.a) / kChunkBytes));
}

// Heads that share their keys and values read them once, but take turns at them. Two are fastest, with few
// keys and with many.
int64_t heads_per_block(const AttentionRegion& work) {
  const int64_t sharers = std::gcd(work.k_sharers, work.v_sharers);
  return sharers % 2 == 0 ? 2 : sharers % 3 == 0 ? 3 : 1;
}

Kernel build_split(const Region& region, const TargetOptions& target) {
  const auto& work = std::get<AttentionRegion>(region.work);
  constexpr int64_t kKeysAtOnce = 4;
  const int64_t pass = 32 * kSplitWarps / team_lanes(region) * kKeysAtOnce;
  const Dim& keys = work.k.shape[2];
  const int64_t heads = heads_per_block(work);
  const Dim rows = work.q.shape[0] * work.q.shape[1] * work.q.shape[2];
  // Enough to give each SM its blocks. A second kernel takes as long as a second pass over the keys.
  const Dim wanted = min(max(floor_div(2 * target.device.sm_count * heads, rows), 1), kMostSplits);
  const Dim split_keys = max(ceil_div(ceil_div(keys, wanted), pass), 2) * pass;
  const Dim splits = max(ceil_div(keys, split_keys), 1);

  KernelSource source(region, target);
  KernelConfig config = softmax_config(region, {.queries = 1, .keys = 1});
  config.number("kHeads", heads)
      .number("kLanes", team_lanes(region))
      .number("kWarps", kSplitWarps)
      .number("kKeysAtOnce", kKeysAtOnce)
      // A cache of a fixed size may be mostly empty.
      .flag("kPrefetches", !keys.is_constant() || !work.spans);
  const std::string definitions = config.text() + print_bias(source, work, 1);
  const std::string problem = print_problem(source, work);
  std::string operands;
  for (const View* view : {&work.q, &work.k, &work.v}) operands += print_heads(source, *view) + ", ";
  const std::string result = print_heads(source, work.result);
  const std::string scratch = source.scratch(rows * wanted * (work.v.shape[3] + 2), DType::kF32);
  const std::string partial =
      fmt::format("SplitResults<Config>{{{}, {}}}", scratch, source.sizes({splits, split_keys}));
  const std::vector<std::string> headers{"scalar.cuh", "attention_split.cuh"};
  Kernel kernel = source.finish_all(
      {{.entry = "attention_split",
        .headers = headers,
        .definitions = definitions,
        .body = fmt::format("attend_to_split<Config>({}, {}Bias{{PARAMETERS}}, {}, {});\n", problem, operands,
                            result, partial),
        .blocks = floor_div(rows, heads) * splits,
        .threads = 32 * kSplitWarps,
        .blocks_per_sm = 2},
       {.entry = "attention_merge",
        .headers = headers,
        .definitions = definitions,
        .body = fmt::format("merge_splits<Config>({}, {}, {});\n", problem, result, partial),
        .blocks = rows * is_less(1, splits),
        .threads = static_cast<int>(round_up(work.v.shape[3].value(), 32))}});
  if (region.precision == Precision::kTf32) kernel.precision = Precision::kFp32;
  return kernel;
}

}  // namespace

std::vector<StreamingTactic> split_attention_tactics(const Region& region, const TargetOptions& target) {
  const auto& work = std::get<AttentionRegion>(region.work);
  const auto has_chunks = [&](const View& view) { return is_aligned(view, 3, region.types.a); };
  if (is_8_bit(region.types.a) || !has_chunks(work.q) || !has_chunks(work.k) || !has_chunks(work.v) ||
      team_lanes(region) > 32)
    return {};
  return {{kMostStreamedRows, {fmt::format("split_attention_h{}", heads_per_block(work)), [&region, &target] {
                                 return build_split(region, target);
                               }}}};
}

}  // namespace castiron::cuda
