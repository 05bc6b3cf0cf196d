#pragma once

#include "castiron/compiler.h"
#include "frontends/import.h"
#include "ir/graph.h"

namespace castiron {

/// Compiles a graph that is already built. The options that concern importing do not apply.
Plan compile_graph(Graph graph, const CompileOptions& options);

/// The part of the options that importers take, with the plugins loaded.
ImportOptions import_options(const CompileOptions& options);

/// The n-th mention of each input makes range n. An input that is named once has that shape in every range.
std::vector<std::vector<ShapeRange>> split_ranges(const std::vector<ShapeRange>& shapes);

using ImportFunction = std::function<Graph(const ImportOptions&, Aliases&)>;

/// Compiles the graph that `importer` makes for each of the options' shape ranges. A refittable plan
/// keeps `source`, the model's source_digest().
Plan compile_ranges(const ImportFunction& importer, const CompileOptions& options,
                    const std::string& source = "");

}  // namespace castiron
