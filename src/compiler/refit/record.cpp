#include "compiler/refit/record.h"

#include <unordered_map>

#include "base/error.h"
#include "base/hash.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "precision/layers.h"

namespace castiron {
namespace {

class RecipeWriter {
 public:
  RecipeWriter(const ModelWeights& weights, Sections& sections, detail::PlanData& plan)
      : sections_(sections),
        plan_(plan),
        record_(*(plan.metadata.refitting = std::make_unique<fb::RefittingT>())) {
    record_.structure = weights.structure();
    record_.release = CASTIRON_VERSION;
    for (const ModelWeights::Entry& entry : weights.entries()) add(entry);
  }

  void derive(int section, const Recipe& recipe) {
    record_.derived.emplace_back(section, step_for(recipe));
    plan_.sections[section] = Tensor();
  }

 private:
  void add(const ModelWeights::Entry& entry) {
    const NamedWeight& weight = *entry.weight;
    numbers_[&weight] = count_of(record_.weights);
    fb::ModelWeightT& stored = *record_.weights.emplace_back(std::make_unique<fb::ModelWeightT>());
    stored.name = weight.name;
    stored.aliases = entry.aliases;
    stored.dtype = static_cast<uint8_t>(weight.values.dtype());
    stored.shape = weight.values.shape();
    stored.role = weight.is_fixed ? fb::WeightRole::Fixed : fb::WeightRole::Unused;
    stored.digest = weight.is_fixed ? hash_bytes(bytes_of(weight.values)) : 0;
    stored.layer = entry.layer;
    stored.input_axis = entry.input_axis.value_or(-1);
  }

  int number_of(const NamedWeight& weight) {
    fb::ModelWeightT& stored = *record_.weights[numbers_.at(&weight)];
    if (stored.section < 0) {
      stored.role = fb::WeightRole::Refittable;
      stored.section = count_of(plan_.sections);
      plan_.sections.push_back(weight.values);
    }
    return numbers_.at(&weight);
  }

  int step_for(const Recipe& recipe) {
    if (const auto found = steps_.find(recipe.key()); found != steps_.end()) return found->second;
    const Recipe::Step& step = recipe.step();
    auto stored = std::make_unique<fb::RecipeStepT>();
    stored->dtype = static_cast<uint8_t>(step.dtype);
    stored->shape = step.shape;
    if (!recipe.varies() && step.kind != Recipe::Kind::kView) {
      stored->section = sections_.add(recipe.evaluate());
    } else if (step.named) {
      stored->weight = number_of(*step.named);
    } else {
      stored->kind = static_cast<uint8_t>(step.kind);
      for (const Recipe& operand : step.operands) stored->operands.push_back(step_for(operand));
      stored->numbers = step.numbers;
      stored->fn = static_cast<uint8_t>(step.fn);
      stored->limit = step.limit;
    }
    record_.steps.push_back(std::move(stored));
    return steps_[recipe.key()] = count_of(record_.steps) - 1;
  }

  Sections& sections_;
  detail::PlanData& plan_;
  fb::RefittingT& record_;
  std::unordered_map<const NamedWeight*, int> numbers_;
  std::unordered_map<uint64_t, int> steps_;
};

}  // namespace

void record_recipes(const ModelWeights& weights, Sections& sections, detail::PlanData& plan) {
  RecipeWriter writer(weights, sections, plan);
  for (const auto& [section, recipe] : sections.recipes()) {
    if (recipe.varies()) writer.derive(section, recipe);
  }
}

std::string refit_summary(const detail::PlanData& plan) {
  constexpr int64_t kMostInFormula = 32;
  int count = 0;
  std::vector<std::string> fixed;
  for (const auto& weight : plan.metadata.refitting->weights) {
    count += weight->role == fb::WeightRole::Refittable ? 1 : 0;
    // Indices, sizes and the numbers of formulas are no weights to their users.
    const auto dtype = static_cast<DType>(weight->dtype);
    if (weight->role == fb::WeightRole::Fixed && (is_float(dtype) || is_8_bit_integer(dtype)) &&
        element_count(weight->shape) > kMostInFormula)
      fixed.push_back(weight->name);
  }
  if (count == 0)
    return "warning: the plan has no weight that a refit can change; that takes floats that have names and "
           "are not quantized";
  return fmt::format("a refit can change {} weights", count) +
         (fixed.empty() ? ""
                        : "; these are quantized, or the plan's code depends on them, so it cannot change " +
                              some_names(fixed));
}

}  // namespace castiron
