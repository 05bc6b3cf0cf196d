// A model's configuration, in the JSON that Triton makes of config.pbtxt.
#pragma once

#include <nlohmann/json.hpp>

#include "castiron/runtime.h"

namespace castiron::triton {

/// What a plan takes and gives, over all its ranges of shapes.
struct Interface {
  std::vector<TensorInfo> inputs, outputs;
  bool rows_are_independent = false;
};

Interface interface_of(const Plan& plan);

/// Adds the tensors that are not listed. If nothing is said of batching and the plan's rows are independent,
/// it switches that on.
void complete_config(nlohmann::json& config, const Interface& plan);

/// Fails if the plan cannot serve what the configuration promises.
void check_config(const nlohmann::json& config, const Interface& plan);

}  // namespace castiron::triton
