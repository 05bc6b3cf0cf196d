#pragma once

#include "compiler/assembly/sections.h"
#include "compiler/refit/model_weights.h"
#include "plan/plan_data.h"

namespace castiron {

/// Makes a plan refittable: it then holds the model's weights and the recipes of its sections, in place of
/// what those give. `sections` must be the plan's.
void record_recipes(const ModelWeights& weights, Sections& sections, detail::PlanData& plan);

/// Tells the user which weights a refit cannot change.
std::string refit_summary(const detail::PlanData& plan);

}  // namespace castiron
