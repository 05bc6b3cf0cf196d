// A recurrent layer as one region. It is recognised from its Loop, so any cell qualifies, however it was
// exported: a counted loop that multiplies one state by constant weights, and is elementwise otherwise.
#include <algorithm>
#include <map>
#include <utility>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "fusion/overflow.h"
#include "fusion/region_former.h"
#include "ir/math.h"

namespace castiron {
namespace {

using loop::Ref;

// The n for which `condition` is index + 1 < n.
std::optional<Dim> trip_count(const Dim& condition, const Dim& part, const Dim& index) {
  Dim count = part + index + 1;
  if (!count.depends_on(index.symbol()->id) && is_less(index + 1, count) == condition) return count;
  for (const Dim& operand : part.atom() != nullptr ? part.atom()->operands : Shape()) {
    if (std::optional<Dim> found = trip_count(condition, operand, index)) return found;
  }
  return std::nullopt;
}

std::optional<Dim> formula_of(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (product(graph.type(value).shape) != 1) return std::nullopt;
  if (const auto* dims = node.as<op::DimValue>()) return dims->elements[0];
  if (const auto* constant = node.as<op::Constant>()) return to_ints(constant->weight.values())[0];
  return std::nullopt;
}

// Writes the body's arithmetic for one unit of one sequence at one step.
class CellWriter {
 public:
  /// A load, whose operand and offset are not set yet, of a value of the body at an index.
  struct PendingLoad {
    Ref ref;
    ValueId value;
    Index index;
  };

  /// `states` are inputs of the body; the other carried ones may not be read.
  CellWriter(const Graph& body, const Dim& iteration, LoopProgram& cell, int64_t gates,
             std::vector<ValueId> states, size_t carried_count)
      : body_(body),
        iteration_(iteration),
        cell_(cell),
        gates_(gates),
        states_(std::move(states)),
        carried_(body.inputs.begin(), body.inputs.begin() + static_cast<ptrdiff_t>(carried_count)) {}

  std::vector<PendingLoad> loads;

  Dim at_step(const Dim& formula) const { return formula.substitute(iteration_, cell_.outer[0].variable); }

  /// The index in a tensor of `shape` of the element that belongs to this sequence and unit.
  Index own_index(const Shape& shape) const {
    return reshape_index({cell_.outer[1].variable, cell_.outer[2].variable},
                         {cell_.outer[1].extent, cell_.outer[2].extent}, shape);
  }

  std::optional<Ref> write(ValueId value, const Index& index) {
    constexpr size_t kMostInstructions = 160;
    for (const auto& [known, ref] : written_[value]) {
      if (known == index) return ref;
    }
    if (++visits_ > 4 * kMostInstructions || cell_.code.size() > kMostInstructions) return std::nullopt;
    const std::optional<Ref> ref = write_new(value, index);
    if (ref) written_[value].emplace_back(index, *ref);
    return ref;
  }

 private:
  template <class Op>
  Ref add(Op op, DType dtype) {
    cell_.code.push_back({std::move(op), register_type(dtype)});
    return count_of(cell_.code) - 1;
  }

  std::optional<Ref> write_new(ValueId value, Index index) {
    const Node& node = body_.producer(value);
    const auto& [dtype, shape] = body_.type(value);
    if (node.is_view()) {
      index = operand_index(body_, node, index);
      for (Dim& position : index) position = at_step(position);
      return write(node.inputs[0], index);
    }
    if (node.is<op::MatMul>()) return gate(shape, index);
    if (const auto* map = node.as<op::Map>()) return apply(node, *map, index);
    if (const auto* dims = node.as<op::DimValue>(); dims != nullptr && dims->elements.size() == 1) {
      const Ref wide = add(loop::Index{at_step(dims->elements[0])}, DType::kI64);
      return add(loop::Apply{Fn::kCast, {wide}, DType::kI64, dtype}, dtype);
    }
    const auto* constant = node.as<op::Constant>();
    if (constant != nullptr && constant->weight.is_uniform())
      return add(loop::Literal{converted(element_at(constant->weight.stored(), 0), register_type(dtype))},
                 dtype);
    if (const auto state = std::ranges::find(states_, value); state != states_.end()) {
      const auto number = static_cast<int>(gates_ + (state - states_.begin()));
      return index == own_index(shape) ? std::optional(add(loop::Accumulator{number}, dtype)) : std::nullopt;
    }
    if (constant == nullptr && (!node.is<op::Input>() || contains(carried_, value))) return std::nullopt;
    loads.push_back({add(loop::Load{}, dtype), value, std::move(index)});
    return loads.back().ref;
  }

  std::optional<Ref> gate(const Shape& shape, const Index& index) {
    const Dim own = cell_.outer[1].variable * shape.back() + cell_.outer[2].variable;
    for (int number = 0; number < gates_; ++number) {
      if (offset_of(index, row_major_strides(shape)) == own + number * cell_.outer[2].extent)
        return add(loop::Accumulator{number}, DType::kF32);
    }
    return std::nullopt;
  }

  std::optional<Ref> apply(const Node& node, const op::Map& map, const Index& index) {
    if (is_integer(map.dtype) && register_type(map.dtype) != map.dtype) return std::nullopt;
    std::vector<Ref> arguments;
    for (const ValueId input : node.inputs) {
      const std::optional<Ref> argument = write(input, index);
      if (!argument) return std::nullopt;
      arguments.push_back(*argument);
    }
    return add(loop::Apply{map.fn, std::move(arguments), body_.type(node.inputs.back()).dtype, map.dtype},
               map.dtype);
  }

  const Graph& body_;
  Dim iteration_;
  LoopProgram& cell_;
  int64_t gates_;
  std::vector<ValueId> states_, carried_;
  std::map<ValueId, std::vector<std::pair<Index, Ref>>> written_;
  size_t visits_ = 0;
};

// What makes a Loop a recurrent layer, short of its cell.
struct Layer {
  const Node* gemm = nullptr;
  Dim steps, batch;
  int64_t units = 0, gates = 0;
  /// Places among the carried values: of the states, the multiplied one first, and of the stacked outputs.
  std::vector<size_t> states, stacked;
};

ValueId under_reshapes(const Graph& graph, ValueId value) {
  // A model in 16 bits widens the state for its GEMM.
  const auto keeps_value = [&](const Node& node) {
    return node.is<op::Reshape>() || (node.is_map(Fn::kCast) && node.as<op::Map>()->dtype == DType::kF32);
  };
  while (keeps_value(graph.producer(value))) value = graph.producer(value).inputs[0];
  return value;
}

std::optional<Layer> as_layer(const Graph& graph, const Node& node) {
  constexpr int64_t kMostGates = 4;
  const op::Loop& loop = *node.as<op::Loop>();
  const Graph& body = *loop.body;
  const std::optional<Dim> starts = formula_of(graph, node.inputs[0]);
  const std::optional<Dim> goes_on = formula_of(body, body.outputs[0].value);
  const std::optional<Dim> count = goes_on ? trip_count(*goes_on, *goes_on, loop.index()) : std::nullopt;
  if (loop.symbols.size() != 1 || !count || starts != is_less(0, *count)) return std::nullopt;
  Layer layer{.steps = max(*count, 0)};
  for (const Node& each : body.nodes) {
    if (!each.defined_symbols().empty() ||
        (each.is<op::MatMul>() && std::exchange(layer.gemm, &each) != nullptr))
      return std::nullopt;
  }
  if (layer.gemm == nullptr) return std::nullopt;
  const TensorType& weights = body.type(layer.gemm->inputs[1]);
  if (weights.dtype != DType::kF32 || !static_shape(weights.shape)) return std::nullopt;
  layer.units = weights.shape.end()[-2].value();
  layer.gates = floor_div(weights.shape.back().value(), layer.units);
  if (layer.gates < 1 || layer.gates > kMostGates ||
      product(weights.shape) != layer.gates * layer.units * layer.units)
    return std::nullopt;
  layer.batch = body.type(layer.gemm->inputs[0]).shape.end()[-2];
  const ValueId multiplied = under_reshapes(body, layer.gemm->inputs[0]);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const TensorType& type = body.type(body.inputs[i]);
    const bool is_stacked = body.producer(body.outputs[i + 1].value).is<op::Scatter>();
    const Dim size = layer.batch * layer.units * (is_stacked ? layer.steps : 1);
    if (register_type(type.dtype) != DType::kF32 || product(type.shape) != size) return std::nullopt;
    std::vector<size_t>& list = is_stacked ? layer.stacked : layer.states;
    list.insert(body.inputs[i] == multiplied ? list.begin() : list.end(), i);
  }
  return !layer.states.empty() && body.inputs[layer.states[0]] == multiplied ? std::optional(layer)
                                                                             : std::nullopt;
}

// Whether a check of the body holds at every step.
bool always_holds(const op::Require& check, const Dim& iteration, const Dim& steps,
                  const CellWriter& writer) {
  return check.condition == is_less(iteration, steps) || writer.at_step(check.condition) == 1;
}

}  // namespace

bool RegionFormer::form_recurrence(const Node& node) {
  const op::Loop& loop = *node.as<op::Loop>();
  const Graph& body = *loop.body;
  const std::optional<Layer> layer = as_layer(graph_, node);
  if (!layer) return false;
  const Site site = site_of_(*layer->gemm);
  if (layer->units > site.most_recurrent_units || std::ranges::any_of(body.nodes, [&](const Node& each) {
        return site_of_(each).device != analysis_.device[node_];
      }))
    return false;

  RecurrenceRegion work{.gates = layer->gates,
                        .cell = {make_axes(graph_, {layer->steps, layer->batch, layer->units})}};
  const Index point = variables_of(work.cell.outer);
  std::vector<ValueId> state_inputs;
  for (const size_t i : layer->states) state_inputs.push_back(body.inputs[i]);
  CellWriter writer(body, loop.index(), work.cell, layer->gates, state_inputs, node.outputs.size());
  const auto write_own = [&](ValueId value) {
    return writer.write(value, writer.own_index(body.type(value).shape));
  };
  for (const Node& each : body.nodes) {
    const auto* check = each.as<op::Require>();
    if (check != nullptr && !always_holds(*check, loop.index(), layer->steps, writer)) return false;
  }
  for (const size_t i : layer->states) {
    const std::optional<Ref> next = write_own(body.outputs[i + 1].value);
    if (!next) return false;
    work.states.push_back({.next = *next});
  }
  // Each step must replace one row of a stacked output, and so all steps all of it.
  std::vector<loop::Store> stores;
  for (const size_t i : layer->stacked) {
    const Node& scatter = body.producer(body.outputs[i + 1].value);
    const std::optional<Dim> row =
        scatter.inputs.size() == 3 ? formula_of(body, scatter.inputs[2]) : std::nullopt;
    if (scatter.inputs[0] != body.inputs[i] || scatter.as<op::Scatter>()->axis != 0 ||
        scatter.as<op::Scatter>()->combine || body.type(body.inputs[i]).shape[0] != layer->steps ||
        (row != loop.index() && row != layer->steps - 1 - loop.index()))
      return false;
    const std::optional<Ref> value = write_own(scatter.inputs[1]);
    if (!value) return false;
    stores.push_back({static_cast<int>(i),
                      (writer.at_step(*row) * layer->batch + point[1]) * layer->units + point[2], *value});
  }
  const Analysis body_analysis(body, site_of_, &loop);
  std::vector<Buffer> unused;
  const std::vector<loop::Axis> weight_axes =
      make_axes(graph_, {1, 1, layer->units, layer->gates * layer->units});
  Index weight_index(body.type(layer->gemm->inputs[1]).rank() - 2);
  weight_index.insert(weight_index.end(), {weight_axes[2].variable, weight_axes[3].variable});
  const auto weights = BufferAssignment(body_analysis, unused)
                           .affine_access(layer->gemm->inputs[1], weight_index, weight_axes);
  if (!weights || !weights->is_constant || !weights->offset.is_constant() || !static_shape(weights->strides))
    return false;

  // It is a recurrence, so its operands get their locations.
  Region region{.precision = site.precision, .types = {site.activations, site.activations}};
  const auto stored = std::make_shared<const Weight>(body.producer(weights->base).as<op::Constant>()->weight);
  region.weights_name = stored->name();
  if (site.activations == DType::kF16) region.if_operand_overflows = overflow_message(*layer->gemm);
  region.operands.push_back({-1, stored->element_dtype(), stored->size(), stored});
  work.weights = {0, weights->offset, weights->shape, weights->strides};
  const auto result_of = [&](size_t i) {
    return operand_for(region, assignment_, assignment_.of(node.outputs[i]).buffer, true);
  };
  for (const CellWriter::PendingLoad& load : writer.loads) {
    View source;
    if (const auto* constant = body.producer(load.value).as<op::Constant>()) {
      const DType dtype = constant->weight.element_dtype();
      const int buffer =
          assignment_.add_buffer({dtype, constant->weight.size(), stored_as(constant->weight, dtype)});
      source = {.operand = operand_for(region, assignment_, buffer),
                .strides = row_major_strides(body.type(load.value).shape)};
    } else {
      const ValueId outer =
          node.inputs[1 + (std::ranges::find(body.inputs, load.value) - body.inputs.begin())];
      source = view(region, outer, as_it_is(outer), nullptr, std::nullopt, analysis_.orders[outer]);
    }
    work.cell.code[load.ref].op =
        loop::Load{source.operand, source.offset + offset_of(load.index, source.strides)};
  }
  for (size_t i = 0; i < work.states.size(); ++i) {
    const ValueId initial = node.inputs[1 + layer->states[i]];
    const Shape& shape = graph_.type(initial).shape;
    const Shape extents{layer->batch, layer->units};
    const AccessPattern pattern{extents, [&](const Index& p) { return reshape_index(p, extents, shape); }};
    work.states[i].initial =
        view(region, initial, pattern, nullptr, std::nullopt, axis_range(0, count_of(shape)));
    work.states[i].result = result_of(layer->states[i]);
  }
  for (loop::Store& store : stores) {
    store.operand = result_of(store.operand);
    work.cell.code.push_back({store, DType::kF32});
  }
  region.work = std::move(work);
  if (are_symbols_used(graph_, node_))
    steps_.push_back({AssignStep{{loop.index()}, {layer->steps}}, node.sources});
  add_region(std::move(region));
  return true;
}

}  // namespace castiron
