#pragma once

#include <plan_generated.h>

#include <vector>

#include "castiron/runtime.h"

namespace castiron {

constexpr uint32_t kPlanFormatVersion = 3;

/// The size of an allocation of fb::Storage::RandomState.
constexpr int64_t kRandomStateBytes = 16;

/// A plan in memory, built or loaded. Every number in its metadata is in range.
struct detail::PlanData {
  fb::PlanT metadata;
  /// Weights and machine code, aligned to 64 bytes. Only their bytes matter.
  std::vector<Tensor> sections;
  /// The format of the file that it was loaded from.
  uint32_t format_version = kPlanFormatVersion;
};

/// Refuses metadata that refers to anything that does not exist.
void validate(const detail::PlanData& plan);

/// fb::State's `row_axis` where the plan cannot tell it.
constexpr int kUnknownRowAxis = -2;

std::vector<TensorInfo> describe_ports(const std::vector<std::unique_ptr<fb::PortT>>& ports);

/// Makes each axis take the extents of the same port in another variant too.
void widen(std::vector<Axis>& axes, const std::vector<Axis>& others);
std::vector<StateInfo> describe_states(const fb::VariantT& variant);

}  // namespace castiron
