// The structure of a graph or a function: which node reads which, and, for the Switch, Merge, Enter and Exit
// nodes of TensorFlow 1, under which conditions and in which loop each node runs.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "frontends/tensorflow/messages.h"

namespace castiron::tensorflow {

class Model;

/// "node", "node:1", "^node" or, in a function, "node:output:1", taken apart.
struct TensorName {
  explicit TensorName(std::string_view text);

  /// The shortest spelling, in which "node" means "node:0".
  std::string to_string() const;

  std::string_view node, output;
  int index = 0;
  bool is_control = false;
};

/// Output `index` of a node, or the given value of that number.
struct Port {
  static constexpr int kGiven = -1;

  int node = kGiven;
  int index = 0;

  auto operator<=>(const Port&) const = default;
};

/// A node runs only if the predicate has this value.
struct Guard {
  Port predicate;
  bool value = false;

  bool operator==(const Guard&) const = default;
};

struct Step {
  const pb::Node* node = nullptr;
  std::vector<Port> inputs;
  std::vector<int> controls;
  std::vector<Guard> guards;  ///< Outermost first.
  int frame = 0;              ///< 0 outside all loops.
  /// For an assignment whose result is the variable's new value, and stands for it in later nodes: the
  /// variable.
  std::string assigns;
  /// For a call: the arguments of its functions that are variables which they assign. The new values follow
  /// the functions' results, except that a While carries them in their own places.
  std::vector<int> assigned_arguments;

  bool is(std::string_view op) const { return node->op() == op || node->op() == "Ref" + std::string(op); }
};

/// A while loop.
struct Frame {
  int parent = 0;
  std::vector<int> merges;  ///< One for each variable: from its Enter and its NextIteration.
  std::optional<Port> condition;
};

class Body {
 public:
  /// Only what the `results` need is examined, and in a function every node with an effect. The `given`
  /// tensors are known, and hide the nodes before them.
  Body(Model& model, const Nodes& nodes, const std::vector<std::string>& given,
       const std::vector<std::string>& results, bool is_function);

  const Step& step(int node) const { return steps_[node]; }
  const Frame& frame(int number) const { return frames_[number]; }
  const std::vector<Port>& results() const { return results_; }
  int given_count() const { return given_count_; }
  /// The nodes that run for their effect, each after those that it awaits.
  const std::vector<int>& effects() const { return effects_; }
  /// For each variable whose last step with `assigns` a result needs: that step.
  const std::map<std::string, int>& last_writes() const { return last_writes_; }

  /// For each variable or given value that the body updates: its value afterwards, if that can be followed.
  const std::map<Port, std::optional<Port>>& final_values() const { return final_values_; }

  /// Whether the port is a node's, of this operator.
  bool is(Port port, std::string_view op) const {
    return port.node != Port::kGiven && step(port.node).is(op);
  }
  bool is_loop_variable(const Step& merge) const;
  /// The guards under which a tensor has a value.
  std::vector<Guard> guards(Port port) const;
  /// The tensor that this one is a copy of.
  Port origin(Port port) const;
  /// The same, also from outside the branches and loops around it.
  Port outer_origin(Port port) const;
  /// The nodes whose values the results read, in any branch.
  std::vector<const pb::Node*> data_nodes() const;

 private:
  Port resolve(std::string_view text, const pb::Node* reader) const;
  void link(Step& step) const;
  void visit(int first, std::vector<int>& postponed);
  void place(int node);

  // In assignments.cpp.
  /// A step that changes the variable which is one of its inputs.
  struct Write {
    int node = 0, input = 0;
  };
  /// Lets each read of a variable read the write before it instead.
  void forward_assignments();
  /// None if the step leaves that input alone; otherwise whether its new value can be followed.
  std::optional<bool> writes_input(const Step& step, int input) const;
  std::optional<Port> forward(Port variable, const std::vector<Write>& writes);
  Port value_after(Port variable, const Write& write);

  enum class State : uint8_t { kUnseen, kOpen, kDone };

  Model& model_;
  int given_count_;
  std::vector<Step> steps_;
  std::vector<State> states_;
  std::vector<Frame> frames_{1};
  std::vector<Port> results_;
  std::vector<int> effects_;
  /// The nodes that were examined, each after those that it awaits.
  std::vector<int> order_;
  std::map<std::string, int> last_writes_;
  std::map<Port, std::optional<Port>> final_values_;
  std::unordered_map<std::string_view, int> by_name_;
  std::map<std::string, int> given_, frame_numbers_;
};

}  // namespace castiron::tensorflow
