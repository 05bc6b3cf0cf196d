#pragma once

#include "castiron/c_api.h"
#include "castiron/runtime.h"

/// Both libraries make these.
struct castiron_plan {
  explicit castiron_plan(castiron::Plan built) : plan(std::move(built)) {
    for (const auto& [key, value] : options) words.insert(words.end(), {key.c_str(), value.c_str()});
    words.push_back(nullptr);
  }
  castiron_plan(const castiron_plan&) = delete;
  castiron_plan& operator=(const castiron_plan&) = delete;

  castiron::Plan plan;
  std::vector<std::pair<std::string, std::string>> options = plan.options();
  std::vector<const char*> words;
};

namespace castiron {

/// Refuses a view that is not filled in. `name` is the input's.
TensorView checked_view(const castiron_view& view, std::string_view name);

}  // namespace castiron
