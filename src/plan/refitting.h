// A refittable plan holds the model's weights, and the recipes by which its other sections come from them.
// A refit makes a plan that shares all sections but the weights that it replaces.
#pragma once

#include <map>

#include "base/recipe.h"
#include "plan/plan_data.h"

namespace castiron {

[[noreturn]] void fail_not_refittable();

/// Refuses a plan that is not refittable.
const fb::RefittingT& refitting_of(const detail::PlanData& plan);

/// The recipe of each derived section, over the plan's weights. It refuses a malformed one. Those of a plan
/// that is not whole cannot be evaluated.
std::map<int, Recipe> recipes_of(const detail::PlanData& plan);

/// Those that read a weight which `before` does not have in the same memory, or all if that is null.
std::map<int, Recipe> changed_recipes(const detail::PlanData& plan, const detail::PlanData* before);

/// The values of those weights that it holds.
WeightMap refittable_weights(const detail::PlanData& plan);

/// Whether it has all of its weights, as one that is not stripped does.
bool is_whole(const detail::PlanData& plan);
void require_whole(const detail::PlanData& plan);

/// The size that a section has once an engine has derived it.
int64_t section_bytes(const detail::PlanData& plan, int section);

/// These check names, types and shapes, but evaluate no recipe.
Plan with_weights(const Plan& plan, const WeightMap& weights);
Plan with_lora(const Plan& plan, const Lora& lora);

}  // namespace castiron
