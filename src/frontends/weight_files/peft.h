#pragma once

#include <filesystem>

#include "castiron/runtime.h"

namespace castiron {

/// Reads a LoRA as PEFT saves it: the folder, or the safetensors file in it. Weights have their modules'
/// names. `strength` multiplies the adapter's own scale, and stands for that if its configuration is missing.
Lora read_peft_adapter(const std::filesystem::path& path, std::optional<double> strength);

}  // namespace castiron
