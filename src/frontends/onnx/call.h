// What the importer of one operator sees of its node. It keeps the file format out of their sight.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/lowerings/list.h"
#include "frontends/onnx/element_type.h"
#include "frontends/unread.h"
#include "ir/math.h"

namespace castiron {
class Nested;
struct CustomNode;
}  // namespace castiron

namespace castiron::onnx {

namespace pb {
class Attribute;
class Node;
}  // namespace pb

class Scope;

/// What a name in the model stands for: a tensor, a sequence, or nothing (an omitted or empty optional).
struct Item {
  Item() = default;
  Item(Val value, const ElementType* element = nullptr) : tensor(value), type(element) {}
  Item(List sequence) : list(std::move(sequence)) {}

  explicit operator bool() const { return tensor || list; }
  const ElementType& element() const { return type != nullptr ? *type : element_type(tensor.dtype()); }
  /// The tensor. A run in which an optional is empty fails here.
  Val value() const;

  Val tensor;
  const ElementType* type = nullptr;  ///< Needed only where the tensor's own type does not tell.
  std::optional<List> list;
  /// Whether the run decides if it is there. `tensor` then has one more axis in front, of extent 0 or 1.
  bool is_optional = false;
  /// The axes of `tensor` that the model's tensor lacks in a run where their extent is 1, and the Squeeze
  /// that drops them. Importers never see such an input; see rank_cases.h.
  std::vector<int> vanishing;
  Sources squeezed_by;
  /// Why a result cannot be read, if it is of a kind that plans lack.
  std::string_view refusal;
};

using Items = std::vector<Item>;

class Call {
 public:
  Call(Scope& scope, const pb::Node& node, Items inputs)
      : scope_(scope), node_(node), inputs_(std::move(inputs)) {}

  Builder& builder() const;
  /// The version of the default domain.
  int opset() const;
  /// Tells the user something about this node.
  void note(const std::string& remark) const;

  // Inputs and outputs.

  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const;
  bool wants(int output) const;
  bool has(int input) const;
  /// Nothing, if the input is omitted.
  Item item(int input) const { return has(input) ? inputs_[input] : Item(); }
  Items items(int first = 0) const;
  /// A tensor that must be there.
  Val operator[](int input) const;
  /// A tensor that must have `rank` axes.
  Val tensor(int input, int rank) const;
  /// An empty Val if the input is omitted.
  Val optional(int input) const { return has(input) ? (*this)[input] : Val(); }
  std::vector<Val> tensors(int first = 0) const;
  const ElementType& element(int input) const { return Item((*this)[input], item(input).type).element(); }
  List list(int input) const;
  /// A tensor of one element, as rank 0.
  Val scalar(int input) const { return reshape((*this)[input], {}); }
  /// The integers of an input, which are at least `least`. `what` names them in errors.
  std::vector<Dim> dims(int input, std::string what, int64_t least = 0) const;
  Dim dim(int input, std::string what, int64_t least = 0) const;
  /// Integers that a plan cannot leave to run time, such as axes: the attribute, else the input, else none.
  std::optional<std::vector<int64_t>> fixed(std::string_view name, int input) const;

  // Attributes. One that has no fallback must be there.

  bool has(std::string_view name) const { return find(name) != nullptr; }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback) != 0; }
  double real(std::string_view name, std::optional<double> fallback = std::nullopt) const;
  std::string text(std::string_view name, std::optional<std::string> fallback = std::nullopt) const;
  /// The place of the text among `options`, of which the first is the default.
  int choice(std::string_view name, std::initializer_list<std::string_view> options) const;
  /// Empty if the attribute is absent.
  std::vector<int64_t> integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  /// Exactly `count` integers, each `fallback` if the attribute is absent.
  std::vector<int64_t> integers(std::string_view name, int count, int64_t fallback) const;
  /// A tensor attribute, dense or sparse.
  Item constant(std::string_view name) const;
  /// The type that an attribute names.
  DType dtype(std::string_view name, DType fallback) const;

  /// Refuses the node unless the attribute is absent or has this value.
  void expect(std::string_view name, int64_t value) const;
  /// A list of numbers as a vector of constants.
  Val vector(std::string_view name, DType dtype) const;

  /// Imports the standard operator `op_type` with this node's attributes, and with no more inputs than it
  /// has.
  Items import_as(std::string_view op_type, Items inputs, int opset = 13) const;

  /// Imports a graph attribute into `nested`, or, if that is null, in place of the node.
  Items import_graph(std::string_view name, Nested* nested, const Items& arguments) const;

  /// The branch of an If that the scope has been told to take: 1 for "then".
  std::optional<int> assumed_branch() const;
  std::function<void(Scope&)> assuming_branch(int branch) const;

  /// A number that is the same in every import, and different for each call.
  uint64_t next_serial() const;
  /// A rank-0 int64 that differs between the iterations of the loops around the node.
  Val iteration() const;
  CustomNode as_custom() const;

  /// Refuses the node if it has an attribute or an input that its importer passed over.
  void check_all_read() const;

 private:
  const pb::Attribute* find(std::string_view name) const;
  const pb::Attribute& require(std::string_view name) const;

  Scope& scope_;
  const pb::Node& node_;
  Items inputs_;
  std::optional<int> opset_;
  std::shared_ptr<ReadLog> read_ = std::make_shared<ReadLog>();
};

}  // namespace castiron::onnx
