#pragma once

#include <map>
#include <unordered_map>

#include "base/files.h"
#include "castiron_onnx.pb.h"
#include "frontends/onnx/element_type.h"
#include "ir/weight.h"

namespace castiron::onnx {

/// Turns a model's tensor messages into tensors without a second copy of the weights: embedded bytes are
/// taken out of the message, and external ones are mapped.
class Weights {
 public:
  /// `files` are those that need not be opened, by their locations.
  explicit Weights(std::filesystem::path model_path,
                   std::map<std::string, std::shared_ptr<const MappedFile>> files = {})
      : model_path_(std::move(model_path)), files_(std::move(files)) {}

  /// The message must belong to a model that is not const, for it is emptied.
  Weight weight(const pb::Tensor& message);
  Tensor load(const pb::Tensor& message) { return weight(message).values(); }
  Tensor load(const pb::SparseTensor& message);
  /// The bytes of an external tensor, as they are stored.
  Tensor external_bytes(const pb::Tensor& message);

 private:
  Tensor load_bytes(pb::Tensor& message, DType dtype, std::vector<int64_t> shape);
  Tensor load_external(const pb::Tensor& message, DType dtype, std::vector<int64_t> shape);
  std::shared_ptr<const MappedFile> open_beside_model(const std::string& location);

  std::filesystem::path model_path_;
  std::map<std::string, std::shared_ptr<const MappedFile>> files_;
  std::unordered_map<const pb::Tensor*, Weight> loaded_;
};

}  // namespace castiron::onnx
