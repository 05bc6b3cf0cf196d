#include "compiler/slow_paths.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "precision/layers.h"

namespace castiron {

void SlowPaths::add(const Sources& sources, const std::string& reason) {
  const std::string name = sources.empty() ? "an unnamed node" : sources[0]->name;
  if (!contains(names_[reason], name)) names_[reason].push_back(name);
}

void SlowPaths::add(const Schedule& schedule, const Target& target, Precision precision) {
  const auto is_gemm = [](const Step& step) {
    const auto* region = std::get_if<Region>(&step.work);
    return region != nullptr && std::holds_alternative<MatMulRegion>(region->work);
  };
  const int64_t most_units = target.most_recurrent_units(precision);
  for_each_step(schedule.main, [&](const Step& step) {
    if (step.device != 0) return;
    if (const auto* region = std::get_if<Region>(&step.work)) {
      if (const std::optional<std::string> reason = target.why_slow(*region)) add(step.sources, *reason);
    }
    const auto* loop = std::get_if<LoopStep>(&step.work);
    if (loop != nullptr && most_units > 0 && std::ranges::any_of(loop->body.steps, is_gemm)) {
      add(step.sources,
          fmt::format("each step of the loop launches its own kernels, since it is not a recurrent layer "
                      "with a known count of steps, one GEMM of its state, and at most {} units",
                      most_units));
    }
  });
}

std::vector<std::string> SlowPaths::notes() const {
  std::vector<std::string> notes;
  for (const auto& [reason, names] : names_)
    notes.push_back(fmt::format("slow path for {}: {}", some_names(names), reason));
  return notes;
}

}  // namespace castiron
