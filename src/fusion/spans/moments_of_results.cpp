#include "base/numeric.h"
#include "fusion/spans/forms.h"
#include "fusion/spans/kinds.h"
#include "fusion/spans/tidy.h"

namespace castiron {

std::optional<Offer> take_moments(Dataflow& flow, int place) {
  const Region& reader = *flow.region(place);
  const auto* moments = std::get_if<MomentsRegion>(&reader.work);
  if (moments == nullptr || !is_dense(reader, moments->x)) return std::nullopt;
  // Plain sums of squares in float32 lose no more to a large mean than storing 16 bits already has.
  const Operand& x = reader.operands[moments->x.operand];
  const std::optional<int> writer = size_of(x.dtype) == 2 ? flow.writer(x.buffer) : std::nullopt;
  if (!writer) return std::nullopt;
  const Region& producer = *flow.region(*writer);
  const ConvRegion* conv = as_single_conv(producer);
  if (conv == nullptr || dense_result(producer, conv->epilogue) != x.buffer ||
      conv->x.shape[0] != moments->x.shape[0] || conv->epilogue.outer.back().extent != moments->x.shape[2] ||
      flow.meeting_place({*writer, place}) != writer)
    return std::nullopt;
  Region region = producer;
  std::get<ConvRegion>(region.work).result_moments = {count_of(region.operands), moments->attributes};
  region.operands.push_back(reader.operands[moments->result]);
  merge_sources(region.sources, reader.sources);
  tidy(region);
  return Offer{{*writer, place}, {{*writer, std::move(region)}}, false};
}

}  // namespace castiron
