#include "hosts/onnxruntime/context_nodes.h"

#include <climits>

#include "base/error.h"
#include "hosts/onnxruntime/to_model.h"

namespace castiron::onnxruntime {
namespace {

namespace fs = std::filesystem;

constexpr const char* kContentAttribute = "ep_cache_context";
constexpr const char* kEmbedsAttribute = "embed_mode";
constexpr const char* kSourceAttribute = "source";

template <class T>
T attribute_or(const Ort::ConstNode& node, const char* name, const T& otherwise) {
  Ort::ConstOpAttr attribute;
  T value{};
  const bool has_it =
      node.GetAttributeByName(name, attribute).IsOK() && attribute && attribute.GetValue(value).IsOK();
  return has_it ? value : otherwise;
}

std::vector<std::string> value_names(const std::vector<Ort::ConstValueInfo>& values) {
  std::vector<std::string> names;
  for (const Ort::ConstValueInfo& value : values) names.push_back(value.GetName());
  return names;
}

}  // namespace

ContextSettings::ContextSettings(const Ort::ConstSessionOptions& options)
    : is_enabled(options.GetConfigEntryOrDefault("ep.context_enable", "0") == "1"),
      embeds(options.GetConfigEntryOrDefault("ep.context_embed_mode", "0") == "1"),
      model_path(options.GetConfigEntryOrDefault("ep.context_file_path", "")),
      name_prefix(options.GetConfigEntryOrDefault("ep.context_node_name_prefix", "")) {}

bool is_own_context_node(const Ort::ConstNode& node) {
  return node.GetOperatorType() == "EPContext" &&
         attribute_or<std::string>(node, kSourceAttribute, "") == kProviderName;
}

Plan load_context(const Ort::ConstNode& node, const Ort::ConstGraph& graph, const ContextSettings& settings) {
  const auto content = attribute_or<std::string>(node, kContentAttribute, "");
  if (attribute_or<int64_t>(node, kEmbedsAttribute, 1) != 0)
    return Plan::from_bytes(std::as_bytes(std::span(content)));
  const fs::path model = graph.GetModelPath().empty() ? settings.model_path : fs::path(graph.GetModelPath());
  if (model.empty()) {
    fail_invalid(
        "the model's plan is in the file '{}', but the model is in memory; give its path as the "
        "session's ep.context_file_path",
        content);
  }
  const fs::path file = fs::path(content).lexically_normal();
  if (file.empty() || file.is_absolute() || *file.begin() == "..")
    fail_invalid("the plan '{}' lies outside the model's folder; keep it beside the model", content);
  return Plan::load(model.parent_path() / file);
}

Ort::Node save_context(const Plan& plan, const Ort::ConstNode& fused, const Ort::ConstGraph& graph,
                       const ContextSettings& settings) {
  fs::path model = settings.model_path;
  if (const fs::path source = graph.GetModelPath(); model.empty() && !source.empty())
    model = source.parent_path() / (source.stem().string() + "_ctx.onnx");
  const int64_t embeds = settings.embeds || model.empty() ? 1 : 0;
  std::string content;
  if (embeds != 0) {
    if (plan.byte_size() > INT_MAX) fail_invalid("the plan is over 2 GB; set ep.context_embed_mode to 0");
    content.resize(plan.byte_size());
    plan.to_bytes(std::as_writable_bytes(std::span(content)));
  } else {
    content = fmt::format("{}_{}.plan", model.stem().string(), fused.GetName());
    plan.save(model.parent_path() / content);
  }
  const auto text = [](const char* name, std::string_view value) {
    return Ort::OpAttr(name, value.data(), static_cast<int>(value.size()), ORT_OP_ATTR_STRING);
  };
  std::vector<Ort::OpAttr> attributes;
  attributes.push_back(text(kContentAttribute, content));
  attributes.push_back(text(kSourceAttribute, kProviderName));
  attributes.push_back(text("ep_sdk_version", CASTIRON_VERSION));
  attributes.emplace_back(kEmbedsAttribute, &embeds, 1, ORT_OP_ATTR_INT);
  return {"EPContext",
          "com.microsoft",
          settings.name_prefix + fused.GetName(),
          value_names(values_read(fused)),
          value_names(values_given(fused)),
          attributes};
}

}  // namespace castiron::onnxruntime
