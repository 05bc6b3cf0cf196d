#pragma once

#include <memory>

#include "castiron/compiler.h"
#include "compiler/devices.h"

namespace castiron {

/// The pipeline from an optimized graph to the steps for one device.
std::unique_ptr<fb::VariantT> compile_variant(Graph graph, const Backend& backend,
                                              const CompileOptions& options, Sections& sections);

}  // namespace castiron
