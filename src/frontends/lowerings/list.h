#pragma once

#include <optional>
#include <vector>

#include "ir/math.h"

namespace castiron {

class Nested;

/// An immutable list of tensors. While its length and the positions used are known, it exists only at import.
/// Otherwise it is *packed*: a stack of its items, each padded to the largest, and a table of their extents.
/// The items of a packed list have one type and rank.
class List {
 public:
  explicit List(std::vector<Val> items = {}) : items_(std::move(items)) {}
  /// `stack` is [length, extents...]. `extents` is int64 [length, rank], and may be empty if no item is
  /// padded.
  List(Val stack, Val extents) : stack_(stack), extents_(extents) {}

  /// The slices of `x` along its first axis.
  static List unstack(Val x) { return {x, {}}; }
  /// The parts of `x` along `axis`. `sizes` is an int64 vector.
  static List split(Val x, int axis, Val sizes);

  bool is_packed() const { return static_cast<bool>(stack_); }
  /// The items of a list that is not packed.
  const std::vector<Val>& items() const { return items_; }
  Dim length() const { return is_packed() ? stack_.dim(0) : std::ssize(items_); }
  /// None for an empty list that is not packed.
  std::optional<TensorType> item_type() const;

  /// The packed form, with its table. An empty list takes `type` for its items.
  List packed(Builder& builder, const std::optional<TensorType>& type = std::nullopt) const;
  Val stack() const { return stack_; }
  Val extents() const { return extents_; }

  // Positions are rank-0 integers, and count from the end if they are negative.

  Val at(Val position) const;
  /// Appends if `position` is empty.
  List inserted(Val item, Val position) const;
  List erased(Val position) const;
  /// Joins the items along one of their axes, or along a new one.
  Val concatenated(int64_t axis, bool new_axis) const;

  List captured_by(Nested& nested) const;

 private:
  std::optional<int64_t> known_position(Val position, int64_t last) const;
  List gathered(Val indices) const;

  std::vector<Val> items_;
  Val stack_, extents_;
  std::optional<int> only_padded_axis_;
};

}  // namespace castiron
