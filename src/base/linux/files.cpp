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

namespace fs = std::filesystem;

// Only root may give a file away, and some file systems have no modes, so none of this is an error.
void copy_access(const struct stat& old, int descriptor) {
  std::ignore = fchown(descriptor, static_cast<uid_t>(-1), old.st_gid);
  fchmod(descriptor, old.st_mode & ACCESSPERMS);
  std::ignore = fchown(descriptor, old.st_uid, static_cast<gid_t>(-1));
}

/// Where a chain of symbolic links ends, whether or not a file is there. Any other path stays as it is.
fs::path link_target(fs::path path) {
  constexpr int kMostLinks = 40;  // Linux's own limit, which ends a circle of links.
  std::error_code unreadable;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, unreadable); ++links)
    path = path.parent_path() / fs::read_symlink(path, unreadable);
  return path;
}

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const fs::path& path, std::string_view role) {
  const auto refuse = [&](std::string_view why) { fail_to_open(path, role, why); };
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

MappedFile::~MappedFile() {
  if (is_mapped_) munmap(bytes_.data(), bytes_.size());
}

void MappedFile::release(std::span<const std::byte> part) const {
  const size_t offset = part.data() - bytes_.data();
  const size_t start = offset - offset % sysconf(_SC_PAGESIZE);
  if (is_mapped_ && !part.empty())
    madvise(bytes_.data() + start, offset + part.size() - start, MADV_DONTNEED);
}

fs::path full_path(const fs::path& path) { return fs::absolute(path); }

bool is_same_file(const fs::path& first, const fs::path& second) {
  std::error_code unknown;
  if (fs::is_other(first, unknown)) return false;
  if (fs::exists(first, unknown) || fs::exists(second, unknown))
    return fs::equivalent(first, second, unknown);
  const fs::path one = link_target(fs::absolute(first));
  const fs::path other = link_target(fs::absolute(second));
  return one.filename() == other.filename() &&
         fs::equivalent(one.parent_path(), other.parent_path(), unknown);
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)), target_(link_target(path_)) {
  static std::atomic<int> serial = 0;
  constexpr mode_t kMode = 0666;
  struct stat old = {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail();
  // Renaming would replace a device or a pipe, where the user means to write to it.
  std::error_code ignored;
  in_place_ = exists && !fs::is_regular_file(target_, ignored);
  if (in_place_) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    const fs::path folder = target_.has_parent_path() ? target_.parent_path() : ".";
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

}  // namespace castiron
