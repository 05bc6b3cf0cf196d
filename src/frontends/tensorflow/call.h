// What the importer of one operator sees of its node. It keeps the file format out of their sight.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/lowerings/random.h"
#include "frontends/unread.h"
#include "ir/math.h"

namespace castiron {
class Nested;
}

namespace castiron::tensorflow {

namespace pb {
class Value;
}

class Scope;
struct Step;

/// What a TensorArray or a TensorList has beside its elements.
struct ListInfo {
  DType dtype = DType::kF32;
  Dim length;  ///< Only until the shape of the elements is known.
  bool grows = false;
};

/// The entries of a lookup table: a vector of keys, and a row of values for each.
struct Table {
  Tensor keys, values;
};

/// What a tensor of the model stands for: a tensor, a list, a table, or something that is a fault only if it
/// is used. The `tensor` of a list is the stack of its elements, and is empty until their shape is known.
struct Item {
  Item(Val value) : tensor(value) {}
  Item(Val stack, ListInfo info) : tensor(stack), list(std::move(info)) {}
  explicit Item(Table entries) : table(std::make_shared<const Table>(std::move(entries))) {}
  explicit Item(const Error& error) : fault(std::make_shared<const Error>(error)) {}
  static Item unusable(const std::string& why) { return Item(Error(Error::Kind::kUnsupported, why)); }

  /// The tensor that it must be.
  Val value() const;
  /// The same item inside `nested`, if that is not null.
  Item captured_by(Nested* nested) const;

  Val tensor;
  std::optional<ListInfo> list;
  std::shared_ptr<const Table> table;
  /// See complex.h.
  bool is_complex = false;
  std::shared_ptr<const Error> fault;
  /// The variable that it is or was read from, if any. If the model updates that variable, the item and all
  /// that is computed from it have a `fault` beside their `tensor`.
  std::string variable;
  /// Whether random numbers stand in for the value of that variable, as the state of a generator.
  bool is_random = false;
};

using Items = std::vector<Item>;

/// As Item::captured_by().
Items all_captured(Items items, Nested* nested);

class Call {
 public:
  Call(Scope& scope, const Step& step, Items inputs)
      : scope_(scope), step_(step), inputs_(std::move(inputs)) {}

  Builder& builder() const;
  const std::string& op() const;
  /// The same node on other inputs. What is read of it counts for this one too.
  Call with_inputs(Items inputs) const;
  bool reads_complex() const { return std::ranges::any_of(inputs_, &Item::is_complex); }
  /// The node that gives an input, unless it is outside the branch, the loop or the function.
  std::optional<Call> producer(int input) const;
  /// Fails any run that reaches the node while a bool tensor of one element is false.
  void check(Val condition, const std::string& message) const;
  /// A site without a seed, which differs for each call.
  RandomSite random_site() const;
  /// Refuses the node if it has an attribute or an input that its importer passed over.
  void check_all_read() const;

  // Inputs. A negative position counts from the end.

  int input_count() const { return static_cast<int>(inputs_.size()); }
  const Item& item(int input) const;
  Items items(int first = 0) const;
  /// Accepts inputs up to this one that have no effect on the results.
  void ignore_inputs(int last) const { read_->add_input(last); }
  Val operator[](int input) const { return item(input).value(); }
  /// A tensor that must have `rank` axes.
  Val tensor(int input, int rank) const;
  /// The inputs from `first` up to `end`, of which there is at least one.
  std::vector<Val> tensors(int first, int end) const;
  /// A tensor of one element, as rank 0.
  Val scalar(int input) const { return reshape((*this)[input], {}); }
  /// A tensor that seeds random numbers, and so may come from the state of a generator.
  Val seed(int input) const {
    return item(input).is_random && item(input).tensor ? item(input).tensor : (*this)[input];
  }
  /// The integers of an input, which are at least `least`. `what` names them in errors.
  Shape dims(int input, std::string what, int64_t least = 0) const;
  Dim dim(int input, std::string what, int64_t least = 0) const;
  /// Integers that a plan cannot leave to run time.
  std::vector<int64_t> fixed(int input) const;
  int axis(int input, int rank) const;

  // Attributes. A SavedModel leaves out those that have their default value.

  bool has(std::string_view name) const { return find(name) != nullptr; }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, double fallback) const;
  std::string text(std::string_view name) const;
  /// The place of the text among `options`, of which the first is the default.
  int choice(std::string_view name, std::initializer_list<std::string_view> options) const;
  /// Empty if the attribute is absent.
  std::vector<int64_t> integers(std::string_view name) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = std::nullopt) const;
  /// The type of the parts, if the attribute names a complex type.
  std::optional<DType> part_dtype(std::string_view name) const;
  /// None if the rank is unknown. An unknown extent is negative.
  std::optional<std::vector<int64_t>> shape(std::string_view name) const;
  Item constant(std::string_view name) const;
  /// The saved value of the variable that the node is.
  Item variable() const;
  /// The entries of the table that the node is.
  Item table() const;

  /// The functions that an attribute names.
  std::vector<std::string> functions(std::string_view name) const;
  /// Imports a function into `nested`, or, if that is null, in place of the node.
  Items invoke(const std::string& function, Nested* nested, Items arguments) const;
  /// For each result of a function, whether it is the argument at the same position.
  std::vector<bool> passes_through(const std::string& function) const;

 private:
  const pb::Value* find(std::string_view name) const;
  const pb::Value& require(std::string_view name) const;

  Scope& scope_;
  const Step& step_;
  Items inputs_;
  std::shared_ptr<ReadLog> read_ = std::make_shared<ReadLog>();
};

}  // namespace castiron::tensorflow
