#include "targets/cpu/lower_loop.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/numeric.h"
#include "runtime/cpu/loops/tile.h"

namespace castiron::cpu {
namespace {

using format::Op;
using Arguments = std::vector<int>;

std::vector<bool> find_needed(const LoopProgram& program) {
  std::vector<bool> needed(program.code.size());
  for (int i = count_of(program.code) - 1; i >= 0; --i) {
    const loop::Instruction& instruction = program.code[i];
    if (instruction.as<loop::Store>() != nullptr || instruction.as<loop::Check>() != nullptr)
      needed[i] = true;
    if (!needed[i]) continue;
    for (const loop::Ref argument : instruction.arguments()) needed[argument] = true;
  }
  return needed;
}

Op op_of(Atom::Kind kind) {
  switch (kind) {
    case Atom::Kind::kFloorDiv: return Op::FloorDiv;
    case Atom::Kind::kMod: return Op::FloorMod;
    case Atom::Kind::kMin: return Op::Min;
    case Atom::Kind::kMax: return Op::Max;
    default: return Op::Broadcast;
  }
}

bool depends(const Dim& formula, const Dim& variable) {
  return !variable.is_constant() && formula.depends_on(variable.symbol()->id);
}

class Lowering {
 public:
  Lowering(const LoopProgram& program, const TileChoice& tile, CallBuilder& call)
      : program_(program), call_(call), axes_(all_axes(program)), values_(program.code.size()) {
    if (count_of(axes_) > kMostAxes) {
      fail_unsupported("an operation walks {} axes, and the most is {}; reshape its tensors to a lower rank",
                       axes_.size(), kMostAxes);
    }
    for (const loop::Axis& axis : axes_) loop_.extents.push_back(call.parameter(axis.extent));
    loop_.outer_count = count_of(program.outer);
    loop_.row_axis = tile.row_axis;
    loop_.column_axis = tile.column_axis;
    loop_.most_columns = tile.most_columns;
    if (tile.row_axis >= 0) row_ = axes_[tile.row_axis].variable;
    if (tile.column_axis >= 0) column_ = axes_[tile.column_axis].variable;
  }

  format::LoopT run() {
    const std::vector<bool> needed = find_needed(program_);
    varies_across_ = dependence_on(program_, column_);
    for (int i = 0; i < count_of(program_.code); ++i) {
      if (!needed[i]) continue;
      const loop::Instruction& instruction = program_.code[i];
      values_[i] = std::visit([&](const auto& op) { return lower(op, instruction); }, instruction.op);
    }
    drop_unread();
    return std::move(loop_);
  }

 private:
  // Such as a conversion that its readers went around.
  void drop_unread() {
    std::vector<bool> needed(loop_.code.size());
    for (int i = count_of(needed) - 1; i >= 0; --i) {
      if (!needed[i] && loop_.code[i]->op != Op::Store && loop_.code[i]->op != Op::Check) {
        loop_.code[i].reset();
        continue;
      }
      for (const int argument : loop_.code[i]->arguments) needed[argument] = true;
    }
    std::vector<int> numbers(needed.size());
    for (int i = 0, next = 0; i < count_of(numbers); ++i) {
      if (!loop_.code[i]) continue;
      numbers[i] = next++;
      for (int& argument : loop_.code[i]->arguments) argument = numbers[argument];
    }
    std::erase(loop_.code, nullptr);
  }

  struct Details {
    int64_t immediate = 0;
    Fn fn = Fn::kExp;
    DType source = DType::kBool;
    bool inner = false;
  };

  // Equal instructions are emitted once.
  int emit(Op op, DType dtype, Arguments arguments, Details details) {
    for (const int argument : arguments)
      details.inner = details.inner || (op != Op::Reduce && loop_.code[argument]->inner);
    const auto [known, is_new] = emitted_.try_emplace(
        {op, dtype, details.immediate, details.fn, details.source, details.inner, arguments},
        count_of(loop_.code));
    if (!is_new) return known->second;
    format::InstructionT& instruction = *loop_.code.emplace_back(std::make_unique<format::InstructionT>());
    instruction.op = op;
    instruction.dtype = static_cast<uint8_t>(dtype);
    instruction.arguments = std::move(arguments);
    instruction.immediate = details.immediate;
    instruction.fn = static_cast<uint8_t>(details.fn);
    instruction.source = static_cast<uint8_t>(details.source);
    instruction.inner = details.inner;
    return known->second;
  }
  int emit_index(Op op, Arguments arguments) { return emit(op, DType::kI64, std::move(arguments), {}); }
  int number(int64_t value) { return emit(Op::Literal, DType::kI64, {}, {value}); }

  int convert(int value, DType from, DType to) {
    if (from == to) return value;
    // Going to a register type changes no value, so it need not come before another conversion.
    const format::InstructionT& producer = *loop_.code[value];
    const auto narrow = static_cast<DType>(producer.source);
    if (producer.op == Op::Convert && producer.dtype == static_cast<uint8_t>(from) &&
        from == register_type(narrow) && (narrow == to || is_8_bit_integer(narrow))) {
      return convert(producer.arguments[0], narrow, to);
    }
    return emit(Op::Convert, to, {value}, {.source = from});
  }

  int start_of(const Dim& variable) {
    const auto axis = std::ranges::find(axes_, variable, &loop::Axis::variable) - axes_.begin();
    return emit(Op::Start, DType::kI64, {}, {.immediate = axis, .inner = axis >= loop_.outer_count});
  }

  int multiply_add(int a, int b, int c) {
    if (a == number(1) && c == number(0)) return b;
    return emit_index(Op::MulAdd, {a, b, c});
  }

  int value_of_atom(const std::shared_ptr<const Atom>& atom) {
    if (atom->kind == Atom::Kind::kSymbol) {
      const Dim variable(atom);
      return variable == row_ || variable == column_ ? value_of(variable) : start_of(variable);
    }
    int result = value_of(atom->operands[0]);
    for (const Dim& operand : std::span(atom->operands).subspan(1)) {
      result = emit_index(op_of(atom->kind), {result, value_of(operand)});
    }
    return result;
  }

  // `sum` plus the term.
  int add_term(const Term& term, int sum) {
    Dim fixed = term.coefficient;
    std::vector<int> factors;
    for (const std::shared_ptr<const Atom>& factor : term.factors) {
      if (Dim(factor).has_index()) {
        factors.push_back(value_of_atom(factor));
      } else {
        fixed = fixed * Dim(factor);
      }
    }
    int product = value_of(fixed);
    for (size_t i = 0; i < factors.size(); ++i) {
      product = multiply_add(product, factors[i], i + 1 == factors.size() ? sum : number(0));
    }
    return product;
  }

  int value_of(const Dim& formula) {
    if (formula.is_constant()) return number(formula.value());
    if (!formula.has_index()) return emit(Op::Parameter, DType::kI64, {}, {call_.parameter(formula)});
    Arguments address = address_of(formula);
    const bool is_plain =
        std::ranges::all_of(std::span(address).subspan(1), [&](int part) { return part == number(0); });
    return is_plain ? address[0] : emit_index(Op::Address, std::move(address));
  }

  // The stride of a term along one of the tile's axes, if it is the same all over a tile.
  std::optional<Dim> stride_along(const Dim& term, const Dim& variable) const {
    const std::optional<Affine> affine = depends(term, variable) ? as_affine(term, variable) : std::nullopt;
    if (!affine || depends(affine->stride, row_) || depends(affine->stride, column_)) return std::nullopt;
    return affine->stride;
  }

  // What varies along a row in no even way is `extra`, so that the rest costs little for each row.
  Arguments address_of(const Dim& formula) {
    std::array<Dim, 2> strides;
    std::vector<Term> fixed;
    std::vector<Term> uniform;
    std::vector<Term> tall;
    int extra = number(0);
    for (const Term& term : formula.terms()) {
      const Dim part(0, {term});
      if (!part.has_index()) {
        fixed.push_back(term);
      } else if (const std::optional<Dim> down = stride_along(part, row_)) {
        strides[0] = strides[0] + *down;
      } else if (const std::optional<Dim> across = stride_along(part, column_)) {
        strides[1] = strides[1] + *across;
      } else if (depends(part, column_)) {
        extra = add_term(term, extra);
      } else {
        (depends(part, row_) ? tall : uniform).push_back(term);
      }
    }
    int base = value_of(Dim(formula.constant_term(), std::move(fixed)));
    for (const Term& term : uniform) base = add_term(term, base);
    if (!(strides[0] == 0)) base = multiply_add(value_of(strides[0]), start_of(row_), base);
    if (!(strides[1] == 0)) base = multiply_add(value_of(strides[1]), start_of(column_), base);
    for (const Term& term : tall) base = add_term(term, base);
    return {base, extra, value_of(strides[0]), value_of(strides[1])};
  }

  int lower(const loop::Literal& literal, const loop::Instruction& instruction) {
    int64_t bits = 0;
    std::memcpy(&bits, literal.value.data(), literal.value.byte_size());
    return emit(Op::Literal, instruction.dtype, {}, {bits});
  }

  int lower(const loop::Index& index, const loop::Instruction& /*instruction*/) {
    return value_of(index.value);
  }

  int lower(const loop::InRange& test, const loop::Instruction& /*instruction*/) {
    Arguments arguments = address_of(test.index);
    arguments.push_back(value_of(test.extent));
    return emit(Op::InRange, DType::kBool, std::move(arguments), {});
  }

  int lower(const loop::Load& load, const loop::Instruction& instruction) {
    Arguments arguments = address_of(load.offset);
    if (load.gathered) {
      int& part = arguments[varies_across_[*load.gathered] ? 1 : 0];
      part = multiply_add(number(1), values_[*load.gathered], part);
    }
    arguments.push_back(load.guard ? values_[*load.guard] : emit(Op::Literal, DType::kBool, {}, {1}));
    const DType stored = call_.region().operands[load.operand].dtype;
    const int value = emit(Op::Load, stored, std::move(arguments),
                           {.immediate = call_.buffer(load.operand), .inner = instruction.inner});
    return convert(value, stored, instruction.dtype);
  }

  int lower(const loop::Store& store, const loop::Instruction& instruction) {
    const DType stored = call_.region().operands[store.operand].dtype;
    Arguments arguments = address_of(store.offset);
    arguments.push_back(convert(values_[store.value], instruction.dtype, stored));
    return emit(Op::Store, stored, std::move(arguments),
                {.immediate = call_.buffer(store.operand), .inner = instruction.inner});
  }

  // The bytes that an int32 value is widened from, if it is so or is a literal in their range.
  std::optional<int> as_bytes(int value, DType bytes) {
    const format::InstructionT& producer = *loop_.code[value];
    if (producer.dtype != static_cast<uint8_t>(DType::kI32)) return std::nullopt;
    if (producer.op == Op::Convert && producer.source == static_cast<uint8_t>(bytes))
      return producer.arguments[0];
    const int64_t above_least =
        static_cast<int32_t>(producer.immediate) + int64_t{bytes == DType::kI8 ? 128 : 0};
    if (producer.op != Op::Literal || above_least < 0 || above_least > 255) return std::nullopt;
    return emit(Op::Literal, bytes, {}, {producer.immediate});
  }

  // What only chooses among values, as max-pooling does, takes a quarter of the time on bytes.
  int choose(Op op, Fn fn, DType dtype, const Arguments& arguments) {
    for (const DType bytes : {DType::kU8, DType::kI8}) {
      Arguments narrow(arguments.begin(), arguments.begin() + (op == Op::Select ? 1 : 0));
      for (const int argument : std::span(arguments).subspan(narrow.size())) {
        if (const std::optional<int> found = as_bytes(argument, bytes)) narrow.push_back(*found);
      }
      // The maximum of nothing is the least int32.
      const bool may_be_empty = op == Op::Reduce && std::ranges::any_of(program_.inner, [](const auto& axis) {
                                  return axis.extent.range().min < 1;
                                });
      if (narrow.size() == arguments.size() && !may_be_empty)
        return convert(emit(op, bytes, std::move(narrow), {.fn = fn, .source = bytes}), bytes, dtype);
    }
    return emit(op, dtype, arguments, {.fn = fn, .source = dtype});
  }

  int lower(const loop::Apply& apply, const loop::Instruction& instruction) {
    Arguments arguments;
    for (const loop::Ref argument : apply.arguments) arguments.push_back(values_[argument]);
    const DType source = program_.code[apply.arguments.back()].dtype;
    switch (apply.fn) {
      case Fn::kSelect: return choose(Op::Select, apply.fn, source, arguments);
      case Fn::kMin:
      case Fn::kMax: return choose(Op::Apply, apply.fn, source, arguments);
      case Fn::kCast: return convert(convert(arguments[0], source, apply.to), apply.to, instruction.dtype);
      case Fn::kBitcast:
        return convert(convert(arguments[0], source, apply.from), apply.to, instruction.dtype);
      case Fn::kSaturate:
        return convert(apply.to == DType::kF8 ? convert(arguments[0], source, apply.to)
                                              : emit(Op::Saturate, apply.to, std::move(arguments), {}),
                       apply.to, instruction.dtype);
      default:
        return emit(Op::Apply, instruction.dtype, std::move(arguments), {.fn = apply.fn, .source = source});
    }
  }

  int lower(const loop::Reduce& reduce, const loop::Instruction& instruction) {
    if (reduce.fn == Fn::kMin || reduce.fn == Fn::kMax)
      return choose(Op::Reduce, reduce.fn, instruction.dtype, {values_[reduce.value]});
    return emit(Op::Reduce, instruction.dtype, {values_[reduce.value]},
                {.fn = reduce.fn, .source = instruction.dtype});
  }

  int lower(const loop::Accumulator& /*accumulator*/, const loop::Instruction& instruction) {
    return emit(Op::Accumulator, instruction.dtype, {}, {});
  }

  int lower(const loop::Check& check, const loop::Instruction& instruction) {
    return emit(Op::Check, DType::kBool, {values_[check.ok]},
                {.immediate = check.message, .inner = instruction.inner});
  }

  const LoopProgram& program_;
  CallBuilder& call_;
  std::vector<loop::Axis> axes_;
  Dim row_, column_;
  format::LoopT loop_;
  std::vector<int> values_;
  std::vector<bool> varies_across_;
  std::map<std::tuple<Op, DType, int64_t, Fn, DType, bool, Arguments>, int> emitted_;
};

}  // namespace

format::LoopT lower_loop(const LoopProgram& program, const TileChoice& tile, CallBuilder& call) {
  return Lowering(program, tile, call).run();
}

}  // namespace castiron::cpu
