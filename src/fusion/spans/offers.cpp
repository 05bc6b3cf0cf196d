#include "fusion/spans/offers.h"

#include <algorithm>

#include "base/interrupt.h"
#include "base/numeric.h"
#include "fusion/spans/kinds.h"

namespace castiron {
namespace {

// The threads of one kernel run in any order, so it can neither read what it writes nor overwrite it.
bool has_race(const Dataflow& flow, const Offer& offer) {
  std::map<int, int> writers;
  for (const int place : offer.replaced) {
    for (const Operand& operand : flow.region(place)->operands) {
      if (operand.written && writers.try_emplace(operand.buffer, place).first->second != place) return true;
    }
  }
  return std::ranges::any_of(offer.regions, [](const auto& entry) {
    const std::vector<Operand>& operands = entry.second.operands;
    return std::ranges::any_of(operands, [&](const Operand& operand) {
      return operand.written && std::ranges::count(operands, operand.buffer, &Operand::buffer) > 1;
    });
  });
}

}  // namespace

std::vector<Offer> find_offers(Schedule& schedule, Block& block) {
  Dataflow flow(schedule, block);
  std::vector<Offer> offers;
  for (int place = 0; place < count_of(block.steps); ++place) {
    check_interrupt();
    if (flow.region(place) == nullptr) continue;
    for (const auto offer_at : {pair_columns, fold_norm, join_squeeze_excite, sum_convolutions, chain_gemms,
                                take_moments, quantize_attention}) {
      std::optional<Offer> offer = offer_at(flow, place);
      if (offer && !has_race(flow, *offer)) offers.push_back(*std::move(offer));
    }
  }
  return offers;
}

void take_offers(Block& block, std::vector<Offer> offers) {
  std::vector<bool> is_dropped(block.steps.size());
  for (Offer& offer : offers) {
    for (const int place : offer.replaced) is_dropped[place] = !offer.regions.contains(place);
    for (auto& [place, region] : offer.regions) {
      block.steps[place].sources = region.sources;
      block.steps[place].work = std::move(region);
    }
  }
  std::vector<Step> kept;
  for (size_t place = 0; place < block.steps.size(); ++place) {
    if (!is_dropped[place]) kept.push_back(std::move(block.steps[place]));
  }
  block.steps = std::move(kept);
}

// Each moves its steps past others that stay where they are. So two steps that depend on each other must keep
// their order when both move.
bool are_compatible(const Block& block, const Offer& first, const Offer& second) {
  const auto destination = [](const Offer& offer, int place) {
    return offer.regions.size() == 1 ? offer.regions.begin()->first : place;
  };
  return std::ranges::none_of(first.replaced, [&](int a) {
    return std::ranges::any_of(second.replaced, [&](int b) {
      return a == b || ((a < b) != (destination(first, a) < destination(second, b)) &&
                        are_dependent(block.steps[a], block.steps[b]));
    });
  });
}

}  // namespace castiron
