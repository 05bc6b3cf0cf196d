#pragma once

#include <list>
#include <set>
#include <unordered_map>

#include "frontends/import.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/pytorch/operators.h"
#include "frontends/pytorch/symbols.h"

namespace castiron::pytorch {

/// The 16-bit type of the GEMMs of a graph and its subgraphs, if they have one.
std::optional<DType> gemm_dtype(const FxGraph& graph);

/// Whether an importer or a plugin knows the node's operator.
bool is_supported(const FxNode& node, const ImportOptions& options);

/// The names of one graph of the program, and the import of its nodes.
///
/// In a program whose GEMMs have 16 bits, tensors of that type are held as float32, and the plan's precision
/// narrows them again. So the passes see the same graph as for the module in float32, without casts between
/// its nodes.
class Scope {
 public:
  Scope(const FxGraph& graph, Builder& builder, const Program& program, const ImportOptions& options);
  /// For a subgraph. `nested` is null if it is inlined.
  Scope(const FxGraph& graph, Scope& parent, Nested* nested);

  Builder& builder() const { return builder_; }
  Symbols& symbols() { return symbols_; }
  RandomSite random_site();

  const StatedTensor& stated(const std::string& name) const;
  /// Fails for a tensor that a plan cannot hold.
  static DType own_dtype(const StatedTensor& tensor);
  DType held_dtype(const StatedTensor& tensor) const;

  void define(const std::string& name, Item item);
  /// For a value that is made when it is first read.
  void define_later(const std::string& name, std::function<Item()> make);
  /// Null unless it has been made.
  const Item* find(const std::string& name) const;
  Item evaluate(const Argument& argument);

  /// Errors do not name the node.
  void import_node(const FxNode& node);
  /// Defines a value as a new input of the stated type, for an import that goes on after a fault.
  void stand_in_for(const std::string& name);

  /// Imports a subgraph, and gives its results. With `nested`, they are values of that.
  std::vector<Item> import_subgraph(const Item& subgraph, std::span<const Item> arguments,
                                    Nested* nested = nullptr);

 private:
  Item apply(const FxNode& node, const Call& call);
  Item apply_custom(const FxNode& node, const Call& call);
  bool is_read(const std::string& name);
  bool needs_fp32(const FxNode& node, Operator::Kind kind) const;
  Val as_stated(Val value, const StatedTensor& tensor);
  Item captured(const Item& outer);
  Scope& root() { return parent_ != nullptr ? parent_->root() : *this; }
  Val iteration() const;

  const FxGraph& graph_;
  Builder& builder_;
  const ImportOptions& options_;
  Symbols symbols_;
  std::optional<DType> gemm_dtype_;
  Scope* parent_ = nullptr;
  Nested* nested_ = nullptr;
  std::unordered_map<std::string, Item> items_;
  std::unordered_map<std::string, std::function<Item()>> unmade_;
  std::set<std::string> read_;
  uint64_t draws_ = 0;
  /// Views that a subgraph made may be read again after it has ended.
  std::list<Scope> children_;
};

}  // namespace castiron::pytorch
