#include "frontends/pytorch/program.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "frontends/size_limits.h"

namespace castiron::pytorch {
namespace {

using Json = nlohmann::json;

// The one member of a tagged union.
std::pair<std::string, const Json&> alternative_of(const Json& tagged) {
  const auto& members = tagged.get_ref<const Json::object_t&>();
  if (members.size() != 1) fail_invalid("the program has a union of {} members", members.size());
  return {members.begin()->first, members.begin()->second};
}

const Json::array_t& items_of(const Json& list) { return list.get_ref<const Json::array_t&>(); }

// Older versions of the schema lack some members, and null stands for one that is not set.
const Json& optional_member(const Json& object, const char* key) {
  static const Json kNull;
  return object.contains(key) ? object.at(key) : kNull;
}

int64_t integer_of(const Json& number) {
  if (!number.is_number_integer())
    fail_invalid("the program has {} in place of an integer", number.type_name());
  return number.is_number_unsigned()
             ? static_cast<int64_t>(std::min<uint64_t>(number.get<uint64_t>(), INT64_MAX))
             : number.get<int64_t>();
}

Size parse_size(const Json& size) {
  const auto [tag, value] = alternative_of(size);
  if (tag == "as_int") return {integer_of(value)};
  const Json& hint = optional_member(value, "hint");
  return {hint.contains("as_int") ? integer_of(hint.at("as_int")) : -1, value.at("expr_str")};
}

StatedTensor parse_tensor(const Json& meta) {
  constexpr int kStrided = 7;
  using enum DType;
  static const std::map<int64_t, std::pair<const char*, std::optional<DType>>> kTypes = {
      {1, {"uint8", kU8}},       {2, {"int8", kI8}},       {3, {"int16", kI16}},
      {4, {"int32", kI32}},      {5, {"int64", kI64}},     {6, {"float16", kF16}},
      {7, {"float32", kF32}},    {8, {"float64", kF64}},   {9, {"complex32", {}}},
      {10, {"complex64", {}}},   {11, {"complex128", {}}}, {12, {"bool", kBool}},
      {13, {"bfloat16", kBF16}}, {28, {"uint16", kU16}},   {29, {"float8_e4m3fn", {}}},
      {30, {"float8_e5m2", {}}}, {34, {"uint32", kU32}},   {35, {"uint64", kU64}}};
  StatedTensor tensor{"of an unknown type"};
  if (const auto found = kTypes.find(integer_of(meta.at("dtype"))); found != kTypes.end())
    tensor = {found->second.first, found->second.second};
  if (meta.at("layout") != kStrided) tensor = {"sparse"};
  for (const Json& size : items_of(meta.at("sizes"))) tensor.sizes.push_back(parse_size(size));
  for (const Json& size : items_of(meta.at("strides"))) tensor.strides.push_back(parse_size(size));
  tensor.offset = parse_size(meta.at("storage_offset"));
  const auto is_valid = [](const Size& size) {
    return size.example >= (size.formula.empty() ? 0 : -1) && size.example <= limits::kElements;
  };
  if (tensor.sizes.size() > limits::kRank || (tensor.dtype && tensor.strides.size() != tensor.sizes.size()) ||
      !std::ranges::all_of(tensor.sizes, is_valid) || !std::ranges::all_of(tensor.strides, is_valid) ||
      !is_valid(tensor.offset))
    fail_invalid("the program states sizes or strides that no tensor can have");
  return tensor;
}

// "torch.ops.aten.add.Tensor" is "aten.add", and "_operator.add" is "operator.add".
std::string operator_name(std::string_view target) {
  constexpr std::string_view kRegistered = "torch.ops.";
  if (!target.starts_with(kRegistered)) return std::string(target.substr(target.starts_with('_') ? 1 : 0));
  target.remove_prefix(kRegistered.size());
  return std::string(target.substr(0, target.find('.', target.find('.') + 1)));
}

// The stack is "KEY,PATH,CLASS" for each module, from the outermost, joined by semicolons.
std::string module_prefix(const Json& metadata) {
  const std::string stack = metadata.value("nn_module_stack", "");
  const std::vector<std::string_view> fields =
      split(std::string_view(stack).substr(stack.rfind(';') + 1), ',');
  return fields.size() == 3 && !fields[1].empty() ? std::string(fields[1]) + "/" : "";
}

class GraphParser {
 public:
  FxGraph graph(const Json& json) {
    FxGraph parsed{arguments(json.at("inputs")), arguments(json.at("outputs"))};
    for (const Json& each : items_of(json.at("nodes"))) parsed.nodes.push_back(node(each));
    for (const auto& [name, meta] : json.at("tensor_values").items())
      parsed.tensors[name] = parse_tensor(meta);
    for (const auto& [name, size] : json.at("sym_int_values").items())
      parsed.integers[name] = parse_size(size);
    for (const auto& [key, kind] : {std::pair("sym_int_values", Argument::Kind::kInteger),
                                    std::pair("sym_bool_values", Argument::Kind::kBool),
                                    std::pair("sym_float_values", Argument::Kind::kReal)}) {
      for (const auto& [name, value] : optional_member(json, key).items()) parsed.numbers[name] = kind;
    }
    return parsed;
  }

 private:
  FxNode node(const Json& json) {
    check_node_count(++node_count_);
    FxNode parsed{.outputs = arguments(json.at("outputs"))};
    for (const Json& input : items_of(json.at("inputs"))) {
      parsed.keywords.push_back(input.at("name"));
      parsed.inputs.push_back(argument(input.at("arg")));
    }
    const std::vector<std::string> results = names_in(parsed.outputs);
    const Json& given = optional_member(json, "name");
    const std::string name = !given.is_null() ? given.get<std::string>() : results.empty() ? "" : results[0];
    parsed.source = {operator_name(json.at("target").get<std::string>()),
                     module_prefix(json.at("metadata")) + name};
    return parsed;
  }

  std::vector<Argument> arguments(const Json& list) {
    std::vector<Argument> parsed;
    for (const Json& each : items_of(list)) parsed.push_back(argument(each));
    return parsed;
  }

  Argument argument(const Json& tagged) {
    const auto [tag, value] = alternative_of(tagged);
    return tagged_value(tag, value);
  }

  // NOLINTNEXTLINE(misc-no-recursion): parse_json() bounds the depth.
  Argument tagged_value(const std::string& tag, const Json& value) {
    using enum Argument::Kind;
    if (tag == "as_none") return {};
    if (tag == "as_name") return {kName, value};
    if (tag == "as_tensor") return {kName, value.at("name")};
    if (tag == "as_string") return {kText, value};
    if (tag == "as_int") return {.kind = kInteger, .integer = integer_of(value)};
    if (tag == "as_bool") return {.kind = kBool, .integer = value.get<bool>() ? 1 : 0};
    if (tag == "as_float") {
      const double special = value == "Infinity" ? INFINITY : value == "-Infinity" ? -INFINITY : NAN;
      return {.kind = kReal, .real = value.is_string() ? special : value.get<double>()};
    }
    if (tag.starts_with("as_sym_") || tag.starts_with("as_optional_")) {
      if (!value.is_array()) return argument(value);
    }
    if (tag == "as_graph")
      return {.kind = kGraph, .graph = std::make_shared<const FxGraph>(graph(value.at("graph")))};
    if (!value.is_array() || !tag.ends_with('s')) return {kText, tag};
    Argument list{kList};
    checked_parts(std::ssize(value));
    for (const Json& item : value) list.items.push_back(tagged_value(tag.substr(0, tag.size() - 1), item));
    return list;
  }

  int64_t node_count_ = 0;
};

Role parse_role(const Json& spec) {
  const auto [tag, value] = alternative_of(spec);
  if (tag == "user_input" || tag == "user_output" || tag == "constant_input") return {Role::Kind::kUser};
  if (tag == "user_input_mutation") return {Role::Kind::kUser, value.at("user_input_name")};
  for (const char* key : {"parameter_name", "buffer_name", "tensor_constant_name"}) {
    if (value.contains(key) && !tag.starts_with("gradient")) return {Role::Kind::kWeight, value.at(key)};
  }
  return {};
}

Program program_of(const Json& json) {
  constexpr int kSchema = 8;
  if (const int64_t major = integer_of(json.at("schema_version").at("major")); major != kSchema) {
    fail_unsupported(
        "the program has version {} of PyTorch's schema, and only {} is known; export it to ONNX", major,
        kSchema);
  }
  const Json& module = json.at("graph_module");
  Program program{GraphParser().graph(module.at("graph"))};
  for (const Json& spec : items_of(module.at("signature").at("input_specs")))
    program.inputs.push_back(parse_role(spec));
  for (const Json& spec : items_of(module.at("signature").at("output_specs")))
    program.outputs.push_back(parse_role(spec));
  if (program.inputs.size() != program.graph.inputs.size() ||
      program.outputs.size() != program.graph.outputs.size())
    fail_invalid("the program's signature does not fit its graph; export it again");
  for (const Json& entry : items_of(module.at("module_call_graph"))) {
    if (!entry.at("fqn").get<std::string>().empty()) continue;
    for (const Json& name : optional_member(optional_member(entry, "signature"), "forward_arg_names"))
      program.parameters.push_back(name);
  }
  for (const auto& [symbol, range] : json.at("range_constraints").items()) {
    const auto bound = [&range = range](const char* key, int64_t otherwise) {
      const Json& given = range.at(key);
      return given.is_null() ? otherwise : std::clamp(integer_of(given), -kUnbounded, kUnbounded);
    };
    program.symbol_ranges[symbol] = {bound("min_val", -kUnbounded), bound("max_val", kUnbounded)};
  }
  for (const Json& guard : optional_member(json, "guards_code")) program.guards.push_back(guard);
  return program;
}

template <class Read>
auto parse_json(std::string_view text, Read read) try {
  const auto bound_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > limits::kNesting) fail_invalid("the program is nested over {} deep", limits::kNesting);
    return true;
  };
  return read(Json::parse(text, bound_depth));
} catch (const Json::exception& error) {
  const std::string_view why = error.what();
  fail_invalid("the program is damaged ({}); export it again", why.substr(why.find(' ') + 1, 200));
}

}  // namespace

std::vector<std::string> names_in(const std::vector<Argument>& arguments) {
  std::vector<std::string> names;
  for (const Argument& argument : arguments) {
    if (argument.kind == Argument::Kind::kName) names.push_back(argument.text);
    for (std::string& name : names_in(argument.items)) names.push_back(std::move(name));
  }
  return names;
}

Program parse_program(std::string_view json) { return parse_json(json, program_of); }

std::map<std::string, Payload> parse_payloads(std::string_view json) {
  return parse_json(json, [](const Json& root) {
    std::map<std::string, Payload> payloads;
    for (const auto& [name, entry] : root.at("config").items()) {
      Payload& payload = payloads[name] = {entry.at("path_name")};
      if (!entry.at("use_pickle").template get<bool>())
        payload.tensor = parse_tensor(entry.at("tensor_meta"));
    }
    return payloads;
  });
}

}  // namespace castiron::pytorch
