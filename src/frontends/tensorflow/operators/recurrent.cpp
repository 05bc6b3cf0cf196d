#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

Val sigmoid(Val x) { return map(Fn::kSigmoid, x); }

// `weights` are the matrix, the three peepholes and the bias. The results are the operator's, in order.
std::vector<Val> lstm_step(const Call& call, Val x, Val cell, Val hidden, const std::vector<Val>& weights) {
  const bool is_v2 = call.op() == "BlockLSTMV2";
  std::vector<Val> gates =
      split(matmul(concat({x, hidden}, 1), weights[0]) + weights[4], 1, Shape(4, cell.dim(1)));
  if (is_v2) std::swap(gates[1], gates[2]);
  const auto peeping = [&](Val gate, Val state, int which) {
    return sigmoid(call.flag("use_peephole") ? gate + state * weights[which] : gate);
  };
  const Val input = peeping(gates[0], cell, 1);
  const Val candidate = map(Fn::kTanh, gates[1]);
  const Val forget = peeping(gates[2] + call.real("forget_bias", is_v2 ? 0 : 1), cell, 2);
  Val next = candidate * input + cell * forget;
  if (const double limit = call.real("cell_clip", is_v2 ? 0 : 3); limit > 0)
    next = clamp(next, -limit, limit);
  const Val output = peeping(gates[3], next, 3);
  const Val squashed = map(Fn::kTanh, next);
  return {input, next, forget, output, candidate, squashed, squashed * output};
}

Items lstm_cell(const Call& call) {
  const std::vector<Val> results = lstm_step(call, call[0], call[1], call[2], call.tensors(3, 8));
  return {results.begin(), results.end()};
}

Items block_lstm(const Call& call) {
  const Val x = call.tensor(1, 3);
  const Dim steps = min(call.dim(0, "the sequence's length"), x.dim(0));
  LoopBuilder loop(call.builder(), call.builder().dim_value(steps), {});
  const Val cell = loop.carry(call[2]);
  const Val hidden = loop.carry(call[3]);
  std::vector<Val> weights = call.tensors(4, 9);
  for (Val& each : weights) each = loop.body().capture(each);
  const Val input = gather(loop.body().capture(x), {loop.body().iteration()}, 0, false);
  const std::vector<Val> step = lstm_step(call, input, cell, hidden, weights);
  const std::vector<Val> next{expect_shape(step[1], cell.shape(), "the cell"),
                              expect_shape(step[6], hidden.shape(), "the output")};
  Items results;
  for (const Val stacked : loop.finish({}, next, step).stacked)
    results.emplace_back(pad_axis(stacked, 0, 0, x.dim(0) - stacked.dim(0)));
  return results;
}

Items gru_cell(const Call& call) {
  const Val hidden = call.tensor(1, 2);
  const std::vector<Val> gates =
      split(sigmoid(matmul(concat({call[0], hidden}, 1), call[2]) + call[4]), 1, Shape(2, hidden.dim(1)));
  const Val candidate = map(Fn::kTanh, matmul(concat({call[0], hidden * gates[0]}, 1), call[3]) + call[5]);
  return {gates[0], gates[1], candidate, gates[1] * (hidden - candidate) + candidate};
}

}  // namespace

Operators recurrent_operators() {
  const Operator::Names lstm_outputs{"i", "cs", "f", "o", "ci", "co", "h"};
  return {
      {{"BlockLSTM", "BlockLSTMV2"}, block_lstm, lstm_outputs, "Every output is zero beyond `seq_len_max`."},
      {{"GRUBlockCell"}, gru_cell, {"r", "u", "c", "h"}},
      {{"LSTMBlockCell"}, lstm_cell, lstm_outputs},
  };
}

}  // namespace castiron::tensorflow
