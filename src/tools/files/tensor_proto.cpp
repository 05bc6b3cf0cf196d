#include <climits>

#include "base/numeric.h"
#include "frontends/onnx/weights.h"
#include "tools/files/tensor_files.h"

namespace castiron {

std::optional<StoredTensor> parse_tensor_proto(std::string_view content, const std::filesystem::path& path) {
  onnx::pb::Tensor message;
  if (content.size() > INT_MAX || !message.ParseFromArray(content.data(), count_of(content)) ||
      message.element_type() <= 0)
    return std::nullopt;
  try {
    return StoredTensor{message.name(), onnx::Weights(path).load(message)};
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("the tensor file '{}': {}", path.string(), error.what()));
  }
}

}  // namespace castiron
