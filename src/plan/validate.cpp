#include "base/dtype.h"
#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "castiron/plugin.h"
#include "plan/refitting.h"

namespace castiron {
namespace {

void expect(bool holds, std::string_view what) {
  if (!holds) fail_invalid("its metadata has a bad {}", what);
}

void expect_index(int64_t index, size_t count, std::string_view what) {
  expect(index >= 0 && static_cast<size_t>(index) < count, what);
}

class Validator {
 public:
  Validator(const detail::PlanData& plan, const fb::VariantT& variant) : plan_(plan), variant_(variant) {}

  void run() const {
    expect(variant_.place <= fb::Place::Device && !variant_.blocks.empty(), "variant");
    check_program();
    for (const fb::Allocation& allocation : variant_.allocations) check(allocation);
    for (const fb::Buffer& buffer : variant_.buffers) {
      expect_index(buffer.allocation(), variant_.allocations.size(), "allocation");
      check_register(buffer.offset());
    }
    for (const auto& weight : variant_.weights) checked_allocation(weight->allocation, fb::Storage::Weight);
    for (const auto& port : variant_.inputs) check(*port, fb::Storage::Input);
    expect(std::ranges::is_sorted(variant_.inputs, {},
                                  [](const auto& port) { return port->default_value >= 0; }),
           "port");
    for (const auto& port : variant_.outputs) check(*port, fb::Storage::Output);
    for (const auto& state : variant_.states) check(*state);
    for (size_t block = 0; block < variant_.blocks.size(); ++block) {
      for (const auto& step : variant_.blocks[block]->steps) check(*step, block);
    }
  }

 private:
  void check_register(int index) const { expect_index(index, variant_.program.size(), "register"); }
  void check_buffer(int index) const { expect_index(index, variant_.buffers.size(), "buffer"); }
  static void check_dtype(uint8_t dtype) { expect(dtype < kDTypeCount, "type"); }
  void check_place(fb::Place place) const { expect(place <= variant_.place, "place"); }

  const fb::Allocation& checked_allocation(int index, fb::Storage storage) const {
    expect_index(index, variant_.allocations.size(), "allocation");
    expect(variant_.allocations[index].storage() == storage, "storage");
    return variant_.allocations[index];
  }

  void check_registers(const std::vector<int>& registers) const {
    for (const int index : registers) check_register(index);
  }

  void check_symbols(const std::vector<int>& symbols) const {
    for (const int index : symbols) expect_index(index, variant_.symbols.size(), "symbol");
  }

  void check_program() const {
    for (size_t i = 0; i < variant_.program.size(); ++i) {
      const fb::IntInstruction& instruction = variant_.program[i];
      expect(instruction.op() <= fb::IntOp::Broadcast, "integer operation");
      if (instruction.op() == fb::IntOp::Symbol)
        expect_index(instruction.a(), variant_.symbols.size(), "symbol");
      if (instruction.op() > fb::IntOp::Symbol) {
        expect_index(instruction.a(), i, "register");
        expect_index(instruction.b(), i, "register");
      }
    }
  }

  void check(const fb::Allocation& allocation) const {
    check_register(allocation.bytes());
    check_place(allocation.place());
    switch (allocation.storage()) {
      case fb::Storage::Working:
      case fb::Storage::Undo: return;
      case fb::Storage::Input: return expect_index(allocation.index(), variant_.inputs.size(), "input");
      case fb::Storage::Output: return expect_index(allocation.index(), variant_.outputs.size(), "output");
      case fb::Storage::Weight: return expect_index(allocation.index(), plan_.sections.size(), "section");
      case fb::Storage::State:
      case fb::Storage::NextState:
        expect_index(allocation.index(), variant_.states.size(), "state");
        [[fallthrough]];
      case fb::Storage::RandomState: return expect(allocation.place() == variant_.place, "place");
    }
    expect(false, "storage");
  }

  void check(const fb::PortT& port, fb::Storage storage) const {
    check_dtype(port.dtype);
    expect_index(port.allocation, variant_.allocations.size(), "allocation");
    expect(variant_.allocations[port.allocation].storage() == storage, "port");
    for (const auto& axis : port.axes) check_register(axis->extent);
    expect(!port.is_optional || !port.axes.empty(), "port");
    for (const int axis : port.vanishing) expect_index(axis, port.axes.size(), "axis");
    expect(std::ranges::adjacent_find(port.vanishing, std::greater_equal()) == port.vanishing.end(), "port");
    if (port.default_value < 0) return;
    const fb::Allocation& value = checked_allocation(port.default_value, fb::Storage::Weight);
    expect(plan_.sections[value.index()].byte_size() ==
               element_count(port.default_shape) * size_of(static_cast<DType>(port.dtype)),
           "default value");
  }

  void check(const fb::StateT& state) const {
    expect(state.port != nullptr && !state.port->is_optional && state.update <= fb::StateUpdate::MAX,
           "state");
    check(*state.port, fb::Storage::State);
    check_dtype(state.stored_dtype);
    const int rank = count_of(state.port->axes);
    expect(count_of(state.start) == rank && count_of(state.next) == rank && state.length_axis < rank &&
               state.row_axis < rank,
           "state");
    check_registers(state.start);
    check_registers(state.next);
    if (state.room < 0) return;
    expect(state.length_axis >= 0, "state");
    check_symbols({state.room});
    check_register(state.pitch);
  }

  void check(const fb::UndoT& undo) const {
    expect_index(undo.state, variant_.states.size(), "state");
    check_registers({undo.count, undo.row_bytes});
    check_buffer(undo.places);
    check_buffer(undo.rows);
  }

  void check(const fb::TensorMapT& map) const {
    constexpr size_t kMostAxes = 5;
    check_buffer(map.buffer);
    check_register(map.offset);
    check_registers(map.extents);
    check_registers(map.strides);
    const size_t rank = map.extents.size();
    const bool im2col = !map.lower_corner.empty();
    expect(rank <= kMostAxes && map.strides.size() + 1 == rank && map.element_strides.size() == rank &&
               map.box.size() == (im2col ? 2 : rank) && map.upper_corner.size() == map.lower_corner.size() &&
               (!im2col || map.lower_corner.size() + 2 == rank),
           "tensor map");
  }

  void check(const fb::LaunchT& launch) const {
    check_place(fb::Place::Device);
    if (launch.library.empty()) expect_index(launch.cubin, plan_.sections.size(), "section");
    expect(launch.grid.size() == 3, "grid");
    check_registers(launch.grid);
    for (const auto& map : launch.tensor_maps) check(*map);
    for (const fb::Argument& argument : launch.arguments) {
      const fb::ArgumentKind kind = argument.kind();
      expect(kind <= fb::ArgumentKind::MAX, "argument");
      if (kind == fb::ArgumentKind::Pointer) check_buffer(argument.value());
      if (kind == fb::ArgumentKind::Int32 || kind == fb::ArgumentKind::Int64)
        check_register(argument.value());
      if (kind == fb::ArgumentKind::TensorMap)
        expect_index(argument.value(), launch.tensor_maps.size(), "tensor map");
    }
  }

  void check(const fb::CustomT& custom) const {
    check_place(custom.place);
    check_symbols(custom.symbols);
    for (const auto& attribute : custom.attributes) {
      check_dtype(attribute->dtype);
      const Tensor value(static_cast<DType>(attribute->dtype), attribute->shape, nullptr);
      expect(attribute->shape.size() <= CASTIRON_MAX_RANK && value.byte_size() == attribute->data.size(),
             "attribute");
    }
    for (const auto* tensors : {&custom.inputs, &custom.outputs}) {
      for (const auto& tensor : *tensors) {
        check_dtype(tensor->dtype);
        check_registers(tensor->shape);
        expect(tensor->shape.size() <= CASTIRON_MAX_RANK, "rank");
        if (!custom.shapes_only) check_buffer(tensor->buffer);
      }
    }
  }

  void check(const fb::WorkT& work) const {
    check_registers({work.operations, work.bytes, work.condition});
    check_registers(work.size_values);
    for (const fb::Access& access : work.accesses) {
      check_buffer(access.buffer());
      check_register(access.bytes());
    }
  }

  void check(const fb::StepT& step, size_t block) const {
    const auto check_block = [&](int index) {
      expect_index(index, variant_.blocks.size(), "block");
      expect(static_cast<size_t>(index) > block, "block");
    };
    for (const int source : step.sources) expect_index(source, variant_.sources.size(), "source");
    if (step.first_message != -1) expect_index(step.first_message, variant_.messages.size(), "message");
    expect(step.action.value != nullptr, "step");
    if (step.work) check(*step.work);
    if (step.undo) check(*step.undo);
    if (const auto* launch = step.action.AsLaunch()) check(*launch);
    if (const auto* custom = step.action.AsCustom()) check(*custom);
    if (const auto* kernel = step.action.AsCpuKernel()) {
      for (const int buffer : kernel->buffers) check_buffer(buffer);
      check_registers(kernel->parameters);
    } else if (const auto* copy = step.action.AsCopy()) {
      check_buffer(copy->source);
      check_buffer(copy->target);
      check_register(copy->bytes);
    } else if (const auto* reserve = step.action.AsReserve()) {
      expect_index(reserve->allocation, variant_.allocations.size(), "allocation");
    } else if (const auto* grow = step.action.AsGrow()) {
      checked_allocation(grow->allocation, fb::Storage::Working);
      check_register(grow->bytes);
    } else if (const auto* swap = step.action.AsSwap()) {
      expect(checked_allocation(swap->first, fb::Storage::Working).place() ==
                 checked_allocation(swap->second, fb::Storage::Working).place(),
             "place");
    } else if (const auto* read = step.action.AsRead()) {
      check_buffer(read->buffer);
      check_dtype(read->dtype);
      check_symbols(read->symbols);
    } else if (const auto* assign = step.action.AsAssign()) {
      check_symbols(assign->symbols);
      check_registers(assign->values);
      expect(assign->symbols.size() == assign->values.size(), "assignment");
    } else if (const auto* condition = step.action.AsCheck()) {
      check_register(condition->condition);
      check_registers(condition->shown);
      expect(step.first_message >= 0, "message");
    } else if (const auto* branch = step.action.AsIf()) {
      check_register(branch->condition);
      check_block(branch->then_block);
      check_block(branch->else_block);
    } else if (const auto* loop = step.action.AsWhile()) {
      check_register(loop->condition);
      check_block(loop->body);
    }
  }

  const detail::PlanData& plan_;
  const fb::VariantT& variant_;
};

}  // namespace

void validate(const detail::PlanData& plan) {
  const auto& variants = plan.metadata.variants;
  expect(!variants.empty(), "list of variants");
  recipes_of(plan);
  const auto same_port = [](const auto& x, const auto& y) {
    return x->name == y->name && x->dtype == y->dtype && x->axes.size() == y->axes.size() &&
           x->is_optional == y->is_optional && (x->default_value < 0) == (y->default_value < 0);
  };
  std::map<std::string, fb::Place> places;
  for (const auto& variant : variants) {
    Validator(plan, *variant).run();
    expect(places.try_emplace(variant->architecture, variant->place).first->second == variant->place,
           "variant");
    expect(std::ranges::equal(variant->inputs, variants[0]->inputs, same_port) &&
               std::ranges::equal(variant->outputs, variants[0]->outputs, same_port) &&
               std::ranges::equal(variant->states, variants[0]->states, same_port, &fb::StateT::port,
                                  &fb::StateT::port),
           "variant");
  }
}

}  // namespace castiron
