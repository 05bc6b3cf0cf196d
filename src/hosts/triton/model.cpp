#include "hosts/triton/model.h"

#include "base/error.h"
#include "base/text.h"
#include "hosts/triton/config.h"
#include "plan/plan_data.h"

namespace castiron::triton {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kConfigFormat = 1;

using OwnedMessage = std::unique_ptr<Message, decltype(&TRITONSERVER_MessageDelete)>;

nlohmann::json read_config(ModelHandle* model) {
  Message* message = nullptr;
  check(TRITONBACKEND_ModelConfig(model, kConfigFormat, &message));
  const OwnedMessage owner(message, TRITONSERVER_MessageDelete);
  const char* text = nullptr;
  size_t size = 0;
  check(TRITONSERVER_MessageSerializeToJson(message, &text, &size));
  return nlohmann::json::parse(std::string_view(text, size));
}

void write_config(ModelHandle* model, const nlohmann::json& config) {
  const std::string text = config.dump();
  Message* message = nullptr;
  check(TRITONSERVER_MessageNewFromSerializedJson(&message, text.data(), text.size()));
  const OwnedMessage owner(message, TRITONSERVER_MessageDelete);
  check(TRITONBACKEND_ModelSetConfig(model, kConfigFormat, message));
}

fs::path find_plan(ModelHandle* model, const std::string& named) {
  int kind = 0;
  const char* repository = nullptr;
  uint64_t version = 0;
  check(TRITONBACKEND_ModelRepository(model, &kind, &repository));
  check(TRITONBACKEND_ModelVersion(model, &version));
  const fs::path folder = fs::path(repository) / std::to_string(version);
  if (!named.empty()) return folder / named;
  return folder / (fs::exists(folder / "model.castiron") ? "model.castiron" : "model.plan");
}

}  // namespace

Model::Model(ModelHandle* handle) {
  nlohmann::json config = read_config(handle);
  bool may_join = false;
  const nlohmann::json parameters = config.value("parameters", nlohmann::json::object());
  for (const auto& [key, entry] : parameters.items()) {
    const std::string text = entry.value("string_value", "");
    if (key == "device") fail_invalid("the parameter 'device' is not taken; give an instance_group");
    if (key == "join_requests") {
      if (text != "true" && text != "false")
        fail_invalid("the parameter 'join_requests' is '{}'; give true or false", text);
      may_join = text == "true";
      continue;
    }
    for (const std::string_view value : split(text, ';')) set_option(options_, key, value);
  }
  const fs::path path = find_plan(handle, config.value("default_model_filename", ""));
  const Interface plan = interface_of(plan_.emplace(options_.map ? Plan::map(path) : Plan::load(path)));

  bool completes = false;
  check(TRITONBACKEND_ModelAutoCompleteConfig(handle, &completes));
  if (completes) complete_config(config, plan);
  check_config(config, plan);
  if (completes) write_config(handle, config);
  is_batched_ = config.value("max_batch_size", 0) > 0;
  joined_rows_ = plan.rows_are_independent || may_join ? config.value("max_batch_size", 0) : 0;
}

// Where there are GPUs, Triton gives each an instance unless it is told otherwise, also of a plan for the
// CPU.
Engine Model::engine_for(InstanceKind kind, int device) {
  const bool has_gpu_code = std::ranges::any_of(plan_->data().metadata.variants, [](const auto& variant) {
    return variant->place == fb::Place::Device;
  });
  EngineOptions options = options_.engine;
  if (kind == InstanceKind::kCpu || !has_gpu_code) {
    options.device = "cpu";
  } else if (kind == InstanceKind::kGpu) {
    options.device = fmt::format("cuda:{}", device);
  }
  const std::scoped_lock lock(mutex_);
  return engines_.try_emplace(options.device, *plan_, options).first->second;
}

}  // namespace castiron::triton
