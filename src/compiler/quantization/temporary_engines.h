// Plans that a build runs for its own purposes.
#pragma once

#include "compiler/devices.h"
#include "precision/layers.h"

namespace castiron {

/// Loads a copy of one variant on the backend's device, which must be in this machine.
Engine load_variant(const fb::VariantT& variant, std::vector<Tensor> sections, const Backend& backend,
                    const CompileOptions& options);

/// Compiles an optimized graph quickly and silently, and loads it.
Engine load_untuned(Graph graph, const Backend& backend, const LayerPrecisions& precisions,
                    const CompileOptions& options);

}  // namespace castiron
