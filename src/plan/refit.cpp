// Replaces the weights that a plan holds.
#include <algorithm>
#include <cstring>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/numeric.h"
#include "base/parallel.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "plan/refitting.h"

namespace castiron {
namespace {

using Extents = std::vector<int64_t>;

// A weight of the plan, under one of the names that it answers to.
struct Named {
  size_t number = 0;
  /// Whether the name is that of its layer, whose own weight is the transpose.
  bool is_transposed = false;
};

class WeightNames {
 public:
  explicit WeightNames(const fb::RefittingT& record) {
    for (size_t i = 0; i < record.weights.size(); ++i) {
      by_name_[record.weights[i]->name] = {i};
      for (const std::string& alias : record.weights[i]->aliases) by_name_[alias] = {i};
    }
    for (size_t i = 0; i < record.weights.size(); ++i) {
      const fb::ModelWeightT& weight = *record.weights[i];
      if (!weight.layer.empty() && weight.shape.size() == 2)
        by_name_.try_emplace(weight.layer + ".weight", Named{i, weight.input_axis == 0});
    }
  }

  Named find(const std::string& name) const {
    if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
    std::vector<std::string> names;
    for (const auto& [known, named] : by_name_) names.push_back(known);
    const std::string_view meant = closest_word(name, names);
    fail_invalid("the plan has no weight '{}'; {}", name,
                 meant.empty() ? "'castiron inspect --list' shows their names"
                               : fmt::format("did you mean '{}'?", meant));
  }

 private:
  std::map<std::string, Named> by_name_;
};

[[noreturn]] void fail_fixed(const std::string& name) {
  fail_invalid(
      "the weight '{}' cannot change, since it is quantized or the plan's code depends on its values; build "
      "a "
      "plan from the new model",
      name);
}

Tensor checked(const std::string& name, const Tensor& given, const fb::ModelWeightT& weight,
               bool is_transposed) {
  const Extents shape = is_transposed ? Extents{weight.shape[1], weight.shape[0]} : weight.shape;
  const auto dtype = static_cast<DType>(weight.dtype);
  if (given.shape() != shape) {
    fail_invalid(
        "the weight '{}' has the shape {}, but the plan's has {}; for another shape, build a new plan", name,
        shape_text(given.shape()), shape_text(shape));
  }
  if (given.dtype() != dtype)
    fail_invalid("the weight '{}' is {}, but the plan's is {}; convert it to that", name,
                 name_of(given.dtype()), name_of(dtype));
  if (given.data() == nullptr && given.size() > 0) fail_invalid("the weight '{}' has no data", name);
  Tensor values = is_transposed ? strided_copy(given, weight.shape, Extents{1, shape[1]}) : given;
  if (weight.role == fb::WeightRole::Fixed && hash_bytes(bytes_of(values)) != weight.digest) fail_fixed(name);
  return values;
}

bool has_bytes_of(const Tensor& section, const Tensor& values) {
  return section.byte_size() == values.byte_size() &&
         std::memcmp(section.data(), values.data(), values.byte_size()) == 0;
}

// `replacements` are by the weights' numbers. The plan keeps them.
Plan replaced(const Plan& plan, const std::map<size_t, Tensor>& replacements) {
  auto data = std::make_shared<detail::PlanData>(plan.data());
  for (const auto& [number, values] : replacements) {
    int& section = data->metadata.refitting->weights[number]->section;
    if (section < 0) {
      section = count_of(data->sections);
      data->sections.emplace_back();
    }
    data->sections[section] = values;
  }
  return Plan(std::move(data));
}

// Adds scale * b a, which has a row for each output and a column for each input.
void add_low_rank(Tensor& weights, const LoraLayer& layer, bool is_transposed) {
  const int64_t rank = layer.a.shape()[0];
  const Tensor a = converted(layer.a, DType::kF32).reshaped({rank, layer.a.size() / rank});
  const Tensor b = converted(layer.b, DType::kF32).reshaped({layer.b.size() / rank, rank});
  const auto turned = [](const Tensor& x) {
    return strided_copy(x, {x.shape()[1], x.shape()[0]}, Extents{1, x.shape()[1]});
  };
  const Tensor left = is_transposed ? turned(a) : b;
  const Tensor right = is_transposed ? turned(b) : a;
  const int64_t columns = right.shape()[1];
  std::vector<float> sums(columns);
  for (int64_t row = 0; row < left.shape()[0]; ++row) {
    std::ranges::fill(sums, 0);
    for (int64_t k = 0; k < rank; ++k) {
      const float factor = left.values<float>()[row * rank + k];
      const float* terms = right.values<float>().data() + k * columns;
      for (int64_t i = 0; i < columns; ++i) sums[i] += factor * terms[i];
    }
    double* own = weights.values<double>().data() + row * columns;
    for (int64_t i = 0; i < columns; ++i) own[i] += layer.scale * sums[i];
  }
}

void check_layer(const LoraLayer& layer, const fb::ModelWeightT& weight) {
  if (weight.role == fb::WeightRole::Fixed) fail_fixed(layer.weight);
  const Extents& a = layer.a.shape();
  const Extents& b = layer.b.shape();
  const int64_t size = element_count(weight.shape);
  const int64_t rows = weight.shape.empty() || size == 0 ? 1 : weight.shape[0];
  const int64_t outputs = weight.input_axis == 0 ? size / rows : rows;
  if (a.size() < 2 || b.size() < 2 || a[0] == 0 || b[1] != a[0] || b[0] != outputs ||
      layer.b.size() != outputs * a[0] || outputs == 0 || layer.a.size() / a[0] != size / outputs) {
    fail_invalid(
        "the LoRA's factors for '{}' are {} and {}, which do not fit that weight's shape {}; use a LoRA of "
        "this model",
        layer.weight, shape_text(b), shape_text(a), shape_text(weight.shape));
  }
  if (!is_float(layer.a.dtype()) || !is_float(layer.b.dtype()) || layer.a.data() == nullptr ||
      layer.b.data() == nullptr)
    fail_invalid("the LoRA's factors for '{}' hold no floats", layer.weight);
}

Tensor merged_weight(const Tensor& section, const fb::ModelWeightT& weight,
                     std::span<const LoraLayer* const> layers) {
  const auto dtype = static_cast<DType>(weight.dtype);
  Tensor sums(DType::kF64, weight.shape);
  convert_elements(section.data(), dtype, sums.data(), DType::kF64, sums.size());
  for (const LoraLayer* layer : layers) add_low_rank(sums, *layer, weight.input_axis == 0);
  if (dtype == DType::kF16) {
    auto named = std::make_shared<NamedWeight>();
    named->name = layers[0]->weight;
    named->values = sums;
    sums = Recipe({.kind = Recipe::Kind::kWithin,
                   .dtype = DType::kF64,
                   .shape = sums.shape(),
                   .operands = {Recipe(named)},
                   .limit = kLargestHalf})
               .evaluate();
  }
  return converted(sums, dtype);
}

// Evaluates what has changed, to refuse what an engine would.
Plan checked_against(Plan plan, const Plan& before) {
  if (!is_whole(plan.data())) return plan;
  const std::map<int, Recipe> recipes = changed_recipes(plan.data(), &before.data());
  run_in_parallel(recipes.size(), [&](size_t i) {
    std::next(recipes.begin(), static_cast<ptrdiff_t>(i))->second.evaluate();
  });
  return plan;
}

}  // namespace

Plan with_weights(const Plan& plan, const WeightMap& weights) {
  const fb::RefittingT& record = refitting_of(plan.data());
  const WeightNames names(record);
  std::map<size_t, Tensor> replacements;
  for (const auto& [name, given] : weights) {
    const auto [number, is_transposed] = names.find(name);
    const fb::ModelWeightT& weight = *record.weights[number];
    const Tensor values = checked(name, given, weight, is_transposed);
    if (weight.role != fb::WeightRole::Refittable) continue;
    if (const auto [entry, is_new] = replacements.try_emplace(number, values);
        !is_new && !identical(entry->second, values))
      fail_invalid(
          "the weight '{}' is tied to another that is given other values; give one of them, or build a new "
          "plan",
          name);
  }
  // The caller may change its tensors afterwards. A weight that is as it was keeps its section.
  std::vector<std::pair<const size_t, Tensor>*> entries;
  for (auto& entry : replacements) entries.push_back(&entry);
  run_in_parallel(entries.size(), [&](size_t i) {
    auto& [number, values] = *entries[i];
    const int section = record.weights[number]->section;
    values = section >= 0 && has_bytes_of(plan.data().sections[section], values)
                 ? plan.data().sections[section]
                 : Tensor(values.dtype(), values.shape(), values.data()).owned();
  });
  return replaced(plan, replacements);
}

Plan with_lora(const Plan& plan, const Lora& lora) {
  const Plan base = with_weights(plan, lora.replaced);
  const fb::RefittingT& record = refitting_of(base.data());
  const WeightNames names(record);
  std::map<size_t, std::vector<const LoraLayer*>> layers;
  std::map<size_t, Tensor> replacements;
  for (const LoraLayer& layer : lora.layers) {
    const size_t number = names.find(layer.weight).number;
    check_layer(layer, *record.weights[number]);
    if (record.weights[number]->role == fb::WeightRole::Unused) continue;
    if (record.weights[number]->section < 0)
      fail_invalid("the plan is stripped of the weight '{}'; refit it before the LoRA is merged",
                   layer.weight);
    layers[number].push_back(&layer);
    replacements[number];
  }
  run_in_parallel(layers.size(), [&](size_t i) {
    const auto& [number, own] = *std::next(layers.begin(), static_cast<ptrdiff_t>(i));
    const fb::ModelWeightT& weight = *record.weights[number];
    replacements.at(number) = merged_weight(base.data().sections[weight.section], weight, own);
  });
  return replaced(base, replacements);
}

std::vector<WeightInfo> Plan::weights() const {
  std::vector<WeightInfo> infos;
  if (!data_->metadata.refitting) return infos;
  for (const auto& weight : data_->metadata.refitting->weights) {
    WeightInfo& info = infos.emplace_back(
        WeightInfo{weight->name, weight->aliases, static_cast<DType>(weight->dtype), weight->shape});
    if (!weight->layer.empty()) info.aliases.push_back(weight->layer + ".weight");
    info.is_fixed = weight->role == fb::WeightRole::Fixed;
    info.is_missing = weight->role == fb::WeightRole::Refittable && weight->section < 0;
  }
  return infos;
}

Plan Plan::refitted(const WeightMap& weights) const {
  return checked_against(with_weights(*this, weights), *this);
}

Plan Plan::merged(const Lora& lora) const { return checked_against(with_lora(*this, lora), *this); }

Plan Plan::stripped() const {
  refitting_of(*data_);
  auto data = std::make_shared<detail::PlanData>(*data_);
  for (const auto& weight : data->metadata.refitting->weights) {
    if (weight->section >= 0) data->sections[std::exchange(weight->section, -1)] = Tensor();
  }
  return Plan(std::move(data));
}

}  // namespace castiron
