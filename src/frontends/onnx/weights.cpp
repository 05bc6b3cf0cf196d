#include "frontends/onnx/weights.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron::onnx {
namespace {

namespace fs = std::filesystem;
using Extents = std::vector<int64_t>;

void expect_count(const pb::Tensor& message, size_t have, size_t need, std::string_view unit) {
  if (have == need) return;
  fail_invalid(
      "the tensor '{}' holds {} {} where its shape needs {}; the model is damaged, so export it again",
      message.name(), have, unit, need);
}

// The typed fields hold float16 and bfloat16 as their bits.
template <class T>
Tensor take_field(const pb::Tensor& message, google::protobuf::RepeatedField<T>& field, DType field_type,
                  DType dtype, Extents shape) {
  expect_count(message, field.size(), element_count(shape), "elements");
  const bool as_bits = is_float(dtype) && !is_float(field_type);
  Tensor result(dtype, std::move(shape));
  convert_elements(field.data(), field_type, result.data(), as_bits ? DType::kU16 : dtype, result.size());
  google::protobuf::RepeatedField<T>().Swap(&field);
  return result;
}

Codes codes_of(const ElementType& type) {
  std::vector<double> numbers;
  for (unsigned bits = 0; bits < 1U << type.narrow_bits; ++bits) numbers.push_back(decode_narrow(type, bits));
  return {std::string(type.name), type.narrow_bits,
          tensor_of_doubles(numbers, {std::ssize(numbers)}, type.dtype)};
}

std::optional<std::string> external_entry(const pb::Tensor& message, std::string_view key) {
  for (const pb::Tensor::Entry& entry : message.external()) {
    if (entry.key() == key) return entry.value();
  }
  return std::nullopt;
}

size_t external_number(const pb::Tensor& message, std::string_view key, size_t fallback) {
  const std::optional<std::string> text = external_entry(message, key);
  if (!text) return fallback;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), number);
  if (error != std::errc() || *end != '\0')
    fail_invalid("the tensor '{}' has the external {} '{}', which is no byte count", message.name(), key,
                 *text);
  return number;
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

}  // namespace

Weight Weights::weight(const pb::Tensor& message) {
  if (const auto found = loaded_.find(&message); found != loaded_.end()) return found->second;
  auto& source = const_cast<pb::Tensor&>(message);
  const ElementType& type = element_type(message.element_type());
  const Extents shape(message.shape().begin(), message.shape().end());
  const auto read = [&] {
    if (type.narrow_bits != 0) {
      const int64_t bytes = ceil_div(element_count(shape) * type.narrow_bits, int64_t{8});
      return Weight(load_bytes(source, DType::kU8, {bytes}), codes_of(type), shape);
    }
    if (type.dtype == DType::kBool)
      return Weight(converted(load_bytes(source, DType::kU8, shape), DType::kBool));
    return Weight(load_bytes(source, type.dtype, shape));
  };
  Weight& loaded = loaded_.emplace(&message, read()).first->second;
  loaded.set_name(message.name());
  return loaded;
}

Tensor Weights::load(const pb::SparseTensor& message) {
  const Tensor values = load(message.values());
  const Tensor indices = load(message.indices());
  Tensor result(values.dtype(), Extents(message.shape().begin(), message.shape().end()));
  const Extents extents = indices.shape().size() == 2 ? result.shape() : Extents{result.size()};
  const Extents coordinates = to_ints(indices);
  expect_count(message.values(), coordinates.size(), values.size() * extents.size(), "indices");
  const size_t width = size_of(values.dtype());
  auto next = coordinates.begin();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t place = 0;
    for (const int64_t extent : extents) {
      if (*next < 0 || *next >= extent)
        fail_invalid("the sparse tensor '{}' has the index {} out of range", message.values().name(), *next);
      place = place * extent + *next++;
    }
    std::memcpy(result.data() + place * width, values.data() + i * width, width);
  }
  return result;
}

Tensor Weights::external_bytes(const pb::Tensor& message) {
  const ElementType& type = element_type(message.element_type());
  const int64_t bits =
      type.narrow_bits != 0 ? type.narrow_bits : 8 * static_cast<int64_t>(size_of(type.dtype));
  return load_external(
      message, DType::kU8,
      {ceil_div(element_count(Extents(message.shape().begin(), message.shape().end())) * bits, 8)});
}

Tensor Weights::load_bytes(pb::Tensor& message, DType dtype, Extents shape) {
  if (message.is_external()) return load_external(message, dtype, std::move(shape));
  if (!message.raw().empty()) {
    expect_count(message, message.raw().size(), element_count(shape) * size_of(dtype), "bytes");
    const std::shared_ptr<std::string> bytes(message.release_raw());
    return {dtype, std::move(shape), bytes->data(), bytes};
  }
  switch (dtype) {
    case DType::kF32: return take_field(message, *message.mutable_floats(), dtype, dtype, std::move(shape));
    case DType::kF64: return take_field(message, *message.mutable_doubles(), dtype, dtype, std::move(shape));
    case DType::kI64: return take_field(message, *message.mutable_int64s(), dtype, dtype, std::move(shape));
    case DType::kU32:
    case DType::kU64:
      return take_field(message, *message.mutable_uint64s(), DType::kU64, dtype, std::move(shape));
    default: return take_field(message, *message.mutable_int32s(), DType::kI32, dtype, std::move(shape));
  }
}

Tensor Weights::load_external(const pb::Tensor& message, DType dtype, Extents shape) {
  const std::string location = external_entry(message, "location").value_or("");
  const std::shared_ptr<const MappedFile> file = open_beside_model(location);
  const size_t size = element_count(shape) * size_of(dtype);
  const size_t offset = external_number(message, "offset", 0);
  expect_count(message, external_number(message, "length", size), size, "bytes");
  if (offset > file->bytes().size() || size > file->bytes().size() - offset) {
    fail_invalid(
        "the weights file '{}' has {} bytes, but the tensor '{}' takes {} from offset {}; it is truncated or "
        "belongs to another model, so copy or download it again",
        location, file->bytes().size(), message.name(), size, offset);
  }
  const std::span<const std::byte> bytes = file->bytes().subspan(offset, size);
  if (offset % size_of(dtype) == 0) {
    // The pages leave memory with the last copy of the tensor, though the other tensors keep the mapping.
    const std::shared_ptr<const void> owner(bytes.data(),
                                            [file, bytes](const void*) { file->release(bytes); });
    return {dtype, std::move(shape), const_cast<std::byte*>(bytes.data()), owner};
  }
  Tensor aligned(dtype, std::move(shape));
  std::ranges::copy(bytes, aligned.data());
  file->release(bytes);
  return aligned;
}

std::shared_ptr<const MappedFile> Weights::open_beside_model(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  if (model_path_.empty())
    fail_invalid("the model keeps its weights in '{}'; give the folder of that file with --external-data",
                 location);
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model_path_).parent_path(), error);
  const fs::path path = (folder / location).lexically_normal();
  const fs::path target = fs::weakly_canonical(path, error);
  // In a download cache, the model and its weights are both links into one folder of blobs.
  const fs::path blobs = fs::canonical(model_path_, error).parent_path();
  if (!is_inside(path, folder) || !(is_inside(target, folder) || target.parent_path() == blobs)) {
    fail_invalid(
        "the weights file '{}' lies outside the model's folder; keep it beside the model, under a "
        "relative name",
        location);
  }
  if (!fs::exists(path, error)) {
    fail_invalid("the model keeps its weights in '{}', which is missing; copy that file to '{}'", location,
                 folder.string());
  }
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path, "weights file");
  reject_placeholder_file(*file, path, "weights file");
  return files_[location] = file;
}

}  // namespace castiron::onnx
