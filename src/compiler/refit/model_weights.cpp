#include "compiler/refit/model_weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "ir/print.h"
#include "passes/match.h"

namespace castiron {
namespace {

// Nodes' names are left out, since they may hold an exporter's counters.
void describe_structure(const Graph& graph, std::string& text) {
  const auto add_values = [&](const Tensor& values) { text += content_key(bytes_of(values)); };
  for (const Node& node : graph.nodes) {
    text += to_string(node.op);
    for (const ValueId input : node.inputs) text += fmt::format(" %{}", input);
    for (const ValueId output : node.outputs) text += to_string(graph.type(output));
    if (const auto* constant = node.as<op::Constant>())
      text += std::to_string(constant->weight.recipe().key());
    if (const auto* input = node.as<op::Input>(); input != nullptr && input->fallback)
      add_values(*input->fallback);
    if (const auto* custom = node.as<op::Custom>()) {
      for (const auto& [name, values] : custom->attributes) add_values(values);
    }
    if (const auto* composite = node.as<op::Composite>()) describe_structure(*composite->body, text);
    for (const Graph* inner : subgraphs(node.op)) describe_structure(*inner, text);
    text += '\n';
  }
  for (const Output& output : graph.outputs) text += fmt::format("{} %{}\n", output.name, output.value);
}

// The weight that `x` is, but for its type and the order of its axes, and which of its axes is `axis` of `x`.
std::pair<const Weight*, int> weight_under(Expr x, int axis) {
  for (; !x.is<op::Constant>(); x = x[0]) {
    if (x.is<op::Transpose>()) {
      axis = x.as<op::Transpose>()->permutation[axis];
    } else if (x.is<op::Reshape>()) {
      // It may only add leading axes.
      const int added = x.rank() - x[0].rank();
      if (added < 0 || axis < added || !std::ranges::equal(x[0].shape(), std::span(x.shape()).subspan(added)))
        return {};
      axis -= added;
    } else if (!x.is<op::Broadcast>() && !x.is(Fn::kCast)) {
      return {};
    }
  }
  return {&x.as<op::Constant>()->weight, axis};
}

// PyTorch's TorchScript exporter calls the node of the module "blocks.0.fc" "/blocks.0/fc/MatMul". A module
// in a Sequential has its parent's name twice, as in "/head/head.1/MatMul".
std::string module_of(std::string_view node) {
  if (!node.starts_with('/')) return "";
  std::string path;
  std::string_view last;
  for (size_t end = 0; (end = node.find('/', 1)) != std::string_view::npos; node.remove_prefix(end)) {
    const std::string_view part = node.substr(1, end - 1);
    const bool repeats = !last.empty() && part.starts_with(std::string(last) + ".");
    path += repeats ? std::string(part.substr(last.size())) : (path.empty() ? "" : ".") + std::string(part);
    last = part;
  }
  return path;
}

}  // namespace

// Subgraphs may each have a weight of one name.
ModelWeights::Entry& ModelWeights::entry_for(const std::string& name, const Tensor& values) {
  std::string own = name;
  for (int number = 2; by_name_.contains(own); ++number) {
    if (identical(by_name_.at(own)->weight->values, values)) return *by_name_.at(own);
    own = fmt::format("{}#{}", name, number);
  }
  Entry*& same = by_address_[values.data()];
  if (same != nullptr && values.size() > 0 && identical(same->weight->values, values)) {
    same->aliases.push_back(own);
  } else {
    auto weight = std::make_shared<NamedWeight>();
    weight->name = own;
    weight->values = values;
    same = &entries_.emplace_back(Entry{std::move(weight)});
  }
  return *(by_name_[own] = same);
}

Weight ModelWeights::add(const Weight& weight, bool is_learned) {
  const Entry& entry = entry_for(weight.name(), weight.stored());
  if (!is_learned || !is_float(weight.dtype()) || weight.is_encoded() || weight.size() == 0) {
    entry.weight->is_fixed = true;
    return weight;
  }
  return Weight(Recipe(entry.weight), weight.name());
}

void ModelWeights::examine(const Graph& graph) {
  std::string text;
  describe_structure(graph, text);
  structure_ = content_key(text);
  for (const Node& node : graph.nodes) {
    if (!node.is<op::MatMul, op::Conv, op::Gather>()) continue;
    const Expr operand(graph, node.inputs[node.is<op::Gather>() ? 0 : 1]);
    const auto [weight, axis] = weight_under(operand, node.is<op::Gather>() ? node.as<op::Gather>()->axis
                                                      : node.is<op::Conv>() ? 1
                                                                            : operand.rank() - 2);
    if (weight == nullptr || !weight->is_refittable() || !weight->recipe().step().named) continue;
    Entry& entry = *by_name_.at(weight->recipe().step().named->name);
    // Of a tied weight, the GEMM's view counts.
    if (!entry.input_axis || node.is<op::MatMul>()) entry.input_axis = axis;
    if (node.is<op::MatMul>() && !node.sources.empty() && weight->name().starts_with("onnx::"))
      entry.layer = module_of(node.sources[0]->name);
  }
}

std::string source_digest(const std::filesystem::path& path,
                          const std::shared_ptr<const MappedFile>& content) {
  if (content) return content_key(content->text());
  std::error_code unreadable;
  if (!std::filesystem::is_directory(path, unreadable))
    return content_key(MappedFile::open(path, "model")->text());
  std::vector<std::string> digests;
  for (const auto& entry : std::filesystem::directory_iterator(path, unreadable)) {
    if (entry.is_regular_file(unreadable)) digests.push_back(source_digest(entry.path(), nullptr));
  }
  std::ranges::sort(digests);
  return content_key(join(digests, " "));
}

}  // namespace castiron
