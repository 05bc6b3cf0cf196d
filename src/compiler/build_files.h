// Keeps a build from replacing its own inputs.
#pragma once

#include "base/destinations.h"
#include "castiron/compiler.h"

namespace castiron {

/// Protects a model or a plan, and the files that a model refers to.
void protect_model(const Destinations& destinations, const std::filesystem::path& model);

/// `options` with an `on_graph` that also writes the files of `graph_folder`, in place of that folder. The
/// files' numbers go on from one build with the result to the next.
CompileOptions writing_graphs(CompileOptions options);

/// Adds the calibration cache and the graphs that the options save to `destinations`, and protects what the
/// build reads from them all. `model` is empty for a network that is built in code.
Destinations check_build_files(const std::filesystem::path& model, const CompileOptions& options,
                               Destinations destinations = {});

}  // namespace castiron
