#include "compiler/quantization/temporary_engines.h"

#include <fmt/core.h>

#include "compiler/variant.h"
#include "plan/plan_data.h"

namespace castiron {

Engine load_variant(const fb::VariantT& variant, std::vector<Tensor> sections, const Target& target,
                    const CompileOptions& options) {
  const auto plan = std::make_shared<detail::PlanData>();
  plan->metadata.variants.push_back(std::make_unique<fb::VariantT>(variant));
  plan->sections = std::move(sections);
  EngineOptions loading = target.tuning_device()->engine_options();
  loading.threads = options.threads;
  loading.plugins = options.plugins;
  // With one seed, plans that are compared draw the same random numbers, and builds repeat.
  loading.seed = 0;
  return Engine(Plan(plan), loading);
}

CompileOptions silent(CompileOptions options) {
  options.on_note = nullptr;
  options.on_graph = nullptr;
  return options;
}

Engine load_untuned(Graph graph, const Target& target, const LayerPrecisions& precisions,
                    const CompileOptions& options) {
  CompileOptions quick = silent(options);
  quick.effort = 0;
  quick.on_progress = nullptr;
  std::vector<Tensor> contents;
  Sections sections(contents);
  const auto variant = compile_variant(std::move(graph), target, precisions, quick, sections);
  return load_variant(*variant, std::move(contents), target, options);
}

}  // namespace castiron
