#include "runtime/plugins.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/system.h"

namespace castiron {

static_assert(CASTIRON_FLOAT64 == static_cast<int>(DType::kF64) &&
              CASTIRON_INT64 == static_cast<int>(DType::kI64));

std::string custom_operator_name(std::string_view domain, std::string_view op_type) {
  return domain.empty() ? std::string(op_type) : fmt::format("{}::{}", domain, op_type);
}

PluginOperators load_plugins(std::span<const std::filesystem::path> paths) {
  PluginOperators operators;
  for (const std::filesystem::path& path : paths) {
    std::string reason;
    const std::optional<SharedLibrary> library = SharedLibrary::open(full_path(path), reason);
    if (!library)
      fail_invalid("cannot load the plugin '{}': {}; give the path of a shared library", path.string(),
                   reason);
    auto* const get_plugin =
        reinterpret_cast<decltype(&castiron_get_plugin)>(library->find("castiron_get_plugin"));
    const castiron_plugin* plugin = get_plugin != nullptr ? get_plugin() : nullptr;
    if (plugin == nullptr)
      fail_invalid("'{}' is no plugin: it must export castiron_get_plugin() as castiron/plugin.h declares it",
                   path.string());
    if (plugin->version != CASTIRON_PLUGIN_VERSION) {
      fail_unsupported(
          "the plugin '{}' has interface version {}; build it against this Castiron's castiron/plugin.h",
          path.string(), plugin->version);
    }
    for (const castiron_operator& each : std::span(plugin->operators, plugin->operator_count)) {
      if (each.domain == nullptr || each.op_type == nullptr || each.infer == nullptr ||
          each.run_cpu == nullptr) {
        fail_invalid("an operator of the plugin '{}' lacks its domain, op_type, infer or run_cpu",
                     path.string());
      }
      const auto [entry, added] = operators.emplace(custom_operator_name(each.domain, each.op_type), &each);
      if (!added && entry->second != &each)
        fail_invalid("two plugins define the operator '{}'; load only one of them", entry->first);
    }
  }
  return operators;
}

castiron_tensor to_plugin_tensor(DType dtype, std::span<const int64_t> shape, const void* data) {
  if (shape.size() > CASTIRON_MAX_RANK) {
    fail_unsupported("a custom operator takes tensors of up to {} axes, not {}", int{CASTIRON_MAX_RANK},
                     shape.size());
  }
  castiron_tensor tensor{
      static_cast<int32_t>(dtype), static_cast<int32_t>(shape.size()), {}, const_cast<void*>(data)};
  std::ranges::copy(shape, std::begin(tensor.shape));
  return tensor;
}

}  // namespace castiron
