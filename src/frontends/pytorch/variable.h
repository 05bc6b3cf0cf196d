// PyTorch's tensors share memory and are written in place, while a graph's values never change. A Variable
// is such a tensor: it gives the value that it has by now.
#pragma once

#include <functional>
#include <memory>

#include "frontends/pytorch/program.h"
#include "ir/builder.h"

namespace castiron::pytorch {

class Variable {
 public:
  /// Moves elements, and does no arithmetic.
  using View = std::function<Val(Val)>;

  explicit Variable(Val value) : value_(value) {}
  /// Shares the memory of `base`. `value` is `view` of that, as it is now.
  Variable(std::shared_ptr<Variable> base, View view, Val value);

  Val read();
  /// Changes its base too, and so all other views of that. The type and the shape stay.
  void write(Val value);
  bool was_written() const { return was_written_; }

 private:
  std::shared_ptr<Variable> base_;
  View view_;
  Val value_;
  /// What the base was when `value_` was made.
  Val base_value_;
  int depth_ = 0;
  bool was_written_ = false;
};

/// Whether reshape() gives a view of such a tensor. If its strides do not allow one, it gives a copy.
bool reshape_is_view(const StatedTensor& from, const StatedTensor& to);

}  // namespace castiron::pytorch
