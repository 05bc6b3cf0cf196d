#include "frontends/weight_files/npz.h"

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"

namespace castiron {
namespace {

constexpr std::string_view kArraySuffix = ".npy";

ZipFile open_npz(const std::filesystem::path& path) {
  const auto file = MappedFile::open(path, "array file");
  reject_placeholder_file(*file, path, "array file");
  if (!ZipFile::starts_like_one(file->text()))
    fail_invalid("'{}' is not a .npz archive; write it with numpy.savez", path.string());
  return {file,
          fmt::format("the archive '{}' is truncated or damaged; copy it again, or write it with numpy.savez",
                      path.string())};
}

}  // namespace

NpzFile::NpzFile(std::filesystem::path path) : path_(std::move(path)), archive_(open_npz(path_)) {
  for (const std::string& name : archive_.names()) {
    if (name.ends_with(kArraySuffix)) names_.push_back(name.substr(0, name.size() - kArraySuffix.size()));
  }
  if (names_.empty()) {
    fail_invalid(
        "the archive '{}' holds no NumPy arrays; write it with numpy.savez, and for PyTorch's tensors call "
        ".numpy() first",
        path_.string());
  }
}

NpyReader NpzFile::open(const std::string& name) const {
  if (!contains(names_, name)) {
    fail_invalid("the archive '{}' has no array '{}', only '{}'; save it under that name", path_.string(),
                 name, join(names_, "', '"));
  }
  const std::string entry = name + std::string(kArraySuffix);
  return {archive_.open(entry), archive_.size_of(entry), fmt::format("{}[{}]", path_.string(), name)};
}

}  // namespace castiron
