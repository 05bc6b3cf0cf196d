// The C interface's calls that replace weights.
#include "runtime/c_plan.h"
#include "runtime/c_status.h"

using castiron::as_status;

namespace {

castiron::Tensor wrapped_weight(const castiron_view& given, const char* name) {
  if (name == nullptr) castiron::fail_invalid("a weight's name is NULL; give one for each");
  const castiron::TensorView view = castiron::checked_view(given, name);
  if (view.memory != castiron::Memory::kHost)
    castiron::fail_invalid("the weight '{}' is not in host memory; copy it there", name);
  return {view.dtype, {view.shape.begin(), view.shape.end()}, const_cast<void*>(view.data)};
}

castiron::WeightMap weight_map(const char* const* names, const castiron_view* values, size_t count) {
  castiron::WeightMap weights;
  for (size_t i = 0; i < count; ++i) {
    const castiron::Tensor weight = wrapped_weight(values[i], names[i]);
    if (!weights.emplace(names[i], weight).second)
      castiron::fail_invalid("the weight '{}' is given twice", names[i]);
  }
  return weights;
}

}  // namespace

const castiron_weight* castiron_plan_weight(const castiron_plan* plan, size_t index) {
  return index < plan->weights.size() ? &plan->weights[index] : nullptr;
}

castiron_status castiron_plan_refit(const castiron_plan* plan, const char* const* names,
                                    const castiron_view* values, size_t count, castiron_plan** refitted) {
  return as_status({plan, static_cast<const void*>(names), values, static_cast<void*>(refitted)}, [&] {
    *refitted = new castiron_plan(plan->plan.refitted(weight_map(names, values, count)));
  });
}

castiron_status castiron_engine_refit(castiron_engine* engine, const char* const* names,
                                      const castiron_view* values, size_t count) {
  return as_status({engine, static_cast<const void*>(names), values},
                   [&] { castiron::engine_of(*engine).refit(weight_map(names, values, count)); });
}

castiron_status castiron_engine_set_lora(castiron_engine* engine, const castiron_lora_layer* layers,
                                         size_t count) {
  return as_status({engine, count > 0 ? static_cast<const void*>(layers) : engine}, [&] {
    castiron::Lora lora;
    for (const castiron_lora_layer& layer : std::span(layers, count)) {
      const castiron::Tensor a = wrapped_weight(layer.a, layer.weight);
      lora.layers.push_back({layer.weight, a, wrapped_weight(layer.b, layer.weight), layer.scale});
    }
    castiron::engine_of(*engine).set_lora(lora);
  });
}
