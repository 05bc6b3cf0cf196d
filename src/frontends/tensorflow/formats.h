// The files that hold TensorFlow models.
#pragma once

#include <filesystem>
#include <variant>

#include "base/files.h"
#include "castiron_tensorflow.pb.h"

namespace castiron::tensorflow {

/// The path itself, or the saved_model.pb or .pbtxt inside it if it is a folder.
std::filesystem::path model_file(const std::filesystem::path& path);

/// Reads either message, as binary or as text.
std::variant<pb::Graph, pb::SavedModel> read_model_file(const MappedFile& file,
                                                        const std::filesystem::path& path);

}  // namespace castiron::tensorflow
