#include "fusion/spans/tidy.h"

#include <algorithm>
#include <cstring>

#include "base/numeric.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

using Code = std::vector<loop::Instruction>;

bool are_equal(const loop::Instruction& a, const loop::Instruction& b) {
  if (a.op.index() != b.op.index() || a.dtype != b.dtype || a.arguments() != b.arguments() ||
      a.formulas() != b.formulas())
    return false;
  return std::visit(
      Overloaded{
          [&](const loop::Literal& literal) {
            const Tensor& other = b.as<loop::Literal>()->value;
            return literal.value.dtype() == other.dtype() &&
                   std::memcmp(literal.value.data(), other.data(), other.byte_size()) == 0;
          },
          [&](const loop::Load& load) {
            return load.operand == b.as<loop::Load>()->operand && load.guard == b.as<loop::Load>()->guard;
          },
          [&](const loop::Apply& apply) {
            const loop::Apply& other = *b.as<loop::Apply>();
            return apply.fn == other.fn && apply.from == other.from && apply.to == other.to;
          },
          [&](const loop::Accumulator& value) { return value.number == b.as<loop::Accumulator>()->number; },
          [](const loop::Index&) { return true; }, [](const loop::InRange&) { return true; },
          [](const auto&) { return false; }},
      a.op);
}

class Folder {
 public:
  Code code;

  loop::Ref add(loop::Instruction instruction) {
    if (const auto* test = instruction.as<loop::InRange>()) {
      const bool is_inside = surely_at_most(0, test->index) && surely_at_most(test->index + 1, test->extent);
      if (is_inside || surely_at_most(test->index, -1) || surely_at_most(test->extent, test->index))
        instruction.op = loop::Literal{scalar_tensor(is_inside ? 1 : 0, DType::kBool)};
    }
    if (const auto* apply = instruction.as<loop::Apply>(); apply != nullptr && apply->fn == Fn::kSelect) {
      if (const std::optional<bool> known = truth_of(apply->arguments[0]))
        return apply->arguments[*known ? 1 : 2];
    }
    if (auto* load = std::get_if<loop::Load>(&instruction.op)) drop_if_true(load->guard);
    if (auto* store = std::get_if<loop::Store>(&instruction.op)) drop_if_true(store->guard);
    const auto found = std::ranges::find_if(
        code, [&](const loop::Instruction& earlier) { return are_equal(earlier, instruction); });
    if (found != code.end()) return static_cast<loop::Ref>(found - code.begin());
    code.push_back(std::move(instruction));
    return count_of(code) - 1;
  }

 private:
  std::optional<bool> truth_of(loop::Ref ref) const {
    const auto* literal = code[ref].as<loop::Literal>();
    return literal != nullptr ? std::optional(to_ints(literal->value)[0] != 0) : std::nullopt;
  }

  void drop_if_true(std::optional<loop::Ref>& guard) const {
    if (guard && truth_of(*guard).value_or(false)) guard.reset();
  }
};

Code needed_code(Code code, loop::Ref result) {
  std::vector<bool> is_needed(code.size());
  for (loop::Ref ref = count_of(code) - 1; ref >= 0; --ref) {
    is_needed[ref] = is_needed[ref] || ref == result || code[ref].as<loop::Store>() != nullptr;
    if (!is_needed[ref]) continue;
    for (const loop::Ref argument : code[ref].arguments()) is_needed[argument] = true;
  }
  Code kept;
  std::vector<loop::Ref> renamed;
  for (size_t ref = 0; ref < code.size(); ++ref) {
    renamed.push_back(count_of(kept));
    if (!is_needed[ref]) continue;
    for (loop::Ref* argument : code[ref].argument_fields()) *argument = renamed[*argument];
    kept.push_back(std::move(code[ref]));
  }
  return kept;
}

// Tidies programs, and collects the fields that name an operand.
struct Parts {
  std::vector<int*> operands;

  void add(LoopProgram& program) {
    tidy(program);
    for (loop::Instruction& instruction : program.code) {
      if (auto* load = std::get_if<loop::Load>(&instruction.op)) operands.push_back(&load->operand);
      if (auto* store = std::get_if<loop::Store>(&instruction.op)) operands.push_back(&store->operand);
    }
  }

  void add_without_a(MatMulRegion& work) {
    operands.push_back(&work.b.operand);
    if (work.result_sums) operands.push_back(&work.result_sums->operand);
    if (work.norm) operands.push_back(&work.norm->sums.operand);
    if (work.norm && work.norm->x) operands.push_back(&*work.norm->x);
    add(work.epilogue);
  }
};

}  // namespace

void tidy(LoopProgram& program) {
  Folder folder;
  std::vector<loop::Ref> renamed;
  for (loop::Instruction& instruction : program.code) {
    for (loop::Ref* argument : instruction.argument_fields()) *argument = renamed[*argument];
    renamed.push_back(folder.add(std::move(instruction)));
  }
  program.code = needed_code(std::move(folder.code), renamed.back());
}

void tidy(Region& region) {
  Parts parts;
  if (auto* matmul = std::get_if<MatMulRegion>(&region.work)) {
    parts.operands = {&matmul->a.operand};
    parts.add_without_a(*matmul);
  } else if (auto* conv = std::get_if<ConvRegion>(&region.work)) {
    parts.operands = {&conv->x.operand, &conv->weights.operand};
    parts.add(conv->epilogue);
    if (conv->result_moments) parts.operands.push_back(&conv->result_moments->operand);
  } else {
    auto& work = std::get<SqueezeExciteRegion>(region.work);
    parts.operands = {&work.x.operand};
    parts.add_without_a(work.reduce);
    parts.add_without_a(work.expand);
    parts.add(work.scale);
  }
  if (region.summed)
    parts.operands.insert(parts.operands.end(), {&region.summed->x.operand, &region.summed->weights.operand});
  if (region.chained) parts.add_without_a(*region.chained);
  // Operands are numbered as they appear, so that equal regions print equally however they came about.
  std::map<int, int> renamed;
  std::vector<Operand> used;
  for (int* operand : parts.operands) {
    const auto [entry, added] = renamed.try_emplace(*operand, count_of(used));
    if (added) used.push_back(region.operands[*operand]);
    *operand = entry->second;
  }
  region.operands = std::move(used);
  region.packed = std::make_shared<PackedForms>();
}

void drop_store(LoopProgram& program) {
  program.code.resize(program.code.back().as<loop::Store>()->value + 1);
}

}  // namespace castiron
