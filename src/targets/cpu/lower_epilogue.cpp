#include "targets/cpu/lower_epilogue.h"

#include "targets/cpu/epilogue_matcher.h"

namespace castiron::cpu {

std::unique_ptr<format::EpilogueT> lower_epilogue(LoopProgram program, CallBuilder& call) {
  auto epilogue = std::make_unique<format::EpilogueT>();
  Peeler peeler(std::move(program), call);
  while (epilogue->addends.size() < 2) {
    const std::optional<loop::Ref> other = peeler.other_operand(Fn::kAdd);
    const std::optional<format::Rows> addend = other ? peeler.loaded_rows(*other, DType::kF32) : std::nullopt;
    if (!addend) break;
    epilogue->addends.push_back(*addend);
    peeler.advance();
  }
  const auto take_bound = [&](Fn fn, float& bound) {
    const std::optional<float> value = peeler.literal(peeler.other_operand(fn));
    if (!value) return;
    bound = *value;
    peeler.advance();
  };
  take_bound(Fn::kMax, epilogue->low);
  take_bound(Fn::kMin, epilogue->high);
  peeler.finish(*epilogue);
  return epilogue;
}

}  // namespace castiron::cpu
