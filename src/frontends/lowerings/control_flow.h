// Building If and Loop nodes from subgraphs that read values of the graph around them.
#pragma once

#include <memory>
#include <unordered_map>

#include "ir/math.h"

namespace castiron {

/// A subgraph under construction. The outer graph is not changed until it is used in an If or a Loop.
class Nested {
 public:
  explicit Nested(Builder& outer);

  Builder& outer() const { return outer_; }
  Builder& builder() { return inner_; }
  /// In the body of a loop, the rank-0 int64 count of finished iterations. Otherwise empty.
  Val iteration() const { return iteration_; }
  /// A rank-0 integer that differs between the iterations of this loop, if it is one, and of those around it.
  /// `around` is the same for the outer graph.
  Val iteration_within(Val around);
  /// Lets capture() take the values that `enclosing`, the subgraph that outer() builds, can take.
  void enclose_in(Nested& enclosing) { enclosing_ = &enclosing; }
  /// A value of the outer graph, inside. Constants and formulas are copied; others become operands.
  Val capture(Val value);
  /// The outer values that have become operands.
  const std::vector<Val>& captured() const { return captured_; }
  /// Whether the outer graph knows the dim too.
  bool is_outer(const Dim& dim) const;
  /// A symbol that only the subgraph and the node that holds it know.
  Dim add_symbol(Symbol symbol);

  /// The graph that takes `parameters` (inputs of builder()) and then the outer values `operands`, which
  /// include captured(). It spends the builder.
  std::shared_ptr<const Graph> finish(std::vector<Val> parameters, std::span<const Val> operands,
                                      std::span<const Val> results);

 private:
  friend class LoopBuilder;

  Builder& outer_;
  Builder inner_;
  Nested* enclosing_ = nullptr;
  Val iteration_;
  std::vector<Val> captured_;
  std::unordered_map<ValueId, Val> inside_;
  Shape own_symbols_;
};

struct Branch {
  Nested& nested;
  std::vector<Val> results;
};

/// The results must agree in type and rank.
std::vector<Val> add_if(Val condition, const Branch& then_branch, const Branch& else_branch);

/// Builds one Loop. The body may be given up, and begun anew in another LoopBuilder.
class LoopBuilder {
 public:
  /// Runs at most `trip_count` times (a rank-0 int64), and while `condition` holds. Either may be empty.
  LoopBuilder(Builder& outer, Val trip_count, Val condition);

  Nested& body() { return body_; }

  /// A value that goes from each iteration to the next. Extents may change on the `varying` axes.
  Val carry(Val initial, const std::vector<int>& varying = {});

  struct Results {
    std::vector<Val> carried, stacked;
  };

  /// `next` has the next value of each carry(). Each of `collected` is stacked over the iterations along a
  /// new first axis. `condition` may be empty.
  Results finish(Val condition, std::vector<Val> next, std::span<const Val> collected);

 private:
  Val collect(Val item, const std::optional<Dim>& count);

  Nested body_;
  Val condition_;
  std::optional<Dim> trip_count_;
  std::vector<Val> initial_, parameters_;
  Shape symbols_;
};

}  // namespace castiron
