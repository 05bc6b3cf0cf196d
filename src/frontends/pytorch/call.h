#pragma once

#include <string_view>

#include "frontends/lowerings/random.h"
#include "frontends/pytorch/item.h"
#include "ir/math.h"

namespace castiron::pytorch {

class Scope;

/// A node with the values of its arguments, which go by the names in ATen's schemas. An argument that is
/// left out or None takes the given default, and is an error if there is none.
class Call {
 public:
  Call(Scope& scope, const FxNode& node, std::vector<Item> arguments);

  Scope& scope() const { return *scope_; }
  Builder& builder() const;
  RandomSite random_site() const;

  /// What the program states of a result. The type is the one that the graph holds it in.
  const StatedTensor& stated(size_t result = 0) const;
  DType result_dtype() const;
  /// The type to compute the first result in: its own, but float32 for 16-bit floats.
  DType dtype() const;
  size_t result_count() const { return results_.size(); }

  /// All arguments, which then count as read.
  const std::vector<Item>& arguments() const;
  const Item& first() const;
  /// Of the kind kNone if it is left out.
  const Item& item(std::string_view name) const;
  bool has(std::string_view name) const { return item(name).kind != Item::Kind::kNone; }

  /// The first argument as it is, and in dtype().
  Val self() const { return first().tensor(builder()); }
  Val x() const { return first().tensor(builder(), dtype()); }
  /// A tensor or a number as it is, and in dtype().
  Val operator[](std::string_view name) const { return required(name).tensor(builder()); }
  Val value(std::string_view name) const { return required(name).tensor(builder(), dtype()); }
  Val value(std::string_view name, double otherwise) const;
  /// Empty if it is left out.
  Val optional(std::string_view name) const { return has(name) ? value(name) : Val(); }
  /// A list of tensors in dtype().
  std::vector<Val> values(std::string_view name) const;

  Dim dim(std::string_view name, std::optional<Dim> otherwise = {}) const;
  /// One integer counts as a list, and none as an empty one.
  Shape dims(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  std::vector<int64_t> integers(std::string_view name) const;
  /// One for each of `count` axes, where a single one stands for all.
  std::vector<int64_t> integers(std::string_view name, int count, int64_t otherwise) const;
  double real(std::string_view name, std::optional<double> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const {
    return integer(name, otherwise ? 1 : 0) != 0;
  }
  /// The position of a string among `choices`, the first of which is the default.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// An axis of the first argument.
  int axis(std::string_view name = "dim", std::optional<int64_t> otherwise = {}) const;
  /// Ascending. None means all.
  std::vector<int> axes(std::string_view name = "dim") const;

  /// The same call on another first argument.
  Call with_first(Item replacement) const;
  /// An argument that the importer has not read might have changed the result, so it is refused.
  void check_all_read() const;

 private:
  const Item& required(std::string_view name) const;

  Scope* scope_;
  const FxNode* node_;
  std::vector<Item> arguments_;
  std::vector<std::string> results_;
  mutable std::vector<bool> is_read_;
};

}  // namespace castiron::pytorch
