#include "fusion/schedule.h"

#include <algorithm>
#include <map>

#include "base/interrupt.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "fusion/in_place.h"
#include "fusion/merge_loops.h"
#include "fusion/region_former.h"
#include "ir/math.h"

namespace castiron {
namespace {

// Forms the steps of one graph: the main one, a branch of an If, or the body of a Loop. It visits the nodes
// in reverse, so by the time that it reaches one, every reader has either fused it or asked for it in memory.
class BlockFormer {
 public:
  // `loop` is set if the graph is its body.
  BlockFormer(const Graph& graph, const SiteOf& site_of, std::vector<Buffer>& buffers,
              const op::Loop* loop = nullptr)
      : graph_(graph),
        site_of_(site_of),
        buffers_(buffers),
        analysis_(graph, site_of, loop),
        assignment_(analysis_, buffers),
        regions_(assignment_, site_of, block_.steps) {}

  // For the main graph. It gives the states' buffers their types and sizes.
  std::vector<StateLayout> lay_out_states(const std::vector<Dense>& inputs) {
    std::vector<StateLayout> layouts;
    // States of one length have one pitch, so that their layers are equal regions.
    std::map<uint64_t, Dim> rooms;
    for (const StateUpdate& state : analysis_.states) {
      StateLayout& layout = layouts.emplace_back(StateLayout{state.kind, state.appended_axis});
      Shape extents = graph_.type(state.chain.back()).shape;
      if (state.appended_axis) {
        Dim& length = extents[*state.appended_axis];
        const auto [room, is_new] = rooms.try_emplace(length.hash());
        if (is_new) room->second = graph_.symbols->add({.name = "room", .opt = 0});
        layout.room = room->second;
        layout.pitch = length = max(length, layout.room);
      }
      const int buffer =
          inputs[std::ranges::find(graph_.inputs, state.chain[0]) - graph_.inputs.begin()].buffer;
      buffers_[buffer] = {.dtype = state.storage, .size = product(extents), .pitch = layout.pitch};
      for (const ValueId value : state.chain) assignment_.set(value, {buffer, 0, row_major_strides(extents)});
    }
    return layouts;
  }

  // The first output of a loop's body is its condition.
  Block run(const std::vector<Dense>& inputs) {
    const bool is_body = analysis_.loop != nullptr;
    const int first_own_buffer = count_of(buffers_);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (assignment_.has(graph_.inputs[i])) continue;
      assignment_.set(graph_.inputs[i],
                      {inputs[i].buffer, 0, row_major_strides(graph_.type(graph_.inputs[i]).shape)});
    }
    auto state = analysis_.states.begin();
    for (size_t i = is_body ? 1 : 0; i < graph_.outputs.size(); ++i) {
      const ValueId output = graph_.outputs[i].value;
      if (graph_.outputs[i].is_state && state++->kind != StateLayout::Update::kReplaced) {
        block_.outputs.push_back({assignment_.of(output).buffer, graph_.type(output)});
        continue;
      }
      const bool passes_through = is_body && output == graph_.inputs[i - 1];
      block_.outputs.push_back(passes_through ? inputs[i - 1] : place_output(output));
    }
    if (is_body) block_.proceed = condition(graph_.outputs[0].value);
    // Before any reader asks where a part is.
    for (NodeId id = count_of(graph_.nodes) - 1; id >= 0; --id) {
      if (analysis_.is_assembled(graph_.nodes[id])) regions_.place_parts(id);
    }
    if (!graph_.nodes.empty()) {
      regions_.begin(count_of(graph_.nodes) - 1);
      regions_.flush_copies();
    }
    for (NodeId id = count_of(graph_.nodes) - 1; id >= 0; --id) {
      check_interrupt();
      regions_.begin(id);
      add_steps(graph_.nodes[id]);
    }
    std::ranges::reverse(block_.steps);
    update_in_place(block_, buffers_, first_own_buffer,
                    std::span(inputs).first(is_body ? block_.outputs.size() : 0));
    merge_loops(block_, *graph_.symbols, first_own_buffer);
    return std::move(block_);
  }

 private:
  Dense fresh(const TensorType& type) {
    return {assignment_.add_buffer({type.dtype, product(type.shape)}), type};
  }

  // The kernel that computes an output writes it in place, unless it is an input, a constant or already
  // placed.
  Dense place_output(ValueId output) {
    ValueId value = output;
    while (graph_.producer(value).is<op::Reshape>() && !analysis_.epilogues.contains(value)) {
      value = graph_.producer(value).inputs[0];
    }
    if (const std::optional<int> buffer = place_attention(value)) return {*buffer, graph_.type(output)};
    const Node& node = graph_.producer(value);
    const bool dense_result =
        node.is<op::Scan, op::TopK, op::Scatter, op::Nms, op::Composite, op::Custom>() &&
        std::ranges::is_sorted(analysis_.orders[value]);
    // Other readers would each need a copy in the order that they prefer.
    const bool suits_readers = analysis_.reads[value] == 1 || std::ranges::is_sorted(analysis_.orders[value]);
    const bool in_place =
        !assignment_.has(value) && suits_readers && (regions_.writes_anywhere(value) || dense_result);
    const TensorType& type = graph_.type(in_place ? value : output);
    const BufferSlice location{fresh(type).buffer, 0, row_major_strides(type.shape)};
    in_place ? assignment_.set(value, location) : regions_.copy(output, location);
    return {location.buffer, graph_.type(output)};
  }

  // Attention writes its heads in any order, as its own type.
  std::optional<int> place_attention(ValueId output) {
    const auto* transpose = graph_.producer(output).as<op::Transpose>();
    ValueId value = transpose != nullptr ? graph_.producer(output).inputs[0] : output;
    if (analysis_.is_stored_as_operand(value) && analysis_.reads[value] == 1)
      value = graph_.producer(value).inputs[0];
    const Order order = transpose != nullptr ? transpose->permutation : axis_range(0, 4);
    if (graph_.producer(value).as_composite<op::Attention>() == nullptr || analysis_.reads[value] != 1 ||
        order.back() != 3 || graph_.type(output).dtype != analysis_.storage[value])
      return std::nullopt;
    assignment_.set(value, assignment_.allocate(graph_.type(value).shape, analysis_.storage[value], order));
    return assignment_.of(value).buffer;
  }

  Condition condition(ValueId value) {
    const Node& node = graph_.producer(value);
    if (const auto* dims = node.as<op::DimValue>()) return dims->elements[0];
    if (const auto* constant = node.as<op::Constant>()) return Dim(to_ints(constant->weight.values())[0]);
    return Condition(std::in_place_type<int>, regions_.dense(value).buffer);
  }

  std::vector<Dense> dense_operands(const Node& node, size_t first) {
    std::vector<Dense> operands;
    for (size_t i = first; i < node.inputs.size(); ++i) operands.push_back(regions_.dense(node.inputs[i]));
    return operands;
  }

  std::vector<Dense> results(const Node& node) {
    std::vector<Dense> list;
    for (const ValueId output : node.outputs)
      list.push_back({assignment_.of(output).buffer, graph_.type(output)});
    return list;
  }

  Block nested(const Graph& graph, const std::vector<Dense>& inputs, const op::Loop* loop = nullptr) {
    return BlockFormer(graph, site_of_, buffers_, loop).run(inputs);
  }

  // A size that is a formula already, such as a loop's index, is assigned on the host, which saves a
  // device-to-host copy and the wait for it.
  void add_read(const Node& node, const std::vector<Dim>& symbols) {
    const auto* known = graph_.producer(node.inputs[0]).as<op::DimValue>();
    if (known == nullptr)
      return regions_.add({ReadStep{regions_.dense(node.inputs[0]).buffer, symbols}, node.sources});
    AssignStep assign;
    std::vector<op::Require> checks;
    for (size_t i = 0; i < symbols.size(); ++i) {
      const Dim value = min(max(known->elements[i], -kUnbounded), kUnbounded);
      const Interval range = symbols[i].range();
      const Dim fits = is_less(range.min - 1, value) * is_less(value, range.max + 1);
      const Symbol* symbol = symbols[i].symbol();
      if (fits != 1)
        checks.push_back(
            {fits, "{} is out of range for " + (symbol != nullptr ? symbol->name : "the size"), {value}});
      if (symbol == nullptr) continue;
      assign.symbols.push_back(symbols[i]);
      assign.values.push_back(value);
    }
    regions_.add({std::move(assign), node.sources});
    for (op::Require& check : checks) regions_.add({std::move(check), node.sources});
  }

  void add_steps(const Node& node) {
    if (const auto* check = node.as<op::Require>()) {
      regions_.add({*check, node.sources});
    } else if (const auto* read = node.as<op::ReadSizes>()) {
      add_read(node, read->symbols);
    } else if (const auto* custom = node.as<op::Custom>()) {
      regions_.add({CustomStep{*custom, dense_operands(node, 0), results(node)}, node.sources});
    } else if (const auto* branch = node.as<op::If>()) {
      const std::vector<Dense> operands = dense_operands(node, 1);
      regions_.add({IfStep{condition(node.inputs[0]), nested(*branch->then_branch, operands),
                           nested(*branch->else_branch, operands), results(node), branch->symbols},
                    node.sources});
    } else if (const auto* loop = node.as<op::Loop>()) {
      if (regions_.form_recurrence(node)) return;
      std::vector<Dense> operands = dense_operands(node, 1);
      const std::vector<Dense> carried = results(node);
      const std::vector<Dense> initial(operands.begin(), operands.begin() + count_of(carried));
      std::ranges::copy(carried, operands.begin());
      regions_.add({LoopStep{condition(node.inputs[0]), initial, carried, nested(*loop->body, operands, loop),
                             loop->symbols},
                    node.sources});
    } else if (!node.is<op::Input, op::Constant>() &&
               !(node.is<op::Reshape>() && analysis_.is_in_state[node.outputs[0]]) &&
               std::ranges::any_of(node.outputs, [&](ValueId output) { return assignment_.has(output); })) {
      // Some later kernel loads a result. Otherwise the node has been fused into all of its readers.
      regions_.compute();
    }
  }

  const Graph& graph_;
  const SiteOf& site_of_;
  std::vector<Buffer>& buffers_;
  Analysis analysis_;
  BufferAssignment assignment_;
  Block block_;
  RegionFormer regions_;
};

}  // namespace

CASTIRON_DEFINE_SPECIAL_MEMBERS(StepWork);

void for_each_step(const Block& block, const std::function<void(const Step&)>& visit) {
  for (const Step& step : block.steps) {
    visit(step);
    if (const auto* branch = std::get_if<IfStep>(&step.work)) {
      for_each_step(branch->then_block, visit);
      for_each_step(branch->else_block, visit);
    } else if (const auto* loop = std::get_if<LoopStep>(&step.work)) {
      for_each_step(loop->body, visit);
    }
  }
}

void for_each_step_to_edit(Block& block, const std::function<void(Step&)>& visit) {
  for_each_step(block, [&](const Step& step) { visit(const_cast<Step&>(step)); });
}

Schedule fuse(const Graph& graph, const SiteOf& site_of) {
  Schedule schedule{.symbols = graph.symbols};
  for (const ValueId input : graph.inputs) {
    const TensorType& type = graph.type(input);
    schedule.inputs.push_back({count_of(schedule.buffers), type});
    schedule.buffers.push_back({type.dtype, product(type.shape)});
  }
  BlockFormer former(graph, site_of, schedule.buffers);
  schedule.states = former.lay_out_states(schedule.inputs);
  schedule.main = former.run(schedule.inputs);
  return schedule;
}

}  // namespace castiron
