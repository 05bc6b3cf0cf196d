#pragma once

#include "frontends/pytorch/program.h"
#include "frontends/zip_file.h"

namespace castiron::pytorch {

/// A .pt2 file. Of its entries only JSON and raw weights are read, and never a pickle.
class Archive {
 public:
  /// Any other zip archive is refused with what it seems to be.
  Archive(std::shared_ptr<const MappedFile> file, const std::filesystem::path& path);

  const Program& program() const { return program_; }
  /// A parameter, buffer or constant, by its name in the module.
  Tensor weight(const std::string& name);

 private:
  Tensor entry(const std::string& name);
  void add_payloads(const std::string& folder, const std::string& config);

  ZipFile zip_;
  std::string root_;
  /// How many more bytes may be unpacked or copied.
  int64_t allowance_;
  Program program_;
  std::map<std::string, Payload> payloads_;
  std::map<std::string, Tensor> storages_, weights_;
};

}  // namespace castiron::pytorch
