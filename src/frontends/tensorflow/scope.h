#pragma once

#include <functional>
#include <map>
#include <set>

#include "frontends/tensorflow/call.h"
#include "frontends/tensorflow/model.h"

namespace castiron::tensorflow {

struct Operator;

/// An error that already names its node, which the calls around that node leave alone.
class NodeError : public Error {
 public:
  using Error::Error;
};

/// Imports the nodes of a Body on demand, so that branches that cannot run are never looked at. A branch or a
/// loop of TensorFlow 1 is a scope of its own, which leaves the nodes outside it to its parent.
class Scope {
 public:
  Scope(Model& model, const Body& body, Builder& builder, Items given);

  Model& model() const { return model_; }
  Builder& builder() const { return builder_; }

  /// Records the variables that the body updates. It comes before find(), whose results depend on that.
  void note_updates();
  Item find(Port port);
  /// Adds the checks that the body's results do not need, and the calls that are there only for an effect.
  void add_effects();
  /// As Call::check().
  void check(const Step& step, Val condition, const std::string& message);
  /// As Call::random_site().
  RandomSite random_site() const { return {iteration(), model_.next_serial()}; }
  /// Whether find() has needed this given value.
  bool has_read(int given) const { return read_.contains(given); }
  /// As Call::producer().
  std::optional<Call> call_of(Port port);

  const Body& function_body(const std::string& name) const;
  /// As Call::invoke().
  Items invoke(const Step& call, const std::string& function, Nested* nested, Items arguments);

 private:
  /// For the nodes under `guard`, or without one for those of `frame`. `nested` may be null.
  Scope(Scope& parent, Nested* nested, std::optional<Guard> guard, int frame);

  /// For a function that `caller` calls. `nested` may be null.
  Scope(Scope& caller, Nested* nested, const Body& body, Items given);

  Val iteration() const;
  bool owns(Port port) const;
  Item find_as_imported(Port port);
  void import_with_inputs(int node);
  std::optional<Port> first_missing(const Step& step);
  void import_node(int node);
  Items import_operator(const Step& step);
  [[noreturn]] void refuse(const Step& step) const;

  // In effects.cpp.
  /// Gives a value of an updated variable its fault.
  Item with_update_fault(Item item) const;
  /// Imports an operator whose inputs may come from updated variables, and passes their fault on.
  Items import_on_updated(const Operator& known, const Step& step, Items inputs);
  /// The new value of the variable.
  Item import_assignment(const Step& step, Items inputs);
  /// Adds the new values of the variables that this function assigns to its results; see Step.
  void add_assigned(const Step& call, Items& results);
  bool may_run(const Step& step);
  bool is_conditional() const;
  bool is_inside(const Guard& guard) const;
  void add_effect(int node, size_t first_guard);
  void add_effect_of_if(const Step& step);
  /// Runs `add` in a branch on each side of a predicate, which nothing else needs.
  void in_branches(const Step& step, Val predicate, const std::function<void(bool value, Nested*)>& add);

  /// The guard of a Merge's first input whose opposite guards the second.
  Guard deciding_guard(const Step& merge) const;
  Items import_merge(const Step& merge);
  Item import_exit(const Step& exit);
  Items import_loop(int frame);

  Model& model_;
  const Body& body_;
  Builder& builder_;
  Items given_;
  int depth_ = 0;
  Scope* parent_ = nullptr;
  const Scope* caller_ = nullptr;  ///< The parent, or the scope that calls the function.
  Nested* nested_ = nullptr;
  std::optional<Guard> guard_;
  int frame_ = 0;
  std::set<int> read_;
  std::unordered_map<int, Items> results_;
  std::map<int, Items> loops_;
};

}  // namespace castiron::tensorflow
