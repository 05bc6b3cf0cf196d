#include "tools/npz.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "tools/npy.h"

namespace castiron {

NpzFile::NpzFile(std::filesystem::path path) : path_(std::move(path)), archive_(nullptr, unzClose) {
  constexpr std::string_view kSuffix = ".npy";
  const auto file = MappedFile::open(path_, "array file");
  reject_placeholder_file(*file, path_, "array file");
  if (!starts_like_one(file->text()))
    fail_invalid("'{}' is not a .npz archive; write it with numpy.savez", path_.string());
  archive_.reset(unzOpen64(path_.c_str()));
  const bool is_empty = file->text()[2] == '\x05';
  if (!archive_ && !is_empty) refuse_as_damaged();
  int status = is_empty ? UNZ_END_OF_LIST_OF_FILE : unzGoToFirstFile(archive_.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(archive_.get())) {
    unz_file_info64 info{};
    unzGetCurrentFileInfo64(archive_.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0);
    std::string name(info.size_filename, '\0');
    unzGetCurrentFileInfo64(archive_.get(), nullptr, name.data(), name.size(), nullptr, 0, nullptr, 0);
    // The Finder adds a shadow of each file that it compresses.
    if (!name.ends_with(kSuffix) || name.starts_with("__MACOSX/")) continue;
    names_.push_back(name.substr(0, name.size() - kSuffix.size()));
    places_.push_back(unzGetOffset64(archive_.get()));
  }
  if (status != UNZ_END_OF_LIST_OF_FILE) refuse_as_damaged();
  if (names_.empty()) {
    fail_invalid(
        "the archive '{}' holds no NumPy arrays; write it with numpy.savez, and for PyTorch's tensors call "
        ".numpy() first",
        path_.string());
  }
}

Tensor NpzFile::read(const std::string& name) {
  const auto found = std::ranges::find(names_, name);
  if (found == names_.end()) {
    fail_invalid("the archive '{}' has no array '{}', only '{}'; save it under that name", path_.string(),
                 name, join(names_, "', '"));
  }
  if (unzSetOffset64(archive_.get(), places_[found - names_.begin()]) != UNZ_OK ||
      unzOpenCurrentFile(archive_.get()) != UNZ_OK)
    refuse_as_damaged();
  // The stated size is not trusted with an allocation.
  std::string content;
  std::array<char, 1U << 16U> chunk{};
  int count = 0;
  while ((count = unzReadCurrentFile(archive_.get(), chunk.data(), chunk.size())) > 0)
    content.append(chunk.data(), count);
  if (unzCloseCurrentFile(archive_.get()) != UNZ_OK || count < 0) refuse_as_damaged();
  return parse_npy(content, fmt::format("{}[{}]", path_.string(), name));
}

void NpzFile::refuse_as_damaged() const {
  fail_invalid("the archive '{}' is truncated or damaged; copy it again, or write it with numpy.savez",
               path_.string());
}

}  // namespace castiron
