#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/npy.h"
#include "frontends/zip_file.h"

namespace castiron {

/// A file from numpy.savez or numpy.savez_compressed. Only the array that is asked for is read.
class NpzFile {
 public:
  explicit NpzFile(std::filesystem::path path);

  /// In the order of the file. There is at least one.
  const std::vector<std::string>& names() const { return names_; }
  /// Any number of readers may be open at once, and they may outlive this.
  NpyReader open(const std::string& name) const;
  Tensor read(const std::string& name) const { return open(name).read_all(); }

 private:
  std::filesystem::path path_;
  ZipFile archive_;
  std::vector<std::string> names_;
};

}  // namespace castiron
