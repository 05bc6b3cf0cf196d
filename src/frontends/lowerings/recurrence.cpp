#include "frontends/lowerings/recurrence.h"

#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {

Recurrence run_recurrence(Val inputs, const std::vector<Val>& states, Val lengths, bool backwards,
                          const Cell& cell) {
  const Dim steps = inputs.dim(0);
  LoopBuilder loop(inputs.builder(), inputs.builder().dim_value(steps), {});
  Nested& body = loop.body();
  std::vector<Val> last;
  for (const Val state : states) last.push_back(loop.carry(state));
  const Val time = backwards ? body.builder().dim_value(steps - 1) - body.iteration() : body.iteration();
  std::vector<Val> next = cell(body, gather(body.capture(inputs), {time}, 0, false), last);
  Val output = next[0];
  if (lengths) {
    const Val column = unsqueeze(expect_shape(cast(lengths, DType::kI64), {inputs.dim(1)}, "the lengths"), 1);
    const Val running = less(time, body.capture(column));
    for (size_t i = 0; i < next.size(); ++i) next[i] = select(running, next[i], last[i]);
    output = select(running, output, 0);
  }
  const LoopBuilder::Results results = loop.finish({}, next, {&output, 1});
  return {backwards ? reverse(results.stacked[0], 0) : results.stacked[0], results.carried};
}

}  // namespace castiron
