#pragma once

#include "base/files.h"
#include "frontends/import.h"

namespace castiron::onnx {

/// Whether the content begins as every exporter begins a model: with its IR version.
bool starts_like_model(std::string_view content);

/// Imports the ONNX model in `file`, which is let go as soon as it is parsed.
Graph import_onnx(std::shared_ptr<const MappedFile> file, const std::filesystem::path& path,
                  const ImportOptions& options);

}  // namespace castiron::onnx
