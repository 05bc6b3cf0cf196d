#include "frontends/zip_file.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/limits.h"

namespace castiron {
namespace {

struct Cursor {
  std::shared_ptr<const MappedFile> file;
  uint64_t position = 0;
};

// Null if the file is no archive.
std::shared_ptr<void> open_archive(const std::shared_ptr<const MappedFile>& file) {
  const auto cursor = std::make_shared<Cursor>(Cursor{file});
  zlib_filefunc64_def functions{};
  functions.opaque = cursor.get();
  functions.zopen64_file = [](void* opaque, const void*, int) { return opaque; };
  functions.zread_file = [](void*, void* stream, void* target, uLong wanted) -> uLong {
    auto& [source, position] = *static_cast<Cursor*>(stream);
    const std::span rest = source->bytes().subspan(std::min<uint64_t>(position, source->bytes().size()));
    const size_t count = std::min<size_t>(wanted, rest.size());
    std::copy_n(rest.begin(), count, static_cast<std::byte*>(target));
    position += count;
    return count;
  };
  functions.ztell64_file = [](void*, void* stream) -> ZPOS64_T {
    return static_cast<Cursor*>(stream)->position;
  };
  // NOLINTNEXTLINE(google-runtime-int): minizip declares it.
  functions.zseek64_file = [](void*, void* stream, ZPOS64_T offset, int origin) -> long {
    auto& [source, position] = *static_cast<Cursor*>(stream);
    position = offset + (origin == ZLIB_FILEFUNC_SEEK_END   ? source->bytes().size()
                         : origin == ZLIB_FILEFUNC_SEEK_CUR ? position
                                                            : 0);
    return 0;
  };
  functions.zclose_file = functions.zerror_file = [](void*, void*) { return 0; };
  void* const archive = unzOpen2_64("", &functions);
  if (archive == nullptr) return nullptr;
  return {archive, [cursor](void* each) { unzClose(each); }};
}

}  // namespace

ZipFile::ZipFile(std::shared_ptr<const MappedFile> file, std::string if_damaged)
    : file_(std::move(file)), if_damaged_(std::move(if_damaged)) {
  if (file_->text().starts_with("PK\x05\x06")) return;
  const std::shared_ptr<void> archive = open_archive(file_);
  if (!archive) fail_invalid("{}", if_damaged_);
  int status = unzGoToFirstFile(archive.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(archive.get())) {
    unz_file_info64 info{};
    unzGetCurrentFileInfo64(archive.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0);
    std::string name(info.size_filename, '\0');
    unzGetCurrentFileInfo64(archive.get(), nullptr, name.data(), name.size(), nullptr, 0, nullptr, 0);
    if (info.uncompressed_size > limits::kElements) break;
    const Entry entry{unzGetOffset64(archive.get()), static_cast<int64_t>(info.uncompressed_size),
                      static_cast<uint32_t>(info.crc), info.compression_method != 0};
    if (!name.starts_with("__MACOSX/") && entries_.emplace(name, entry).second) names_.push_back(name);
  }
  if (status != UNZ_END_OF_LIST_OF_FILE) fail_invalid("{}", if_damaged_);
}

std::shared_ptr<void> ZipFile::seek(const Entry& entry) const {
  std::shared_ptr<void> archive = open_archive(file_);
  if (unzSetOffset64(archive.get(), entry.place) != UNZ_OK || unzOpenCurrentFile(archive.get()) != UNZ_OK)
    fail_invalid("{}", if_damaged_);
  return archive;
}

ZipFile::Reader ZipFile::open(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  return [archive = seek(entry), unread = std::make_shared<int64_t>(entry.size),
          if_damaged = if_damaged_](std::span<std::byte> into) {
    if (into.empty()) return;
    while (!into.empty()) {
      const int count =
          unzReadCurrentFile(archive.get(), into.data(), std::min<size_t>(into.size(), 1U << 30U));
      if (count <= 0) fail_invalid("{}", if_damaged);
      into = into.subspan(count);
      *unread -= count;
    }
    // Closing compares the checksum.
    if (*unread == 0 && unzCloseCurrentFile(archive.get()) != UNZ_OK) fail_invalid("{}", if_damaged);
  };
}

Tensor ZipFile::read(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  if (entry.is_compressed) {
    Tensor inflated(DType::kU8, {entry.size});
    open(name)({inflated.data(), inflated.byte_size()});
    return inflated;
  }
  const uint64_t start = unzGetCurrentFileZStreamPos64(seek(entry).get());
  if (std::cmp_greater(start, file_size()) || std::cmp_greater(entry.size, file_size() - start))
    fail_invalid("{}", if_damaged_);
  const std::span bytes = file_->bytes().subspan(start, entry.size);
  // PyTorch can be told to write zeros in place of checksums.
  if (entry.checksum != 0 &&
      entry.checksum != crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()))
    fail_invalid("{}", if_damaged_);
  const std::shared_ptr<const void> owner(bytes.data(),
                                          [file = file_, bytes](const void*) { file->release(bytes); });
  const Tensor mapped(DType::kU8, {entry.size}, const_cast<std::byte*>(bytes.data()), owner);
  return reinterpret_cast<uintptr_t>(bytes.data()) % sizeof(double) == 0 ? mapped : mapped.owned();
}

}  // namespace castiron
