#pragma once

#include <filesystem>

#include "castiron/runtime.h"

namespace castiron {

bool starts_like_safetensors(std::string_view content);

/// The tensors keep the file mapped.
WeightMap read_safetensors(const std::filesystem::path& path);

}  // namespace castiron
