#include <algorithm>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "fusion/spans/forms.h"
#include "fusion/spans/kinds.h"
#include "fusion/spans/tidy.h"
#include "fusion/splice.h"

namespace castiron {
namespace {

// The longest sum that has `term` in it, and whose partial sums nothing else reads.
loop::Ref end_of_sum(const LoopProgram& program, loop::Ref term) {
  std::vector<loop::Ref> readers;
  for (loop::Ref ref = term + 1; ref < count_of(program.code); ++ref)
    readers.insert(readers.end(), std::ranges::count(program.code[ref].arguments(), term), ref);
  if (readers.size() != 1) return term;
  const auto* apply = program.code[readers[0]].as<loop::Apply>();
  return apply != nullptr && apply->fn == Fn::kAdd ? end_of_sum(program, readers[0]) : term;
}

std::optional<loop::Ref> end_of_product(const LoopProgram& program) {
  const auto found = std::ranges::find_if(
      program.code, [](const loop::Instruction& each) { return each.as<loop::Accumulator>() != nullptr; });
  if (found == program.code.end()) return std::nullopt;
  return end_of_sum(program, static_cast<loop::Ref>(found - program.code.begin()));
}

}  // namespace

std::optional<Offer> sum_convolutions(Dataflow& flow, int place) {
  const Region& first = *flow.region(place);
  const ConvRegion* addend = as_single_conv(first);
  const std::optional<int> result = addend != nullptr ? dense_result(first, addend->epilogue) : std::nullopt;
  const std::optional<int> later = result ? flow.only_reader(*result) : std::nullopt;
  if (!later || end_of_product(addend->epilogue) != addend->epilogue.code.back().as<loop::Store>()->value)
    return std::nullopt;
  const Region& second = *flow.region(*later);
  const ConvRegion* host = as_single_conv(second);
  if (host == nullptr || first.precision != second.precision || first.types.b != second.types.b ||
      second.operands[host->x.operand].buffer == *result)
    return std::nullopt;
  const LoopProgram& before = host->epilogue;
  const auto is_addend = [&](const loop::Instruction& each) { return loads_from(second, each, *result); };
  const auto load = std::ranges::find_if(before.code, is_addend);
  const std::optional<int> meeting = flow.meeting_place({*later, place});
  if (!meeting || std::ranges::count_if(before.code, is_addend) != 1 || !load->arguments().empty() ||
      load->formulas()[0] != position_of(before.outer) ||
      !std::ranges::equal(before.outer, addend->epilogue.outer, {}, &loop::Axis::extent,
                          &loop::Axis::extent) ||
      end_of_sum(before, static_cast<loop::Ref>(load - before.code.begin())) != end_of_product(before))
    return std::nullopt;

  Region region = second;
  LoopProgram& epilogue = *epilogue_of(region);
  epilogue.code.clear();
  Splicer splicer(region, epilogue);
  // The first epilogue's other terms remain. Minus zero is what changes no sum.
  LoopProgram terms = addend->epilogue;
  drop_store(terms);
  const auto without_product = [&](const loop::Instruction& each) -> std::optional<loop::Ref> {
    if (each.as<loop::Accumulator>() == nullptr) return std::nullopt;
    return splicer.add({loop::Literal{scalar_tensor(-0.0, DType::kF32)}});
  };
  const Index point{before.outer[0].variable, before.outer[1].variable};
  const loop::Ref rest = splicer.append(first, terms.code, terms.outer, point, without_product).back();
  splicer.append(second, before.code, {}, {}, [&](const loop::Instruction& each) {
    return is_addend(each) ? std::optional(rest) : std::nullopt;
  });
  region.summed = *addend;
  region.summed->epilogue = {before.outer};
  region.summed->x.operand = splicer.operand_for(first.operands[addend->x.operand]);
  region.summed->weights.operand = splicer.operand_for(first.operands[addend->weights.operand]);
  region.weights_name += ", " + first.weights_name;
  tidy(region);
  return Offer{{place, *later}, {{*meeting, std::move(region)}}, false};
}

}  // namespace castiron
