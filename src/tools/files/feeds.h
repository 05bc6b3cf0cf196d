#pragma once

#include <span>

#include "base/destinations.h"
#include "castiron/compiler.h"
#include "tools/files/images.h"
#include "tools/files/sample_inputs.h"
#include "tools/files/tensor_files.h"

namespace castiron {

/// A file for the tensor `name`; or, without a name, a file that names its tensors itself.
struct NamedFile {
  std::string name;
  std::filesystem::path path;
};

/// Protects the files, and the external data of those that are ONNX TensorProtos.
void protect_tensor_files(const Destinations& destinations, std::span<const NamedFile> files,
                          std::string_view role);

/// The port that answers to `name`, or null.
const TensorInfo* find_port(std::span<const TensorInfo> ports, std::string_view name);

/// The user's tensors, read before there is an engine to say what raw bytes and pictures mean.
class Feeds {
 public:
  /// `images` says how a picture becomes an input.
  explicit Feeds(std::span<const NamedFile> files, ImageOptions images = {});

  /// Fixes the shape of each fed input that `options` give no shape.
  void add_shapes(CompileOptions& options) const;

  /// The tensors under the ports' own names, in the types that their files give.
  NamedTensors for_ports(std::span<const TensorInfo> ports, std::string_view side) const;

  /// The same, converted to the inputs' types.
  NamedTensors for_inputs(std::span<const TensorInfo> inputs, const NoteSink& on_note) const;

 private:
  struct Entry {
    NamedFile file;
    std::optional<Tensor> tensor;  ///< None for raw bytes and for a picture.
  };
  Tensor read_for(const NamedFile& file, const TensorInfo& port) const;

  std::vector<Entry> entries_;
  ImageOptions images_;
};

}  // namespace castiron
