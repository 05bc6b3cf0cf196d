// The operators that copy elements to new places.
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

// For history's sake, an empty vector may stand beside tensors of any rank.
Val concatenate(const Call& call) {
  std::vector<Val> parts = call.values("tensors");
  const int rank = count_of(call.stated().sizes);
  std::erase_if(parts, [&](Val part) { return rank != 1 && part.shape() == Shape{0}; });
  return concat(parts, call.integer("dim", 0));
}

Val import_stack(const Call& call) {
  const std::vector<Val> parts = call.values("tensors");
  return stack(parts, normalize_axis(call.integer("dim", 0), parts[0].rank() + 1));
}

Val with_rank(Val x, int rank) {
  return reshape(x, joined({Shape(std::max(rank - x.rank(), 0), 1), x.shape()}));
}

template <int kAxis>
Val stack_along(const Call& call) {
  std::vector<Val> parts = call.values("tensors");
  for (Val& part : parts) part = with_rank(part, kAxis == 0 ? 2 : 1);
  return concat(parts, std::min(kAxis, parts[0].rank() - 1));
}

Val repeat(const Call& call, std::string_view name) {
  Shape repeats = call.dims(name);
  const Val x = with_rank(call.self(), count_of(repeats));
  repeats.insert(repeats.begin(), x.rank() - repeats.size(), 1);
  return tile(x, repeats);
}

Val repeat_interleave(const Call& call) {
  const bool has_data = call.has("self");
  const Val x = call.has("dim") ? call.self() : flatten(call.self());
  const int axis = call.has("dim") ? call.axis() : 0;
  const std::optional<Dim> stated_size =
      call.has("output_size") ? std::optional(call.dim("output_size")) : std::nullopt;
  if (has_data && product(call["repeats"].shape()) == 1)
    return repeat_each(x, axis, max(call.dim("repeats"), 0));
  const Val ends = scan(Fn::kAdd, cast(call["repeats"], DType::kI64), 0);
  const Dim total =
      stated_size ? *stated_size
                  : call.builder().read_dims(reduce(Fn::kMax, pad_axis(ends, 0, 1, 0), {0}),
                                             {.name = "the sum of the repeats", .opt = x.dim(axis).opt()})[0];
  // Each place comes from the element whose number is that of the runs which have ended by then.
  const Val marks = scatter(full(call.builder(), {total + 1}, 0, DType::kI64),
                            full(call.builder(), ends.shape(), 1, DType::kI64), {ends}, 0, Fn::kAdd);
  const Val sources = scan(Fn::kAdd, slice(marks, 0, 0, total), 0);
  return has_data ? gather(x, {sources}, axis, false) : sources;
}

Val roll(const Call& call) {
  const Shape shifts = call.dims("shifts");
  const std::vector<int64_t> axes = call.integers("dims", count_of(shifts), 0);
  Val x = call.dims("dims").empty() ? flatten(call.self()) : call.self();
  for (size_t i = 0; i < shifts.size(); ++i) {
    const Dim extent = x.dim(axes[i]);
    const Dim wrapped = floor_mod(shifts[i], extent);
    x = concat({slice(x, axes[i], extent - wrapped, wrapped), slice(x, axes[i], 0, extent - wrapped)},
               axes[i]);
  }
  return reshape(x, call.self().shape());
}

Val flip(const Call& call) {
  Val x = call.self();
  if (call.dims("dims").empty()) return x;
  for (const int axis : call.axes("dims")) x = reverse(x, axis);
  return x;
}

// The amounts are pairs, from the last axis backwards.
Val padded(const Call& call, std::string_view name, std::optional<Border> border) {
  const Val x = call.x();
  const Shape amounts = call.dims(name);
  if (amounts.size() % 2 != 0 || count_of(amounts) > 2 * x.rank())
    fail_invalid("{} amounts of padding do not fit the shape {}", amounts.size(), to_string(x.shape()));
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; 2 * i < amounts.size(); ++i) {
    before[before.size() - 1 - i] = amounts[2 * i];
    after[after.size() - 1 - i] = amounts[2 * i + 1];
  }
  const Val fill = call.value("value", 0);
  return border ? pad_with_border(x, before, after, *border) : pad(x, before, after, fill);
}

Val import_pad(const Call& call) {
  const std::array<std::optional<Border>, 4> borders{std::nullopt, Border::kReflect, Border::kEdge,
                                                     Border::kWrap};
  return padded(call, "pad",
                borders.at(call.choice("mode", {"constant", "reflect", "replicate", "circular"})));
}

// Splits the last three axes into `parts`, reorders those, and joins them to `result`.
Val regrouped(Val x, const Shape& parts, const std::vector<int>& order, const Shape& result) {
  const int first = normalize_axis(-3, x.rank());
  std::vector<int> permutation = axis_range(0, first);
  for (const int axis : order) permutation.push_back(first + axis);
  return reshape(transpose(replace_axes(x, first, x.rank(), parts), permutation),
                 joined({extents(x, 0, first), result}));
}

Val pixel_shuffle(const Call& call) {
  const Val x = call.self();
  const Dim factor = call.dim("upscale_factor");
  const Dim channels = floor_div(x.dim(-3), factor * factor);
  return regrouped(x, {channels, factor, factor, x.dim(-2), x.dim(-1)}, {0, 3, 1, 4, 2},
                   {channels, x.dim(-2) * factor, x.dim(-1) * factor});
}

Val pixel_unshuffle(const Call& call) {
  const Val x = call.self();
  const Dim factor = call.dim("downscale_factor");
  const Dim height = floor_div(x.dim(-2), factor);
  const Dim width = floor_div(x.dim(-1), factor);
  return regrouped(x, {x.dim(-3), height, factor, width, factor}, {0, 2, 4, 1, 3},
                   {x.dim(-3) * factor * factor, height, width});
}

Val channel_shuffle(const Call& call) {
  const Val x = call.self();
  const Dim groups = call.dim("groups");
  return reshape(swap_axes(split_axis(x, 1, {groups, floor_div(x.dim(1), groups)}), 1, 2), x.shape());
}

std::vector<Val> broadcast_all(std::vector<Val> all) {
  Shape shape;
  for (const Val each : all) shape = broadcast_shapes(each.builder(), shape, each.shape());
  for (Val& each : all) each = broadcast_to(each, shape);
  return all;
}

std::vector<Val> own_tensors(const Call& call) {
  std::vector<Val> all;
  for (const Item& each : call.first().items) all.push_back(each.tensor(call.builder()));
  return all;
}

std::vector<Val> meshgrid(const Call& call) {
  std::vector<Val> all = own_tensors(call);
  const bool swaps = call.choice("indexing", {"ij", "xy"}) == 1 && all.size() > 1;
  for (int i = 0; i < count_of(all); ++i) all[i] = along(all[i], swaps && i < 2 ? 1 - i : i, count_of(all));
  return broadcast_all(all);
}

// How far right of the main diagonal each element of a matrix lies.
Val diagonal_numbers(Builder& builder, const Dim& rows, const Dim& columns) {
  return iota(builder, columns, 1, 2) - iota(builder, rows, 0, 2);
}

template <bool kIsLower>
Val triangle(const Call& call) {
  const Val x = call.x();
  const Val numbers = diagonal_numbers(call.builder(), x.dim(-2), x.dim(-1));
  const Val edge = dim_like(numbers, call.dim("diagonal", 0));
  return select(kIsLower ? less_equal(numbers, edge) : less_equal(edge, numbers), x, 0);
}

Val on_diagonal(Val x, int64_t offset) {
  const Dim size = x.dim(-1) + std::abs(offset);
  const Val columns = pad_axis(x, x.rank() - 1, std::max<int64_t>(offset, 0), std::max<int64_t>(-offset, 0));
  return select(equal(diagonal_numbers(x.builder(), size, size), static_cast<double>(offset)),
                unsqueeze(columns, -2), 0);
}

Val diag_embed(const Call& call) {
  const Val matrices = on_diagonal(call.x(), call.integer("offset", 0));
  const int rank = matrices.rank();
  const int first = normalize_axis(call.integer("dim1", -2), rank);
  const int second = normalize_axis(call.integer("dim2", -1), rank);
  const Val ordered = first < second ? matrices : swap_axes(matrices, -2, -1);
  return move_axis(move_axis(ordered, -2, std::min(first, second)), -1, std::max(first, second));
}

Val diag(const Call& call) {
  const Val x = call.x();
  const int64_t offset = call.integer("diagonal", 0);
  return x.rank() == 1 ? on_diagonal(x, offset) : diagonal_of(x, offset);
}

// The operand, after `src` has been written to a view of a copy. The call has the arguments of that view.
Val with_view_replaced(const Call& call, const std::string& view_name) {
  const Operator& viewing = *find_importer(view_name).known;
  const auto whole = std::make_shared<Variable>(call.self());
  const Val part = viewing.import(call).tensor(call.builder());
  const auto view = [&](Val x) { return viewing.import(call.with_first(x)).tensor(call.builder()); };
  Variable(whole, view, part).write(broadcast_to(call["src"], part.shape()));
  return whole->read();
}

}  // namespace

Operators rearranging_operators() {
  return {
      {"broadcast_tensors", [](const Call& c) { return broadcast_all(own_tensors(c)); }},
      {"cat concat concatenate", concatenate},
      {"channel_shuffle native_channel_shuffle", channel_shuffle},
      {"clone _to_copy lift_fresh_copy alias_copy detach_copy", [](const Call& c) { return c.self(); }},
      {"constant_pad_nd pad", import_pad},
      {"copy", [](const Call& c) { return broadcast_to(c["src"], c.self().shape()); }},
      {"diag", diag},
      {"diag_embed", diag_embed},
      {"diagonal_scatter", [](const Call& c) { return with_view_replaced(c, "aten.diagonal"); }},
      {"flip", flip},
      {"hstack", stack_along<1>},
      {"meshgrid", meshgrid},
      {"pixel_shuffle", pixel_shuffle},
      {"pixel_unshuffle", pixel_unshuffle},
      {"reflection_pad1d reflection_pad2d reflection_pad3d",
       [](const Call& c) { return padded(c, "padding", Border::kReflect); }},
      {"repeat", [](const Call& c) { return repeat(c, "repeats"); }},
      {"repeat_interleave", repeat_interleave},
      {"replication_pad1d replication_pad2d replication_pad3d",
       [](const Call& c) { return padded(c, "padding", Border::kEdge); }},
      {"roll", roll},
      {"select_scatter", [](const Call& c) { return with_view_replaced(c, "aten.select"); }},
      {"slice_scatter", [](const Call& c) { return with_view_replaced(c, "aten.slice"); }},
      {"stack", import_stack},
      {"tile", [](const Call& c) { return repeat(c, "dims"); }},
      {"tril", triangle<true>},
      {"triu", triangle<false>},
      {"vstack", stack_along<0>},
  };
}

}  // namespace castiron::pytorch
