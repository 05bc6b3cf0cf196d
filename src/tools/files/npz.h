#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/npy.h"

namespace castiron {

/// A file from numpy.savez or numpy.savez_compressed. Only the array that is asked for is read.
class NpzFile {
 public:
  static bool starts_like_one(std::string_view content) {
    return content.starts_with("PK\x03\x04") || content.starts_with("PK\x05\x06");
  }

  explicit NpzFile(std::filesystem::path path);

  /// In the order of the file. There is at least one.
  const std::vector<std::string>& names() const { return names_; }
  /// Any number of readers may be open at once, and they may outlive this.
  NpyReader open(const std::string& name) const;
  Tensor read(const std::string& name) const { return open(name).read_all(); }

 private:
  std::filesystem::path path_;
  std::vector<std::string> names_;
  std::vector<uint64_t> places_;
};

}  // namespace castiron
