#include "hosts/triton/config.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "hosts/triton/api.h"
#include "plan/plan_data.h"
#include "plan/summary.h"

namespace castiron::triton {
namespace {

using Json = nlohmann::json;

constexpr int64_t kAnyExtent = -1;

int64_t extent_of(const Axis& axis) { return axis.min == axis.max ? axis.min : kAnyExtent; }

void widen_ports(std::vector<TensorInfo>& ports, const std::vector<TensorInfo>& others) {
  for (size_t i = 0; i < std::min(ports.size(), others.size()); ++i) widen(ports[i].axes, others[i].axes);
}

// Protobuf writes 64-bit integers as text, and Triton does not always undo that.
int64_t whole_number(const Json& value) {
  return value.is_string() ? std::stoll(value.get<std::string>()) : value.get<int64_t>();
}

// The extents that the backend gets, with the batch's.
std::vector<int64_t> listed_shape(const Json& tensor, bool is_batched) {
  std::vector<int64_t> shape(is_batched ? 1 : 0, kAnyExtent);
  for (const Json& extent : tensor.contains("reshape") ? tensor["reshape"].value("shape", Json::array())
                                                       : tensor.value("dims", Json::array()))
    shape.push_back(whole_number(extent));
  return shape;
}

void complete_tensor(Json& tensor, const TensorInfo& port, bool is_batched) {
  if (tensor.value("data_type", "TYPE_INVALID") == "TYPE_INVALID")
    tensor["data_type"] = element_type_of(port.dtype).name;
  if (!tensor.value("dims", Json::array()).empty()) return;
  Json& dims = tensor["dims"] = Json::array();
  for (size_t axis = is_batched ? 1 : 0; axis < port.axes.size(); ++axis)
    dims.push_back(extent_of(port.axes[axis]));
  // A configuration cannot state a tensor without axes.
  if (!dims.empty()) return;
  dims.push_back(1);
  tensor["reshape"]["shape"] = Json::array();
}

const TensorInfo& port_for(const Json& tensor, const std::vector<TensorInfo>& ports, std::string_view side) {
  const std::string name = tensor.at("name");
  const auto found =
      std::ranges::find_if(ports, [&](const TensorInfo& port) { return port.answers_to(name); });
  if (found != ports.end()) return *found;
  fail_invalid("the configuration has the {} '{}', but the plan's are {}; correct it, or leave it out", side,
               name, join(ports, ", ", [](const TensorInfo& port) { return "'" + port.name + "'"; }));
}

bool lists(const Json& tensors, const TensorInfo& port) {
  return std::ranges::any_of(
      tensors, [&](const Json& each) { return port.answers_to(each.at("name").get<std::string>()); });
}

void check_tensor(const Json& tensor, const TensorInfo& port, bool is_batched) {
  const std::vector<int64_t> listed = listed_shape(tensor, is_batched);
  std::vector<int64_t> own;
  for (const Axis& axis : port.axes) own.push_back(extent_of(axis));
  const auto agree = [](int64_t a, int64_t b) { return a == b || a == kAnyExtent || b == kAnyExtent; };
  const std::string type = tensor.value("data_type", "");
  if (type == element_type_of(port.dtype).name && std::ranges::equal(listed, own, agree)) return;
  fail_invalid("the configuration has '{}' as {} {}{}, but the plan as {} {}; correct it, or leave it out",
               port.name, type, shape_text(listed), is_batched ? " with the batch" : "",
               element_type_of(port.dtype).name, shape_text(own));
}

// 0 if the plan does not take every count of rows up to some limit.
int64_t largest_batch(const Interface& plan) {
  int64_t most = INT32_MAX;
  for (const TensorInfo& port : plan.inputs) {
    if (port.has_default) continue;
    if (port.axes.empty() || port.axes[0].min > 1) return 0;
    most = std::min(most, port.axes[0].max.value_or(most));
  }
  return most;
}

}  // namespace

Interface interface_of(const Plan& plan) {
  const std::vector<VariantSummary> variants = summarize(plan).variants;
  if (!variants.at(0).states.empty()) {
    fail_unsupported(
        "the plan keeps state, such as '{}', which requests would share; build it without --state",
        variants[0].states[0].name);
  }
  Interface found{variants[0].inputs, variants[0].outputs};
  for (const VariantSummary& variant : variants) {
    widen_ports(found.inputs, variant.inputs);
    widen_ports(found.outputs, variant.outputs);
  }
  found.rows_are_independent = std::ranges::all_of(plan.data().metadata.variants,
                                                   [](const auto& each) { return each->independent_rows; });
  return found;
}

void complete_config(Json& config, const Interface& plan) {
  constexpr int64_t kUsualBatch = 32;
  for (const char* side : {"input", "output"}) config.emplace(side, Json::array());
  const auto has_shape = [](const Json& tensor) { return !tensor.value("dims", Json::array()).empty(); };
  const bool is_open =
      std::ranges::none_of(config["input"], has_shape) && std::ranges::none_of(config["output"], has_shape);
  if (config.value("max_batch_size", 0) == 0 && is_open && plan.rows_are_independent &&
      largest_batch(plan) > 1)
    config["max_batch_size"] = largest_batch(plan) < INT32_MAX ? largest_batch(plan) : kUsualBatch;
  const int64_t batch = config.value("max_batch_size", 0);
  if (batch > 1 && plan.rows_are_independent && !config.contains("sequence_batching"))
    config.emplace("dynamic_batching", Json::object());

  for (const TensorInfo& port : plan.inputs) {
    // An input with a default value has no batch.
    if (!lists(config["input"], port) && (!port.has_default || batch == 0))
      config["input"].push_back({{"name", port.name}, {"optional", port.is_optional}});
  }
  for (const TensorInfo& port : config["output"].empty() ? plan.outputs : std::vector<TensorInfo>())
    config["output"].push_back({{"name", port.name}});
  for (Json& tensor : config["input"])
    complete_tensor(tensor, port_for(tensor, plan.inputs, "input"), batch > 0);
  for (Json& tensor : config["output"])
    complete_tensor(tensor, port_for(tensor, plan.outputs, "output"), batch > 0);
}

void check_config(const Json& config, const Interface& plan) {
  const int64_t batch = config.value("max_batch_size", 0);
  const Json inputs = config.value("input", Json::array());
  for (const Json& tensor : inputs) check_tensor(tensor, port_for(tensor, plan.inputs, "input"), batch > 0);
  for (const Json& tensor : config.value("output", Json::array()))
    check_tensor(tensor, port_for(tensor, plan.outputs, "output"), batch > 0);
  for (const TensorInfo& port : plan.inputs) {
    if (!port.is_optional && !lists(inputs, port))
      fail_invalid("the configuration lacks the input '{}'; add it", port.name);
  }
  if (batch > largest_batch(plan)) {
    fail_invalid(
        "max_batch_size is {}, but the plan's inputs do not take 1 to {} rows; lower it, or widen the plan "
        "with --shape",
        batch, batch);
  }
}

}  // namespace castiron::triton
