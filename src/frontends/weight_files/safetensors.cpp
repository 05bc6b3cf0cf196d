// A safetensors file is the uint64 length of a JSON header, that header, and then the tensors' bytes.
#include "frontends/weight_files/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/files.h"
#include "base/limits.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

using Json = nlohmann::json;

// In the order of DType.
constexpr std::array kTypeNames = {"BOOL", "I8",  "U8",  "I16",  "U16", "I32", "U32",
                                   "I64",  "U64", "F16", "BF16", "F32", "F64"};

[[noreturn]] void fail_damaged(const std::filesystem::path& path, std::string_view how) {
  fail_invalid("the weights file '{}' is damaged: {}; copy or download it again", path.string(), how);
}

int64_t count_in(const Json& number) { return number.is_number_integer() ? number.get<int64_t>() : -1; }

Tensor tensor_in(const std::shared_ptr<const MappedFile>& file, std::span<const std::byte> data,
                 const std::string& name, const Json& entry, const std::filesystem::path& path) {
  const auto type_name = entry.at("dtype").get<std::string>();
  const auto* type = std::ranges::find(kTypeNames, type_name);
  if (type == kTypeNames.end())
    fail_unsupported("the weight '{}' in '{}' is {}, which is not supported; convert it to the model's type",
                     name, path.string(), type_name);
  const auto dtype = static_cast<DType>(type - kTypeNames.begin());
  std::vector<int64_t> shape;
  for (const Json& extent : entry.at("shape")) shape.push_back(count_in(extent));
  const int64_t first = count_in(entry.at("data_offsets").at(0));
  const int64_t end = count_in(entry.at("data_offsets").at(1));
  if (first < 0 || end < first || end > std::ssize(data))
    fail_damaged(path, fmt::format("it ends before the weight '{}' does", name));
  if (end - first != element_count(shape) * static_cast<int64_t>(size_of(dtype)))
    fail_damaged(path, fmt::format("the bytes of the weight '{}' do not fit its shape", name));
  auto* start = const_cast<std::byte*>(data.data() + first);
  const Tensor values(dtype, std::move(shape), start, file);
  return reinterpret_cast<uintptr_t>(start) % size_of(dtype) == 0 ? values : values.owned();
}

}  // namespace

bool starts_like_safetensors(std::string_view content) {
  return content.size() > sizeof(uint64_t) && content.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

WeightMap read_safetensors(const std::filesystem::path& path) try {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path, "weights file");
  reject_placeholder_file(*file, path, "weights file");
  if (!starts_like_safetensors(file->text()))
    fail_invalid("'{}' is not a safetensors file; write it with safetensors' save_file()", path.string());
  uint64_t length = 0;
  std::memcpy(&length, file->bytes().data(), sizeof(length));
  if (length > file->bytes().size() - sizeof(length)) fail_damaged(path, "it ends within its header");
  const Json header =
      Json::parse(file->text().substr(sizeof(length), length), [&](int depth, Json::parse_event_t, Json&) {
        if (depth > limits::kNesting) fail_damaged(path, "its header is nested too deeply");
        return true;
      });
  WeightMap weights;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__")
      weights[name] = tensor_in(file, file->bytes().subspan(sizeof(length) + length), name, entry, path);
  }
  return weights;
} catch (const Json::exception&) {
  fail_damaged(path, "its header is malformed");
}

}  // namespace castiron
