#pragma once

#include <filesystem>
#include <string_view>

#include "frontends/import.h"
#include "frontends/tvm/json_graph.h"

namespace castiron::tvm {

/// Imports `content`, the JSON graph at `path`. Its constants are in the same path with the suffix .params.
Graph import_tvm(std::string_view content, const std::filesystem::path& path, const ImportOptions& options);

/// `options`, in which an unset precision and workspace take the values that a TVM graph asks for. Any other
/// model leaves them as they are.
CompileOptions with_graph_defaults(std::string_view content, const std::filesystem::path& path,
                                   CompileOptions options);

}  // namespace castiron::tvm
