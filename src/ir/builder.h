// The only way to make a graph. math.h has the operations, as functions and operators on Val.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"

namespace castiron {

class Builder;

/// A value of a graph under construction. Types and nodes are returned by value where the graph may grow.
class Val {
 public:
  Val() = default;
  Val(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  bool operator==(const Val&) const = default;

  Builder& builder() const { return *builder_; }
  ValueId id() const { return id_; }
  TensorType type() const;
  DType dtype() const;
  Shape shape() const;
  int rank() const;
  /// A negative `axis` counts from the end.
  Dim dim(int64_t axis) const;

  /// The producer. The reference lasts until the next node is added.
  const Node& node() const;
  Val operand(int index) const { return {*builder_, node().inputs.at(index)}; }

 private:
  Builder* builder_ = nullptr;
  ValueId id_ = 0;
};

class Builder {
 public:
  /// Integer tensors up to this size have their contents tracked as dims.
  static constexpr int64_t kMostTracked = 64;

  Builder();
  /// For a subgraph, or a rewrite, of a graph with these symbols.
  explicit Builder(std::shared_ptr<SymbolTable> symbols);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  const Graph& graph() const { return graph_; }
  SymbolTable& symbols() const { return *graph_.symbols; }

  /// The nodes of the user's model that the nodes added from now on come from.
  void set_sources(Sources sources) { sources_ = std::move(sources); }
  const Sources& sources() const { return sources_; }
  /// Makes the nodes added from now on stand for `node`: they take its sources and its flags.
  void inherit(const Node& node);
  /// Node::quantizes for the nodes added from now on.
  void set_quantizes(bool quantizes) { quantizes_ = quantizes; }
  bool quantizes() const { return quantizes_; }

  /// Sets Node::needs_fp32 on the nodes that are added while it lives, if `wanted`.
  class InFp32 {
   public:
    explicit InFp32(Builder& builder, bool wanted = true) : builder_(builder), before_(builder.needs_fp32_) {
      builder.needs_fp32_ = before_ || wanted;
    }
    InFp32(const InFp32&) = delete;
    InFp32& operator=(const InFp32&) = delete;
    ~InFp32() { builder_.needs_fp32_ = before_; }

   private:
    Builder& builder_;
    bool before_;
  };

  /// Records the model's name for a value that has none yet.
  void name(Val value, const std::string& name);

  /// Appends a node exactly as given. Arithmetic on shapes becomes a DimValue or Constant at once.
  std::vector<Val> add_multi(Op op, std::span<const Val> operands);
  Val add(Op op, std::span<const Val> operands) { return add_multi(std::move(op), operands).at(0); }
  Val add(Op op, std::initializer_list<Val> operands = {}) { return add(std::move(op), std::span(operands)); }

  Val input(std::string name, TensorType type) { return input({std::move(name), std::move(type)}); }
  Val input(op::Input declared);
  Val constant(Tensor tensor, std::string name = "");
  Val constant(Weight weight);
  Val scalar(double value, DType dtype);
  /// A rank-0 or rank-1 tensor of dims.
  Val dim_value(const Dim& dim, DType dtype = DType::kI64);
  Val dim_values(std::vector<Dim> dims, DType dtype = DType::kI64);

  /// Whether the value can be computed now, with no input and no symbol.
  bool is_constant(Val value) const { return constant_[value.id()]; }
  /// Computes a value that is_constant(), unless that would pass the limits on folding.
  std::optional<Tensor> constant_of(Val value);
  /// Computes a value that is_constant(), however large: for weights, which a plan must store anyway.
  Tensor compute(Val value);
  /// compute() as a constant. It has the name of the largest weight that it comes from, and is stored as
  /// narrowly as that if no value changes by it. Unlike the two above, it keeps weights refittable.
  Val fold(Val value);
  /// Whether fold() stays within the limits on folding.
  bool can_fold(Val value) const;
  /// The elements of a bool or integer tensor, if they are known as formulas.
  std::optional<std::vector<Dim>> known_dims(Val value);
  /// The elements of an integer tensor of static shape. Those that are not known are read at run time into
  /// symbols like `unknown`, whose bounds the run then enforces.
  std::vector<Dim> read_dims(Val value, const Symbol& unknown);

  /// Fails now if `condition` is surely 0, and at run time if it turns out so. Each `{}` of the message shows
  /// one dim. The node's name is put before the run-time message; the importer does that for the other.
  void require(const Dim& condition, std::string_view message, std::vector<Dim> shown = {});

  void add_output(std::string name, Val value, std::vector<int> vanishing = {}, bool is_state = false);
  /// The graph, without dead nodes. The builder is spent.
  Graph finish();

 private:
  /// The producers, in order, of what `value` needs and is not yet computed.
  std::vector<NodeId> uncomputed(ValueId value) const;
  std::optional<Op> fold_dims(const Op& op, std::span<const Val> operands, const TensorType& result);

  Graph graph_;
  Sources sources_;
  bool keeps_fp32_ = false;
  bool quantizes_ = false;
  bool needs_fp32_ = false;
  std::vector<bool> constant_;
  std::unordered_map<ValueId, Tensor> computed_;
  std::unordered_map<ValueId, std::vector<Dim>> read_;
  std::unordered_set<uint64_t> required_;
};

}  // namespace castiron
