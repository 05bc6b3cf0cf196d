// Sequences and optionals.
#include "base/error.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"
#include "frontends/size_limits.h"

namespace castiron::onnx {
namespace {

// The sizes of the parts, as a vector whose length may be dynamic.
Val part_sizes(const Call& call, const Dim& extent) {
  if (call[1].rank() > 0) return cast(call.tensor(1, 1), DType::kI64);
  Builder& builder = call.builder();
  const Dim size = call.dim(1, "the size of a part", 1);
  const Val whole = builder.dim_value(size);
  return minimum(whole, builder.dim_value(extent) - iota(builder, ceil_div(extent, size)) * whole);
}

Items split_to_sequence(const Call& call) {
  const Val x = call[0];
  const int axis = normalize_axis(call.integer("axis", 0), x.rank());
  // PyTorch's unbind() gives a size of 1 and means keepdims to hold, as ONNX Runtime reads it.
  const bool by_ones =
      !call.has(1) || (call[1].rank() == 0 && call.builder().known_dims(call[1]) == Shape{1});
  if (!by_ones) return {List::split(x, axis, part_sizes(call, x.dim(axis)))};
  return {List::unstack(move_axis(call.flag("keepdims", true) ? unsqueeze(x, axis + 1) : x, axis, 0))};
}

Items sequence_erase(const Call& call) {
  return {call.list(0).erased(call.has(1) ? call.scalar(1) : call.builder().dim_value(-1))};
}

Items sequence_map(const Call& call) {
  const Dim length = call.list(0).length();
  if (!length.is_constant()) fail_unsupported("the length of the sequence is dynamic; fix it with --shape");
  Items mapped(call.output_count(), List());
  for (int64_t i = 0; i < checked_parts(length.value()); ++i) {
    Items arguments = call.items();
    for (Item& argument : arguments) {
      if (argument.list) argument = argument.list->at(call.builder().dim_value(i));
    }
    const Items results = call.import_graph("body", nullptr, arguments);
    for (size_t k = 0; k < mapped.size(); ++k) {
      if (k >= results.size() || !results[k].tensor)
        fail_invalid("its body must give a tensor for each output");
      mapped[k] = mapped[k].list->inserted(results[k].tensor, {});
    }
  }
  return mapped;
}

Items optional_get_element(const Call& call) {
  if (!call.has(0)) fail_invalid("the optional is empty");
  return {call.item(0).is_optional ? call[0] : call.item(0)};
}

Val optional_has_element(const Call& call) {
  const Item item = call.item(0);
  return call.builder().dim_value(item.is_optional ? item.tensor.dim(0) : item ? 1 : 0, DType::kBool);
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence",
       [](const Call& c) { return c.list(0).concatenated(c.integer("axis"), c.flag("new_axis")); }},
      {"Optional", [](const Call& c) { return Items{c.item(0)}; },
       "Whether it is empty must be known at build time, unless it is an input of the model."},
      {"OptionalGetElement", optional_get_element},
      {"OptionalHasElement", optional_has_element},
      {"SequenceAt", [](const Call& c) { return c.list(0).at(c.scalar(1)); },
       "With a run-time position or length, the tensors must have one rank."},
      {"SequenceConstruct", [](const Call& c) { return Items{List(c.tensors())}; }},
      {"SequenceEmpty", [](const Call&) { return Items{List()}; }},
      {"SequenceErase", sequence_erase},
      {"SequenceInsert",
       [](const Call& c) { return Items{c.list(0).inserted(c[1], c.has(2) ? c.scalar(2) : Val())}; }},
      {"SequenceLength", [](const Call& c) { return c.builder().dim_value(c.list(0).length()); }},
      {"SequenceMap", sequence_map, "The length must be known at build time."},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace castiron::onnx
