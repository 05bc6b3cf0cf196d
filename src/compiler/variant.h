#pragma once

#include <memory>

#include "castiron/compiler.h"
#include "compiler/devices.h"
#include "precision/layers.h"

namespace castiron {

/// The pipeline from an optimized graph, quantized if at all, to the steps for one device.
std::unique_ptr<fb::VariantT> compile_variant(Graph graph, const Backend& backend,
                                              const LayerPrecisions& precisions,
                                              const CompileOptions& options, Sections& sections);

}  // namespace castiron
