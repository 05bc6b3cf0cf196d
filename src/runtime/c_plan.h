#pragma once

#include "castiron/c_api.h"
#include "castiron/runtime.h"

/// Both libraries make these.
struct castiron_plan {
  explicit castiron_plan(castiron::Plan built) : plan(std::move(built)) {
    for (const auto& [key, value] : options) words.insert(words.end(), {key.c_str(), value.c_str()});
    words.push_back(nullptr);
    for (const castiron::WeightInfo& info : weight_infos) {
      weights.push_back({info.name.c_str(), static_cast<int32_t>(info.dtype),
                         static_cast<int32_t>(info.shape.size()), info.shape.data(), info.is_fixed ? 1 : 0,
                         info.is_missing ? 1 : 0});
    }
  }
  castiron_plan(const castiron_plan&) = delete;
  castiron_plan& operator=(const castiron_plan&) = delete;

  castiron::Plan plan;
  std::vector<std::pair<std::string, std::string>> options = plan.options();
  std::vector<const char*> words;
  std::vector<castiron::WeightInfo> weight_infos = plan.weights();
  std::vector<castiron_weight> weights;
};

namespace castiron {

Engine& engine_of(castiron_engine& engine);

/// Refuses a view that is not filled in. `name` is the input's.
TensorView checked_view(const castiron_view& view, std::string_view name);

}  // namespace castiron
