#include "frontends/pytorch/expression.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"
#include "base/limits.h"

// NOLINTBEGIN(misc-no-recursion): the parser bounds the depth.
namespace castiron::pytorch {
namespace {

struct Infix {
  std::string_view token, function;
  int precedence;
};

constexpr int kNotPrecedence = 3;
constexpr int kSignPrecedence = 7;
// A token comes before those that it starts with.
constexpr std::array<Infix, 15> kInfixes = {{
    {"or ", "operator.or_", 1},
    {"and ", "operator.and_", 2},
    {"==", "operator.eq", 4},
    {"!=", "operator.ne", 4},
    {"<=", "operator.le", 4},
    {">=", "operator.ge", 4},
    {"<", "operator.lt", 4},
    {">", "operator.gt", 4},
    {"+", "operator.add", 5},
    {"-", "operator.sub", 5},
    {"**", "operator.pow", 8},
    {"*", "operator.mul", 6},
    {"//", "operator.floordiv", 6},
    {"/", "operator.truediv", 6},
    {"%", "operator.mod", 6},
}};

class ExpressionParser {
 public:
  explicit ExpressionParser(std::string_view text) : whole_(text), rest_(text) {}

  Expression all() {
    Expression result = binary(0, 0);
    if (!at("") || !rest_.empty()) refuse();
    return result;
  }

 private:
  using enum Expression::Kind;

  [[noreturn]] void refuse() const {
    constexpr size_t kMostShown = 200;
    fail_unsupported("the expression {} is not understood", whole_.substr(0, kMostShown));
  }

  bool at(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    return rest_.starts_with(token);
  }

  bool accept(std::string_view token) {
    if (!at(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse();
  }

  // Each step of a chain such as a + b + c makes the tree deeper too.
  Expression around(Expression::Kind kind, std::string_view text, Expression operand) {
    if (++steps_ > limits::kFormulaDepth) refuse();
    Expression made{kind, std::string(text)};
    made.operands.push_back(std::move(operand));
    return made;
  }

  Expression binary(int least_precedence, int depth) {
    if (depth > limits::kNesting) refuse();
    Expression left = accept("not ") ? around(kOperator, "torch.sym_not", binary(kNotPrecedence, depth + 1))
                      : accept("-")  ? around(kOperator, "operator.neg", binary(kSignPrecedence, depth + 1))
                                     : with_suffixes(atom(depth), depth);
    for (;;) {
      const auto* infix = std::ranges::find_if(kInfixes, [&](const Infix& each) { return at(each.token); });
      if (infix == kInfixes.end() || infix->precedence <= least_precedence) return left;
      expect(infix->token);
      left = around(kOperator, infix->function, std::move(left));
      left.operands.push_back(binary(infix->precedence, depth + 1));
    }
  }

  std::string word() {
    const bool is_number =
        at("") && !rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_[0])) != 0;
    const auto continues = [&](size_t i) {
      const auto c = static_cast<unsigned char>(rest_[i]);
      return std::isalnum(c) != 0 || c == '_' ||
             (is_number && (c == '.' || ((c == '-' || c == '+') && rest_[i - 1] == 'e')));
    };
    size_t length = 0;
    while (length < rest_.size() && continues(length)) ++length;
    if (length == 0) refuse();
    std::string found(rest_.substr(0, length));
    rest_.remove_prefix(length);
    return found;
  }

  Expression atom(int depth) {
    if (accept("(")) {
      Expression inner = binary(0, depth + 1);
      expect(")");
      return inner;
    }
    if (at("'") || at("\"")) {
      const size_t end = rest_.find(rest_[0], 1);
      if (end == std::string_view::npos) refuse();
      Expression string{kString, std::string(rest_.substr(1, end - 1))};
      rest_.remove_prefix(end + 1);
      return string;
    }
    const std::string text = word();
    return {std::isdigit(static_cast<unsigned char>(text[0])) != 0 ? kNumber : kName, text};
  }

  Expression with_suffixes(Expression value, int depth) {
    for (;;) {
      if (accept(".")) {
        value = around(kMember, word(), std::move(value));
      } else if (accept("[")) {
        value = around(kIndex, "", std::move(value));
        value.operands.push_back(binary(0, depth + 1));
        expect("]");
      } else if (accept("(")) {
        value = around(kCall, "", std::move(value));
        for (; !accept(")"); accept(",")) {
          Expression argument = binary(0, depth + 1);
          if (accept("=")) {
            binary(0, depth + 1);
          } else {
            value.operands.push_back(std::move(argument));
          }
        }
      } else {
        return value;
      }
    }
  }

  std::string_view whole_, rest_;
  int steps_ = 0;
};

}  // namespace

std::string Expression::dotted_name() const {
  if (kind == Kind::kName) return text;
  return kind == Kind::kMember && operands[0].kind == Kind::kName ? operands[0].text + "." + text : "";
}

Expression parse_expression(std::string_view text) { return ExpressionParser(text).all(); }

}  // namespace castiron::pytorch
// NOLINTEND(misc-no-recursion)
