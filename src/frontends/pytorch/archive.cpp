#include "frontends/pytorch/archive.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "base/tensor_ops.h"
#include "base/text.h"

namespace castiron::pytorch {
namespace {

std::string_view text_of(const Tensor& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.byte_size()};
}

// The folder that holds the archive's own files, with its slash.
std::string find_root(const ZipFile& zip, const std::filesystem::path& path) {
  const auto find = [&](std::string_view ending) {
    return std::ranges::find_if(zip.names(), [&](const std::string& name) { return name.ends_with(ending); });
  };
  const auto has = [&](std::string_view ending) { return find(ending) != zip.names().end(); };
  constexpr std::string_view kMark = "archive_format";
  if (has(kMark)) return find(kMark)->substr(0, find(kMark)->size() - kMark.size());
  if (has("serialized_exported_program.json"))
    fail_unsupported("'{}' keeps its weights in a pickle; export it with PyTorch 2.9 or later",
                     path.string());
  if (has("data.pkl")) {
    fail_invalid(
        "'{}' is {}, which only PyTorch can load; save torch.export.export() of the module with "
        "torch.export.save(), or use torch.onnx.export",
        path.string(), has("constants.pkl") ? "a TorchScript file" : "a PyTorch checkpoint");
  }
  if (has("model.weights.h5")) {
    fail_invalid(
        "'{}' is a .keras file; export it with keras.models.load_model(FILE).export(FOLDER), and "
        "name that folder",
        path.string());
  }
  fail_invalid("'{}' is a zip archive, but no .pt2 file; unpack it and name the model inside", path.string());
}

// As torch.export.save calls it; an archive of several programs has other names.
std::string find_program(const ZipFile& zip, const std::string& root, const std::filesystem::path& path) {
  const std::string folder = root + "models/";
  constexpr std::string_view kSuffix = ".json";
  std::vector<std::string> names;
  for (const std::string& name : zip.names()) {
    if (name.starts_with(folder) && name.ends_with(kSuffix))
      names.push_back(name.substr(folder.size(), name.size() - folder.size() - kSuffix.size()));
  }
  if (names.size() == 1) return names[0];
  fail_invalid("'{}' holds {}; save one ExportedProgram with torch.export.save()", path.string(),
               names.empty() ? "no exported program, though it may hold AOTInductor's code"
                             : "the programs '" + join(names, "', '") + "'");
}

std::vector<int64_t> examples_of(const std::vector<Size>& sizes) {
  std::vector<int64_t> numbers;
  for (const Size& size : sizes) numbers.push_back(std::max<int64_t>(size.example, 0));
  return numbers;
}

}  // namespace

Archive::Archive(std::shared_ptr<const MappedFile> file, const std::filesystem::path& path)
    : zip_(std::move(file),
           fmt::format("the zip archive '{}' is truncated or damaged; copy it again, or save "
                       "the PyTorch program again with torch.export.save()",
                       path.string())),
      root_(find_root(zip_, path)),
      allowance_(limits::kUnpackedBytes + limits::kUnpackedGrowth * zip_.file_size()) {
  const std::string name = find_program(zip_, root_, path);
  if (zip_.has(root_ + "data/weights/" + name + ".pt"))
    fail_unsupported("'{}' keeps its weights in a pickle; export it with PyTorch 2.9 or later",
                     path.string());
  if (zip_.has(root_ + "byteorder") && text_of(entry("byteorder")) != "little")
    fail_unsupported("'{}' is from a big-endian machine; export it on a little-endian one", path.string());
  program_ = parse_program(text_of(entry("models/" + name + ".json")));
  add_payloads("data/weights/", name + "_weights_config.json");
  add_payloads("data/constants/", name + "_constants_config.json");
}

void Archive::add_payloads(const std::string& folder, const std::string& config) {
  if (!zip_.has(root_ + folder + config)) return;
  for (auto& [name, payload] : parse_payloads(text_of(entry(folder + config))))
    payloads_[name] = {folder + payload.file, std::move(payload.tensor)};
}

Tensor Archive::entry(const std::string& name) {
  if (!zip_.has(root_ + name)) fail_invalid("the archive lacks '{}'; save the program again", name);
  allowance_ -= zip_.size_of(root_ + name);
  if (allowance_ < 0) {
    fail_invalid(
        "the archive unpacks to over {} times its size; use it as torch.export.save() writes it, "
        "without compression",
        limits::kUnpackedGrowth);
  }
  return zip_.read(root_ + name);
}

Tensor Archive::weight(const std::string& name) {
  if (weights_.contains(name)) return weights_.at(name);
  if (!payloads_.contains(name))
    fail_invalid("the archive lacks the weight '{}'; save the program again", name);
  const auto& [file, stated] = payloads_.at(name);
  if (!stated) {
    fail_unsupported(
        "the weight '{}' is a pickle, which is never loaded; make it a plain tensor, and export "
        "the module again",
        name);
  }
  if (!stated->dtype)
    fail_unsupported("the weight '{}' is {}, which a plan cannot hold", name, stated->type_name);
  const DType dtype = *stated->dtype == DType::kBool ? DType::kU8 : *stated->dtype;
  const std::vector<int64_t> shape = examples_of(stated->sizes);
  const std::vector<int64_t> strides = examples_of(stated->strides);
  const int64_t offset = examples_of({stated->offset})[0];
  if (element_count(shape) == 0) return {*stated->dtype, shape};

  if (!storages_.contains(file)) storages_[file] = entry(file);
  const auto bytes = std::make_shared<Tensor>(storages_.at(file));
  const int64_t stored = bytes->size() / static_cast<int64_t>(size_of(dtype));
  auto last = static_cast<double>(offset);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    last += static_cast<double>(shape[axis] - 1) * static_cast<double>(strides[axis]);
  if (last >= static_cast<double>(stored)) {
    fail_invalid(
        "the archive has {} bytes for the weight '{}', which is too few; export a module whose "
        "weights are loaded, and not on the meta device",
        bytes->size(), name);
  }
  Tensor values(dtype, shape, bytes->data() + offset * size_of(dtype), bytes);
  if (strides != dense_strides(shape)) {
    allowance_ -= static_cast<int64_t>(values.byte_size());
    if (allowance_ < 0)
      fail_unsupported("the weight '{}' is expanded to {}; expand it in forward()", name, shape_text(shape));
    values = strided_copy(Tensor(dtype, {stored}, bytes->data()), shape, strides, offset).owned();
  }
  return weights_[name] = converted(values, *stated->dtype);
}

}  // namespace castiron::pytorch
