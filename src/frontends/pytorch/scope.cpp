#include "frontends/pytorch/scope.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "frontends/in_node.h"
#include "frontends/lowerings/shapes.h"

// NOLINTBEGIN(misc-no-recursion): the parser bounds the depth of lists and subgraphs.
namespace castiron::pytorch {
namespace {

void add_gemm_dtypes(const FxGraph& graph, std::set<DType>& dtypes) {
  for (const FxNode& node : graph.nodes) {
    for (const Argument& input : node.inputs) {
      if (input.graph) add_gemm_dtypes(*input.graph, dtypes);
    }
    const Operator* known = find_importer(node.source.op_type).known;
    if (known == nullptr || known->kind != Operator::Kind::kGemm) continue;
    for (const std::string& name : names_in(node.outputs)) {
      if (graph.tensors.contains(name)) dtypes.insert(graph.tensors.at(name).dtype.value_or(DType::kF32));
    }
  }
}

std::vector<Item> flattened(const Item& item) {
  if (item.kind != Item::Kind::kList) return {item};
  return item.items;
}

bool shares_memory(Operator::Kind kind, const Call& call, const StatedTensor& result) {
  if (kind < Operator::Kind::kView || call.first().stated == nullptr) return false;
  const StatedTensor& base = *call.first().stated;
  if (kind == Operator::Kind::kReshape) return reshape_is_view(base, result);
  return kind == Operator::Kind::kView ||
         (base.dtype == result.dtype && !call.flag("copy") &&
          std::ranges::equal(base.strides, result.strides, {}, &Size::example, &Size::example));
}

// "aten.add" is the operator "add" of the domain "aten".
std::pair<std::string, std::string> domain_and_name(const std::string& op_type) {
  const size_t dot = op_type.find('.');
  return {op_type.substr(0, dot), op_type.substr(dot + 1)};
}

bool is_custom(const FxNode& node, const ImportOptions& options) {
  const auto [domain, name] = domain_and_name(node.source.op_type);
  return options.custom_operators && options.custom_operators->has(domain, name);
}

}  // namespace

std::optional<DType> gemm_dtype(const FxGraph& graph) {
  std::set<DType> dtypes;
  add_gemm_dtypes(graph, dtypes);
  if (dtypes.contains(DType::kF16) == dtypes.contains(DType::kBF16)) return std::nullopt;
  return dtypes.contains(DType::kF16) ? DType::kF16 : DType::kBF16;
}

bool is_supported(const FxNode& node, const ImportOptions& options) {
  return find_importer(node.source.op_type).known != nullptr || is_custom(node, options);
}

Scope::Scope(const FxGraph& graph, Builder& builder, const Program& program, const ImportOptions& options)
    : graph_(graph),
      builder_(builder),
      options_(options),
      symbols_(program.symbol_ranges),
      gemm_dtype_(gemm_dtype(graph)) {}

Scope::Scope(const FxGraph& graph, Scope& parent, Nested* nested)
    : graph_(graph),
      builder_(nested != nullptr ? nested->builder() : parent.builder_),
      options_(parent.options_),
      symbols_(parent.symbols_),
      gemm_dtype_(parent.gemm_dtype_),
      parent_(&parent),
      nested_(nested) {}

bool Scope::is_read(const std::string& name) {
  if (read_.empty()) {
    const auto add = [&](const std::vector<std::string>& names) { read_.insert(names.begin(), names.end()); };
    for (const FxNode& node : graph_.nodes) add(names_in(node.inputs));
    add(names_in(graph_.outputs));
    add(options_.outputs);
  }
  return read_.contains(name);
}

Val Scope::iteration() const {
  if (parent_ == nullptr) return builder_.scalar(0, DType::kI64);
  return nested_ != nullptr ? nested_->iteration_within(parent_->iteration()) : parent_->iteration();
}

RandomSite Scope::random_site() { return {iteration(), root().draws_++}; }

const StatedTensor& Scope::stated(const std::string& name) const {
  if (!graph_.tensors.contains(name)) fail_unsupported("'{}' is no tensor, or its type is not stated", name);
  return graph_.tensors.at(name);
}

DType Scope::own_dtype(const StatedTensor& tensor) {
  if (!tensor.dtype) fail_unsupported("a plan cannot hold a tensor that is {}", tensor.type_name);
  return *tensor.dtype;
}

DType Scope::held_dtype(const StatedTensor& tensor) const {
  return own_dtype(tensor) == gemm_dtype_ ? DType::kF32 : own_dtype(tensor);
}

void Scope::define(const std::string& name, Item item) {
  if (item.kind == Item::Kind::kTensor) {
    item.stated = &stated(name);
    if (parent_ == nullptr) builder_.name(item.tensor(builder_), name);
  }
  items_[name] = std::move(item);
}

void Scope::define_later(const std::string& name, std::function<Item()> make) {
  unmade_[name] = std::move(make);
}

const Item* Scope::find(const std::string& name) const {
  return items_.contains(name) ? &items_.at(name) : nullptr;
}

Item Scope::evaluate(const Argument& argument) {
  Item item;
  switch (argument.kind) {
    case Argument::Kind::kNone: return item;
    case Argument::Kind::kInteger: return Dim(argument.integer);
    case Argument::Kind::kBool: return Item::truth(argument.integer);
    case Argument::Kind::kReal: return Item::constant_real(argument.real);
    case Argument::Kind::kName:
      if (find(argument.text) == nullptr) {
        if (!unmade_.contains(argument.text))
          fail_invalid("'{}' is no input and no node's result", argument.text);
        define(argument.text, unmade_.at(argument.text)());
      }
      return items_.at(argument.text);
    case Argument::Kind::kList:
      item.kind = Item::Kind::kList;
      for (const Argument& each : argument.items) item.items.push_back(evaluate(each));
      return item;
    default:
      item.kind = argument.graph ? Item::Kind::kGraph : Item::Kind::kText;
      item.text = argument.text;
      item.graph = argument.graph;
      return item;
  }
}

// A stated polynomial is often simpler than the formula found here, since PyTorch knows the guards.
Val Scope::as_stated(Val value, const StatedTensor& tensor) {
  if (value.rank() != count_of(tensor.sizes)) {
    fail_unsupported("it gives the shape {}, but the program states {} axes; export it with a later PyTorch",
                     to_string(value.shape()), tensor.sizes.size());
  }
  Shape shape;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (!symbol_in(tensor.sizes[axis].formula).empty()) symbols_.learn(tensor.sizes[axis], value.dim(axis));
    shape.push_back(value.dim(axis).is_constant() && !tensor.sizes[axis].formula.empty()
                        ? value.dim(axis)
                        : symbols_.find(tensor.sizes[axis]).value_or(value.dim(axis)));
  }
  return cast(expect_shape(value, shape, "by the program, its result"), held_dtype(tensor));
}

// Among 16-bit GEMMs, one in float32 is its author's choice. So is float32 that takes 16 bits in, such as the
// residual stream under autocast, which may pass their range. Other nodes compute in float32 anyway.
bool Scope::needs_fp32(const FxNode& node, Operator::Kind kind) const {
  const auto has_tensor = [&](const std::vector<Argument>& arguments, DType dtype) {
    return std::ranges::any_of(names_in(arguments), [&](const std::string& name) {
      return graph_.tensors.contains(name) && stated(name).dtype == dtype;
    });
  };
  if (!gemm_dtype_ || !has_tensor(node.outputs, DType::kF32)) return false;
  return kind == Operator::Kind::kGemm ||
         (kind == Operator::Kind::kPlain && has_tensor(node.inputs, *gemm_dtype_) &&
          has_tensor(node.inputs, DType::kF32));
}

void Scope::import_node(const FxNode& node) {
  builder_.set_sources({std::make_shared<const Source>(node.source)});
  std::vector<Item> arguments;
  for (const Argument& input : node.inputs) arguments.push_back(evaluate(input));
  const Call call(*this, node, std::move(arguments));
  const std::vector<std::string> names = names_in(node.outputs);
  const Importer importer = find_importer(node.source.op_type);
  const Operator::Kind kind = importer.known != nullptr ? importer.known->kind : Operator::Kind::kPlain;
  const Builder::InFp32 wide(builder_, needs_fp32(node, kind));
  std::vector<Item> results = flattened(apply(node, call));
  if (results.size() < names.size())
    fail_invalid("it gives {} results, but the program states {}", results.size(), names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    Item& result = results[i];
    if (i > 0 && !is_read(names[i])) result = {};
    if (result.kind == Item::Kind::kNone && is_read(names[i]))
      fail_unsupported("its result {} is not supported", i);
    if (result.kind == Item::Kind::kInteger && graph_.integers.contains(names[i]) &&
        !symbol_in(graph_.integers.at(names[i]).formula).empty())
      symbols_.learn(graph_.integers.at(names[i]), result.integer);
    // What a subgraph gives, or an operator passes on, is a tensor of the program already.
    if (result.kind != Item::Kind::kTensor || result.stated != nullptr) continue;
    const Val value = as_stated(result.tensor(builder_), stated(names[i]));
    const Item& target = importer.is_in_place ? call.first() : call.item("out");
    if (target.variable) {
      target.variable->write(value);
      result = target;
    } else if (!shares_memory(kind, call, stated(names[i]))) {
      result = value;
    } else if (value == call.self()) {
      result = call.first();
    } else {
      const auto view = [known = importer.known, other = call.with_first({}), layout = call.first().stated,
                         i](Val base) {
        Item first = base;
        first.stated = layout;
        return flattened(known->import(other.with_first(first))).at(i).tensor(base.builder());
      };
      result.variable = std::make_shared<Variable>(call.first().variable, view, value);
    }
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (results[i].kind != Item::Kind::kNone) define(names[i], results[i]);
  }
}

Item Scope::apply(const FxNode& node, const Call& call) {
  if (is_custom(node, options_)) return apply_custom(node, call);
  const Operator* known = find_importer(node.source.op_type).known;
  if (known == nullptr) fail_unsupported("the operator is not supported");
  Item result = known->import(call);
  call.check_all_read();
  return result;
}

Item Scope::apply_custom(const FxNode& node, const Call& call) {
  const auto [domain, name] = domain_and_name(node.source.op_type);
  CustomNode custom{.domain = domain, .op_type = name, .output_count = static_cast<int>(call.result_count())};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Item& argument = call.arguments()[i];
    const std::vector<Item> parts = flattened(argument);
    if (argument.kind == Item::Kind::kText) {
      const std::vector<int64_t> letters(argument.text.begin(), argument.text.end());
      custom.attributes.emplace_back(node.keywords[i],
                                     tensor_of_ints(letters, {std::ssize(letters)}, DType::kU8));
    } else if (!parts.empty() && parts[0].is_number()) {
      const DType dtype = parts[0].kind == Item::Kind::kReal ? DType::kF32 : DType::kI64;
      std::vector<Val> numbers;
      for (const Item& part : parts) numbers.push_back(part.tensor(builder_, dtype));
      const std::optional<Tensor> known =
          builder_.constant_of(argument.kind == Item::Kind::kList ? stack(numbers, 0) : numbers[0]);
      if (!known) fail_unsupported("its '{}' must be fixed for a plugin; use --shape", node.keywords[i]);
      custom.attributes.emplace_back(node.keywords[i], *known);
    } else {
      for (const Item& part : parts) {
        if (part.stated != nullptr) custom.inputs.push_back(part.tensor(builder_, own_dtype(*part.stated)));
      }
    }
  }
  if (custom.output_count == 0) fail_unsupported("it gives no result, and a plugin cannot write in place");
  return options_.custom_operators->add(builder_, custom);
}

void Scope::stand_in_for(const std::string& name) {
  items_.erase(name);
  define_later(name, [this, name]() -> Item {
    const auto extent = [&](const Size& size) {
      if (!symbols_.find(size)) symbols_.learn(size, builder_.symbols().add({.name = name}));
      return symbols_.find(size).value();
    };
    if (graph_.integers.contains(name)) return extent(graph_.integers.at(name));
    if (graph_.numbers.contains(name)) {
      return graph_.numbers.at(name) == Argument::Kind::kBool
                 ? Item::truth(builder_.symbols().add({.name = name, .max = 1}))
                 : Item::computed_real(builder_.input(name, {DType::kF64, {}}));
    }
    TensorType type{held_dtype(stated(name))};
    for (const Size& size : stated(name).sizes) type.shape.push_back(extent(size));
    return builder_.input(name, type);
  });
}

Item Scope::captured(const Item& outer) {
  if (nested_ == nullptr) return outer;
  const auto inside = [&](Val value) {
    return &value.builder() == &builder_ ? value : nested_->capture(value);
  };
  if (outer.kind == Item::Kind::kTensor) return inside(outer.variable->read());
  if (outer.kind == Item::Kind::kList) fail_invalid("a subgraph is given a list");
  return outer.computed ? Item::computed_real(inside(outer.computed)) : outer;
}

std::vector<Item> Scope::import_subgraph(const Item& subgraph, std::span<const Item> arguments,
                                         Nested* nested) {
  if (!subgraph.graph || subgraph.graph->inputs.size() != arguments.size())
    fail_invalid("it has no subgraph that takes {} arguments", arguments.size());
  const FxGraph& graph = *subgraph.graph;
  const Sources sources = builder_.sources();
  Scope& inner = children_.emplace_back(graph, *this, nested);
  std::vector<Item> parameters;
  for (size_t i = 0; i < arguments.size(); ++i) {
    parameters.push_back(inner.captured(arguments[i]));
    if (graph.inputs[i].kind == Argument::Kind::kName) inner.define(graph.inputs[i].text, parameters.back());
  }
  for (const FxNode& node : graph.nodes) in_node(node.source, [&] { inner.import_node(node); });
  const auto is_written = [](const Item& each) { return each.variable && each.variable->was_written(); };
  if (nested != nullptr && std::ranges::any_of(parameters, is_written))
    fail_unsupported("a branch or a loop writes to its operand in place; clone() that first");
  std::vector<Item> results;
  for (const Argument& output : graph.outputs) {
    for (const Item& each : flattened(inner.evaluate(output))) {
      if (each.kind != Item::Kind::kNone) results.push_back(each);
    }
  }
  builder_.set_sources(sources);
  return results;
}

}  // namespace castiron::pytorch
// NOLINTEND(misc-no-recursion)
