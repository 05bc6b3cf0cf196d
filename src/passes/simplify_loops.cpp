// Exporters write every loop as a while loop that carries all that it touches, its counter included. This
// finds out what each carried value really does, so that the loop moves no data that it need not move, and
// the host can count without asking the device.
#include <algorithm>
#include <cmath>
#include <map>

#include "base/numeric.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace castiron {
namespace {

// The loop's operands are its condition and then the body's inputs. The body's outputs are its condition and
// then the next value of each carried input.
constexpr int kAfterCondition = 1;

enum class Role : uint8_t {
  kCarried,    // It changes from one iteration to the next.
  kUnused,     // Neither a result nor the condition depends on it.
  kInvariant,  // It is the same in every iteration.
  kCounter,    // It is start + step * index.
};

struct Variable {
  Role role = Role::kInvariant;
  int64_t step = 0;
};

bool is_integer_scalar(Expr x) { return is_integer(x.dtype()) && product(x.shape()) == 1; }

// Whether a symbol can hold every value of `x`. One that is read at run time saturates at kUnbounded.
bool fits_symbol(Expr x) {
  return x.dtype() == DType::kI32 || (x.dtype() == DType::kI64 && x.is<op::Constant, op::DimValue>());
}

// For each value of the body, whether the condition, a check or a result that is used depends on it.
std::vector<bool> find_needed(const Graph& body, const std::vector<bool>& is_used) {
  std::vector<bool> needed(body.values.size());
  std::vector<ValueId> pending{body.outputs[0].value};
  for (size_t i = 0; i < is_used.size(); ++i) {
    if (is_used[i]) pending.push_back(body.inputs[i]);
  }
  for (const Node& node : body.nodes) {
    if (node.outputs.empty() || !node.defined_symbols().empty())
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (needed[value]) continue;
    needed[value] = true;
    const Node& node = body.producer(value);
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    if (!node.is<op::Input>()) continue;
    const size_t place = std::ranges::find(body.inputs, value) - body.inputs.begin();
    if (place < is_used.size()) pending.push_back(body.outputs[place + kAfterCondition].value);
  }
  return needed;
}

std::vector<Variable> classify(const Graph& graph, const Node& node, const std::vector<int>& use_counts) {
  const op::Loop& loop = *node.as<op::Loop>();
  const Graph& body = *loop.body;
  // A value whose extents change defines symbols, which others may use. It stays as it is.
  const auto has_own_extents = [&](ValueId result) {
    return std::ranges::any_of(graph.type(result).shape,
                               [&](const Dim& extent) { return contains(loop.symbols, extent); });
  };
  std::vector<bool> is_used;
  for (const ValueId result : node.outputs)
    is_used.push_back(use_counts[result] > 0 || has_own_extents(result));
  const std::vector<bool> needed = find_needed(body, is_used);

  std::vector<Variable> variables(body.inputs.size());
  for (size_t i = 0; i < variables.size(); ++i) {
    const Expr current(body, body.inputs[i]);
    if (!needed[current.id()]) variables[i].role = Role::kUnused;
    if (!needed[current.id()] || i >= node.outputs.size()) continue;
    const Expr next(body, body.outputs[i + kAfterCondition].value);
    const std::optional<WithConstant> sum = is_integer_scalar(current) ? as_shifted(next) : std::nullopt;
    constexpr double kLargestStep = 1 << 16;
    if (has_own_extents(node.outputs[i])) {
      variables[i].role = Role::kCarried;
    } else if (sum && sum->operand == current && std::abs(sum->constant) <= kLargestStep &&
               fits_symbol({graph, node.inputs[i + kAfterCondition]})) {
      variables[i] = {Role::kCounter, static_cast<int64_t>(sum->constant)};
    } else if (next != current) {
      variables[i].role = Role::kCarried;
    }
  }
  return variables;
}

// Builds the loop again. An input that need not be carried becomes an invariant, a constant or a formula.
class LoopRewriter {
 public:
  LoopRewriter(Rewriter& outer, const Node& node, std::vector<Variable> variables)
      : outer_(outer),
        node_(node),
        loop_(*node.as<op::Loop>()),
        body_(*loop_.body),
        variables_(std::move(variables)),
        inner_(body_.symbols),
        copier_(body_, inner_),
        operands_{outer[node.inputs[0]]} {}

  void run() {
    inner_.set_sources(node_.sources);
    for (const Role role : {Role::kCarried, Role::kInvariant, Role::kCounter}) {
      for (int i = 0; i < count_of(variables_); ++i) {
        if (variables_[i].role == role) copier_.set(body_.inputs[i], bind(i));
      }
    }
    for (const Node& node : body_.nodes) copy(node);
    inner_.add_output("", copier_[body_.outputs[0].value]);
    for (size_t i = 0; i < node_.outputs.size(); ++i) {
      if (variables_[i].role == Role::kCarried)
        inner_.add_output("", copier_[body_.outputs[i + kAfterCondition].value]);
    }
    const op::Loop loop{std::make_shared<const Graph>(inner_.finish()), loop_.symbols};
    set_results(outer_.builder().add_multi(loop, operands_));
  }

 private:
  Val initial(int i) const { return outer_[node_.inputs[i + kAfterCondition]]; }

  // The value of a scalar of the outer graph, which the host reads at most once before the loop.
  Dim on_host(Val scalar) const {
    return outer_.builder().read_dims(scalar, {.name = "a loop's bound", .min = -kUnbounded})[0];
  }

  Val counter(Builder& builder, int i) const {
    const Dim value = on_host(initial(i)) + variables_[i].step * loop_.index();
    return reshape(builder.dim_value(value, initial(i).dtype()), initial(i).shape());
  }

  Val bind(int i) {
    if (variables_[i].role == Role::kCounter) return counter(inner_, i);
    if (variables_[i].role == Role::kInvariant && initial(i).node().is<op::Constant, op::DimValue>())
      return inner_.add(initial(i).node().op);
    operands_.push_back(initial(i));
    const Val input = inner_.input("", body_.type(body_.inputs[i]));
    if (variables_[i].role == Role::kInvariant) invariants_.emplace(input.id(), initial(i));
    return input;
  }

  // In a comparison with a formula, an invariant scalar may be a symbol too: that it saturates changes
  // nothing there. The comparison is then a formula itself.
  Val as_bound(Val operand, Val other) {
    Val source = operand;
    while (source.node().is<op::Reshape>() ||
           (source.node().is_map(Fn::kCast) && source.dtype() == DType::kI64 &&
            source.operand(0).dtype() == DType::kI32))
      source = source.operand(0);
    const auto found = invariants_.find(source.id());
    const bool is_signed = operand.dtype() == DType::kI32 || operand.dtype() == DType::kI64;
    if (found == invariants_.end() || !is_signed || !is_integer_scalar(operand) ||
        !other.node().is<op::DimValue>())
      return operand;
    return reshape(inner_.dim_value(on_host(found->second), operand.dtype()), operand.shape());
  }

  void copy(const Node& node) {
    const auto is_missing = [&](ValueId input) { return !copier_[input]; };
    if (node.is<op::Input>() || std::ranges::any_of(node.inputs, is_missing)) return;
    inner_.inherit(node);
    if (node.is_map(Fn::kLess) || node.is_map(Fn::kLessEqual)) {
      const std::vector<Val> x = copier_.operands(node);
      return copier_.set(node.outputs[0], inner_.add(node.op, {as_bound(x[0], x[1]), as_bound(x[1], x[0])}));
    }
    // A list of one row, which Keras has for a layer's last output, is just a carried value.
    if (const auto* scatter = node.as<op::Scatter>(); scatter != nullptr && node.inputs.size() == 3) {
      const std::vector<Val> x = copier_.operands(node);
      if (!scatter->combine && x[0].dim(scatter->axis) == 1 && x[2].rank() == 0 && uniform_value(x[2]) == 0)
        return copier_.set(node.outputs[0], reshape(x[1], x[0].shape()));
    }
    copier_.copy(node);
  }

  void set_results(const std::vector<Val>& carried) {
    Builder& builder = outer_.builder();
    auto next = carried.begin();
    for (int i = 0; i < count_of(node_.outputs); ++i) {
      // Nothing reads the result of an unused variable, so any value of its type will do.
      const Role role = variables_[i].role;
      outer_.set(node_.outputs[i], role == Role::kCarried   ? *next++
                                   : role == Role::kCounter ? counter(builder, i)
                                                            : initial(i));
    }
  }

  Rewriter& outer_;
  const Node& node_;
  const op::Loop& loop_;
  const Graph& body_;
  std::vector<Variable> variables_;
  Builder inner_;
  Rewriter copier_;
  std::vector<Val> operands_;
  // By an input of the new body, the outer value that it stands for.
  std::map<ValueId, Val> invariants_;
};

}  // namespace

std::optional<Graph> simplify_loops(const Graph& graph) {
  if (!has_node<op::Loop>(graph)) return std::nullopt;
  const std::vector<int> use_counts = graph.use_counts();
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (node.is<op::Loop>() && !node.outputs.empty())
      LoopRewriter(rewriter, node, classify(graph, node, use_counts)).run();
    return Val();
  });
}

}  // namespace castiron
