#include <algorithm>

#include "fusion/spans/forms.h"
#include "fusion/spans/kinds.h"
#include "fusion/spans/tidy.h"
#include "fusion/splice.h"

namespace castiron {

std::optional<Offer> chain_gemms(Dataflow& flow, int place) {
  const Region& second = *flow.region(place);
  const std::optional<MatMulRegion> work = is_plain_layer(second) ? as_dense_matmul(second) : std::nullopt;
  if (!work) return std::nullopt;
  const int between = second.operands[work->a.operand].buffer;
  const std::optional<int> earlier = flow.writer(between);
  if (!earlier || *earlier > place) return std::nullopt;
  const Region& first = *flow.region(*earlier);
  const auto reads_it = [&](const loop::Instruction& instruction) {
    return loads_from(second, instruction, between);
  };
  if (!is_plain_layer(first) || first.precision != second.precision || first.types.b != second.types.b ||
      !dense_result_of_any_type(first, *epilogue_of(first)) ||
      epilogue_of(first)->outer.back().extent != work->a.shape[3] ||
      std::ranges::any_of(work->epilogue.code, reads_it))
    return std::nullopt;
  const std::optional<int> meeting = flow.meeting_place({*earlier, place});
  if (!meeting) return std::nullopt;

  Region region = first;
  if (flow.only_reader(between)) {
    LoopProgram& epilogue = *epilogue_of(region);
    region.if_operand_overflows =
        region.operands[epilogue.code.back().as<loop::Store>()->operand].if_overflows;
    drop_store(epilogue);
  }
  region.chained = adopt_gemm(region, second, *work);
  region.chained_dtype = second.types.a;
  region.has_exact_sums = first.has_exact_sums || second.has_exact_sums;
  region.weights_name += ", " + second.weights_name;
  tidy(region);
  return Offer{{*earlier, place}, {{*meeting, std::move(region)}}, false};
}

}  // namespace castiron
