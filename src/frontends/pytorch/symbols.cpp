#include "frontends/pytorch/symbols.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "frontends/pytorch/numbers.h"

// NOLINTBEGIN(misc-no-recursion): the parser bounds the depth of an expression.
namespace castiron::pytorch {
namespace {

using Syntax = Expression::Kind;

template <class T>
std::optional<T> number_in(const Expression& literal) {
  T value{};
  const char* const end = literal.text.data() + literal.text.size();
  const auto [stop, error] = std::from_chars(literal.text.data(), end, value);
  return literal.kind == Syntax::kNumber && error == std::errc() && stop == end ? std::optional(value)
                                                                                : std::nullopt;
}

using SymbolLookup = std::function<std::optional<Dim>(const std::string&)>;

std::optional<Dim> polynomial(const Expression& formula, const SymbolLookup& look_up) {
  if (formula.kind == Syntax::kNumber) return number_in<int64_t>(formula);
  const bool negates = formula.kind == Syntax::kOperator && formula.text == "operator.neg";
  if (!negates && (formula.kind != Syntax::kCall || formula.operands.size() < 2)) return std::nullopt;
  const std::string head = negates ? "Mul" : formula.operands[0].dotted_name();
  if (head == "Symbol") return look_up(formula.operands[1].text);
  if (head != "Add" && head != "Mul" && head != "Integer") return std::nullopt;
  Dim result = negates ? -1 : head == "Mul" ? 1 : 0;
  for (const Expression& operand : std::span(formula.operands).subspan(negates ? 0 : 1)) {
    const std::optional<Dim> term = polynomial(operand, look_up);
    if (!term) return std::nullopt;
    result = head == "Mul" ? result * *term : result + *term;
  }
  return result;
}

std::optional<Dim> polynomial(const std::string& formula, const SymbolLookup& look_up) try {
  return polynomial(parse_expression(formula), look_up);
} catch (const Error& error) {
  if (error.kind() != Error::Kind::kUnsupported) throw;
  return std::nullopt;
}

/// slope * symbol + offset, with a positive slope.
struct Linear {
  std::string symbol;
  int64_t slope = 1, offset = 0;
};

std::optional<Linear> as_linear(const std::string& formula) {
  std::string only;
  const Dim unknown(Symbol{});
  const std::optional<Dim> value = polynomial(formula, [&](const std::string& name) {
    if (only.empty()) only = name;
    return name == only ? std::optional(unknown) : std::nullopt;
  });
  if (!value || value->terms().size() != 1) return std::nullopt;
  const Term& term = value->terms()[0];
  if (term.factors.size() != 1 || term.coefficient < 1 || term.coefficient > INT16_MAX ||
      std::abs(static_cast<double>(value->constant_term())) > INT32_MAX)
    return std::nullopt;
  return Linear{only, term.coefficient, value->constant_term()};
}

class Guard {
 public:
  Guard(Builder& builder, const std::function<Item(const std::vector<std::string>&)>& find_input)
      : builder_(builder), find_input_(find_input) {}

  Item evaluate(const Expression& expression) const {
    const std::vector<Expression>& operands = expression.operands;
    if (const std::optional<int64_t> whole = number_in<int64_t>(expression)) return Dim(*whole);
    if (const std::optional<double> real = number_in<double>(expression)) return Item::constant_real(*real);
    if (expression.dotted_name() == "True") return Item::truth(1);
    if (expression.kind == Syntax::kOperator) return apply(expression.text, operands);
    if (expression.kind == Syntax::kCall) {
      static const std::map<std::string, std::string> kBuiltIn = {
          {"min", "torch.sym_min"},     {"max", "torch.sym_max"}, {"abs", "operator.abs"},
          {"float", "torch.sym_float"}, {"int", "math.trunc"},    {"round", "builtins.round"}};
      const std::string name = operands[0].dotted_name();
      return apply(kBuiltIn.contains(name) ? kBuiltIn.at(name) : name, std::span(operands).subspan(1));
    }
    // TENSOR.size()[AXIS]
    if (expression.kind == Syntax::kIndex && operands[0].kind == Syntax::kCall) {
      const Expression& method = operands[0].operands[0];
      if (method.kind == Syntax::kMember && method.text == "size" && number_in<int64_t>(operands[1]))
        return input(method.operands[0]).tensor(builder_).dim(number_in<int64_t>(operands[1]).value_or(0));
    }
    return input(expression);
  }

 private:
  Item apply(const std::string& function, std::span<const Expression> operands) const {
    std::vector<Item> values;
    for (const Expression& operand : operands) values.push_back(evaluate(operand));
    // min() and max() take any number.
    for (; values.size() > 2; values.pop_back())
      values.end()[-2] = apply_number_function(builder_, function, std::span(values).last(2));
    return apply_number_function(builder_, function, values);
  }

  Item input(const Expression& source) const {
    std::vector<std::string> path;
    for (const Expression* step = &source; step->kind == Syntax::kIndex || step->kind == Syntax::kMember;
         step = step->operands.data())
      path.insert(path.begin(), step->kind == Syntax::kIndex ? step->operands[1].text : step->text);
    return find_input_(path);
  }

  Builder& builder_;
  const std::function<Item(const std::vector<std::string>&)>& find_input_;
};

}  // namespace

std::string symbol_in(const std::string& formula) {
  const std::optional<Linear> linear = as_linear(formula);
  return linear && linear->slope == 1 && linear->offset == 0 ? linear->symbol : "";
}

Interval Symbols::range_of(const std::string& formula) const {
  const std::optional<Linear> linear = as_linear(formula);
  if (!linear || !ranges_.contains(linear->symbol)) return {0, kUnbounded};
  const auto [least, most] = ranges_.at(linear->symbol);
  const auto at = [&](int64_t value) {
    return std::clamp<int64_t>(linear->slope * value + linear->offset, 0, kUnbounded);
  };
  return {at(least == 2 ? 1 : least), most == kUnbounded ? most : at(most)};
}

std::optional<Dim> Symbols::find(const Size& size) {
  if (size.formula.empty()) return size.example;
  if (formulas_.contains(size.formula)) return formulas_.at(size.formula);
  std::optional<Dim> value = polynomial(size.formula, [&](const std::string& name) {
    return symbols_.contains(name) ? std::optional(symbols_.at(name)) : std::nullopt;
  });
  if (value) formulas_[size.formula] = *value;
  return value;
}

void Symbols::learn(const Size& size, const Dim& value) {
  if (find(size)) return;
  if (const std::optional<Linear> linear = as_linear(size.formula)) {
    symbols_[linear->symbol] = floor_div(value - linear->offset, linear->slope);
  } else {
    formulas_[size.formula] = value;
  }
}

void require_guard(Builder& builder, const std::string& guard,
                   const std::function<Item(const std::vector<std::string>& path)>& find_input) try {
  // A plan's inputs are dense.
  if (guard.find(".stride()") != std::string::npos || guard.find(".storage_offset()") != std::string::npos)
    return;
  const Item holds = Guard(builder, find_input).evaluate(parse_expression(guard));
  builder.require(holds.dim(), "the program was exported only for inputs L with " + guard);
} catch (const Error& error) {
  if (error.kind() != Error::Kind::kUnsupported) throw;
  fail_unsupported("the program needs {}, which cannot be checked, as {}; export it with fixed shapes", guard,
                   error.what());
}

}  // namespace castiron::pytorch
// NOLINTEND(misc-no-recursion)
