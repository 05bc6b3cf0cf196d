#include "frontends/tvm/json_graph.h"

#include <nlohmann/json.hpp>

#include "base/dtype.h"
#include "base/error.h"
#include "frontends/in_node.h"

namespace castiron::tvm {
namespace {

using Json = nlohmann::json;
using namespace std::string_view_literals;

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

bool is_utf16(std::string_view content) {
  return content.starts_with("\xff\xfe{\0"sv) || content.starts_with("\xfe\xff\0{"sv);
}

// TVM writes an infinite attribute as the bare word Infinity, which JSON does not have.
std::string with_quoted_infinities(std::string_view content) {
  std::string text;
  bool in_string = false;
  for (size_t i = 0; i < content.size(); ++i) {
    const std::string_view word = content[i] == '-' ? "-Infinity" : "Infinity";
    if (!in_string && content.substr(i).starts_with(word)) {
      text += fmt::format("\"{}\"", word);
      i += word.size() - 1;
      continue;
    }
    text += content[i];
    if (content[i] == '"') in_string = !in_string;
    if (content[i] == '\\' && i + 1 < content.size()) text += content[++i];
  }
  return text;
}

Json parse_json(std::string_view content, const std::filesystem::path& path) {
  if (is_utf16(content)) fail_invalid("'{}' is JSON in UTF-16; save it as UTF-8", path.string());
  try {
    return Json::parse(with_quoted_infinities(content));
  } catch (const Json::exception& error) {
    const std::string_view why = error.what();
    fail_invalid("'{}' is not valid JSON ({}); export it again", path.string(),
                 why.substr(why.find(' ') + 1));
  }
}

const Json& member(const Json& object, const char* key) {
  static const Json kNone;
  const auto found = object.find(key);
  return found == object.end() ? kNone : *found;
}

const Json::array_t& list(const Json& value, std::string_view what) {
  if (!value.is_array()) fail_invalid("{} is missing, or is not a list", what);
  return value.get_ref<const Json::array_t&>();
}

std::string text(const Json& value, std::string_view what) {
  if (!value.is_string()) fail_invalid("{} is missing, or is not text", what);
  return value.get<std::string>();
}

// The string encoding wraps in two lists what the typed one writes plainly.
void flatten(const Json& value, int depth, std::vector<std::string>& items) {
  if (value.is_array() && depth > 0) {
    for (const Json& item : value) flatten(item, depth - 1, items);
  } else if (value.is_boolean()) {
    items.emplace_back(value.get<bool>() ? "1" : "0");
  } else if (value.is_number()) {
    items.push_back(value.dump());
  } else if (value.is_structured()) {
    items.emplace_back(value.type_name());
  } else if (value.is_string() && !value.get_ref<const std::string&>().empty()) {
    items.push_back(value.get<std::string>());
  }
}

DType parse_dtype(const std::string& name) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (name == name_of(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  fail_unsupported("the type '{}' is not supported", name);
}

StatedType parse_type(const Json& dtype, const Json& shape) {
  StatedType type{parse_dtype(text(dtype, "its dtype"))};
  for (const Json& extent : list(shape, "its shape")) {
    if (!extent.is_number_integer() || extent.get<double>() < -1 || extent.get<double>() > kUnbounded)
      fail_invalid("each extent of its shape must be a count, or -1 if it is dynamic");
    type.shape.push_back(extent.get<int64_t>());
  }
  return type;
}

class GraphReader {
 public:
  JsonGraph read(const Json& root) {
    for (const Json& node : member(root, "nodes")) graph_.nodes.push_back(read_node(node));
    for (const Json& head : list(member(root, "heads"), "the graph's 'heads'"))
      graph_.heads.push_back(read_entry(head, fmt::format("head {}", graph_.heads.size())));
    return std::move(graph_);
  }

 private:
  JsonNode read_node(const Json& json) {
    JsonNode node = identify(json);
    in_node(node.source, [&] {
      const Json& attributes = member(json, json.contains("attr") ? "attr" : "attrs");
      read_results(attributes, node);
      for (const auto& item : attributes.items()) {
        std::vector<std::string> items;
        flatten(item.value(), 2, items);
        node.attributes.set(item.key(), std::move(items));
      }
      if (node.kind == JsonNode::Kind::kKernel) read_inputs(member(json, "inputs"), node);
    });
    return node;
  }

  JsonNode identify(const Json& json) const {
    constexpr std::string_view kPrefix = "tensorrt.";
    const std::string number = std::to_string(graph_.nodes.size());
    const std::string kind = text(member(json, "op"), "the 'op' of node " + number);
    const std::string name = text(member(json, "name"), "the 'name' of node " + number);
    if (kind == "input") return {JsonNode::Kind::kInput, name, {kind, name}};
    if (kind == "const") return {JsonNode::Kind::kConstant, name, {kind, name}};
    if (kind == "null" || kind == "tvm_op") {
      fail_invalid(
          "this is the JSON of TVM's graph executor, which only names compiled functions; export the graph "
          "for an external runtime, or name the model that it was compiled from");
    }
    if (kind != "kernel") fail_invalid("node {} has the op '{}', not input, const or kernel", number, kind);
    const std::string op_type = name.substr(name.starts_with(kPrefix) ? kPrefix.size() : 0);
    return {JsonNode::Kind::kKernel, op_type, {op_type, number}};
  }

  void read_results(const Json& attributes, JsonNode& node) {
    const Json::array_t* dtypes = &list(member(attributes, "dtype"), "its dtype");
    const Json::array_t* shapes = &list(member(attributes, "shape"), "its shape");
    if (dtypes->size() == 1 && shapes->size() == 1 && dtypes->front().is_array()) {
      graph_.has_string_encoding = true;
      dtypes = &list(dtypes->front(), "its dtype");
      shapes = &list(shapes->front(), "its shape");
    }
    if (dtypes->empty() || dtypes->size() != shapes->size())
      fail_invalid("it states {} dtypes and {} shapes; each result needs one", dtypes->size(),
                   shapes->size());
    for (size_t i = 0; i < dtypes->size(); ++i)
      node.results.push_back(parse_type(dtypes->at(i), shapes->at(i)));
  }

  void read_inputs(const Json& inputs, JsonNode& node) const {
    for (const Json& input : list(inputs, "its 'inputs'"))
      node.inputs.push_back(read_entry(input, fmt::format("input {}", node.inputs.size())));
    const int64_t stated = node.attributes.integer("num_inputs", std::ssize(node.inputs));
    if (stated != std::ssize(node.inputs))
      fail_invalid("it lists {} inputs, but its num_inputs is {}", node.inputs.size(), stated);
  }

  Entry read_entry(const Json& json, std::string_view what) const {
    if (!json.is_array() || json.size() < 2 || !json[0].is_number_unsigned() || !json[1].is_number_unsigned())
      fail_invalid("{} is not of the form [node, result]", what);
    const Entry entry{json[0].get<size_t>(), json[1].get<size_t>()};
    if (entry.node >= graph_.nodes.size()) {
      fail_invalid("{} is node {}, which does not come before it: the node is missing, or there is a cycle",
                   what, entry.node);
    }
    const JsonNode& node = graph_.nodes[entry.node];
    if (entry.index >= node.results.size()) {
      fail_invalid("{} is result {} of {}, which has only {}", what, entry.index, node.source.to_string(),
                   node.results.size());
    }
    return entry;
  }

  JsonGraph graph_;
};

}  // namespace

bool starts_like_json(std::string_view content) {
  const size_t start =
      content.find_first_not_of(" \t\r\n", content.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0);
  // A binary format may start with a length that reads as a brace, but then zeros follow.
  const bool is_text = content.substr(0, 8).find('\0') == std::string_view::npos;
  return is_utf16(content) || (is_text && start != std::string_view::npos && content[start] == '{');
}

JsonGraph parse_graph(std::string_view content, const std::filesystem::path& path) {
  const Json root = parse_json(content, path);
  if (!member(root, "nodes").is_array()) {
    fail_invalid(
        "'{}' is JSON text, but not a graph of TVM's, which has a list of 'nodes'; name the model file",
        path.string());
  }
  return GraphReader().read(root);
}

}  // namespace castiron::tvm
