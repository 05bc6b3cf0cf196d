#include "tools/files/npz.h"

#include <minizip/unzip.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace castiron {
namespace {

[[noreturn]] void refuse_as_damaged(const std::filesystem::path& path) {
  fail_invalid("the archive '{}' is truncated or damaged; copy it again, or write it with numpy.savez",
               path.string());
}

}  // namespace

NpzFile::NpzFile(std::filesystem::path path) : path_(std::move(path)) {
  constexpr std::string_view kSuffix = ".npy";
  const auto file = MappedFile::open(path_, "array file");
  reject_placeholder_file(*file, path_, "array file");
  if (!starts_like_one(file->text()))
    fail_invalid("'{}' is not a .npz archive; write it with numpy.savez", path_.string());
  const std::shared_ptr<void> archive(unzOpen64(path_.c_str()), unzClose);
  const bool is_empty = file->text()[2] == '\x05';
  if (!archive && !is_empty) refuse_as_damaged(path_);
  int status = is_empty ? UNZ_END_OF_LIST_OF_FILE : unzGoToFirstFile(archive.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(archive.get())) {
    unz_file_info64 info{};
    unzGetCurrentFileInfo64(archive.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0);
    std::string name(info.size_filename, '\0');
    unzGetCurrentFileInfo64(archive.get(), nullptr, name.data(), name.size(), nullptr, 0, nullptr, 0);
    // The Finder adds a shadow of each file that it compresses.
    if (!name.ends_with(kSuffix) || name.starts_with("__MACOSX/")) continue;
    names_.push_back(name.substr(0, name.size() - kSuffix.size()));
    places_.push_back(unzGetOffset64(archive.get()));
  }
  if (status != UNZ_END_OF_LIST_OF_FILE) refuse_as_damaged(path_);
  if (names_.empty()) {
    fail_invalid(
        "the archive '{}' holds no NumPy arrays; write it with numpy.savez, and for PyTorch's tensors call "
        ".numpy() first",
        path_.string());
  }
}

NpyReader NpzFile::open(const std::string& name) const {
  const auto found = std::ranges::find(names_, name);
  if (found == names_.end()) {
    fail_invalid("the archive '{}' has no array '{}', only '{}'; save it under that name", path_.string(),
                 name, join(names_, "', '"));
  }
  const std::shared_ptr<void> archive(unzOpen64(path_.c_str()), unzClose);
  unz_file_info64 info{};
  if (unzSetOffset64(archive.get(), places_[found - names_.begin()]) != UNZ_OK ||
      unzGetCurrentFileInfo64(archive.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK ||
      unzOpenCurrentFile(archive.get()) != UNZ_OK)
    refuse_as_damaged(path_);
  const auto unread = std::make_shared<uint64_t>(info.uncompressed_size);
  const auto source = [archive, unread, path = path_](std::span<std::byte> into) {
    if (into.empty()) return;
    while (!into.empty()) {
      const int count =
          unzReadCurrentFile(archive.get(), into.data(), std::min<size_t>(into.size(), 1U << 30U));
      if (count <= 0) refuse_as_damaged(path);
      into = into.subspan(count);
      *unread -= count;
    }
    // Closing compares the checksum.
    if (*unread == 0 && unzCloseCurrentFile(archive.get()) != UNZ_OK) refuse_as_damaged(path);
  };
  return {source, static_cast<int64_t>(info.uncompressed_size), fmt::format("{}[{}]", path_.string(), name)};
}

}  // namespace castiron
