#include "tools/files/tensor_files.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/dtype.h"
#include "base/npy.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "frontends/weight_files/npz.h"

namespace castiron {
namespace {

namespace fs = std::filesystem;

std::shared_ptr<const MappedFile> open_array_file(const fs::path& path) {
  auto file = MappedFile::open(path, "array file");
  reject_placeholder_file(*file, path, "array file");
  return file;
}

StoredTensor read_single(const MappedFile& file, const fs::path& path) {
  if (starts_like_npy(file.text())) return {"", NpyReader(path).read_all()};
  if (std::optional<StoredTensor> stored = parse_tensor_proto(file.text(), path)) return *std::move(stored);
  fail_invalid(
      "the array file '{}' is not in NumPy's .npy format, nor a .npz archive or an ONNX TensorProto; write "
      "it "
      "with numpy.save, or name it .bin if it holds raw bytes",
      path.string());
}

/// The index of the first element that `result` does not hold as `source` has it, up to a float's rounding.
std::optional<int64_t> first_loss(const Tensor& source, const Tensor& result) {
  const std::vector<double> before = to_doubles(source);
  const std::vector<double> after = to_doubles(result);
  // Doubles cannot tell large integers apart.
  const std::vector<int64_t> exact_before = to_ints(source);
  const std::vector<int64_t> exact_after = to_ints(converted(result, source.dtype()));
  for (int64_t i = 0; i < source.size(); ++i) {
    if (is_float(source.dtype()) ? std::isinf(after[i]) && !std::isinf(before[i])
                                 : before[i] != after[i] || exact_before[i] != exact_after[i])
      return i;
  }
  return std::nullopt;
}

}  // namespace

bool is_numpy_file(const fs::path& path) {
  const auto file = open_array_file(path);
  return starts_like_npy(file->text()) || ZipFile::starts_like_one(file->text());
}

bool is_raw_file(const fs::path& path) {
  return contains(std::array{".bin", ".raw", ".dat", ""}, lowercase(path.extension().string())) &&
         !is_numpy_file(path);
}

std::vector<StoredTensor> read_tensors(const fs::path& path) {
  const auto file = open_array_file(path);
  if (!ZipFile::starts_like_one(file->text())) return {read_single(*file, path)};
  NpzFile archive(path);
  std::vector<StoredTensor> tensors;
  for (const std::string& name : archive.names()) tensors.push_back({name, archive.read(name)});
  return tensors;
}

Tensor read_tensor(const fs::path& path, const std::string& name) {
  const auto file = open_array_file(path);
  if (!ZipFile::starts_like_one(file->text())) return read_single(*file, path).tensor;
  NpzFile archive(path);
  return archive.read(archive.names().size() == 1 ? archive.names()[0] : name);
}

Tensor converted_for(const TensorInfo& input, const Tensor& tensor, const NoteSink& on_note) {
  if (tensor.dtype() == input.dtype) return tensor;
  const std::string mismatch = fmt::format("input '{}' is {}, but the model takes {}", input.name,
                                           name_of(tensor.dtype()), name_of(input.dtype));
  if (is_float(tensor.dtype()) && !is_float(input.dtype))
    fail_invalid("{}; convert the data to {}", mismatch, name_of(input.dtype));
  Tensor result = converted(tensor, input.dtype);
  if (const std::optional<int64_t> index = first_loss(tensor, result)) {
    fail_invalid("{}, which cannot hold its element {} ({}); check the data, or convert it yourself",
                 mismatch, *index, to_doubles(element_at(tensor, *index)).front());
  }
  if (on_note) {
    on_note(fmt::format("note: input '{}' was converted from {} to {}", input.name, name_of(tensor.dtype()),
                        name_of(input.dtype)));
  }
  return result;
}

}  // namespace castiron
