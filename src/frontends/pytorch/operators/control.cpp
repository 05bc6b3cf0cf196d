// Numbers that come from tensors, checks, and the operators that hold subgraphs.
#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/pytorch/numbers.h"
#include "frontends/pytorch/operators.h"
#include "frontends/pytorch/scope.h"

namespace castiron::pytorch {
namespace {

Item item(const Call& call) {
  const Val x = call.self();
  if (is_float(x.dtype())) return Item::computed_real(x);
  return x.dtype() == DType::kBool ? Item::truth(is_less(0, call.first().dim())) : Item(call.first().dim());
}

Item no_results(const Call& call) {
  call.arguments();
  return std::vector<Item>();
}

Item require(const Call& call) {
  const Dim holds = Item(cast(call.self(), DType::kBool)).dim();
  call.builder().require(holds,
                         call.has("assert_msg") ? call.item("assert_msg").text : "its condition is false");
  return std::vector<Item>();
}

Item require_range(const Call& call) {
  const Dim value = call.first().dim();
  const Dim most = call.dim("max", value);
  // As for inputs, a least size of 2 is only what tracing assumed.
  const Dim least = call.dim("min", 2) == 2 ? value : call.dim("min");
  call.builder().require(is_less(least - 1, value) * is_less(value, most + 1),
                         "{} is outside the range that the program was exported for", {value});
  return std::vector<Item>();
}

const Item& positional(const Call& call, size_t index) {
  if (index >= call.arguments().size()) fail_invalid("it has only {} arguments", call.arguments().size());
  return call.arguments()[index];
}

// The types that autocast chose are stated in the subgraph, and gradients do not matter.
Item inline_subgraph(const Call& call) {
  const std::vector<Item>& all = call.arguments();
  const auto subgraph = std::ranges::find(all, Item::Kind::kGraph, &Item::kind);
  if (subgraph == all.end()) fail_invalid("it has no subgraph");
  return call.scope().import_subgraph(*subgraph, {subgraph + 1, all.end()});
}

std::vector<Val> tensors_of(Builder& builder, std::span<const Item> items) {
  std::vector<Val> tensors;
  for (const Item& each : items) {
    if (each.kind != Item::Kind::kTensor) fail_unsupported("a branch or a loop may give only tensors");
    tensors.push_back(each.tensor(builder));
  }
  return tensors;
}

std::vector<Val> cond(const Call& call) {
  const auto results_in = [&](Nested& nested, size_t branch) {
    return tensors_of(nested.builder(), call.scope().import_subgraph(positional(call, branch),
                                                                     positional(call, 3).items, &nested));
  };
  Nested if_true(call.builder());
  Nested if_false(call.builder());
  const Branch first{if_true, results_in(if_true, 1)};
  const Branch second{if_false, results_in(if_false, 2)};
  if (first.results.size() != second.results.size())
    fail_invalid("its branches give different counts of results");
  return add_if(cast(call.self(), DType::kBool), first, second);
}

std::vector<Val> while_loop(const Call& call) {
  Builder& builder = call.builder();
  const auto apply = [&](size_t subgraph, const std::vector<Val>& carried, Nested* nested) {
    std::vector<Item> operands(carried.begin(), carried.end());
    std::ranges::copy(positional(call, 3).items, std::back_inserter(operands));
    return call.scope().import_subgraph(positional(call, subgraph), operands, nested);
  };
  const auto goes_on = [&](const std::vector<Val>& carried, Nested* nested) {
    const std::vector<Item> results = apply(0, carried, nested);
    if (results.size() != 1) fail_invalid("its condition gives {} results", results.size());
    return reshape(results[0].tensor(nested != nullptr ? nested->builder() : builder, DType::kBool), {});
  };
  std::vector<Val> carried = tensors_of(builder, positional(call, 2).items);
  LoopBuilder loop(builder, {}, goes_on(carried, nullptr));
  for (Val& value : carried) value = loop.carry(value);
  std::vector<Val> next = tensors_of(loop.body().builder(), apply(1, carried, &loop.body()));
  if (next.size() != carried.size())
    fail_invalid("its body gives {} values for {}", next.size(), carried.size());
  for (size_t i = 0; i < next.size(); ++i)
    next[i] = expect_shape(next[i], carried[i].shape(), "a carried value");
  return loop.finish(goes_on(next, &loop.body()), next, {}).carried;
}

}  // namespace

Operators control_operators() {
  Operators all{
      {"_assert_scalar _assert_async", require},
      {"_assert_tensor_metadata", no_results},
      {"higher_order.cond", cond},
      {"higher_order.while_loop", while_loop, Operator::Kind::kPlain,
       "It carries tensors, whose shapes stay."},
      {"higher_order.wrap_with_autocast higher_order.wrap_with_set_grad_enabled", inline_subgraph},
      {"item _local_scalar_dense", item},
      {"sym_constrain_range sym_constrain_range_for_size", require_range},
      {"sym_numel", [](const Call& c) { return product(c.self().shape()); }},
      {"sym_size", [](const Call& c) { return c.self().dim(c.axis()); }},
  };
  for (const std::string_view name : number_functions())
    all.push_back(
        {name, [name](const Call& c) { return apply_number_function(c.builder(), name, c.arguments()); }});
  return all;
}

}  // namespace castiron::pytorch
