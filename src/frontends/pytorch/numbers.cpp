#include "frontends/pytorch/numbers.h"

#include <algorithm>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/formulas.h"

namespace castiron::pytorch {
namespace {

struct NumberFunction {
  enum class Gives : uint8_t { kNumber, kBool, kInteger };

  std::string_view name;
  size_t arity;
  /// Either may be null. One operand is given twice. The second serves integers too if the first is null.
  Dim (*on_integers)(const Dim&, const Dim&);
  Val (*on_reals)(Val, Val);
  Gives gives = Gives::kNumber;
};

Dim integer_power(const Dim& base, const Dim& exponent) {
  constexpr int64_t kLargest = 62;
  if (!exponent.is_constant() || exponent.value() < 0 || exponent.value() > kLargest)
    fail_unsupported("a size is raised to the power {}; make that a constant", exponent.to_string());
  Dim result = 1;
  for (int64_t i = 0; i < exponent.value(); ++i) result = result * base;
  return result;
}

const std::vector<NumberFunction>& number_table() {
  using enum NumberFunction::Gives;
  using D = const Dim&;
  constexpr auto kSame = [](D a, D) { return a; };
  static const std::vector<NumberFunction> kTable = {
      {"operator.add", 2, [](D a, D b) { return a + b; }, [](Val a, Val b) { return a + b; }},
      {"operator.sub", 2, [](D a, D b) { return a - b; }, [](Val a, Val b) { return a - b; }},
      {"operator.mul", 2, [](D a, D b) { return a * b; }, [](Val a, Val b) { return a * b; }},
      {"operator.truediv", 2, nullptr, [](Val a, Val b) { return a / b; }},
      {"operator.floordiv", 2, floor_div, [](Val a, Val b) { return map(Fn::kFloor, a / b); }},
      {"operator.mod", 2, floor_mod, floor_mod},
      {"operator.pow", 2, integer_power, power},
      {"operator.neg", 1, [](D a, D) { return -a; }, [](Val a, Val) { return -a; }},
      {"operator.pos", 1, kSame, [](Val a, Val) { return a; }},
      {"operator.abs", 1, [](D a, D) { return max(a, -a); }, [](Val a, Val) { return map(Fn::kAbs, a); }},
      {"operator.eq", 2, is_equal, equal, kBool},
      {"operator.ne", 2, [](D a, D b) { return 1 - is_equal(a, b); },
       [](Val a, Val b) { return ~equal(a, b); }, kBool},
      {"operator.lt", 2, is_less, less, kBool},
      {"operator.gt", 2, [](D a, D b) { return is_less(b, a); }, [](Val a, Val b) { return less(b, a); },
       kBool},
      {"operator.le", 2, [](D a, D b) { return 1 - is_less(b, a); }, less_equal, kBool},
      {"operator.ge", 2, [](D a, D b) { return 1 - is_less(a, b); },
       [](Val a, Val b) { return less_equal(b, a); }, kBool},
      {"operator.and_", 2, min, nullptr, kBool},
      {"operator.or_", 2, max, nullptr, kBool},
      {"torch.sym_not", 1, [](D a, D) { return is_equal(a, 0); }, nullptr, kBool},
      {"torch.sym_min", 2, min, minimum},
      {"torch.sym_max", 2, max, maximum},
      {"torch.sym_float", 1, nullptr, [](Val a, Val) { return a; }},
      {"torch._sym_sqrt", 1, nullptr, [](Val a, Val) { return map(Fn::kSqrt, a); }},
      {"torch.sym_sqrt", 1, nullptr, [](Val a, Val) { return map(Fn::kSqrt, a); }},
      {"math.sqrt", 1, nullptr, [](Val a, Val) { return map(Fn::kSqrt, a); }},
      {"torch.sym_int", 1, kSame, [](Val a, Val) { return a; }, kInteger},
      {"math.trunc", 1, kSame, [](Val a, Val) { return a; }, kInteger},
      {"math.floor", 1, kSame, [](Val a, Val) { return map(Fn::kFloor, a); }, kInteger},
      {"math.ceil", 1, kSame, [](Val a, Val) { return map(Fn::kCeil, a); }, kInteger},
      {"builtins.round", 1, kSame, [](Val a, Val) { return map(Fn::kRound, a); }, kInteger},
  };
  return kTable;
}

}  // namespace

std::span<const std::string_view> number_functions() {
  static const std::vector<std::string_view> kNames = [] {
    std::vector<std::string_view> names;
    for (const NumberFunction& each : number_table()) names.push_back(each.name);
    return names;
  }();
  return kNames;
}

Item apply_number_function(Builder& builder, std::string_view name, std::span<const Item> operands) {
  using enum NumberFunction::Gives;
  const auto found = std::ranges::find(number_table(), name, &NumberFunction::name);
  const auto all_are = [&](auto predicate) { return std::ranges::all_of(operands, predicate); };
  if (found == number_table().end() || operands.size() != found->arity || !all_are(&Item::is_number) ||
      (found->on_reals == nullptr &&
       !all_are([](const Item& each) { return each.kind == Item::Kind::kBool; })))
    fail_unsupported("{} of these {} values is not supported", name, operands.size());
  const Item& a = operands.front();
  const Item& b = operands.back();
  if (found->on_integers != nullptr && a.kind != Item::Kind::kReal && b.kind != Item::Kind::kReal) {
    const Dim result = found->on_integers(a.integer, b.integer);
    return found->gives == kBool ? Item::truth(result) : Item(result);
  }
  const Val result = found->on_reals(a.tensor(builder, DType::kF64), b.tensor(builder, DType::kF64));
  if (found->gives == kNumber) return Item::computed_real(result);
  const Dim whole = Item(cast_keeping_formulas(result, DType::kI64)).dim();
  return found->gives == kBool ? Item::truth(is_less(0, whole)) : Item(whole);
}

}  // namespace castiron::pytorch
