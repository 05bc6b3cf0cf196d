#pragma once

#include <string_view>

#include "frontends/import.h"

namespace castiron::tensorflow {

/// Whether a file starts as a GraphDef or a SavedModel does, in binary or as text.
bool starts_like_model(std::string_view content);

/// `path` is such a file, or the folder of a SavedModel. `aliases` may be null.
Graph import_tensorflow(const std::filesystem::path& path, const ImportOptions& options, Aliases* aliases);

}  // namespace castiron::tensorflow
