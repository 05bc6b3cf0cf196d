#include "frontends/model_files.h"

#include <climits>
#include <cstring>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/numeric.h"
#include "castiron_onnx.pb.h"
#include "frontends/import.h"

namespace castiron {
namespace {

namespace fs = std::filesystem;
namespace protobuf = google::protobuf;

constexpr std::string_view kLocationKey = "location";

// Tensors lie in graphs, attributes, functions and sparse tensors, at any depth; reflection reaches them all.
void find_locations(const protobuf::Message& message, std::set<std::string>& locations) {
  if (const auto* entry = protobuf::DynamicCastToGenerated<onnx::pb::Tensor::Entry>(&message)) {
    if (entry->key() == kLocationKey) locations.insert(entry->value());
    return;
  }
  const protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const protobuf::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      find_locations(reflection.GetMessage(message, field), locations);
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i)
      find_locations(reflection.GetRepeatedMessage(message, field, i), locations);
  }
}

template <class Message>
std::vector<fs::path> external_data(const fs::path& path) {
  const auto file = MappedFile::open(path, "file");
  const std::string_view content = file->text();
  // Searching is much faster than parsing, which copies the weights.
  if (content.size() > INT_MAX ||
      memmem(content.data(), content.size(), kLocationKey.data(), kLocationKey.size()) == nullptr)
    return {};
  Message message;
  std::set<std::string> locations;
  if (message.ParseFromArray(content.data(), count_of(content))) find_locations(message, locations);
  std::vector<fs::path> files;
  for (const std::string& location : locations)
    files.push_back(path.parent_path() / fs::path(location).lexically_normal());
  return files;
}

// A SavedModel is named by its folder, or by the graph's file in it. A frozen graph has no parts.
std::vector<fs::path> saved_model_parts(const fs::path& path) {
  std::error_code absent;
  const bool is_folder = fs::is_directory(path, absent);
  const fs::path folder = is_folder ? path : path.parent_path();
  if (!is_folder && path.stem() != "saved_model" && !fs::exists(folder / "variables/variables.index", absent))
    return {};
  std::vector<fs::path> files;
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt", "fingerprint.pb", "keras_metadata.pb"})
    files.push_back(folder / name);
  for (const char* name : {"variables", "assets", "assets.extra"}) {
    for (const fs::path& file : fs::recursive_directory_iterator(
             folder / name, fs::directory_options::skip_permission_denied, absent))
      files.push_back(file);
  }
  return files;
}

}  // namespace

std::vector<fs::path> parts_of_model(const fs::path& path) try {
  const ModelFormat format = format_of_model(path);
  if (format == ModelFormat::kTensorFlow) return saved_model_parts(path);
  if (format == ModelFormat::kTvm) return {fs::path(path).replace_extension(".params")};
  return format == ModelFormat::kOnnx ? external_data<onnx::pb::Model>(path) : std::vector<fs::path>();
} catch (const Error&) {
  return {};
}

std::vector<fs::path> parts_of_tensor_file(const fs::path& path) try {
  return external_data<onnx::pb::Tensor>(path);
} catch (const Error&) {
  return {};
}

}  // namespace castiron
