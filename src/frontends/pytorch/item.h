#pragma once

#include "frontends/pytorch/variable.h"

namespace castiron::pytorch {

/// What a name of the program stands for while it is imported: a tensor, or one of Python's values.
struct Item {
  enum class Kind : uint8_t { kNone, kTensor, kInteger, kBool, kReal, kText, kList, kGraph };

  Item() = default;
  // NOLINTBEGIN(google-explicit-constructor): operators return these.
  Item(Val tensor) : kind(Kind::kTensor), variable(std::make_shared<Variable>(tensor)) {}
  Item(Dim number) : kind(Kind::kInteger), integer(std::move(number)) {}
  Item(std::vector<Item> all) : kind(Kind::kList), items(std::move(all)) {}
  Item(const std::vector<Val>& all) : kind(Kind::kList), items(all.begin(), all.end()) {}
  // NOLINTEND(google-explicit-constructor)

  static Item truth(Dim value);
  static Item constant_real(double value);
  /// From a tensor of one element.
  static Item computed_real(Val value);

  bool is_number() const { return kind == Kind::kInteger || kind == Kind::kBool || kind == Kind::kReal; }
  /// A tensor's present value, or a number as a tensor of rank 0.
  Val tensor(Builder& builder) const;
  /// The same, converted.
  Val tensor(Builder& builder, DType dtype) const;
  /// An integer or a bool.
  Dim dim() const;

  Kind kind = Kind::kNone;
  std::shared_ptr<Variable> variable;
  /// How the program describes the tensor, if it does.
  const StatedTensor* stated = nullptr;
  Dim integer;
  /// A real number is `computed` if that is set.
  double real = 0;
  Val computed;
  std::string text;
  std::vector<Item> items;
  std::shared_ptr<const FxGraph> graph;
};

}  // namespace castiron::pytorch
