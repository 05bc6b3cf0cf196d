#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace castiron {

/// The path that a user's text names. Windows needs this, because there a path that is made straight from a
/// string may not take it for UTF-8. On Linux the bytes stay as they are, whatever their encoding.
inline std::filesystem::path path_of(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

/// A whole file, mapped read-only. Hold the pointer for as long as the bytes are used.
class MappedFile {
 public:
  /// `role` says what the file is to the user, such as "model", for errors.
  static std::shared_ptr<const MappedFile> open(const std::filesystem::path& path, std::string_view role);

  /// Stands for a file whose content is in the caller's memory, which must outlive it.
  static std::shared_ptr<const MappedFile> borrow(std::span<const std::byte> bytes);

  MappedFile(std::span<std::byte> bytes, bool is_mapped) : bytes_(bytes), is_mapped_(is_mapped) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }

  /// Takes a part's pages out of this process's resident memory. Reading them again still works.
  void release(std::span<const std::byte> part) const;

 private:
  [[noreturn]] static void fail_to_open(const std::filesystem::path& path, std::string_view role,
                                        std::string_view why);

  std::span<std::byte> bytes_;
  bool is_mapped_;
};

/// Throws the matching advice if the file is empty or a Git LFS pointer.
void reject_placeholder_file(const MappedFile& file, const std::filesystem::path& path,
                             std::string_view role);

/// The path from the root. Use this and not std::filesystem::absolute(), which in MinGW's library mistakes
/// \\server\share for a folder of the current drive.
std::filesystem::path full_path(const std::filesystem::path& path);

/// Whether writing one would replace the other, however they are spelled or linked. Files that do not exist
/// yet are the same if they would get the same name in the same folder. A device or a pipe is no file.
bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second);

/// A file that appears under its name only when commit() succeeds. Until then even a killed process leaves
/// nothing behind, and an existing file is unharmed. It keeps the permissions of the file that it replaces,
/// and on Linux its owner and group if the process may give them. A link is written through.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

 private:
  [[noreturn]] void fail(std::string_view why) const;
  /// The same, with the reason why the last system call failed.
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path staging_;
#ifdef _WIN32
  std::shared_ptr<void> handle_;
#else
  int descriptor_ = -1;
#endif
  bool staged_ = false;
  bool in_place_ = false;
};

}  // namespace castiron
