#include "frontends/tensorflow/control_flow.h"

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/shapes.h"
#include "ir/print.h"

namespace castiron::tensorflow {
namespace {

Val truth(Val predicate) {
  if (predicate.rank() == 0) return cast(predicate, DType::kBool);
  return predicate.builder().dim_value(is_less(0, product(predicate.shape())), DType::kBool);
}

// Gives a list that was never written the zeros that `like`, which is inside `nested`, shows the shape of.
// Extents that only the inside knows start as 0.
void give_elements(Item& list, Builder& builder, Val like, const Nested& nested) {
  if (like.rank() == 0) fail_invalid("a value is a list of tensors on one path, and a number on another");
  Shape shape = like.shape();
  for (Dim& extent : shape) extent = nested.is_outer(extent) ? extent : 0;
  shape[0] = list.list->length;
  list.tensor = full(builder, shape, 0, like.dtype());
}

class LoopImporter {
 public:
  LoopImporter(Items initial, std::vector<bool> invariant)
      : initial_(std::move(initial)), invariant_(std::move(invariant)), varying_(initial_.size()) {
    invariant_.resize(initial_.size());
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (initial_[i].fault != nullptr && !invariant_[i]) initial_[i].tensor = {};
    }
  }

  /// None if the body showed that a variable needs another shape, which the next attempt gives it.
  std::optional<Items> attempt(Val starts, const LoopPart& condition, const LoopPart& body) {
    LoopBuilder loop(starts.builder(), {}, starts);
    Items variables = initial_;
    for (size_t i = 0; i < variables.size(); ++i) {
      if (is_carried(i)) variables[i].tensor = loop.carry(initial_[i].tensor, varying_[i]);
      if (!is_carried(i)) variables[i] = initial_[i].captured_by(&loop.body());
    }
    const Items next = body(&loop.body(), variables);
    if (next.size() != variables.size())
      fail_invalid("its body gives {} values for {} variables", next.size(), variables.size());
    bool settled = true;
    for (size_t i = 0; i < next.size(); ++i) settled = fits(i, variables[i], next[i], loop.body()) && settled;
    if (!settled) return std::nullopt;
    std::vector<Val> carried;
    for (size_t i = 0; i < next.size(); ++i) {
      if (is_carried(i)) carried.push_back(next[i].tensor);
    }
    const std::vector<Val> last = loop.finish(truth_of(condition(&loop.body(), next)), carried, {}).carried;
    Items results = initial_;
    for (size_t i = 0, place = 0; i < results.size(); ++i) {
      if (is_carried(i)) results[i].tensor = last[place++];
    }
    return results;
  }

  static Val truth_of(const Items& results) {
    if (results.size() != 1) fail_invalid("its condition gives {} values", results.size());
    return truth(results[0].value());
  }

 private:
  bool is_carried(size_t i) const { return !invariant_[i] && initial_[i].tensor; }

  bool fits(size_t i, const Item& before, const Item& after, const Nested& nested) {
    if (invariant_[i] || before.fault != nullptr || (before.table != nullptr && before.table == after.table))
      return true;
    if (after.fault != nullptr || (before.tensor && !after.tensor)) after.value();
    if (!before.tensor) {
      if (after.tensor) give_elements(initial_[i], nested.outer(), after.tensor, nested);
      return !after.tensor;
    }
    if (before.tensor.dtype() != after.tensor.dtype() || before.tensor.rank() != after.tensor.rank()) {
      fail_unsupported(
          "a variable of its loop changes from {} to {}, but types and ranks are fixed in a plan",
          to_string(before.tensor.type()), to_string(after.tensor.type()));
    }
    const size_t known = varying_[i].size();
    for (int axis = 0; axis < before.tensor.rank(); ++axis) {
      if (before.tensor.dim(axis) != after.tensor.dim(axis) && !contains(varying_[i], axis))
        varying_[i].push_back(axis);
    }
    return varying_[i].size() == known;
  }

  Items initial_;
  std::vector<bool> invariant_;
  std::vector<std::vector<int>> varying_;
};

}  // namespace

std::optional<bool> known_truth(Val predicate) {
  const std::optional<Shape> known = predicate.builder().known_dims(truth(predicate));
  if (!known || !known->front().is_constant()) return std::nullopt;
  return known->front() != 0;
}

Items choose(Val predicate, const std::function<Items(bool value, Nested* nested)>& side) {
  if (const std::optional<bool> known = known_truth(predicate)) return side(*known, nullptr);
  Nested then_side(predicate.builder());
  Nested else_side(predicate.builder());
  Items results = side(true, &then_side);
  Items others = side(false, &else_side);
  if (results.size() != others.size())
    fail_invalid("one branch gives {} values and the other {}", results.size(), others.size());
  Branch then_branch{then_side, {}};
  Branch else_branch{else_side, {}};
  for (size_t i = 0; i < results.size(); ++i) {
    Item& a = results[i];
    Item& b = others[i];
    if (a.table != b.table) a = Item::unusable("the run chooses among lookup tables");
    if (b.fault != nullptr) a = b;
    if (a.fault != nullptr) a.tensor = {};
    if (a.fault != nullptr || (!a.tensor && !b.tensor)) continue;
    if (!a.tensor) give_elements(a, then_side.builder(), b.tensor, else_side);
    if (!b.tensor) give_elements(b, else_side.builder(), a.tensor, then_side);
    then_branch.results.push_back(a.tensor);
    else_branch.results.push_back(b.tensor);
  }
  const std::vector<Val> values = add_if(truth(predicate), then_branch, else_branch);
  auto next = values.begin();
  for (Item& result : results) {
    if (result.tensor) result.tensor = *next++;
  }
  return results;
}

Items repeat_while(Items initial, std::vector<bool> invariant, const LoopPart& condition,
                   const LoopPart& body) {
  const Val starts = LoopImporter::truth_of(condition(nullptr, initial));
  LoopImporter importer(std::move(initial), std::move(invariant));
  std::optional<Items> results;
  while (!results) results = importer.attempt(starts, condition, body);
  return *std::move(results);
}

}  // namespace castiron::tensorflow
