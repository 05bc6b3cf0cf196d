#include "frontends/weight_files/peft.h"

#include <nlohmann/json.hpp>

#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "base/text_file.h"
#include "frontends/weight_files/safetensors.h"

namespace castiron {
namespace {

namespace fs = std::filesystem;

struct AdapterConfig {
  double alpha = 0;
  bool divides_by_root = false;

  double scale(int64_t rank) const {
    return alpha / (divides_by_root ? std::sqrt(rank) : static_cast<double>(rank));
  }
};

AdapterConfig read_config(const fs::path& path) try {
  const auto json = nlohmann::json::parse(join(read_lines(path, "adapter's configuration"), "\n"));
  if (const auto kind = json.at("peft_type").get<std::string>(); kind != "LORA")
    fail_unsupported(
        "'{}' describes an adapter of the kind {}; merge it in PyTorch, and refit with the weights",
        path.string(), kind);
  // Each makes the update something other than one scale times B A.
  for (const char* key : {"use_dora", "alpha_pattern", "lora_bias", "use_qalora", "alora_invocation_tokens",
                          "layer_replication", "target_parameters"}) {
    if (json.contains(key) && !json.at(key).empty() && json.at(key) != false)
      fail_unsupported(
          "'{}' sets {}, which is not supported; merge the adapter in PyTorch, and refit with the weights",
          path.string(), key);
  }
  return {json.at("lora_alpha").get<double>(), json.value("use_rslora", false)};
} catch (const nlohmann::json::exception&) {
  fail_invalid("'{}' is not the configuration of a LoRA; save the adapter again", path.string());
}

// The name that a weight has in the model that the adapter wraps.
std::string unwrapped(std::string name) {
  constexpr std::string_view kPrefix = "base_model.model.";
  constexpr std::string_view kWrapper = ".base_layer";
  if (name.starts_with(kPrefix)) name.erase(0, kPrefix.size());
  if (const size_t place = name.find(kWrapper); place != std::string::npos)
    name.erase(place, kWrapper.size());
  return name;
}

}  // namespace

AdapterFiles::AdapterFiles(const fs::path& path)
    : tensors(fs::is_directory(path) ? path / "adapter_model.safetensors" : path),
      config(tensors.parent_path() / "adapter_config.json") {}

Lora read_peft_adapter(const fs::path& path, std::optional<double> strength) {
  const auto [file, config_path] = AdapterFiles(path);
  const WeightMap tensors = read_safetensors(file);
  const auto config = fs::exists(config_path) ? std::optional(read_config(config_path)) : std::nullopt;
  if (!config && !strength) {
    fail_invalid(
        "there is no '{}' to state the LoRA's scale; copy it there, or give the scale, which is alpha over "
        "the rank",
        config_path.string());
  }
  Lora lora;
  for (const auto& [name, tensor] : tensors) {
    const size_t place = name.rfind(".lora_");
    if (place == std::string::npos) {
      lora.replaced[unwrapped(name)] = tensor;
      continue;
    }
    const size_t letter = name.find_first_of("AB", place);
    std::string other = name;
    if (letter != std::string::npos) other[letter] = name[letter] == 'A' ? 'B' : 'A';
    if (letter == std::string::npos || !tensors.contains(other) || tensor.shape().empty())
      fail_invalid("'{}' in '{}' is not one of a pair lora_A and lora_B; save the adapter with PEFT", name,
                   file.string());
    if (name[letter] == 'B') continue;
    lora.layers.push_back({unwrapped(name.substr(0, place)) + ".weight", tensor, tensors.at(other),
                           strength.value_or(1) * (config ? config->scale(tensor.shape()[0]) : 1)});
  }
  if (lora.layers.empty())
    fail_invalid("'{}' holds no lora_A and lora_B; if it holds whole weights, refit with it", file.string());
  return lora;
}

}  // namespace castiron
