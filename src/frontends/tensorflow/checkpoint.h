#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/files.h"
#include "frontends/tensorflow/messages.h"

namespace castiron::tensorflow {

/// A checkpoint bundle: an index, which is a LevelDB table, and the shards that hold the bytes.
class Checkpoint {
 public:
  /// `prefix` is the path without ".index".
  explicit Checkpoint(std::filesystem::path prefix);

  /// Checks the tensor's size and checksum.
  Tensor load(const std::string& key);

 private:
  const MappedFile& shard(int number);

  std::filesystem::path prefix_;
  pb::BundleHeader header_;
  std::map<std::string, std::string> entries_;
  std::map<int, std::shared_ptr<const MappedFile>> shards_;
};

}  // namespace castiron::tensorflow
