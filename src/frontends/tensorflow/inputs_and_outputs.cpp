#include "frontends/tensorflow/inputs_and_outputs.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

bool is_placeholder(const pb::Node& node) {
  return node.op() == "Placeholder" || node.op() == "PlaceholderV2";
}
bool is_dequeue(const pb::Node& node) { return node.op().starts_with("QueueDequeue"); }

// The types of what an iterator or a queue gives. Empty for other nodes.
const pb::Value::List& component_types(const pb::Node& node) {
  const bool iterates = node.op() == "IteratorGetNext" || node.op() == "IteratorGetNextSync";
  return attribute_or_empty(node, iterates           ? "output_types"
                                  : is_dequeue(node) ? "component_types"
                                                     : "")
      .list();
}

std::string tensor_name(const pb::Node& node, int index) {
  return index == 0 ? node.name() : fmt::format("{}:{}", node.name(), index);
}

bool is_optimizer(const pb::Node& node) { return matches_wildcard("*Apply*", node.op()); }

// Nodes that are there for their effect, or that say nothing about what the graph is for.
bool is_housekeeping(const Model& model, const pb::Node& node) {
  constexpr std::array kPatterns = {
      "NoOp",       "Assert",  "Save*",         "Restore*",       "*Summary*",        "Merge*Checkpoints",
      "*Variable*", "Var*Op",  "*Queue*",       "*Iterator*",     "*Dataset*",        "*Table*",
      "Switch",     "PrintV2", "NextIteration", "ControlTrigger", "TensorArrayClose*"};
  if (std::ranges::any_of(kPatterns, [&](const char* each) { return matches_wildcard(each, node.op()); }))
    return true;
  if (updates_variable(node.op()) || attribute_or_empty(node, "T").type() == pb::DT_STRING ||
      attribute_or_empty(node, "dtype").type() == pb::DT_STRING)
    return true;
  if (node.op() != "Identity" || node.input().empty()) return false;
  const pb::Node* copied = model.node(TensorName(node.input(0)).node);
  return copied != nullptr && ((copied->op() == "Switch" && matches_wildcard("*switch_*", node.name())) ||
                               copied->op().starts_with("Variable"));
}

int output_count(const pb::Node& node) {
  for (const std::string_view count : {"num_split", "num_partitions"}) {
    if (const pb::Value* found = find_attribute(node, count))
      return std::clamp<int64_t>(found->i(), 0, UINT16_MAX);
  }
  if (node.op() == "Unpack" || node.op() == "ShapeN")
    return std::clamp<int64_t>(attribute_or_empty(node, node.op() == "Unpack" ? "num" : "N").i(), 0,
                               UINT16_MAX);
  for (const std::string_view types : {"Tout", "T"}) {
    if (const int count = attribute_or_empty(node, types).list().type_size(); count > 0) return count;
  }
  const Operator* known = find_operator(node.op());
  if (known == nullptr || node.op() == "Merge" || node.op().starts_with("FusedBatchNorm")) return 1;
  return std::max(count_of(known->outputs), 1);
}

std::optional<std::vector<DeclaredAxis>> axes_of(const pb::Shape& shape) {
  if (shape.unknown_rank()) return std::nullopt;
  std::vector<DeclaredAxis> axes;
  for (const int64_t extent : extents_of(shape)) axes.push_back({extent});
  return axes;
}

std::optional<std::vector<DeclaredAxis>> listed_axes(const pb::Node& node, std::string_view attribute,
                                                     int index) {
  const pb::Value::List& shapes = attribute_or_empty(node, attribute).list();
  return index < shapes.shape_size() ? axes_of(shapes.shape(index)) : std::nullopt;
}

std::optional<std::vector<DeclaredAxis>> queue_axes(const Model& model, const pb::Node& node, int index) {
  const pb::Node* queue = node.input().empty() ? nullptr : model.node(TensorName(node.input(0)).node);
  auto axes = queue != nullptr ? listed_axes(*queue, "shapes", index) : std::nullopt;
  const bool is_batch = node.op() != "QueueDequeue" && node.op() != "QueueDequeueV2";
  if (axes && is_batch) axes->insert(axes->begin(), DeclaredAxis{-1, "batch"});
  return axes;
}

}  // namespace

std::vector<std::string> find_sources(const Model& model) {
  std::vector<std::string> names;
  for (const pb::Node& node : model.graph().node()) {
    const int count = is_placeholder(node) ? 1 : component_types(node).type_size();
    for (int i = 0; i < count; ++i) names.push_back(tensor_name(node, i));
  }
  return names;
}

bool is_declared_input(const pb::Node& node) {
  // Freezing a function leaves these where its loops took variables.
  return is_placeholder(node) && !node.name().starts_with("unused_control_flow_input");
}

std::vector<std::string> find_sinks(const Model& model) {
  std::unordered_set<std::string_view> read;
  for (const pb::Node& node : model.graph().node()) {
    if (node.op().find("Summary") != std::string::npos) continue;
    for (const std::string& input : node.input()) read.insert(TensorName(input).node);
  }
  std::vector<std::string> sinks;
  std::vector<std::string> leftovers;
  for (const pb::Node& node : model.graph().node()) {
    if (read.contains(node.name()) || is_housekeeping(model, node)) continue;
    const bool computes = !node.op().starts_with("Placeholder");
    for (int i = 0; i < output_count(node); ++i)
      (computes ? sinks : leftovers).push_back(tensor_name(node, i));
  }
  if (sinks.empty()) sinks = leftovers;
  if (sinks.empty()) fail_invalid("no node of the graph is an obvious output; name one with --output");
  if (sinks.size() > 1 && std::ranges::any_of(model.graph().node(), is_optimizer)) {
    constexpr size_t kMostListed = 20;
    std::erase_if(sinks, [](const std::string& name) { return name.starts_with("gradients"); });
    sinks.resize(std::min(sinks.size(), kMostListed));
    fail_invalid(
        "the graph trains, so its outputs are not obvious; name them with --output. Nothing reads {}",
        join(sinks, ", ", [](const std::string& name) { return "'" + name + "'"; }));
  }
  return sinks;
}

int stated_type(const Model& model, const TensorName& tensor) {
  const pb::Node& node = *model.node(tensor.node);
  if (const pb::Value::List& types = component_types(node); tensor.index < types.type_size())
    return types.type(tensor.index);
  if (node.op().starts_with("ParseExample")) {
    const pb::Value::List& dense = attribute_or_empty(node, "Tdense").list();
    const int place = tensor.index - model.output_position(node, "dense_values").value_or(0);
    return place >= 0 && place < dense.type_size() ? dense.type(place) : 0;
  }
  if (tensor.index != 0) return 0;
  if (node.op() == "DecodePng" || node.op() == "DecodeImage")
    return find_attribute(node, "dtype") != nullptr ? attribute_or_empty(node, "dtype").type() : pb::DT_UINT8;
  if (contains(split("DecodeAndCropJpeg DecodeBmp DecodeGif DecodeJpeg", ' '), node.op()))
    return pb::DT_UINT8;
  if (node.op() == "Const") return attribute_or_empty(node, "value").tensor().dtype();
  const bool holds = node.op().starts_with("Placeholder") || node.op().starts_with("Variable");
  return holds ? attribute_or_empty(node, "dtype").type() : 0;
}

std::optional<std::vector<DeclaredAxis>> stated_axes(const Model& model, const TensorName& tensor) {
  const pb::Node& node = *model.node(tensor.node);
  if (node.op() == "Const") return axes_of(attribute_or_empty(node, "value").tensor().tensor_shape());
  std::optional<std::vector<DeclaredAxis>> axes = listed_axes(node, "output_shapes", tensor.index);
  if (const pb::Value* shape = find_attribute(node, "shape"); shape != nullptr && shape->has_shape()) {
    // Up to this version, a placeholder's empty shape meant an unknown one.
    constexpr int kLastAmbiguous = 21;
    const int producer = model.graph().versions().producer();
    const bool is_old = producer > 0 && producer <= kLastAmbiguous && is_placeholder(node);
    if (!is_old || !shape->shape().dim().empty()) axes = axes_of(shape->shape());
  }
  if (!axes && is_dequeue(node)) axes = queue_axes(model, node, tensor.index);
  return axes ? axes : listed_axes(node, "_output_shapes", tensor.index);
}

}  // namespace castiron::tensorflow
