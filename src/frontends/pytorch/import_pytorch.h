#pragma once

#include "frontends/import.h"

namespace castiron::pytorch {

/// Imports a .pt2 file. The weights that it writes in place become state.
Graph import_pytorch(std::shared_ptr<const MappedFile> file, const std::filesystem::path& path,
                     const ImportOptions& options, Aliases* aliases);

/// `options` with the precision of the program's GEMMs, unless they state one.
CompileOptions with_program_defaults(std::shared_ptr<const MappedFile> file,
                                     const std::filesystem::path& path, CompileOptions options);

}  // namespace castiron::pytorch
