#include "base/files.h"

#include <windows.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/system.h"

namespace castiron {
namespace {

namespace fs = std::filesystem;
using Handle = std::shared_ptr<void>;

constexpr DWORD kLongestPath = 32767;
constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

/// Null if the call that gave `handle` failed, which some say with null and others with a special value.
Handle owned(HANDLE handle) {
  return handle == nullptr || handle == INVALID_HANDLE_VALUE ? nullptr : Handle(handle, CloseHandle);
}

Handle open_existing(const fs::path& path, DWORD access) {
  // The flag lets it open a folder too.
  return owned(CreateFileW(path.c_str(), access, kShareAll, nullptr, OPEN_EXISTING,
                           FILE_FLAG_BACKUP_SEMANTICS, nullptr));
}

bool is_folder(const fs::path& path) {
  const DWORD attributes = GetFileAttributesW(path.c_str());
  return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
}

/// Whether it is a device or a pipe, such as NUL, whose full name is \\.\NUL.
bool is_device(const fs::path& path) { return full_path(path).native().starts_with(LR"(\\.\)"); }

/// The file that a symbolic link leads to. Any other path stays as it is.
fs::path link_target(fs::path path) {
  const DWORD attributes = GetFileAttributesW(path.c_str());
  const bool is_link =
      attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0;
  const Handle file = is_link ? open_existing(path, 0) : nullptr;
  if (!file) return path;
  std::wstring target(kLongestPath, L'\0');
  target.resize(GetFinalPathNameByHandleW(file.get(), target.data(), kLongestPath, 0));
  return target.empty() ? path : fs::path(target);
}

/// The volume's number and the file's, which together tell it from every other. None if there is no file.
std::optional<std::array<DWORD, 3>> identity_of(const fs::path& path) {
  const Handle file = open_existing(path, 0);
  BY_HANDLE_FILE_INFORMATION about{};
  if (!file || GetFileInformationByHandle(file.get(), &about) == 0) return std::nullopt;
  return std::array{about.dwVolumeSerialNumber, about.nFileIndexHigh, about.nFileIndexLow};
}

/// A security descriptor with the file's access control list. Empty if there is no file, or if its file
/// system has no such lists.
std::vector<std::byte> permissions_of(const fs::path& path) {
  DWORD bytes = 0;
  GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &bytes);
  std::vector<std::byte> descriptor(bytes);
  if (GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, descriptor.data(), bytes, &bytes) == 0)
    return {};
  return descriptor;
}

/// The system deletes a marked file when it is closed, even if that is because the process was killed.
bool mark_for_deletion(const Handle& file, bool is_marked) {
  FILE_DISPOSITION_INFO disposition{is_marked};
  return SetFileInformationByHandle(file.get(), FileDispositionInfo, &disposition, sizeof(disposition)) != 0;
}

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const fs::path& path, std::string_view role) {
  const auto refuse = [&](std::string_view why) { fail_to_open(path, role, why); };
  if (is_device(path)) refuse("it is not a regular file");
  if (is_folder(path)) refuse("it is a folder");
  const Handle file = open_existing(path, GENERIC_READ);
  LARGE_INTEGER size{};
  if (!file || GetFileSizeEx(file.get(), &size) == 0) refuse(last_system_error());
  if (size.QuadPart == 0) return borrow({});
  // The view outlives both handles.
  const Handle mapping = owned(CreateFileMappingW(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr));
  void* start = mapping ? MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, size.QuadPart) : nullptr;
  if (start == nullptr) refuse(last_system_error());
  return std::make_shared<const MappedFile>(std::span(static_cast<std::byte*>(start), size.QuadPart), true);
}

MappedFile::~MappedFile() {
  if (is_mapped_) UnmapViewOfFile(bytes_.data());
}

// Unlocking pages that are not locked is Windows' way to take them out of the working set.
void MappedFile::release(std::span<const std::byte> part) const {
  if (is_mapped_ && !part.empty()) VirtualUnlock(const_cast<std::byte*>(part.data()), part.size());
}

fs::path full_path(const fs::path& path) {
  std::wstring full(GetFullPathNameW(path.c_str(), 0, nullptr, nullptr), L'\0');
  full.resize(GetFullPathNameW(path.c_str(), full.size(), full.data(), nullptr));
  return full;
}

bool is_same_file(const fs::path& first, const fs::path& second) {
  // Opening a pipe would use up its reader.
  if (is_device(first) || is_device(second)) return false;
  const auto identity = identity_of(first);
  if (const auto other = identity_of(second); identity || other) return identity == other;
  const fs::path one = full_path(first);
  const fs::path other = full_path(second);
  const auto folder = identity_of(one.parent_path());
  return folder && folder == identity_of(other.parent_path()) &&
         CompareStringOrdinal(one.filename().c_str(), -1, other.filename().c_str(), -1,
                              /*bIgnoreCase=*/TRUE) == CSTR_EQUAL;
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)), in_place_(is_device(path_)) {
  static std::atomic<int> serial = 0;
  if (in_place_) {
    handle_ = open_existing(path_, GENERIC_WRITE);
    if (!handle_) fail();
    return;
  }
  if (is_folder(path_)) fail("it is a folder");
  target_ = link_target(path_);
  staging_ = target_.parent_path() / fmt::format(".castiron-{}-{}.tmp", GetCurrentProcessId(), serial++);
  std::vector<std::byte> permissions = permissions_of(target_);
  SECURITY_ATTRIBUTES security{sizeof(security), permissions.empty() ? nullptr : permissions.data(), FALSE};
  handle_ = owned(CreateFileW(staging_.c_str(), GENERIC_WRITE | DELETE, 0, &security, CREATE_ALWAYS,
                              FILE_ATTRIBUTE_NORMAL, nullptr));
  if (!handle_ || !mark_for_deletion(handle_, true)) fail();
}

AtomicFile::~AtomicFile() {
  if (staged_) DeleteFileW(staging_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  constexpr size_t kLongestWrite = size_t{16} << 20U;  // Network shares refuse very long ones.
  for (DWORD written = 0; !bytes.empty(); bytes = bytes.subspan(written)) {
    if (WriteFile(handle_.get(), bytes.data(), std::min(bytes.size(), kLongestWrite), &written, nullptr) == 0)
      fail();
  }
}

void AtomicFile::commit() {
  if (in_place_) return;
  if (!mark_for_deletion(handle_, false)) fail();
  handle_.reset();
  staged_ = true;
  if (MoveFileExW(staging_.c_str(), target_.c_str(), MOVEFILE_REPLACE_EXISTING) == 0) {
    const std::string why = last_system_error();
    if (GetFileAttributesW(target_.c_str()) == INVALID_FILE_ATTRIBUTES) fail(why);
    fail_invalid(
        "cannot replace '{}': {}; close whatever has it open or mapped, and check that it is not read-only",
        path_.string(), why);
  }
  staged_ = false;
}

}  // namespace castiron
