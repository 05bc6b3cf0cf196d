// The Python expressions in which a program states its formulas and its guards. They are parsed, and never
// run.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace castiron::pytorch {

struct Expression {
  enum class Kind : uint8_t {
    kNumber,
    kString,
    kName,
    kMember,    ///< `text` of the one operand.
    kIndex,     ///< The first operand at the second.
    kCall,      ///< The first operand with the others. Keyword arguments are dropped.
    kOperator,  ///< `text` is as in number_functions().
  };

  Kind kind = Kind::kName;
  std::string text;
  std::vector<Expression> operands;

  /// "math.ceil" for that name or member; empty for anything else.
  std::string dotted_name() const;
};

/// Fails as unsupported for syntax beyond arithmetic, comparisons, calls, members and subscripts.
Expression parse_expression(std::string_view text);

}  // namespace castiron::pytorch
