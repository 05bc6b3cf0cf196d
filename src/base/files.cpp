#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <tuple>

#include "base/error.h"

namespace castiron {
namespace {

// Only root may give a file away, and some file systems have no modes, so none of this is an error.
void copy_access(const struct stat& old, int descriptor) {
  std::ignore = fchown(descriptor, static_cast<uid_t>(-1), old.st_gid);
  fchmod(descriptor, old.st_mode & ACCESSPERMS);
  std::ignore = fchown(descriptor, old.st_uid, static_cast<gid_t>(-1));
}

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const std::filesystem::path& path, std::string_view role) {
  const auto refuse = [&](std::string_view why) {
    fail_invalid("cannot read the {} '{}': {}; check the path", role, path.string(), why);
  };
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) refuse(std::strerror(errno));
  struct stat status = {};
  fstat(descriptor, &status);
  const auto size = static_cast<size_t>(status.st_size);
  const bool regular = S_ISREG(status.st_mode);
  void* start = regular && size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const int error = errno;
  close(descriptor);
  if (!regular) refuse(S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  if (start == MAP_FAILED) refuse(std::strerror(error));
  return std::make_shared<const MappedFile>(std::span(static_cast<std::byte*>(start), size), size > 0);
}

std::shared_ptr<const MappedFile> MappedFile::borrow(std::span<const std::byte> bytes) {
  return std::make_shared<const MappedFile>(std::span(const_cast<std::byte*>(bytes.data()), bytes.size()),
                                            false);
}

MappedFile::~MappedFile() {
  if (is_mapped_) munmap(bytes_.data(), bytes_.size());
}

void MappedFile::release(std::span<const std::byte> part) const {
  const size_t offset = part.data() - bytes_.data();
  const size_t start = offset - offset % sysconf(_SC_PAGESIZE);
  if (is_mapped_ && !part.empty())
    madvise(bytes_.data() + start, offset + part.size() - start, MADV_DONTNEED);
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

std::filesystem::path link_target(std::filesystem::path path) {
  constexpr int kMostLinks = 40;  // Linux's own limit, which ends a circle of links.
  std::error_code unreadable;
  for (int links = 0; links < kMostLinks && std::filesystem::is_symlink(path, unreadable); ++links)
    path = path.parent_path() / std::filesystem::read_symlink(path, unreadable);
  return path;
}

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)), target_(link_target(path_)) {
  static std::atomic<int> serial = 0;
  constexpr mode_t kMode = 0666;
  struct stat old = {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail();
  // Renaming would replace a device or a pipe, where the user means to write to it.
  std::error_code ignored;
  in_place_ = exists && !std::filesystem::is_regular_file(target_, ignored);
  if (in_place_) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    const std::filesystem::path folder = target_.has_parent_path() ? target_.parent_path() : ".";
    staging_ = folder / fmt::format(".castiron-{}-{}.tmp", getpid(), serial++);
    descriptor_ = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kMode);
    if (descriptor_ < 0) {  // Network and overlay file systems may have no nameless files.
      descriptor_ = open(staging_.c_str(), O_CREAT | O_TRUNC | O_WRONLY | O_CLOEXEC, kMode);
      staged_ = descriptor_ >= 0;
    }
  }
  if (descriptor_ < 0) fail();
  if (exists && !in_place_) copy_access(old, descriptor_);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (staged_) unlink(staging_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void AtomicFile::commit() {
  if (in_place_) return;
  if (!staged_) {
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, staging_.c_str(), AT_SYMLINK_FOLLOW) != 0) fail();
    staged_ = true;
  }
  if (rename(staging_.c_str(), target_.c_str()) != 0) fail();
  staged_ = false;
}

void AtomicFile::fail() const {
  fail_invalid("cannot write '{}': {}; choose a file in a writable folder that has room", path_.string(),
               std::strerror(errno));
}

}  // namespace castiron
