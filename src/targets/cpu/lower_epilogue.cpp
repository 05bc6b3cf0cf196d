#include "targets/cpu/lower_epilogue.h"

#include "targets/cpu/epilogue_matcher.h"

namespace castiron::cpu {

std::unique_ptr<format::EpilogueT> lower_epilogue(LoopProgram program, CallBuilder& call) {
  auto epilogue = std::make_unique<format::EpilogueT>();
  EpilogueMatcher matcher(std::move(program), call);
  while (epilogue->addends.size() < 2) {
    const std::optional<loop::Ref> other = matcher.other_operand(Fn::kAdd);
    const std::optional<format::Rows> addend =
        other ? matcher.loaded_rows(*other, DType::kF32) : std::nullopt;
    if (!addend) break;
    epilogue->addends.push_back(*addend);
    matcher.advance();
  }
  const auto take_bound = [&](Fn fn, float& bound) {
    const std::optional<float> value = matcher.literal(matcher.other_operand(fn));
    if (!value) return;
    bound = *value;
    matcher.advance();
  };
  take_bound(Fn::kMax, epilogue->low);
  take_bound(Fn::kMin, epilogue->high);
  matcher.finish(*epilogue);
  return epilogue;
}

}  // namespace castiron::cpu
