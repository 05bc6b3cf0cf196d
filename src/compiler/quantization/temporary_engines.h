// Plans that a build runs for its own purposes.
#pragma once

#include "precision/layers.h"
#include "targets/target.h"

namespace castiron {

/// Loads a copy of one variant on the target's device, which must be in this machine.
Engine load_variant(const fb::VariantT& variant, std::vector<Tensor> sections, const Target& target,
                    const CompileOptions& options);

/// Without the notes and graphs that only the user's own plan should give.
CompileOptions silent(CompileOptions options);

/// Compiles an optimized graph quickly and silently, and loads it.
Engine load_untuned(Graph graph, const Target& target, const LayerPrecisions& precisions,
                    const CompileOptions& options);

}  // namespace castiron
