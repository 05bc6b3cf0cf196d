// Tensors as users have them: NumPy's .npy and .npz, ONNX's TensorProto, and raw bytes.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "castiron/runtime.h"

namespace castiron {

using NoteSink = std::function<void(const std::string&)>;

struct StoredTensor {
  std::string name;  ///< Empty if the file gives none.
  Tensor tensor;
};

/// Whether the content is a .npy or a .npz file's.
bool is_numpy_file(const std::filesystem::path& path);

/// Nothing in raw bytes tells them from damage, so they go by the name: .bin, .raw, .dat, or no extension.
/// A NumPy file is never raw.
bool is_raw_file(const std::filesystem::path& path);

/// All the tensors of a file that is not raw.
std::vector<StoredTensor> read_tensors(const std::filesystem::path& path);

/// The only tensor of a file that is not raw, or else the one called `name`.
Tensor read_tensor(const std::filesystem::path& path, const std::string& name);

/// `tensor` in the type of `input`, with a note if that is another. Floats may round; any other change of a
/// value is refused.
Tensor converted_for(const TensorInfo& input, const Tensor& tensor, const NoteSink& on_note);

/// None if `content` is no TensorProto. External data lies beside `path`.
std::optional<StoredTensor> parse_tensor_proto(std::string_view content, const std::filesystem::path& path);

}  // namespace castiron
