#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/recurrence.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/pytorch/operators.h"

namespace castiron::pytorch {
namespace {

enum class CellKind : uint8_t { kTanh, kRelu, kGru, kLstm };

/// One layer in one direction. The biases and the projection may be empty.
struct CellWeights {
  Val input, recurrence, input_bias, recurrence_bias, projection;
};

// Only a GRU needs the recurrence's bias apart from the input's.
Val project_inputs(CellKind kind, Val x, const CellWeights& weights) {
  const Val own = weights.input_bias;
  const Val other = kind == CellKind::kGru ? Val() : weights.recurrence_bias;
  return affine(x, weights.input, own && other ? own + other : own ? own : other);
}

// `inside` brings a weight into the graph of the step.
std::vector<Val> step(CellKind kind, Val projected, const std::vector<Val>& states,
                      const CellWeights& weights, const std::function<Val(Val)>& inside) {
  const auto sigmoid = [](Val x) { return map(Fn::kSigmoid, x); };
  const auto gates = [](Val all, int count) {
    return split(all, all.rank() - 1, Shape(count, floor_div(all.dim(-1), count)));
  };
  Val inner = matmul(states[0], inside(swap_axes(weights.recurrence, 0, 1)));
  if (kind == CellKind::kGru) {
    if (weights.recurrence_bias) inner = inner + inside(weights.recurrence_bias);
    const std::vector<Val> fed = gates(projected, 3);
    const std::vector<Val> recalled = gates(inner, 3);
    const Val update = sigmoid(fed[1] + recalled[1]);
    return {(1 - update) * map(Fn::kTanh, fed[2] + sigmoid(fed[0] + recalled[0]) * recalled[2]) +
            update * states[0]};
  }
  const Val sums = projected + inner;
  if (kind != CellKind::kLstm) return {kind == CellKind::kTanh ? map(Fn::kTanh, sums) : maximum(sums, 0)};
  const std::vector<Val> parts = gates(sums, 4);
  const Val cell = sigmoid(parts[1]) * states[1] + sigmoid(parts[0]) * map(Fn::kTanh, parts[2]);
  const Val hidden = sigmoid(parts[3]) * map(Fn::kTanh, cell);
  return {weights.projection ? matmul(hidden, inside(swap_axes(weights.projection, 0, 1))) : hidden, cell};
}

std::vector<Val> first_states(const Call& call, CellKind kind) {
  if (kind != CellKind::kLstm) return {call.value("hx")};
  std::vector<Val> states = call.values("hx");
  if (states.size() != 2) fail_invalid("it needs two states, not {}", states.size());
  return states;
}

template <CellKind kKind>
std::vector<Val> single_step(const Call& call) {
  const CellWeights weights{call.value("w_ih"), call.value("w_hh"), call.optional("b_ih"),
                            call.optional("b_hh")};
  return step(kKind, project_inputs(kKind, call.x(), weights), first_states(call, kKind), weights,
              std::identity());
}

// For each layer and direction.
std::vector<CellWeights> read_weights(const Call& call, int64_t cells) {
  const std::vector<Val> all = call.values("params");
  const bool has_biases = call.flag("has_biases");
  const int64_t plain = has_biases ? 4 : 2;
  const int64_t each = floor_div(std::ssize(all), cells);
  if (each * cells != std::ssize(all) || (each != plain && each != plain + 1))
    fail_invalid("its {} weights do not fit {} cells", all.size(), cells);
  std::vector<CellWeights> weights;
  for (auto own = all.begin(); own != all.end(); own += each)
    weights.push_back({own[0], own[1], has_biases ? own[2] : Val(), has_biases ? own[3] : Val(),
                       each > plain ? own[plain] : Val()});
  return weights;
}

template <CellKind kKind>
std::vector<Val> layers(const Call& call) {
  if (call.has("batch_sizes")) fail_unsupported("packed sequences are not supported; give it padded ones");
  const bool trains = call.flag("train");
  if (call.real("dropout") != 0 && trains)
    fail_unsupported("it is in training mode; call eval() on the module");
  const int directions = call.flag("bidirectional") ? 2 : 1;
  const std::vector<CellWeights> weights = read_weights(call, call.integer("num_layers") * directions);
  const std::vector<Val> first = first_states(call, kKind);
  const int time_axis = call.flag("batch_first") ? 1 : 0;
  Val x = swap_axes(call.x(), 0, time_axis);
  std::vector<std::vector<Val>> last(first.size());
  std::vector<Val> outputs;
  for (int cell = 0; cell < count_of(weights); ++cell) {
    std::vector<Val> states;
    for (const Val all : first)
      states.push_back(expect_shape(take(all, 0, cell), {x.dim(1), all.dim(-1)}, "the first state"));
    const Recurrence result = run_recurrence(
        project_inputs(kKind, x, weights[cell]), states, {}, cell % directions == 1,
        [&](Nested& body, Val input, const std::vector<Val>& before) {
          return step(kKind, input, before, weights[cell], [&](Val weight) { return body.capture(weight); });
        });
    for (size_t i = 0; i < last.size(); ++i) last[i].push_back(result.states[i]);
    outputs.push_back(result.outputs);
    if (count_of(outputs) == directions) x = concat(std::exchange(outputs, {}), 2);
  }
  std::vector<Val> results{swap_axes(x, 0, time_axis)};
  for (const std::vector<Val>& states : last) results.push_back(stack(states, 0));
  return results;
}

}  // namespace

Operators recurrent_operators() {
  using enum CellKind;
  constexpr Operator::Kind kGemm = Operator::Kind::kGemm;
  return {
      {"gru", layers<kGru>, kGemm},
      {"gru_cell", single_step<kGru>, kGemm},
      {"lstm", layers<kLstm>, kGemm, "Like the other layers, not on packed sequences."},
      {"lstm_cell", single_step<kLstm>, kGemm},
      {"rnn_relu", layers<kRelu>, kGemm},
      {"rnn_relu_cell", single_step<kRelu>, kGemm},
      {"rnn_tanh", layers<kTanh>, kGemm},
      {"rnn_tanh_cell", single_step<kTanh>, kGemm},
  };
}

}  // namespace castiron::pytorch
