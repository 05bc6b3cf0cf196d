// Which of a plan's code suits this machine. A part of a plan is its variants for one architecture.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/plan_data.h"
#include "runtime/cuda/device.h"

namespace castiron::detail {

struct PlanPart {
  std::string architecture;
  /// The card that it would run on.
  std::optional<cuda::DeviceInfo> gpu;
  /// Empty if its code suits the machine and the request.
  std::string why_not;
};

/// The parts in the order in which an engine should try them. That is the plan's, except that those which
/// run on the card change places so that the closest to it comes first. `device` is EngineOptions::device.
std::vector<PlanPart> rank_parts(const fb::PlanT& plan, const std::string& device);

}  // namespace castiron::detail
