#include "frontends/lowerings/control_flow.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/spelling.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/rank_cases.h"
#include "ir/print.h"

namespace castiron::onnx {
namespace {

/// What a subgraph must know of an item to pass it as plain tensors: one for a tensor, two for a packed
/// sequence, and none for nothing or for a sequence that stays empty.
struct Form {
  Item example;
  std::optional<TensorType> list_item;

  /// Takes in what another value at the same place shows. Gives whether that changed the form. `inside` is
  /// the subgraph that the value belongs to, if any.
  bool learn(const Item& item, const Nested* inside) {
    if (static_cast<bool>(item.tensor) != static_cast<bool>(example.tensor) ||
        item.list.has_value() != example.list.has_value())
      fail_unsupported("a value is a tensor, a sequence or an empty optional depending on the run");
    if (item.is_optional && !example.is_optional) return example.is_optional = true;
    if (list_item || !item.list) return false;
    list_item = item.list->item_type();
    if (!list_item) return false;
    // A list that starts with its items' extents need not be padded to them later, which would copy it.
    for (Dim& extent : list_item->shape) extent = inside == nullptr || inside->is_outer(extent) ? extent : 0;
    return true;
  }

  void pack(const Item& item, Builder& builder, std::vector<Val>& tensors) const {
    if (item.tensor)
      tensors.push_back(example.is_optional && !item.is_optional ? unsqueeze(item.tensor, 0) : item.tensor);
    if (!list_item) return;
    const List packed = item.list->packed(builder, list_item);
    tensors.insert(tensors.end(), {packed.stack(), packed.extents()});
  }
};

std::vector<Form> forms_of(const Items& items, const Nested* inside = nullptr) {
  std::vector<Form> forms;
  for (const Item& item : items) forms.emplace_back(Form{item}).learn(item, inside);
  return forms;
}

std::vector<Val> pack(const std::vector<Form>& forms, const Items& items, Builder& builder) {
  std::vector<Val> tensors;
  for (size_t i = 0; i < forms.size(); ++i) forms[i].pack(items[i], builder, tensors);
  return tensors;
}

Items unpack(const std::vector<Form>& forms, const std::vector<Val>& tensors) {
  Items items;
  auto next = tensors.begin();
  for (const Form& form : forms) {
    Item& item = items.emplace_back(form.example);
    if (item.tensor) item.tensor = *next++;
    if (!form.list_item) continue;
    item.list = List(next[0], next[1]);
    next += 2;
  }
  return items;
}

constexpr std::array<std::string_view, 2> kBranches = {"else_branch", "then_branch"};

// Imports one branch in place of the node, and fails any run that would take the other.
Items assume_branch(const Call& call, int taken, const std::string& reason) {
  const std::string remark =
      fmt::format("the plan cannot take the {}, because {}", kBranches[1 - taken], reason);
  const Dim condition = call.builder().read_dims(cast(call.scalar(0), DType::kI64),
                                                 {.name = "the condition", .max = 1, .opt = taken})[0];
  call.builder().require(is_equal(condition, taken), remark);
  call.note(remark);
  return call.import_graph(kBranches[taken], nullptr, {});
}

// The branch whose result has fewer axes, if ranks differ. PyTorch exports x.squeeze(axis) of a dynamic axis
// as a choice between the squeezed tensor and the whole one.
std::optional<int> squeezing_branch(const std::array<Items, 2>& results) {
  for (size_t i = 0; i < results[0].size(); ++i) {
    const Val a = results[0][i].tensor;
    const Val b = results[1][i].tensor;
    if (a && b && a.rank() != b.rank() && !results[0][i].is_optional && !results[1][i].is_optional)
      return a.rank() < b.rank() ? 0 : 1;
  }
  return std::nullopt;
}

// `known` is the condition as a formula, if it is one.
OpenRank branches_as_cases(const Call& call, Val condition, const std::optional<Shape>& known,
                           const std::array<Items, 2>& results, int first) {
  OpenRank open;
  for (const int branch : {first, 1 - first}) {
    RankCase& each = open.cases.emplace_back(
        RankCase{branch == 1 ? condition : ~condition, {}, call.assuming_branch(branch)});
    for (const Item& item : results[1 - branch]) {
      for (const Dim& extent : item.tensor&& known ? item.tensor.shape() : Shape()) {
        if (is_equal(extent, 1) == (branch == 1 ? known->front() : 1 - known->front()))
          each.ones.push_back(extent);
      }
    }
  }
  open.sources = call.builder().sources();
  open.needs_all = !known;
  open.message =
      known ? spelled(
                  "the plan cannot take one of its branches, because their results differ in rank, and the "
                  "nodes behind it do not even that out; fix the shapes with --shape to choose")
            : "the results of its branches differ in rank, and the nodes behind it do not even that out, but "
              "ranks are fixed in a plan";
  return open;
}

Items import_if(const Call& call) {
  Builder& builder = call.builder();
  const Val condition = cast(call.scalar(0), DType::kBool);
  if (const std::optional<int> assumed = call.assumed_branch())
    return call.import_graph(kBranches[*assumed], nullptr, {});
  const std::optional<Shape> known = builder.known_dims(condition);
  if (known && known->front().is_constant())
    return call.import_graph(kBranches[known->front().value()], nullptr, {});
  std::array<Nested, 2> nested{Nested(builder), Nested(builder)};
  std::array<Items, 2> results;
  for (const int branch : {1, 0}) {
    try {
      results[branch] = call.import_graph(kBranches[branch], &nested[branch], {});
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::kInvalid) throw;
      return assume_branch(call, 1 - branch,
                           fmt::format("it is invalid for these shapes ({})", error.what()));
    }
  }
  if (results[0].size() != results[1].size())
    fail_invalid("its branches give {} and {} results", results[1].size(), results[0].size());
  if (const std::optional<int> lower = squeezing_branch(results))
    throw branches_as_cases(call, condition, known, results, *lower);
  std::vector<Form> forms = forms_of(results[1], &nested[1]);
  for (size_t i = 0; i < forms.size(); ++i) forms[i].learn(results[0][i], nested.data());
  const Branch then_branch{nested[1], pack(forms, results[1], nested[1].builder())};
  return unpack(forms,
                add_if(condition, then_branch, {nested[0], pack(forms, results[0], nested[0].builder())}));
}

/// What one pass through a loop's body gives: the next carried items, and then the tensors to stack.
struct Pass {
  Val condition;
  Items results;
};

// Adds the axes on which `next` differs from `current`. Gives whether there were any.
bool note_varying(Val current, Val next, std::vector<int>& varying) {
  if (current.dtype() != next.dtype() || current.rank() != next.rank()) {
    fail_unsupported("a carried value changes from {} to {}, but types and ranks are fixed in a plan",
                     to_string(current.type()), to_string(next.type()));
  }
  const size_t before = varying.size();
  for (int axis = 0; axis < current.rank(); ++axis) {
    if (current.dim(axis) != next.dim(axis) && !contains(varying, axis)) varying.push_back(axis);
  }
  return varying.size() > before;
}

// Imports the body for the first iteration's shapes, and again with a symbol for each extent that turns out
// to change, until none does.
Items run_loop(Builder& builder, Val trip_count, Val condition, const Items& initial,
               const std::function<Pass(Nested&, const Items&)>& import_body) {
  std::vector<Form> forms = forms_of(initial);
  std::vector<std::vector<int>> varying;
  while (true) {
    LoopBuilder loop(builder, trip_count, condition);
    std::vector<Val> current = pack(forms, initial, builder);
    varying.resize(current.size());
    for (size_t i = 0; i < current.size(); ++i) current[i] = loop.carry(current[i], varying[i]);
    const Pass pass = import_body(loop.body(), unpack(forms, current));
    if (pass.results.size() < initial.size()) fail_invalid("its body gives too few results");
    bool changed = false;
    for (size_t i = 0; i < forms.size(); ++i)
      changed = forms[i].learn(pass.results[i], &loop.body()) || changed;
    if (changed) {
      varying.clear();
      continue;
    }
    const std::vector<Val> next = pack(forms, pass.results, loop.body().builder());
    for (size_t i = 0; i < next.size(); ++i)
      changed = note_varying(current[i], next[i], varying[i]) || changed;
    if (changed) continue;
    std::vector<Val> collected;
    for (size_t i = initial.size(); i < pass.results.size(); ++i) {
      if (!collected.emplace_back(pass.results[i].tensor)) fail_invalid("a scan output is no tensor");
    }
    const LoopBuilder::Results done = loop.finish(pass.condition, next, collected);
    Items results = unpack(forms, done.carried);
    results.insert(results.end(), done.stacked.begin(), done.stacked.end());
    return results;
  }
}

Items import_loop(const Call& call) {
  const Val trip_count = call.has(0) ? cast(call.scalar(0), DType::kI64) : Val();
  const Val condition = call.has(1) ? cast(call.scalar(1), DType::kBool) : Val();
  return run_loop(call.builder(), trip_count, condition, call.items(2), [&](Nested& body, Items arguments) {
    arguments.insert(arguments.begin(), {body.iteration(), body.builder().scalar(1, DType::kBool)});
    const Items results = call.import_graph("body", &body, arguments);
    if (results.empty() || !results[0].tensor) fail_invalid("its body gives no condition");
    const Val goes_on = cast(reshape(results[0].tensor, {}), DType::kBool);
    return Pass{condition || !trip_count ? goes_on : Val(), {results.begin() + 1, results.end()}};
  });
}

using Body = std::function<Items(Nested&, const Items&)>;

// Runs `step` on the states and on each element of the first axis of `scanned`.
Items scan_first_axis(const Items& states, std::vector<Val> scanned, const Body& step) {
  Builder& builder = scanned.at(0).builder();
  for (Val& x : scanned)
    x = expect_shape(x, joined({{scanned[0].dim(0)}, extents(x, 1, x.rank())}), "a scan input");
  return run_loop(builder, builder.dim_value(scanned[0].dim(0)), {}, states,
                  [&](Nested& body, Items arguments) {
                    for (const Val x : scanned)
                      arguments.emplace_back(gather(body.capture(x), {body.iteration()}, 0, false));
                    return Pass{{}, step(body, arguments)};
                  });
}

// Opset 8 has a batch axis before all others. Its entries are scanned one after the other.
Items scan_batches(const Call& call, int scanned_count) {
  if (call.has(0)) fail_unsupported("sequence_lens is not supported; convert the model to opset 9 or later");
  const std::vector<int64_t> backwards = call.integers("directions", scanned_count, 0);
  return scan_first_axis({}, call.tensors(1), [&](Nested& batch, const Items& entry) {
    const auto first_scanned = entry.end() - scanned_count;
    std::vector<Val> scanned;
    for (int i = 0; i < scanned_count; ++i)
      scanned.push_back(backwards[i] != 0 ? reverse(first_scanned[i].tensor, 0) : first_scanned[i].tensor);
    return scan_first_axis({entry.begin(), first_scanned}, scanned,
                           [&](Nested& body, const Items& arguments) {
                             body.enclose_in(batch);
                             return call.import_graph("body", &body, arguments);
                           });
  });
}

Items import_scan(const Call& call) {
  const int64_t given = call.integer("num_scan_inputs");
  const int available = call.input_count() - (call.opset() < 9 ? 1 : 0);
  if (given < 1 || given > available) fail_invalid("it cannot scan {} of {} inputs", given, available);
  const auto count = static_cast<int>(given);
  if (call.opset() < 9) return scan_batches(call, count);
  Items states = call.items();
  states.resize(available - count);
  std::vector<Val> scanned = call.tensors(count_of(states));
  for (int i = 0; i < count; ++i) {
    scanned[i] = move_axis(scanned[i], call.integers("scan_input_axes", count, 0)[i], 0);
    if (call.integers("scan_input_directions", count, 0)[i] != 0) scanned[i] = reverse(scanned[i], 0);
  }
  Items results = scan_first_axis(states, scanned, [&](Nested& body, const Items& arguments) {
    return call.import_graph("body", &body, arguments);
  });
  const int stacked = count_of(results) - count_of(states);
  for (int i = 0; i < stacked; ++i) {
    Val& y = results[states.size() + i].tensor;
    if (call.integers("scan_output_directions", stacked, 0)[i] != 0) y = reverse(y, 0);
    y = move_axis(y, 0, call.integers("scan_output_axes", stacked, 0)[i]);
  }
  return results;
}

}  // namespace

Operators control_flow_operators() {
  return {
      {"If", import_if,
       "A condition that is known at build time keeps one branch. If one branch is invalid for the shapes, "
       "the plan holds the other, `build` says so, and a run that needs the first fails. The branches "
       "[may differ in rank](onnx.md#ranks-that-depend-on-the-run)."},
      {"Loop", import_loop, "Carried values may change their extents, but not their rank."},
      {"Scan", import_scan, "Without opset 8's `sequence_lens`."},
  };
}

}  // namespace castiron::onnx
