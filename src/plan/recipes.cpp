#include <algorithm>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "plan/refitting.h"

namespace castiron {
namespace {

void expect(bool holds) {
  if (!holds) fail_invalid("its metadata has a bad recipe");
}

template <class T>
const T& item_of(const std::vector<T>& items, int index) {
  expect(index >= 0 && index < count_of(items));
  return items[index];
}

// With no section, it has no elements to read.
Tensor typed(const Tensor* section, uint8_t dtype, const std::vector<int64_t>& shape) {
  expect(dtype < kDTypeCount);
  if (section == nullptr) return {static_cast<DType>(dtype), shape, nullptr};
  Tensor values(static_cast<DType>(dtype), shape, const_cast<std::byte*>(section->data()),
                std::make_shared<Tensor>(*section));
  expect(values.byte_size() == section->byte_size());
  return values;
}

bool is_missing(const std::unique_ptr<fb::ModelWeightT>& weight) {
  return weight->role == fb::WeightRole::Refittable && weight->section < 0;
}

}  // namespace

void fail_not_refittable() {
  fail_invalid("the plan's weights cannot be replaced; build it with --refittable");
}

const fb::RefittingT& refitting_of(const detail::PlanData& plan) {
  if (!plan.metadata.refitting) fail_not_refittable();
  return *plan.metadata.refitting;
}

std::map<int, Recipe> recipes_of(const detail::PlanData& plan) {
  if (!plan.metadata.refitting) return {};
  const fb::RefittingT& record = *plan.metadata.refitting;
  std::vector<std::shared_ptr<const NamedWeight>> weights;
  for (const auto& stored : record.weights) {
    expect(stored->role <= fb::WeightRole::MAX && stored->input_axis < count_of(stored->shape));
    auto weight = std::make_shared<NamedWeight>();
    weight->name = stored->name;
    weight->values = typed(stored->section < 0 ? nullptr : &item_of(plan.sections, stored->section),
                           stored->dtype, stored->shape);
    weights.push_back(std::move(weight));
  }
  std::vector<Recipe> steps;
  for (const auto& stored : record.steps) {
    if (stored->weight >= 0) {
      const fb::ModelWeightT& weight = *item_of(record.weights, stored->weight);
      expect(weight.role == fb::WeightRole::Refittable && weight.dtype == stored->dtype &&
             weight.shape == stored->shape);
      steps.emplace_back(weights[stored->weight]);
    } else if (stored->section >= 0) {
      steps.emplace_back(typed(&item_of(plan.sections, stored->section), stored->dtype, stored->shape));
    } else {
      Recipe::Step step{static_cast<Recipe::Kind>(stored->kind),
                        static_cast<DType>(stored->dtype),
                        stored->shape,
                        {},
                        stored->numbers,
                        static_cast<Fn>(stored->fn),
                        stored->limit};
      for (const int operand : stored->operands) step.operands.push_back(item_of(steps, operand));
      steps.emplace_back(std::move(step));
    }
  }
  std::map<int, Recipe> recipes;
  for (const fb::Derived& derived : record.derived) {
    expect(item_of(plan.sections, derived.section()).size() == 0);
    expect(recipes.emplace(derived.section(), item_of(steps, derived.step())).second);
  }
  return recipes;
}

std::map<int, Recipe> changed_recipes(const detail::PlanData& plan, const detail::PlanData* before) {
  std::map<int, Recipe> recipes = recipes_of(plan);
  if (before == nullptr) return recipes;
  std::set<const std::byte*> known;
  for (const Tensor& section : before->sections) known.insert(section.data());
  std::erase_if(recipes, [&](const auto& entry) {
    return std::ranges::all_of(entry.second.weights(),
                               [&](const NamedWeight* each) { return known.contains(each->values.data()); });
  });
  return recipes;
}

WeightMap refittable_weights(const detail::PlanData& plan) {
  WeightMap weights;
  for (const auto& each : refitting_of(plan).weights) {
    if (each->section >= 0)
      weights[each->name] = typed(&plan.sections[each->section], each->dtype, each->shape);
  }
  return weights;
}

bool is_whole(const detail::PlanData& plan) {
  return !plan.metadata.refitting || std::ranges::none_of(plan.metadata.refitting->weights, is_missing);
}

void require_whole(const detail::PlanData& plan) {
  if (is_whole(plan)) return;
  const auto& weights = plan.metadata.refitting->weights;
  fail_invalid(
      "the plan is stripped, and lacks {} weight(s), such as '{}'; refit it with its model's weights",
      std::ranges::count_if(weights, is_missing), (*std::ranges::find_if(weights, is_missing))->name);
}

int64_t section_bytes(const detail::PlanData& plan, int section) {
  if (const fb::RefittingT* record = plan.metadata.refitting.get()) {
    const auto found = std::ranges::find(record->derived, section, &fb::Derived::section);
    if (found != record->derived.end()) {
      const fb::RecipeStepT& step = *record->steps[found->step()];
      return element_count(step.shape) * static_cast<int64_t>(size_of(static_cast<DType>(step.dtype)));
    }
  }
  return static_cast<int64_t>(plan.sections[section].byte_size());
}

}  // namespace castiron
