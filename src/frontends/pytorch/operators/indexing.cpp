#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/pytorch/operators.h"

namespace castiron::pytorch {
namespace {

bool is_mask(Val index) { return index.dtype() == DType::kBool || index.dtype() == DType::kU8; }

std::vector<Val> true_coordinates(Val mask) {
  return unravel(true_positions(cast(flatten(mask), DType::kBool)), mask.shape());
}

/// NumPy's advanced indexing: the indexed axes stay in place if they are neighbours, and else come first.
struct Subscript {
  std::vector<Val> indices;
  std::vector<int> order;
  int first = 0;
};

Subscript read_subscript(const Call& call) {
  const Val x = call.self();
  Subscript subscript;
  std::vector<int> indexed;
  int axis = 0;
  for (const Item& item : call.item("indices").items) {
    if (item.kind == Item::Kind::kNone) {
      ++axis;
      continue;
    }
    const Val index = item.tensor(call.builder());
    if (is_mask(index) && index.rank() == 0)
      fail_unsupported("an index is a bool without axes; use torch.where");
    const std::vector<Val> parts =
        is_mask(index)
            ? true_coordinates(expect_shape(index, extents(x, axis, axis + index.rank()), "the mask"))
            : std::vector{index};
    for (const Val part : parts) {
      subscript.indices.push_back(part);
      indexed.push_back(normalize_axis(axis++, x.rank()));
    }
  }
  if (indexed.empty()) fail_invalid("it has no indices");
  subscript.order = axis_range(0, x.rank());
  if (indexed.back() - indexed.front() + 1 == count_of(indexed)) {
    subscript.first = indexed.front();
  } else {
    std::ranges::stable_partition(subscript.order, [&](int each) { return contains(indexed, each); });
  }
  return subscript;
}

Val import_index(const Call& call) {
  const auto [indices, order, first] = read_subscript(call);
  const Val x = transpose(call.self(), order);
  return indices.size() == 1 ? gather_axis(x, indices[0], first) : gather(x, indices, first);
}

// Values may have more axes than their target, if those are leading and have extent 1.
Val spread_over(Val values, const Shape& shape) {
  return broadcast_to(drop_axes(values, axis_range(0, values.rank() - count_of(shape))), shape);
}

Val index_put(const Call& call) {
  const Val values = call.value("values");
  const bool adds = call.flag("accumulate");
  const std::vector<Item>& items = call.item("indices").items;
  // One value for all places of a mask needs no count of those.
  if (!items.empty() && items.back().variable && is_mask(items.back().variable->read()) && !adds &&
      product(values.shape()) == 1 &&
      std::ranges::count(items, Item::Kind::kNone, &Item::kind) + 1 == count_of(items)) {
    const Val mask = cast(items.back().variable->read(), DType::kBool);
    const int rest = std::max(call.x().rank() - (count_of(items) - 1) - mask.rank(), 0);
    return select(reshape(mask, joined({mask.shape(), Shape(rest, 1)})), reshape(values, {}), call.x());
  }
  const auto [indices, order, first] = read_subscript(call);
  const Val x = transpose(call.x(), order);
  const Val written = scatter(x, spread_over(values, gather(x, indices, first).shape()), indices, first,
                              adds ? std::optional(Fn::kAdd) : std::nullopt);
  std::vector<int> inverse(order.size());
  for (int axis = 0; axis < x.rank(); ++axis) inverse[order[axis]] = axis;
  return transpose(written, inverse);
}

Val take_along(const Call& call) {
  if (!call.has("dim")) return gather(flatten(call.self()), {flatten(call["indices"])}, 0);
  const int axis = call.axis();
  Shape own = call.self().shape();
  Shape taken = call["indices"].shape();
  if (own.size() != taken.size()) fail_invalid("its indices have another rank than its data");
  own[axis] = taken[axis] = 1;
  own = taken = broadcast_shapes(call.builder(), own, taken);
  own[axis] = call.self().dim(axis);
  taken[axis] = call["indices"].dim(axis);
  return gather_elements(broadcast_to(call.self(), own), broadcast_to(call["indices"], taken), axis);
}

// The source may be a number, or larger than the indices.
Val updates_for(Val indices, Val source) {
  if (source.rank() == 0) return broadcast_to(source, indices.shape());
  for (int axis = 0; axis < indices.rank(); ++axis) {
    source.builder().require(is_less(indices.dim(axis), source.dim(axis) + 1),
                             "it has {} indices on an axis, but only {} values",
                             {indices.dim(axis), source.dim(axis)});
    source = slice(source, axis, 0, indices.dim(axis));
  }
  return source;
}

Val scatter_into(const Call& call, Val data, Val source, std::optional<Fn> combine) {
  return scatter_elements(data, call["index"], updates_for(call["index"], source), call.axis(), combine);
}

Val import_scatter(const Call& call) {
  const std::array<std::optional<Fn>, 3> functions{std::nullopt, Fn::kAdd, Fn::kMul};
  return scatter_into(call, call.x(), call.value(call.has("src") ? "src" : "value"),
                      functions.at(call.choice("reduce", {"", "add", "multiply"})));
}

Val scatter_reduce(const Call& call) {
  const int choice = call.choice("reduce", {"mean", "sum", "prod", "amax", "amin"});
  const Fn fn = std::array{Fn::kAdd, Fn::kAdd, Fn::kMul, Fn::kMax, Fn::kMin}.at(choice);
  const bool includes_self = call.flag("include_self", true);
  Val x = call.x();
  if (!includes_self) x = scatter_into(call, x, call.builder().constant(identity_of(fn, x.dtype())), {});
  const Val combined = scatter_into(call, x, call.value("src"), fn);
  if (choice != 0) return combined;
  const Val counts =
      maximum(scatter_into(call, full(call.builder(), x.shape(), includes_self ? 1 : 0, x.dtype()),
                           scalar_like(x, 1), Fn::kAdd),
              1);
  return is_float(x.dtype()) ? combined / counts : (combined - floor_mod(combined, counts)) / counts;
}

Val scatter_slices(const Call& call, Val source, std::optional<Fn> combine) {
  const Val index = flatten(call["index"]);
  Shape shape = call.x().shape();
  shape[call.axis()] = index.dim(0);
  return scatter(call.x(), broadcast_to(source, shape), {index}, call.axis(), combine);
}

Val masked_select(const Call& call) {
  const Shape shape = broadcast_shapes(call.builder(), call.self().shape(), call["mask"].shape());
  const Val places = true_positions(flatten(broadcast_to(cast(call["mask"], DType::kBool), shape)));
  return gather(flatten(broadcast_to(call.self(), shape)), {places}, 0, false);
}

// The n-th place of the mask takes the n-th element of the source, after a spare one for the other places.
Val masked_scatter(const Call& call) {
  const Val mask = flatten(broadcast_to(cast(call["mask"], DType::kBool), call.x().shape()));
  const Val numbers = select(mask, scan(Fn::kAdd, cast(mask, DType::kI64), 0), 0);
  const Val taken = gather(pad_axis(flatten(call.value("source")), 0, 1, 0), {numbers}, 0, false);
  return reshape(select(mask, taken, flatten(call.x())), call.x().shape());
}

Item where(const Call& call) {
  if (!call.has("other")) return true_coordinates(call.self());
  return select(cast(call.self(), DType::kBool), call.value("self"), call.value("other"));
}

Val import_one_hot(const Call& call) {
  const Val x = call.self();
  Dim classes = call.dim("num_classes", -1);
  if (classes == -1)
    classes = call.builder().read_dims(reduce(Fn::kMax, flatten(x), {0}) + 1, {.name = "the classes"})[0];
  // A class that is out of range is then an error, as in PyTorch.
  return one_hot(gather(iota(call.builder(), classes), {x}, 0, false), classes, x.rank());
}

// Only the first result is of use without gradients.
Val embedding_bag(const Call& call) {
  Builder& builder = call.builder();
  const Val indices = flatten(call["indices"]);
  const int64_t mode = call.integer("mode", 0);
  if (call.has("padding_idx") && call.integer("padding_idx") >= 0)
    fail_unsupported("padding_idx is not supported");
  Val rows = gather(call.x(), {indices}, 0, false);
  if (call.has("per_sample_weights")) rows = rows * unsqueeze(flatten(call.value("per_sample_weights")), 1);
  const Val offsets = call["offsets"];
  const Dim bags = offsets.dim(0) - (call.flag("include_last_offset") ? 1 : 0);
  const Val starts = scatter(full(builder, {indices.dim(0) + 1}, 0, DType::kI64),
                             full(builder, offsets.shape(), 1, DType::kI64), {offsets}, 0, Fn::kAdd);
  const Val bag_of = scan(Fn::kAdd, slice(starts, 0, 0, indices.dim(0)), 0) - 1;
  const auto combined = [&](Fn fn, Val values) {
    const Val empty =
        broadcast_to(builder.constant(identity_of(fn, values.dtype())), {offsets.dim(0), values.dim(1)});
    return slice(scatter(empty, values, {bag_of}, 0, fn), 0, 0, bags);
  };
  if (mode == 0) return combined(Fn::kAdd, rows);
  const Val counts = combined(Fn::kAdd, full(builder, {indices.dim(0), 1}, 1, rows.dtype()));
  return mode == 1 ? combined(Fn::kAdd, rows) / maximum(counts, 1)
                   : select(less(0, counts), combined(Fn::kMax, rows), 0);
}

Item embedding_bag_results(const Call& call) {
  std::vector<Item> results{embedding_bag(call)};
  results.resize(std::max<size_t>(call.result_count(), 1));
  return results;
}

}  // namespace

Operators indexing_operators() {
  return {
      {"embedding", [](const Call& c) { return gather(c.self(), {c["indices"]}, 0, false); }},
      {"embedding_bag _embedding_bag _embedding_bag_forward_only", embedding_bag_results,
       Operator::Kind::kPlain, "Without `padding_idx`."},
      {"gather", [](const Call& c) { return gather_elements(c.self(), c["index"], c.axis()); }},
      {"index _unsafe_index", import_index},
      {"index_add",
       [](const Call& c) { return scatter_slices(c, c.value("source") * c.value("alpha", 1), Fn::kAdd); }},
      {"index_copy", [](const Call& c) { return scatter_slices(c, c.value("source"), {}); }},
      {"index_fill", [](const Call& c) { return scatter_slices(c, c.value("value"), {}); }},
      {"index_put _unsafe_index_put", index_put},
      {"index_select", [](const Call& c) { return gather_axis(c.self(), flatten(c["index"]), c.axis()); }},
      {"masked_scatter", masked_scatter},
      {"masked_select", masked_select},
      {"nonzero argwhere", [](const Call& c) { return swap_axes(nonzero(c.self()), 0, 1); }},
      {"nonzero_numpy", [](const Call& c) { return true_coordinates(c.self()); }},
      {"one_hot", import_one_hot},
      {"scatter", import_scatter},
      {"scatter_add", [](const Call& c) { return scatter_into(c, c.x(), c.value("src"), Fn::kAdd); }},
      {"scatter_reduce", scatter_reduce},
      {"take", [](const Call& c) { return gather(flatten(c.self()), {c["index"]}, 0); }},
      {"take_along_dim", take_along},
      {"where", where},
  };
}

}  // namespace castiron::pytorch
