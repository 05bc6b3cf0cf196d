#pragma once

#include <filesystem>

#include "castiron/runtime.h"

namespace castiron {

/// Where PEFT saves a LoRA, given its folder or the safetensors file in it.
struct AdapterFiles {
  explicit AdapterFiles(const std::filesystem::path& path);

  std::filesystem::path tensors, config;
};

/// Reads a LoRA from such a path. Weights have their modules' names. `strength` multiplies
/// the adapter's own scale, and stands for that if its configuration is missing.
Lora read_peft_adapter(const std::filesystem::path& path, std::optional<double> strength);

}  // namespace castiron
