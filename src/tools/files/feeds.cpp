#include "tools/files/feeds.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "compiler/io_formats.h"
#include "frontends/model_files.h"
#include "tools/files/raw_files.h"

namespace castiron {

void protect_tensor_files(const Destinations& destinations, std::span<const NamedFile> files,
                          std::string_view role) {
  if (!destinations.replaces_any()) return;
  for (const NamedFile& file : files) {
    destinations.protect(file.path, role);
    for (const std::filesystem::path& part : parts_of_tensor_file(file.path))
      destinations.protect(part, fmt::format("the data of '{}'", file.path.string()));
  }
}

const TensorInfo* find_port(std::span<const TensorInfo> ports, std::string_view name) {
  const auto found =
      std::ranges::find_if(ports, [&](const TensorInfo& port) { return port.answers_to(name); });
  return found == ports.end() ? nullptr : &*found;
}

Feeds::Feeds(std::span<const NamedFile> files, ImageOptions images) : images_(std::move(images)) {
  for (const NamedFile& file : files) {
    const bool raw = is_raw_file(file.path) || is_image_name(file.path);
    if (!file.name.empty()) {
      entries_.push_back({file, raw ? std::nullopt : std::optional(read_tensor(file.path, file.name))});
      continue;
    }
    for (const StoredTensor& stored : raw ? std::vector<StoredTensor>(1) : read_tensors(file.path)) {
      if (stored.name.empty())
        fail_invalid("'{0}' does not say which tensor it holds; write NAME={0}", file.path.string());
      entries_.push_back({{stored.name, file.path}, stored.tensor});
    }
  }
}

void Feeds::add_shapes(CompileOptions& options) const {
  for (const auto& [file, tensor] : entries_) {
    if (tensor) add_fed_shape(options, file.name, tensor->shape());
  }
}

Tensor Feeds::read_for(const NamedFile& file, const TensorInfo& port) const {
  if (!is_image_name(file.path)) return read_raw_tensor(file.path, port);
  const Tensor picture = read_image(file.path, port, images_);
  return port.axes[0].min > 1 ? tiled(picture, port) : picture;
}

NamedTensors Feeds::for_ports(std::span<const TensorInfo> ports, std::string_view side) const {
  NamedTensors tensors;
  for (const auto& [file, tensor] : entries_) {
    const TensorInfo* port = find_port(ports, file.name);
    if (port == nullptr) {
      fail_invalid(
          "the model has no {0} '{1}'; its {0}s are: {2}", side, file.name,
          ports.empty() ? "none" : join(ports, ", ", [](const auto& each) { return "'" + each.name + "'"; }));
    }
    if (!tensors.emplace(port->name, tensor ? *tensor : read_for(file, *port)).second)
      fail_invalid("the {} '{}' is given twice, the second time by '{}'", side, port->name,
                   file.path.string());
  }
  return tensors;
}

NamedTensors Feeds::for_inputs(std::span<const TensorInfo> inputs, const NoteSink& on_note) const {
  NamedTensors tensors = for_ports(inputs, "input");
  for (const Entry& entry : entries_) {
    const bool is_unscaled = images_.mean == ImageOptions().mean && images_.scale == ImageOptions().scale;
    if (on_note && is_image_name(entry.file.path) && is_unscaled &&
        is_float(find_port(inputs, entry.file.name)->dtype)) {
      on_note(
          fmt::format("note: '{}' gets pixels from 0 to 255; if the model expects others, give --image-mean "
                      "and --image-scale",
                      entry.file.name));
    }
  }
  for (auto& [name, tensor] : tensors) tensor = converted_for(*find_port(inputs, name), tensor, on_note);
  return tensors;
}

}  // namespace castiron
