#include "compiler/tuning/streaming.h"

#include <algorithm>

#include "base/text.h"

namespace castiron {

void mark_streaming_regions(Schedule& schedule, const Target& target, const std::string& force_tactic) {
  // Less may stay in a GPU's L2 cache from run to run.
  constexpr int64_t kLeastStreamedBytes = 32 << 20;
  std::vector<Region*> able;
  bool decodes = !schedule.states.empty();
  int64_t bytes = 0;
  for_each_step_to_edit(schedule.main, [&](Step& step) {
    auto* region = std::get_if<Region>(&step.work);
    if (region == nullptr || step.device != 0) return;
    const std::vector<StreamingTactic> tactics = target.streaming_tactics(*region, "");
    if (tactics.empty() || streamed_rows(*region).range().min > kMostStreamedRows) return;
    region->streams = matches_wildcard(force_tactic, tactics[0].tactic.name);
    const auto* attention = std::get_if<AttentionRegion>(&region->work);
    // Without a cache, few queries have few keys.
    if (attention != nullptr && attention->k.shape[2] == attention->q.shape[2]) return;
    able.push_back(region);
    decodes = decodes || block_weights_of(*region) != nullptr;
    if (attention == nullptr && streamed_rows(*region).opt() <= kMostStreamedRows) {
      bytes += product(std::get<MatMulRegion>(region->work).b.shape).opt() *
               static_cast<int64_t>(size_of(region->types.b));
    }
  });
  if (!decodes && bytes < kLeastStreamedBytes) return;
  for (Region* region : able) region->streams = true;
}

void add_streaming_kernels(const Region& region, const std::string& weight_layout, const Target& target,
                           std::vector<ChosenKernel>& kernels) {
  const Dim rows = streamed_rows(region);
  for (ChosenKernel& kernel : kernels) kernel.condition = kernel.condition * is_less(kMostStreamedRows, rows);
  int64_t covered = 0;
  for (const auto& [most_rows, tactic] : target.streaming_tactics(region, weight_layout)) {
    const Dim condition = is_less(covered, rows) - is_less(most_rows, rows);
    if (condition != 0) kernels.push_back({tactic.name, tactic.build(), condition});
    covered = most_rows;
  }
}

}  // namespace castiron
