#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace castiron {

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
  std::span<std::byte> bytes_;
  bool is_mapped_;
};

/// Throws the matching advice if the file is empty or a Git LFS pointer.
void reject_placeholder_file(const MappedFile& file, const std::filesystem::path& path,
                             std::string_view role);

/// Where a chain of symbolic links ends, whether or not a file is there. Any other path stays as it is.
std::filesystem::path link_target(std::filesystem::path path);

/// A file that appears under its name only when commit() succeeds. Until then it has no name, so even a
/// killed process leaves nothing behind, and an existing file is unharmed. It keeps the mode of the file that
/// it replaces, and its owner and group if the process may give them. A link is written through.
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
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path staging_;
  int descriptor_ = -1;
  bool staged_ = false;
  bool in_place_ = false;
};

}  // namespace castiron
