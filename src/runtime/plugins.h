#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "castiron/plugin.h"
#include "castiron/tensor.h"

namespace castiron {

/// The operators of some plugin libraries, by custom_operator_name().
using PluginOperators = std::map<std::string, const castiron_operator*>;

PluginOperators load_plugins(std::span<const std::filesystem::path> paths);

/// "com.example::Swish"
std::string custom_operator_name(std::string_view domain, std::string_view op_type);

castiron_tensor to_plugin_tensor(DType dtype, std::span<const int64_t> shape, const void* data);

}  // namespace castiron
