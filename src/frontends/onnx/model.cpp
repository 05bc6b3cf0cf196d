#include "frontends/onnx/model.h"

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"
#include "frontends/onnx/import_onnx.h"
#include "frontends/onnx/operators.h"
#include "frontends/size_limits.h"

namespace castiron::onnx {
namespace {

std::optional<int> default_opset(const google::protobuf::RepeatedPtrField<pb::Opset>& opsets) {
  for (const pb::Opset& opset : opsets) {
    if (is_default_domain(opset.domain())) return std::clamp<int64_t>(opset.version(), 0, INT_MAX);
  }
  return std::nullopt;
}

}  // namespace

pb::Model parse_model(const MappedFile& file, const std::filesystem::path& path) {
  pb::Model message;
  const std::string_view content = file.text();
  const bool plausible = starts_like_model(content);
  if (plausible && content.size() > INT_MAX) {
    fail_invalid(
        "the model '{}' is over 2 GB, which an ONNX file cannot hold; save its weights as external data",
        path.string());
  }
  const bool parsed = content.size() <= INT_MAX && message.ParseFromArray(content.data(), count_of(content));
  // Before IR version 3, models named no opset.
  const bool complete = message.has_graph() && (!message.opsets().empty() || message.ir_version() < 3);
  if (parsed && complete && message.has_ir_version()) return message;
  if (plausible) {
    fail_invalid("the model '{}' ({}) is truncated or damaged; download or export it again", path.string(),
                 bytes_text(std::ssize(content)));
  }
  fail_invalid("'{}' is not an ONNX model; export the network to ONNX, and name the .onnx file",
               path.string());
}

bool starts_like_model(std::string_view content) {
  constexpr char kIrVersionTag = 0x08;
  return content.size() >= 2 && content[0] == kIrVersionTag && content[1] > 0 && content[1] < 64;
}

Model::Model(const MappedFile& file, const std::filesystem::path& path, const ImportOptions& options)
    : message_(parse_model(file, path)),
      options_(options),
      weights_(options.beside_weights(path), options.external_contents) {
  for (const pb::Function& function : message_.functions())
    functions_[{function.domain(), function.name(), function.overload()}] = &function;
  const int nearest = std::clamp(opset(), kOldestOpset, kNewestOpset);
  if (nearest != opset())
    note(fmt::format("warning: the model uses opset {}, and is read as opset {}, the nearest known", opset(),
                     nearest));
}

int Model::opset(const pb::Function* function) const {
  const int main = default_opset(message_.opsets()).value_or(message_.opsets().empty() ? 1 : kNewestOpset);
  return function == nullptr ? main : default_opset(function->opsets()).value_or(main);
}

const pb::Function* Model::function_of(const pb::Node& node) const {
  const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
  return found == functions_.end() ? nullptr : found->second;
}

bool Model::is_custom(const pb::Node& node) const {
  return options_.custom_operators && options_.custom_operators->has(node.domain(), node.op_type());
}

const Operator* Model::importer_of(const pb::Node& node) const {
  const bool is_replaced =
      !is_standard(node.domain(), node.op_type()) && (is_custom(node) || function_of(node) != nullptr);
  return is_replaced ? nullptr : find_operator(node.domain(), node.op_type());
}

void Model::note(const std::string& remark) {
  if (options_.on_note && !is_trial_ && notes_.insert(remark).second) options_.on_note(remark);
}

void Model::restart(bool is_trial) {
  serial_ = 0;
  node_count_ = 0;
  is_trial_ = is_trial;
}

void Model::count_node() { check_node_count(++node_count_); }

struct Model::Survey {
  /// The nodes of each operator that has no importer.
  std::map<std::string, std::vector<const pb::Node*>> unsupported;
  std::set<const pb::Function*> visited;
  std::vector<const pb::Function*> open;
};

void Model::survey(std::span<const pb::Node* const> nodes, Survey& found) const {
  for (const pb::Node* node : nodes) {
    for (const pb::Attribute& attribute : node->attributes()) {
      if (attribute.has_graph())
        survey(schedule(attribute.graph().nodes(), names_of(attribute.graph().outputs())), found);
    }
    if (importer_of(*node) != nullptr || is_custom(*node)) continue;
    const pb::Function* function = function_of(*node);
    if (function == nullptr) {
      const std::string prefix = is_default_domain(node->domain()) ? "" : node->domain() + "::";
      found.unsupported[prefix + node->op_type()].push_back(node);
    } else if (contains(found.open, function)) {
      fail_invalid("the function '{}' calls itself", function->name());
    } else if (found.visited.insert(function).second) {
      found.open.push_back(function);
      check_nesting(std::ssize(found.open));
      survey(schedule(function->nodes(), Names(function->outputs().begin(), function->outputs().end())),
             found);
      found.open.pop_back();
    }
  }
}

std::optional<std::string> Model::refusal_of(const pb::Node& node) const {
  if (importer_of(node) != nullptr || is_custom(node) || function_of(node) != nullptr) return std::nullopt;
  const std::string_view reason = refusal_reason(node.domain(), node.op_type());
  return reason.empty() ? "there is no such operator; a plugin can supply it" : std::string(reason);
}

void Model::require_supported(std::span<const pb::Node* const> nodes) const {
  Survey found;
  survey(nodes, found);
  if (found.unsupported.empty()) return;
  std::string lines;
  for (const auto& [name, users] : found.unsupported) {
    const std::string_view reason = refusal_reason(users[0]->domain(), users[0]->op_type());
    lines += fmt::format("  {} (node '{}'{}){}{}\n", name, source_of(*users[0]).name,
                         users.size() > 1 ? fmt::format(" and {} more", users.size() - 1) : "",
                         reason.empty() ? "" : ": ", reason);
  }
  fail_unsupported(
      "the model uses operators that are not supported:\n{}Export it with standard ONNX operators, cut these "
      "off with --input or --output, or supply them with --plugin",
      lines);
}

}  // namespace castiron::onnx
