#include "compiler/quantization/temporary_engines.h"

#include <fmt/core.h>

#include "compiler/variant.h"

namespace castiron {

Engine load_variant(const fb::VariantT& variant, std::vector<Tensor> sections, const Backend& backend,
                    const CompileOptions& options) {
  const auto plan = std::make_shared<detail::PlanData>();
  plan->metadata.variants.push_back(std::make_unique<fb::VariantT>(variant));
  plan->sections = std::move(sections);
  const std::optional<cuda::DeviceInfo>& gpu = backend.testbed.value().gpu;
  // With one seed, plans that are compared draw the same random numbers, and builds repeat.
  return Engine(Plan(plan),
                {gpu ? fmt::format("cuda:{}", gpu->ordinal) : "cpu", options.threads, options.plugins, 0});
}

Engine load_untuned(Graph graph, const Backend& backend, const LayerPrecisions& precisions,
                    const CompileOptions& options) {
  CompileOptions quick = options;
  quick.effort = 0;
  quick.on_note = nullptr;
  quick.on_graph = nullptr;
  quick.on_progress = nullptr;
  std::vector<Tensor> contents;
  Sections sections(contents);
  const auto variant = compile_variant(std::move(graph), backend, precisions, quick, sections);
  return load_variant(*variant, std::move(contents), backend, options);
}

}  // namespace castiron
