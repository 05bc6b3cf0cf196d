#include "ir/builder.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/limits.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "ir/dim_folding.h"
#include "ir/evaluate.h"
#include "ir/infer.h"
#include "ir/math.h"
#include "ir/recipe_math.h"
#include "ir/recipe_of.h"

namespace castiron {
namespace {

bool is_trackable(const TensorType& type) {
  const auto shape = static_shape(type.shape);
  return !is_float(type.dtype) && type.dtype != DType::kU64 && shape &&
         element_count(*shape) <= Builder::kMostTracked;
}

// Whether the node needs neither an input nor a symbol, given constant operands.
bool is_closed(const Op& op) {
  const auto fixed = [](const Shape& dims) { return std::ranges::all_of(dims, &Dim::is_constant); };
  return std::visit(Overloaded{
                        [&](const op::DimValue& o) { return fixed(o.elements); },
                        [&](const op::Slice& o) { return fixed(o.starts); },
                        [&](const op::Pad& o) { return fixed(o.before) && fixed(o.after); },
                        [&](const op::Conv& o) { return fixed(o.before) && fixed(o.after); },
                        [](const op::Input&) { return false; },
                        [](const op::RandomState&) { return false; },
                        [](const op::If&) { return false; },
                        [](const op::Loop&) { return false; },
                        [](const op::Custom&) { return false; },
                        [](const auto&) { return true; },
                    },
                    op);
}

}  // namespace

Builder::Builder() = default;
Builder::Builder(std::shared_ptr<SymbolTable> symbols) { graph_.symbols = std::move(symbols); }
Builder::~Builder() = default;

TensorType Val::type() const { return builder_->graph().type(id_); }
DType Val::dtype() const { return builder_->graph().type(id_).dtype; }
Shape Val::shape() const { return builder_->graph().type(id_).shape; }
int Val::rank() const { return builder_->graph().type(id_).rank(); }
Dim Val::dim(int64_t axis) const { return builder_->graph().type(id_).shape[normalize_axis(axis, rank())]; }
const Node& Val::node() const { return builder_->graph().producer(id_); }

void Builder::name(Val value, const std::string& name) {
  Value& named = graph_.values[value.id()];
  if (named.name.empty()) named.name = name;
  auto* constant = std::get_if<op::Constant>(&graph_.nodes[named.producer].op);
  if (constant != nullptr && constant->weight.name().empty()) constant->weight.set_name(name);
}

void Builder::inherit(const Node& node) {
  sources_ = node.sources;
  keeps_fp32_ = node.keeps_fp32;
  quantizes_ = node.quantizes;
  needs_fp32_ = node.needs_fp32;
}

std::vector<Val> Builder::add_multi(Op op, std::span<const Val> operands) {
  check_interrupt();
  std::vector<const TensorType*> operand_types;
  for (const Val operand : operands) {
    ensure(operand && &operand.builder() == this, "an operand belongs to another graph");
    operand_types.push_back(&graph_.type(operand.id()));
  }
  std::vector<TensorType> types = infer_types(op, operand_types);
  const bool constant =
      is_closed(op) && std::ranges::all_of(operands, [&](Val v) { return is_constant(v); }) &&
      std::ranges::all_of(types, [](const TensorType& t) { return static_shape(t.shape).has_value(); });
  if (!constant && !operands.empty() && types.size() == 1 && is_trackable(types[0])) {
    if (std::optional<Op> folded = fold_dims(op, operands, types[0]))
      return add_multi(*std::move(folded), {});
  }
  if (std::ssize(graph_.nodes) >= limits::kPrimitives)
    fail_unsupported("the model lowers to over {} operations; split it with --output", limits::kPrimitives);
  Node node{std::move(op), {}, {}, sources_, keeps_fp32_, quantizes_, needs_fp32_};
  for (const Val operand : operands) node.inputs.push_back(operand.id());
  std::vector<Val> results;
  for (TensorType& type : types) {
    node.outputs.push_back(count_of(graph_.values));
    results.emplace_back(*this, node.outputs.back());
    graph_.values.push_back({std::move(type), count_of(graph_.nodes), {}});
    constant_.push_back(constant);
  }
  if (node.is<op::Input>()) graph_.inputs.push_back(node.outputs[0]);
  graph_.nodes.push_back(std::move(node));
  return results;
}

std::optional<Op> Builder::fold_dims(const Op& op, std::span<const Val> operands, const TensorType& result) {
  const auto tracked = [&](Val v) {
    return is_trackable(v.type()) && (is_constant(v) || v.node().is<op::DimValue>());
  };
  if (!is_closed(op) || !std::ranges::all_of(operands, tracked)) return std::nullopt;
  std::vector<op::DimValue> known;
  for (const Val operand : operands) {
    known.push_back({operand.dtype(), static_shape(operand.shape()).value(), known_dims(operand).value()});
  }
  std::optional<std::vector<Dim>> elements = apply_to_dims(op, known, result);
  if (!elements) return std::nullopt;
  std::vector<int64_t> shape = static_shape(result.shape).value();
  if (const auto numbers = static_shape(*elements))
    return op::Constant{Weight(tensor_of_ints(*numbers, shape, result.dtype))};
  return op::DimValue{result.dtype, std::move(shape), *std::move(elements)};
}

Val Builder::input(op::Input declared) {
  const Val value = add(declared);
  graph_.values[value.id()].name = std::move(declared.name);
  return value;
}

Val Builder::constant(Tensor tensor, std::string name) {
  return constant(Weight(std::move(tensor), std::move(name)));
}

Val Builder::constant(Weight weight) { return add(op::Constant{std::move(weight)}); }

Val Builder::scalar(double value, DType dtype) { return constant(scalar_tensor(value, dtype)); }

Val Builder::dim_value(const Dim& dim, DType dtype) { return reshape(dim_values({dim}, dtype), {}); }

Val Builder::dim_values(std::vector<Dim> dims, DType dtype) {
  if (dtype != DType::kI64) return cast(dim_values(std::move(dims)), dtype);
  const std::vector<int64_t> shape{std::ssize(dims)};
  if (const auto numbers = static_shape(dims)) return constant(tensor_of_ints(*numbers, shape));
  return add(op::DimValue{dtype, shape, std::move(dims)});
}

std::vector<NodeId> Builder::uncomputed(ValueId value) const {
  std::set<NodeId> needed;
  for (std::vector<ValueId> pending{value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (computed_.contains(next) || !needed.insert(graph_.values[next].producer).second) continue;
    std::ranges::copy(graph_.producer(next).inputs, std::back_inserter(pending));
  }
  return {needed.begin(), needed.end()};
}

bool Builder::can_fold(Val value) const {
  if (!is_constant(value)) return false;
  double stored = 0;
  double largest = 0;
  for (const NodeId id : uncomputed(value.id())) {
    const Node& node = graph_.nodes[id];
    const auto size = static_cast<double>(product(graph_.type(node.outputs[0]).shape).value());
    if (size * products_per_result(graph_, node) > limits::kFoldedProducts) return false;
    if (node.is<op::Constant>()) stored += size;
    largest = std::max(largest, size);
  }
  return largest <= std::max(limits::kFoldedElements, limits::kFoldedGrowth * stored);
}

std::optional<Tensor> Builder::constant_of(Val value) {
  return can_fold(value) ? std::optional(compute(value)) : std::nullopt;
}

Val Builder::fold(Val value) {
  // Below this size the storage does not matter, and kernels read float32 fastest.
  constexpr int64_t kLeastNarrow = 1 << 13;
  if (value.node().is<op::Constant>()) return value;
  const Weight* origin = nullptr;
  std::set<DType> refittable_types;
  bool only_moves = true;
  for (const NodeId id : uncomputed(value.id())) {
    const Node& node = graph_.nodes[id];
    const auto* each = node.as<op::Constant>();
    if (each != nullptr && (origin == nullptr || each->weight.size() > origin->size()))
      origin = &each->weight;
    if (each != nullptr && each->weight.is_refittable())
      refittable_types.insert(each->weight.element_dtype());
    const bool widens = node.is_map(Fn::kCast) && node.as<op::Map>()->dtype == DType::kF32;
    only_moves =
        only_moves && (widens || node.is_view() || node.is<op::Constant, op::Pad, op::Concat, op::Gather>());
  }
  if (origin == nullptr) return constant(compute(value));
  const DType narrow = origin->element_dtype();
  const bool may_stay_narrow = value.dtype() == DType::kF32 && is_float(narrow) && size_of(narrow) == 2 &&
                               origin->size() >= kLeastNarrow;
  if (may_stay_narrow && value.node().is_map(Fn::kCast) && value.operand(0).node().is<op::Constant>())
    return constant(origin->widened());
  const Weight folded = refittable_types.empty() ? Weight(compute(value), origin->name())
                                                 : Weight(recipe_of(graph_, value.id()), origin->name());
  // New weights are sure to fit the narrow type only if they come in it, and are merely moved.
  if (may_stay_narrow && (refittable_types.empty() || (only_moves && refittable_types == std::set{narrow}))) {
    const Weight narrowed(cast(folded.recipe(), narrow), origin->name());
    if (identical(converted(narrowed.current_elements(), DType::kF32), folded.current_elements()))
      return constant(narrowed.widened());
  }
  return constant(folded);
}

Tensor Builder::compute(Val value) {
  ensure(is_constant(value), "a value that depends on the run is computed");
  if (const auto* literal = value.node().as<op::Constant>()) return literal->weight.values();
  const std::vector<NodeId> needed = uncomputed(value.id());
  std::map<ValueId, int> readers{{value.id(), 1}};
  for (const NodeId id : needed) {
    for (const ValueId input : graph_.nodes[id].inputs) ++readers[input];
  }
  // Small results are remembered; large ones go as soon as they have been read.
  const auto release = [&](ValueId id) {
    constexpr int64_t kMostRemembered = 4096;
    if (--readers[id] <= 0 && computed_.at(id).size() > kMostRemembered) computed_.erase(id);
  };
  for (const NodeId id : needed) {
    const Node& node = graph_.nodes[id];
    std::vector<Tensor> operands;
    for (const ValueId input : node.inputs) operands.push_back(computed_.at(input));
    SymbolValues none;
    std::vector<Tensor> results = evaluate_node(graph_, node, operands, none);
    for (size_t i = 0; i < results.size(); ++i) computed_[node.outputs[i]] = std::move(results[i]);
    for (const ValueId input : node.inputs) release(input);
  }
  Tensor result = computed_.at(value.id());
  release(value.id());
  return result;
}

std::optional<std::vector<Dim>> Builder::known_dims(Val value) {
  if (const auto* dims = value.node().as<op::DimValue>()) return dims->elements;
  if (is_float(value.dtype()) || !is_constant(value)) return std::nullopt;
  if (const std::optional<Tensor> constant = constant_of(value)) return to_shape(to_ints(*constant));
  fail_unsupported(
      "a size or an index comes from constants too large to fold (over {} elements); store it in the model",
      limits::kFoldedElements);
}

std::vector<Dim> Builder::read_dims(Val value, const Symbol& unknown) {
  if (!is_integer(value.dtype()))
    fail_invalid("{} must be integers, not {}", unknown.name, name_of(value.dtype()));
  const Dim count = product(value.shape());
  if (count.is_constant() && count.value() > limits::kParts)
    fail_unsupported("there are {} {}, over the limit of {}", count.value(), unknown.name, limits::kParts);
  if (auto known = known_dims(value)) return *std::move(known);
  if (!count.is_constant()) {
    fail_unsupported(
        "the number of {} is known only at run time, but ranks are fixed in a plan; fix it with --shape",
        unknown.name);
  }
  std::vector<Dim> dims;
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): new nodes move the old ones.
  const Node node = value.node();
  const bool widens =
      node.is_map(Fn::kCast) && value.dtype() == DType::kI64 && value.operand(0).dtype() == DType::kI32;
  const bool regroups = node.is<op::Reshape>() && static_shape(value.operand(0).shape());
  if (widens || regroups || (node.is<op::Concat>() && value.rank() == 1)) {
    // Reading the parts keeps those that are known, and gives one symbol to one value however it is packed.
    for (const ValueId part : node.inputs) {
      for (Dim& dim : read_dims(Val(*this, part), unknown)) dims.push_back(std::move(dim));
    }
    return dims;
  }
  if (const auto found = read_.find(value.id()); found != read_.end()) {
    for (const Dim& dim : found->second) {
      require(is_less(unknown.min - 1, dim) * is_less(dim, unknown.max + 1),
              "{} is out of range for " + unknown.name, {dim});
    }
    return found->second;
  }
  for (int64_t i = 0; i < count.value(); ++i) dims.push_back(symbols().add(unknown));
  if (!dims.empty()) add_multi(op::ReadSizes{dims}, std::vector{reshape(cast(value, DType::kI64), {count})});
  return read_[value.id()] = dims;
}

void Builder::require(const Dim& condition, std::string_view message, std::vector<Dim> shown) {
  if (condition.range().min >= 1) return;
  if (condition == 0) {
    std::vector<std::string> texts;
    for (const Dim& dim : shown) texts.push_back(dim.to_string());
    fail_invalid("{}", fill_placeholders(message, texts));
  }
  if (required_.insert(condition.hash()).second)
    add_multi(op::Require{condition, std::string(message), std::move(shown)}, {});
}

void Builder::add_output(std::string name, Val value, std::vector<int> vanishing, bool is_state) {
  graph_.outputs.push_back({std::move(name), value.id(), std::move(vanishing), is_state});
}

Graph Builder::finish() {
  computed_.clear();
  return remove_dead_nodes(std::move(graph_));
}

}  // namespace castiron
