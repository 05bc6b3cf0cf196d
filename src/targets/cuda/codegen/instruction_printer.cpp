#include "targets/cuda/codegen/instruction_printer.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "fusion/overflow.h"

namespace castiron::cuda {
namespace {

// The graph's symbols count up from 0.
Dim local_variable(int id, const Dim& extent) {
  return Dim(Symbol{.id = id,
                    .name = "local",
                    .min = 0,
                    .max = std::max<int64_t>(extent.range().max, 1) - 1,
                    .opt = 0,
                    .extent = extent});
}

// Whether one last place of an argument can change the result by a whole step.
bool is_step(const loop::Apply& apply) {
  const bool truncates = apply.fn == Fn::kCast && !is_float(apply.to);
  return is_float(apply.from) && (truncates || gives_bool(apply.fn) || apply.fn == Fn::kFloor ||
                                  apply.fn == Fn::kCeil || apply.fn == Fn::kRound);
}

}  // namespace

int widest_vector(const Dim& extent, int most) {
  int width = most;
  while (width > 1 && !surely_multiple(extent, width)) width /= 2;
  return width;
}

InstructionPrinter::InstructionPrinter(KernelSource& source, const LoopProgram& program,
                                       const loop::Axis& axis, int width)
    : source_(source),
      program_(program),
      variable_(axis.variable),
      unit_(local_variable(-1, floor_div(axis.extent, width))),
      lane_(local_variable(-2, width)),
      width_(width) {
  source.bind(lane_, "lane");
  const bool along_inner =
      !variable_.is_constant() &&
      std::ranges::find(program.inner, variable_, &loop::Axis::variable) != program.inner.end();
  for (const loop::Instruction& instruction : program.code) {
    bool varies = instruction.as<loop::Accumulator>() != nullptr ||
                  std::ranges::any_of(instruction.arguments(), [&](loop::Ref ref) { return varies_[ref]; }) ||
                  std::ranges::any_of(instruction.formulas(),
                                      [&](const Dim& formula) { return depends_on_lane(formula); });
    if (const auto* test = instruction.as<loop::InRange>(); test != nullptr && varies) {
      // Aligned lanes are all inside an aligned range, or all outside.
      const Dim first = in_lanes(test->index) - lane_;
      varies = first.depends_on(lane_.symbol()->id) || !surely_multiple(first, width) ||
               !surely_multiple(test->extent, width);
    }
    varies_.push_back(varies && width > 1 && (instruction.inner || !along_inner));
    if (const auto* apply = instruction.as<loop::Apply>()) has_steps_ = has_steps_ || is_step(*apply);
    if (const auto* store = instruction.as<loop::Store>()) {
      const DType stored = source.region().operands[store->operand].dtype;
      rounds_to_half_ = rounds_to_half_ && size_of(stored) <= 2;
    }
  }
  for (loop::Ref ref = 0; ref < count_of(program.code); ++ref) {
    if (const std::optional<loop::Ref> load = padded_load(ref))
      fillers_[*load] = program.code[program.code[ref].arguments()[2]].as<loop::Literal>()->value;
  }
  // Its result goes on to the kernel's next stage.
  if (program.code.back().as<loop::Store>() == nullptr)
    rounds_to_half_ = rounds_to_half_ && size_of(source.region().types.a) <= 2;
}

Dim InstructionPrinter::in_lanes(const Dim& formula) const {
  return formula.substitute(variable_, unit_ * width_ + lane_);
}

bool InstructionPrinter::depends_on_lane(const Dim& formula) const {
  return width_ > 1 && in_lanes(formula).depends_on(lane_.symbol()->id);
}

bool InstructionPrinter::is_multiple_of_width(loop::Ref ref) const {
  const loop::Instruction& instruction = program_.code[ref];
  if (const auto* literal = instruction.as<loop::Literal>()) return to_ints(literal->value)[0] % width_ == 0;
  if (const auto* index = instruction.as<loop::Index>()) return surely_multiple(index->value, width_);
  const auto* apply = instruction.as<loop::Apply>();
  const auto is_multiple = [&](loop::Ref argument) { return is_multiple_of_width(argument); };
  // Only the sums of products that a gather builds are followed; the indices under them can be any graph.
  if (apply != nullptr && apply->fn == Fn::kMul)
    return program_.code[apply->arguments[1]].arguments().empty() && is_multiple(apply->arguments[1]);
  return apply != nullptr && apply->fn == Fn::kAdd && is_multiple(apply->arguments[1]) &&
         is_multiple(apply->arguments[0]);
}

bool InstructionPrinter::is_contiguous(loop::Ref ref) const {
  const loop::Instruction& instruction = program_.code[ref];
  if (!varies_[ref]) return false;
  if (const auto* load = instruction.as<loop::Load>()) {
    if (load->guard && varies_[*load->guard]) return false;
    if (load->gathered && (varies_[*load->gathered] || !is_multiple_of_width(*load->gathered))) return false;
  }
  if (const auto* store = instruction.as<loop::Store>();
      store != nullptr && store->guard && varies_[*store->guard])
    return false;
  const Dim first = in_lanes(instruction.formulas().at(0)) - lane_;
  return !first.depends_on(lane_.symbol()->id) && surely_multiple(first, width_);
}

std::string InstructionPrinter::lanes_of(loop::Ref ref) const {
  return fmt::format("v{}{}", ref, slots_ > 0 && program_.code[ref].inner ? "[slot]" : "");
}

std::string InstructionPrinter::value(loop::Ref ref, std::string_view lane) const {
  return fmt::format("{}[{}]", lanes_of(ref), varies_[ref] ? lane : "0");
}

std::string InstructionPrinter::declaration(loop::Ref ref) const {
  const loop::Instruction& instruction = program_.code[ref];
  if (instruction.as<loop::Store>() != nullptr || instruction.as<loop::Check>() != nullptr) return "";
  return fmt::format("{} v{}{}[{}];\n", type_name(instruction.dtype), ref,
                     slots_ > 0 && instruction.inner ? fmt::format("[{}]", slots_) : "",
                     varies_[ref] ? width_ : 1);
}

std::string InstructionPrinter::for_lanes(loop::Ref ref, const std::string& body) const {
  return varies_[ref] ? fmt::format("UNROLL for (int lane = 0; lane < {}; ++lane) {}\n", width_, body)
                      : body + "\n";
}

std::string InstructionPrinter::address(const loop::Load& load, bool first_lane) {
  const Dim offset = first_lane ? in_lanes(load.offset).substitute(lane_, 0) : in_lanes(load.offset);
  const std::string operand = source_.operand(load.operand);
  const std::string text = operand + " + " + source_.formula(offset);
  return load.gathered ? text + " + " + value(*load.gathered, "lane") : text;
}

std::string InstructionPrinter::applied(const loop::Apply& apply, DType dtype) const {
  const std::string arguments =
      join(apply.arguments, ", ", [&](loop::Ref ref) { return value(ref, "lane"); });
  if (apply.fn == Fn::kCast || apply.fn == Fn::kSaturate)
    return fmt::format("fn_{}<{}>({})", name_of(apply.fn), type_name(apply.to), arguments);
  if (apply.fn == Fn::kBitcast)
    return fmt::format("fn_bitcast<{}, {}>({})", type_name(apply.to), type_name(apply.from), arguments);
  if (dtype == DType::kF32 && apply.fn == Fn::kMul && rounds_to_half_ && !has_steps_) {
    for (const int side : {0, 1}) {
      const auto* gate = program_.code[apply.arguments[side]].as<loop::Apply>();
      if (gate != nullptr && gate->fn == Fn::kSigmoid && gate->arguments[0] == apply.arguments[1 - side])
        return fmt::format("fast_silu({})", value(gate->arguments[0], "lane"));
    }
  }
  const bool has_fast_form =
      dtype == DType::kF32 && (apply.fn == Fn::kSigmoid || apply.fn == Fn::kGelu ||
                               apply.fn == Fn::kGeluTanh || (apply.fn == Fn::kTanh && approximates_tanh_));
  const bool exact = apply.fn == Fn::kMul && is_float(dtype) && has_steps_;
  return fmt::format("{}_{}({})",
                     exact                                             ? "exact"
                     : has_fast_form && rounds_to_half_ && !has_steps_ ? "fast"
                                                                       : "fn",
                     name_of(apply.fn), arguments);
}

std::string InstructionPrinter::expression(loop::Ref ref) {
  const loop::Instruction& instruction = program_.code[ref];
  if (const auto* literal = instruction.as<loop::Literal>()) return literal_text(literal->value);
  if (const auto* index = instruction.as<loop::Index>()) return source_.formula(in_lanes(index->value), true);
  if (const auto* apply = instruction.as<loop::Apply>()) return applied(*apply, instruction.dtype);
  if (const auto* test = instruction.as<loop::InRange>()) {
    const std::string index =
        source_.formula(varies_[ref] ? in_lanes(test->index) : in_lanes(test->index).substitute(lane_, 0));
    return fmt::format("in_range({}, {})", index, source_.size(test->extent));
  }
  if (const auto* load = instruction.as<loop::Load>()) {
    const std::string read = fmt::format("widen(*({}))", address(*load, false));
    return load->guard ? fmt::format("{} ? {} : 0", value(*load->guard, "lane"), read) : read;
  }
  const auto* accumulator = instruction.as<loop::Accumulator>();
  ensure(accumulator != nullptr, "a reduction has no expression");
  return fmt::format("accumulators[{}{}]", accumulator->number * width_, varies_[ref] ? " + lane" : "");
}

std::string InstructionPrinter::overflow_check(loop::Ref ref, std::optional<int> operand,
                                               std::optional<loop::Ref> guard) {
  const Region& region = source_.region();
  const std::string& message = operand ? region.operands[*operand].if_overflows : region.if_operand_overflows;
  if (!source_.checks_overflow() || message.empty() || !may_overflow(region, program_, ref)) return "";
  const auto [slot, code] = source_.error_report(count_of(region.messages) + (operand ? 1 + *operand : 0));
  if (may_defer_check_ && !guard && deferred_report_.empty()) {
    deferred_report_ = fmt::format("*{} = {};", slot, code);
    return fmt::format("if (largest != nullptr) largest->see({});\n", lanes_of(ref));
  }
  if (guard && varies_[*guard]) {
    return for_lanes(*guard, fmt::format("if ({} && overflows_half({})) *{} = {};", value(*guard, "lane"),
                                         value(ref, "lane"), slot, code));
  }
  return fmt::format("if ({}) check_overflow({}, {}, {});\n", guard ? value(*guard, "0") : "true",
                     lanes_of(ref), slot, code);
}

std::string InstructionPrinter::value_to_pack(loop::Ref ref) const {
  const auto* last = program_.code[ref].as<loop::Apply>();
  if (last == nullptr || last->fn != Fn::kSaturate || !is_8_bit(last->to)) return value(ref, "lane");
  return fmt::format("{}({})", is_float(last->to) ? "" : "__float2int_rn", value(last->arguments[0], "lane"));
}

std::optional<loop::Ref> InstructionPrinter::padded_load(loop::Ref ref) const {
  const auto* select = program_.code[ref].as<loop::Apply>();
  if (select == nullptr || select->fn != Fn::kSelect) return std::nullopt;
  const auto* load = program_.code[select->arguments[1]].as<loop::Load>();
  const auto* filler = program_.code[select->arguments[2]].as<loop::Literal>();
  if (load == nullptr || filler == nullptr || load->guard != select->arguments[0] ||
      !is_contiguous(select->arguments[1]))
    return std::nullopt;
  const Tensor stored = converted(filler->value, source_.region().operands[load->operand].dtype);
  const auto reads_it = [&](const loop::Instruction& each) {
    return contains(each.arguments(), select->arguments[1]);
  };
  return size_of(stored.dtype()) <= 2 && to_doubles(stored) == to_doubles(filler->value) &&
                 std::ranges::count_if(program_.code, reads_it) == 1
             ? std::optional(select->arguments[1])
             : std::nullopt;
}

std::string InstructionPrinter::load_into(loop::Ref ref, const std::string& pack) {
  const loop::Load& load = *program_.code[ref].as<loop::Load>();
  std::string text = fmt::format("Pack<{}, {}> {} = {{}};\n",
                                 type_name(source_.region().operands[load.operand].dtype), width_, pack);
  if (fillers_.contains(ref)) {
    text +=
        fmt::format("{{ {} filler[{}];\n{}{}.set(filler); }}\n", type_name(program_.code[ref].dtype), width_,
                    for_lanes(ref, fmt::format("filler[lane] = {};", literal_text(fillers_.at(ref)))), pack);
  }
  return text + fmt::format("if ({}) {} = load_pack<{}>({});\n",
                            load.guard ? value(*load.guard, "0") : "true", pack, width_, address(load, true));
}

std::string InstructionPrinter::statement(loop::Ref ref) {
  const loop::Instruction& instruction = program_.code[ref];
  if (const auto* check = instruction.as<loop::Check>()) {
    const auto [slot, code] = source_.error_report(check->message);
    return for_lanes(ref, fmt::format("if (!{}) *{} = {};", value(check->ok, "lane"), slot, code));
  }
  if (const auto* store = instruction.as<loop::Store>()) {
    const std::string guard = store->guard ? fmt::format("if ({}) ", value(*store->guard, "lane")) : "";
    const std::string target = source_.operand(store->operand);
    const std::string check = overflow_check(store->value, store->operand, store->guard);
    if (!is_contiguous(ref)) {
      const std::string stores = for_lanes(
          ref, fmt::format("{}{}[{}] = {}({});", guard, target, source_.formula(in_lanes(store->offset)),
                           type_name(source_.region().operands[store->operand].dtype),
                           value(store->value, "lane")));
      return stores + check;
    }
    const auto* last = program_.code[store->value].as<loop::Apply>();
    const bool packs =
        last != nullptr && width_ % 4 == 0 && last->to == source_.region().operands[store->operand].dtype;
    const std::string element = packs ? value_to_pack(store->value) : value(store->value, "lane");
    const std::string to =
        ref + 1 == count_of(program_.code) && !last_target_.empty()
            ? fmt::format("static_cast<decltype({})>({})", target, last_target_)
            : target + " + " + source_.formula(in_lanes(store->offset).substitute(lane_, 0));
    return fmt::format("{}{{ {} stored[{}];\n{}store_pack<{}>({}, stored); }}\n{}", guard,
                       type_name(instruction.dtype), width_,
                       for_lanes(ref, fmt::format("stored[lane] = {};", element)), width_, to, check);
  }
  if (instruction.as<loop::Load>() != nullptr && is_contiguous(ref))
    return fmt::format("{{ {}{}}}\n", load_into(ref, "pack"), unpack(ref, "pack"));
  if (const std::optional<loop::Ref> load = padded_load(ref))
    return for_lanes(ref, fmt::format("{} = {};", value(ref, "lane"), value(*load, "lane")));
  return for_lanes(ref, fmt::format("{} = {};", value(ref, "lane"), expression(ref)));
}

std::optional<InstructionPrinter::PackedLoad> InstructionPrinter::packed_load(loop::Ref ref) {
  const auto* load = program_.code[ref].as<loop::Load>();
  if (load == nullptr || load->guard || load->gathered || (varies_[ref] && !is_contiguous(ref)))
    return std::nullopt;
  const DType dtype = source_.region().operands[load->operand].dtype;
  const int count = varies_[ref] ? width_ : 1;
  return PackedLoad{fmt::format("Pack<{}, {}>", type_name(dtype), count),
                    fmt::format("load_pack<{}>({})", count, address(*load, true)),
                    std::max(count * static_cast<int>(size_of(dtype)), 4)};
}

std::string InstructionPrinter::unpack(loop::Ref ref, const std::string& pack) const {
  return for_lanes(ref, fmt::format("{} = {}[{}];", value(ref, "lane"), pack, varies_[ref] ? "lane" : "0"));
}

}  // namespace castiron::cuda
