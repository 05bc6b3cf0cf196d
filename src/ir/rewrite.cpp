#include "ir/rewrite.h"

#include "base/error.h"
#include "ir/print.h"

namespace castiron {

std::vector<Val> Rewriter::operands(const Node& node) const {
  std::vector<Val> result;
  result.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) result.push_back(mapped_[input]);
  return result;
}

void Rewriter::set(ValueId value, Val replacement) {
  if (builder_.graph().type(replacement.id()) != source_.type(value)) {
    fail_internal(fmt::format("{} of {} was rewritten to {}", to_string(source_.type(value)),
                              source_.producer(value).describe(), to_string(replacement.type())));
  }
  mapped_[value] = replacement;
  builder_.name(replacement, source_.values[value].name);
}

void Rewriter::copy(const Node& node) {
  if (const auto* check = node.as<op::Require>())
    return builder_.require(check->condition, check->message, check->shown);
  const std::vector<Val> results = builder_.add_multi(node.op, operands(node));
  for (size_t i = 0; i < results.size(); ++i) set(node.outputs[i], results[i]);
}

void Rewriter::copy_outputs() const {
  for (const Output& output : source_.outputs)
    builder_.add_output(output.name, mapped_[output.value], output.vanishing, output.is_state);
}

Graph rewrite(const Graph& graph, const Rule& rule) {
  Builder builder(graph.symbols);
  Rewriter rewriter(graph, builder);
  for (const Node& node : graph.nodes) {
    builder.inherit(node);
    if (const Val replacement = node.is<op::Input>() ? Val() : rule(rewriter, node)) {
      rewriter.set(node.outputs.at(0), replacement);
    } else if (node.outputs.empty() || !rewriter[node.outputs[0]]) {
      builder.set_sources(node.sources);
      rewriter.copy(node);
    }
  }
  rewriter.copy_outputs();
  return builder.finish();
}

Graph transform_nested(Graph graph, const std::function<Graph(const Graph&)>& transform) {
  for (Node& node : graph.nodes) {
    for (std::shared_ptr<const Graph>* inner : subgraphs(node.op)) {
      *inner = std::make_shared<const Graph>(transform_nested(**inner, transform));
    }
  }
  return transform(graph);
}

std::vector<Val> inline_graph(Builder& builder, const Graph& graph, std::span<const Val> arguments) {
  Rewriter rewriter(graph, builder);
  const Sources outer = builder.sources();
  const bool outer_quantizes = builder.quantizes();
  for (size_t i = 0; i < arguments.size(); ++i) rewriter.set(graph.inputs[i], arguments[i]);
  for (const Node& node : graph.nodes) {
    builder.set_sources(node.sources.empty() ? outer : node.sources);
    builder.set_quantizes(outer_quantizes || node.quantizes);
    const Builder::InFp32 exact(builder, node.needs_fp32);
    if (!node.is<op::Input>()) rewriter.copy(node);
  }
  builder.set_sources(outer);
  builder.set_quantizes(outer_quantizes);
  std::vector<Val> results;
  for (const Output& output : graph.outputs) results.push_back(rewriter[output.value]);
  return results;
}

}  // namespace castiron
