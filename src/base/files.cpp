// What files.h does alike on every system. The rest is in linux/ and windows/.
#include "base/files.h"

#include "base/error.h"
#include "base/system.h"

namespace castiron {

std::shared_ptr<const MappedFile> MappedFile::borrow(std::span<const std::byte> bytes) {
  return std::make_shared<const MappedFile>(std::span(const_cast<std::byte*>(bytes.data()), bytes.size()),
                                            false);
}

void MappedFile::fail_to_open(const std::filesystem::path& path, std::string_view role,
                              std::string_view why) {
  fail_invalid("cannot read the {} '{}': {}; check the path", role, path.string(), why);
}

void reject_placeholder_file(const MappedFile& file, const std::filesystem::path& path,
                             std::string_view role) {
  if (file.bytes().empty()) {
    fail_invalid("the {} '{}' is empty; the download or export that made it failed, so repeat that", role,
                 path.string());
  }
  if (file.text().starts_with("version https://git-lfs.github.com/spec/")) {
    fail_invalid(
        "the {} '{}' is a Git LFS pointer, not the file itself; run 'git lfs pull' in its repository", role,
        path.string());
  }
}

void AtomicFile::fail(std::string_view why) const {
  fail_invalid("cannot write '{}': {}; choose a file in a writable folder that has room", path_.string(),
               why);
}

void AtomicFile::fail() const { fail(last_system_error()); }

}  // namespace castiron
