#include "fusion/spans/forms.h"
#include "fusion/spans/kinds.h"

namespace castiron {

std::optional<Offer> quantize_attention(Dataflow& flow, int place) {
  Region region = *flow.region(place);
  auto* work = std::get_if<AttentionRegion>(&region.work);
  if (work == nullptr || region.streams) return std::nullopt;
  Operand& result = region.operands[work->result.operand];
  const std::optional<int> later = flow.only_reader(result.buffer);
  const LoopProgram* program =
      later && !is_8_bit(result.dtype) ? as_elementwise(*flow.region(*later)) : nullptr;
  if (program == nullptr) return std::nullopt;
  const Region& reader = *flow.region(*later);
  const auto* store = program->code.back().as<loop::Store>();
  if (store == nullptr || reader.operands.size() != 2 || !LoopValue(*program, store->value).is(Fn::kSaturate))
    return std::nullopt;

  LoopValue value = LoopValue(*program, store->value)[0];
  if (value.is(Fn::kAdd) && value[1].literal()) {
    work->result_zero = value[1].literal().value();
    value = value[0];
  }
  for (; (value.is(Fn::kMul) || value.is(Fn::kDiv)) && value[1].literal(); value = value[0])
    work->attributes.value_scale *=
        value.is(Fn::kMul) ? value[1].literal().value() : 1 / value[1].literal().value();
  const auto* load = value.instruction().as<loop::Load>();
  const Operand& steps = reader.operands[store->operand];
  const std::optional<int> meeting = flow.meeting_place({place, *later});
  if (load == nullptr || load->offset != store->offset || steps.size != result.size ||
      points_of(program->outer) != result.size || !meeting)
    return std::nullopt;
  result = steps;
  merge_sources(region.sources, reader.sources);
  return Offer{{place, *later}, {{*meeting, std::move(region)}}};
}

}  // namespace castiron
