#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "castiron/tensor.h"

namespace castiron {

/// A zip archive. Only the entries that are asked for are read, and their checksums compared.
class ZipFile {
 public:
  /// Fills its argument with the next bytes of an entry.
  using Reader = std::function<void(std::span<std::byte>)>;

  static bool starts_like_one(std::string_view content) {
    return content.starts_with("PK\x03\x04") || content.starts_with("PK\x05\x06");
  }

  /// `if_damaged` is the message of the error for a damaged archive, now or when an entry is read.
  ZipFile(std::shared_ptr<const MappedFile> file, std::string if_damaged);

  /// In the order of the file, without the shadows that macOS adds.
  const std::vector<std::string>& names() const { return names_; }
  bool has(const std::string& name) const { return entries_.contains(name); }
  int64_t size_of(const std::string& name) const { return entries_.at(name).size; }
  int64_t file_size() const { return std::ssize(file_->bytes()); }

  /// Any number of readers may be open at once, and they may outlive this.
  Reader open(const std::string& name) const;
  /// An entry as uint8, aligned for any element type. If possible, it lies in the mapped file.
  Tensor read(const std::string& name) const;

 private:
  struct Entry {
    uint64_t place = 0;
    int64_t size = 0;
    uint32_t checksum = 0;
    bool is_compressed = false;
  };

  /// A handle of minizip's, with the entry opened.
  std::shared_ptr<void> seek(const Entry& entry) const;

  std::shared_ptr<const MappedFile> file_;
  std::string if_damaged_;
  std::vector<std::string> names_;
  std::map<std::string, Entry> entries_;
};

}  // namespace castiron
