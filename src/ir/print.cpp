#include "ir/print.h"

#include <algorithm>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "base/text.h"

namespace castiron {
namespace {

template <class Numbers>
std::string list(const Numbers& numbers) {
  return "[" + join(numbers, ", ", [](auto number) { return fmt::format("{}", number); }) + "]";
}

std::string constant_text(const Weight& weight) {
  constexpr int64_t kMostShown = 8;
  if (weight.size() > kMostShown || weight.is_refittable())
    return weight.encoding_name() == name_of(weight.dtype()) ? "constant"
                                                             : "constant stored as " + weight.encoding_name();
  const Tensor tensor = weight.values();
  return "constant " + (is_float(tensor.dtype()) ? list(to_doubles(tensor)) : list(to_ints(tensor)));
}

std::string window_text(const op::Window::Axis& window) {
  return fmt::format("axis={} size={} stride={} dilation={}", window.axis, window.size.to_string(),
                     window.stride, window.dilation);
}

std::string composite_text(const op::Composite& composite) {
  if (const auto* attention = std::get_if<op::Attention>(&composite.kind)) {
    return fmt::format(
        "attention scale={} zero_if_masked={}{}{}{}", attention->scale, attention->zero_if_masked,
        attention->value_scale != 1 ? fmt::format(" value_scale={}", attention->value_scale) : "",
        attention->fill_limit ? fmt::format(" fill_limit={}", *attention->fill_limit) : "",
        attention->soft_cap ? fmt::format(" soft_cap={}", *attention->soft_cap) : "");
  }
  if (const auto* moments = std::get_if<op::Moments>(&composite.kind))
    return fmt::format("moments groups={} epsilon={}", moments->groups, moments->epsilon);
  if (const auto* quantize = std::get_if<op::Quantize>(&composite.kind))
    return fmt::format("quantize axis={} block={}", quantize->axis, quantize->block);
  if (const auto* dequantize = std::get_if<op::Dequantize>(&composite.kind))
    return fmt::format("dequantize axis={} block={}", dequantize->axis, dequantize->block);
  const auto& norm = std::get<op::Normalize>(composite.kind);
  return fmt::format("normalize axes={} epsilon={} centered={}", list(norm.axes), norm.epsilon,
                     norm.centered);
}

void print_graph(const Graph& graph, const std::string& indent, std::string& text) {
  const auto reference = [](ValueId value) { return fmt::format("%{}", value); };
  for (const Node& node : graph.nodes) {
    text += indent + join(node.outputs, ", ", [&](ValueId value) {
              return reference(value) + ": " + to_string(graph.type(value));
            });
    text += (node.outputs.empty() ? "" : " = ") + to_string(node.op);
    if (!node.inputs.empty()) text += " (" + join(node.inputs, ", ", reference) + ")";
    if (!node.sources.empty())
      text += "  # " + join(node.sources, ", ", [](const auto& source) { return source->name; });
    text += "\n";
    for (const Graph* inner : subgraphs(node.op)) print_graph(*inner, indent + "    ", text);
  }
  text += indent + "return " +
          join(graph.outputs, ", ", [&](const Output& output) { return reference(output.value); }) + "\n";
}

}  // namespace

std::string to_string(const TensorType& type) {
  return std::string(name_of(type.dtype)) + to_string(type.shape);
}

std::string to_string(const Op& op) {
  using fmt::format;
  using std::string;
  return std::visit(
      Overloaded{
          [](const op::Input& o) { return format("{} '{}'", o.is_state ? "state" : "input", o.name); },
          [](const op::Constant& o) { return constant_text(o.weight); },
          [](const op::Iota& o) { return "iota " + o.extent.to_string(); },
          [](const op::RandomState&) { return string("random_state"); },
          [](const op::DimValue& o) { return "dims " + to_string(o.elements); },
          [](const op::Map& o) { return string(name_of(o.fn)); },
          [](const op::Reshape&) { return string("reshape"); },
          [](const op::Transpose& o) { return "transpose " + list(o.permutation); },
          [](const op::Broadcast&) { return string("broadcast"); },
          [](const op::Slice& o) {
            return format("slice starts={} steps={}", to_string(o.starts), list(o.steps));
          },
          [](const op::Pad& o) {
            return format("pad before={} after={}", to_string(o.before), to_string(o.after));
          },
          [](const op::Concat& o) { return format("concat axis={}", o.axis); },
          [](const op::Window& o) { return "window " + join(o.axes, "; ", window_text); },
          [](const op::Gather& o) { return format("gather axis={} wraps={}", o.axis, o.wraps); },
          [](const op::Scatter& o) {
            return format("scatter axis={} {}", o.axis, o.combine ? name_of(*o.combine) : "replace");
          },
          [](const op::Reduce& o) { return format("reduce {} axes={}", name_of(o.fn), list(o.axes)); },
          [](const op::Scan& o) { return format("scan {} axis={}", name_of(o.fn), o.axis); },
          [](const op::TopK& o) {
            return format("top_k axis={} k={} largest={}", o.axis, o.k.to_string(), o.largest);
          },
          [](const op::MatMul&) { return string("matmul"); },
          [](const op::Conv& o) {
            return format(
                "conv strides={} dilations={} before={} after={} groups={}{}", list(o.strides),
                list(o.dilations), to_string(o.before), to_string(o.after), o.groups,
                o.ignored.empty() ? "" : format(" ignored={}", std::ranges::count(o.ignored, true)));
          },
          [](const op::Nms&) { return string("nms"); },
          [](const op::ReadSizes& o) { return "read_sizes " + to_string(o.symbols); },
          [](const op::Require& o) { return "require " + o.condition.to_string(); },
          [](const op::If&) { return string("if"); },
          [](const op::Loop& o) { return "loop index=" + o.index().to_string(); },
          [](const op::Composite& o) { return composite_text(o); },
          [](const op::Custom& o) { return format("custom '{}'", o.name); },
      },
      op);
}

std::string to_string(const Graph& graph) {
  std::string text;
  print_graph(graph, "", text);
  return text;
}

}  // namespace castiron
