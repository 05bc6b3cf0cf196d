#pragma once

#include <map>
#include <optional>
#include <string>

#include "frontends/pytorch/expression.h"
#include "frontends/pytorch/item.h"

namespace castiron::pytorch {

/// The symbol that a formula is, such as "s7"; empty for any other formula.
std::string symbol_in(const std::string& formula);

/// The Dims that the program's symbols stand for.
class Symbols {
 public:
  explicit Symbols(const std::map<std::string, Interval>& ranges) : ranges_(ranges) {}

  /// The values that an input's extent with this formula may have. As in PyTorch, a least extent of 2 is only
  /// what tracing assumed, and allows 1.
  Interval range_of(const std::string& formula) const;
  /// None unless it is a polynomial of known symbols, or has been learnt as a whole.
  std::optional<Dim> find(const Size& size);
  /// Takes `value` for a formula that is not known yet, and solves it for its symbol if it is linear.
  void learn(const Size& size, const Dim& value);

 private:
  const std::map<std::string, Interval>& ranges_;
  std::map<std::string, Dim> symbols_, formulas_;
};

/// Makes runs check one of the program's guards. `find_input` gives the input that a path such as
/// L['masks'][0] names, from its parts.
void require_guard(Builder& builder, const std::string& guard,
                   const std::function<Item(const std::vector<std::string>& path)>& find_input);

}  // namespace castiron::pytorch
