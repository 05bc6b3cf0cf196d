#include "frontends/onnx/call.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/scope.h"

namespace castiron::onnx {
namespace {

// The format's numbers for the kinds of attribute.
enum Kind : uint8_t { kReal = 1, kInteger = 2, kText = 3, kTensor = 4, kReals = 6, kIntegers = 7 };

Tensor tensor_of_text(const std::string& text) {
  Tensor tensor(DType::kU8, {std::ssize(text)});
  std::ranges::copy(std::as_bytes(std::span(text)), tensor.data());
  return tensor;
}

}  // namespace

Val Item::value() const {
  if (!is_optional) return tensor;
  tensor.builder().require(tensor.dim(0), "it needs an optional input that was not fed");
  return drop_axes(tensor, {0});
}

Builder& Call::builder() const { return scope_.builder(); }

int Call::opset() const { return opset_.value_or(scope_.frame().opset); }

void Call::note(const std::string& remark) const {
  scope_.model().note("warning: " + scope_.source_of(node_).to_string() + ": " + remark);
}

std::optional<int> Call::assumed_branch() const { return scope_.assumed_branch(node_); }

std::function<void(Scope&)> Call::assuming_branch(int branch) const {
  return [&node = node_, branch](Scope& scope) { scope.assume_branch(node, branch); };
}

uint64_t Call::next_serial() const { return scope_.model().next_serial(); }

Val Call::iteration() const { return scope_.iteration(); }

int Call::output_count() const { return node_.outputs_size(); }

bool Call::wants(int output) const { return output < output_count() && !node_.outputs(output).empty(); }

bool Call::has(int input) const {
  read_->add_input(input);
  return input < input_count() && inputs_[input];
}

Items Call::items(int first) const {
  read_->add_input(input_count() - 1);
  return {inputs_.begin() + std::min(first, input_count()), inputs_.end()};
}

Val Call::operator[](int input) const {
  if (!has(input)) fail_invalid("input {} is missing", input);
  if (!inputs_[input].tensor)
    fail_invalid("'{}' is a sequence where a tensor is needed", node_.inputs(input));
  return inputs_[input].value();
}

Val Call::tensor(int input, int rank) const {
  const Val value = (*this)[input];
  if (value.rank() != rank)
    fail_invalid("'{}' has shape {} where {} axes are needed", node_.inputs(input), to_string(value.shape()),
                 rank);
  return value;
}

std::vector<Val> Call::tensors(int first) const {
  std::vector<Val> values{(*this)[first]};
  for (int input = first + 1; input < input_count(); ++input) values.push_back((*this)[input]);
  return values;
}

List Call::list(int input) const {
  if (!has(input) || !inputs_[input].list) fail_invalid("input {} must be a sequence", input);
  return *inputs_[input].list;
}

std::vector<Dim> Call::dims(int input, std::string what, int64_t least) const {
  constexpr int64_t kOptExtent = 8;
  std::vector<Dim> dims =
      builder().read_dims((*this)[input], {.name = what, .min = least, .opt = kOptExtent});
  for (const Dim& dim : dims) {
    if (least > -kUnbounded && dim.range().max < least)
      fail_invalid("{} must be at least {}, not {}", what, least, dim.to_string());
  }
  return dims;
}

Dim Call::dim(int input, std::string what, int64_t least) const {
  const std::vector<Dim> all = dims(input, std::move(what), least);
  if (all.size() != 1)
    fail_invalid("'{}' has {} elements where one is needed", node_.inputs(input), all.size());
  return all[0];
}

std::optional<std::vector<int64_t>> Call::fixed(std::string_view name, int input) const {
  if (has(name)) return integers(name);
  if (!has(input)) return std::nullopt;
  const Val value = (*this)[input];
  if (product(value.shape()) == 0) return std::vector<int64_t>();
  const std::optional<Tensor> known = builder().constant_of(value);
  if (!known) {
    fail_unsupported(
        "its {} ('{}') are known only at run time, but a plan needs them when it is built; make "
        "them a constant",
        name, node_.inputs(input));
  }
  return to_ints(*known);
}

const pb::Attribute* Call::find(std::string_view name) const {
  for (const pb::Attribute& attribute : node_.attributes()) {
    if (attribute.name() == name) return scope_.frame().resolve(attribute);
  }
  return nullptr;
}

const pb::Attribute& Call::require(std::string_view name) const {
  const pb::Attribute* attribute = find(name);
  if (attribute == nullptr) fail_invalid("the attribute '{}' is missing", name);
  read_->add_attribute(name);
  return *attribute;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  if (fallback && !has(name)) return *fallback;
  const pb::Attribute& attribute = require(name);
  if (!attribute.has_integer() && attribute.kind() != kInteger)
    fail_invalid("the attribute '{}' must be an integer", name);
  return attribute.integer();
}

double Call::real(std::string_view name, std::optional<double> fallback) const {
  if (fallback && !has(name)) return *fallback;
  const pb::Attribute& attribute = require(name);
  if (attribute.has_integer() && attribute.kind() != kReal) return static_cast<double>(attribute.integer());
  if (!attribute.has_real() && attribute.kind() != kReal)
    fail_invalid("the attribute '{}' must be a number", name);
  return attribute.real();
}

std::string Call::text(std::string_view name, std::optional<std::string> fallback) const {
  return fallback && !has(name) ? *std::move(fallback) : require(name).text();
}

int Call::choice(std::string_view name, std::initializer_list<std::string_view> options) const {
  const std::string chosen = text(name, "");
  if (chosen.empty()) return 0;
  const auto* found = std::ranges::find(options, chosen);
  if (found == options.end()) {
    fail_invalid("the attribute '{}' is '{}', not one of {}", name, chosen,
                 join(options, ", ", [](std::string_view option) { return option; }));
  }
  return static_cast<int>(found - options.begin());
}

std::vector<int64_t> Call::integers(std::string_view name) const {
  if (!has(name)) return {};
  const pb::Attribute& attribute = require(name);
  if (attribute.integers().empty() && attribute.kind() != kIntegers && attribute.kind() != 0)
    fail_invalid("the attribute '{}' must be a list of integers", name);
  return {attribute.integers().begin(), attribute.integers().end()};
}

std::vector<double> Call::reals(std::string_view name) const {
  if (!has(name)) return {};
  return {require(name).reals().begin(), require(name).reals().end()};
}

std::vector<std::string> Call::texts(std::string_view name) const {
  if (!has(name)) return {};
  return {require(name).texts().begin(), require(name).texts().end()};
}

std::vector<int64_t> Call::integers(std::string_view name, int count, int64_t fallback) const {
  std::vector<int64_t> values = integers(name);
  if (values.empty()) values.assign(count, fallback);
  if (count_of(values) != count)
    fail_invalid("the attribute '{}' has {} values where {} are needed", name, values.size(), count);
  return values;
}

Item Call::constant(std::string_view name) const {
  const pb::Attribute& attribute = require(name);
  if (attribute.has_sparse_tensor()) return scope_.constant(attribute.sparse_tensor());
  // Some exporters write weights as Constant nodes.
  const pb::Tensor& tensor = attribute.tensor();
  const bool is_weight = node_.op_type() == "Constant" && node_.outputs_size() == 1 &&
                         is_float(element_type(tensor.element_type()).dtype) &&
                         std::ranges::any_of(tensor.shape(), [](int64_t extent) { return extent > 1; });
  return scope_.constant(tensor, is_weight ? std::string_view(node_.outputs(0)) : std::string_view());
}

DType Call::dtype(std::string_view name, DType fallback) const {
  const int64_t code = integer(name, 0);
  return code == 0 ? fallback : element_type(code).dtype;
}

void Call::expect(std::string_view name, int64_t value) const {
  if (integer(name, value) != value)
    fail_unsupported("its {} is {}, but only {} is supported", name, integer(name), value);
}

Val Call::vector(std::string_view name, DType dtype) const {
  const pb::Attribute& attribute = require(name);
  if (attribute.integers().empty())
    return builder().constant(tensor_of_doubles(reals(name), {attribute.reals_size()}, dtype));
  return builder().constant(tensor_of_ints(integers(name), {attribute.integers_size()}, dtype));
}

Items Call::import_as(std::string_view op_type, Items inputs, int opset) const {
  Call standard(scope_, node_, std::move(inputs));
  standard.opset_ = opset;
  standard.read_ = read_;
  return find_operator("", op_type)->import(standard);
}

Items Call::import_graph(std::string_view name, Nested* nested, const Items& arguments) const {
  return Scope(scope_, nested).import_subgraph(require(name).graph(), arguments);
}

CustomNode Call::as_custom() const {
  CustomNode custom{node_.domain(), node_.op_type(), {}, {}, output_count()};
  for (int input = 0; input < input_count(); ++input) custom.inputs.push_back((*this)[input]);
  for (const pb::Attribute& written : node_.attributes()) {
    const std::string& name = written.name();
    if (!has(name)) continue;
    const pb::Attribute& attribute = require(name);
    const auto add = [&](Tensor tensor) { custom.attributes.emplace_back(name, std::move(tensor)); };
    switch (attribute.kind()) {
      case kReal: add(scalar_tensor(attribute.real(), DType::kF32)); break;
      case kInteger: add(tensor_of_ints(std::vector{attribute.integer()}, {})); break;
      case kText: add(tensor_of_text(attribute.text())); break;
      case kTensor: add(scope_.model().weights().load(attribute.tensor())); break;
      case kReals: add(tensor_of_doubles(reals(name), {attribute.reals_size()})); break;
      case kIntegers: add(tensor_of_ints(integers(name), {attribute.integers_size()})); break;
      default: fail_unsupported("the attribute '{}' is no number, text or tensor, as plugins need", name);
    }
  }
  return custom;
}

void Call::check_all_read() const {
  for (const pb::Attribute& attribute : node_.attributes()) {
    if (has(attribute.name()))
      read_->check_attribute(node_.op_type(), attribute.name(), harmless_attributes());
  }
  for (int input = 0; input < input_count(); ++input) {
    if (inputs_[input]) read_->check_input(input, node_.inputs(input));
  }
}

}  // namespace castiron::onnx
