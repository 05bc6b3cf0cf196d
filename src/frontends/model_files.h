// The files that make up a model.
#pragma once

#include <filesystem>
#include <vector>

namespace castiron {

/// The other files that the model at `path` refers to, whether or not an import would read them: an ONNX
/// model's external data, the parts of a SavedModel, or a TVM graph's params. A file that is no model, or is
/// damaged, has none; explaining that is the importer's job.
std::vector<std::filesystem::path> parts_of_model(const std::filesystem::path& path);

/// The same for an ONNX TensorProto.
std::vector<std::filesystem::path> parts_of_tensor_file(const std::filesystem::path& path);

}  // namespace castiron
