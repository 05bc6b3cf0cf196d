// Inputs and outputs in the caller's form. The conversions are nodes like any other, so they fuse.
#pragma once

#include "frontends/import.h"

namespace castiron {

/// Applies the options' `io_formats`, `io_means` and `io_scales` to a graph as it is imported.
Graph with_io_formats(Graph graph, const CompileOptions& options, const Aliases& aliases = {});

/// The shape in which the caller gives an input that has `shape` in the model.
std::vector<int64_t> callers_shape(const CompileOptions& options, const std::string& input,
                                   std::vector<int64_t> shape);

/// Fixes an input at the shape of what is fed to it, unless it has a shape already, or is fed in another
/// layout.
void add_fed_shape(CompileOptions& options, const std::string& input, const std::vector<int64_t>& shape);

}  // namespace castiron
