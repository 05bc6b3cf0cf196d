#include "frontends/onnx/operators/recurrent.h"

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/recurrence.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"
#include "frontends/onnx/operators/named_activations.h"
#include "frontends/onnx/operators/quantization.h"

namespace castiron::onnx {
namespace {

// Each activation that takes a parameter takes the next of its list.
std::vector<Activation> read_activations(const Call& call, const std::vector<std::string>& defaults) {
  const std::vector<double> alphas = call.reals("activation_alpha");
  const std::vector<double> betas = call.reals("activation_beta");
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<Activation> activations;
  for (const std::string& name : call.has("activations") ? call.texts("activations") : defaults) {
    Activation& activation = activations.emplace_back(find_activation(name));
    if (activation.alpha && alpha != alphas.end()) activation.alpha = *alpha++;
    if (activation.beta && beta != betas.end()) activation.beta = *beta++;
  }
  if (activations.empty() || activations.size() % defaults.size() != 0)
    fail_invalid("it needs {} activations for each direction", defaults.size());
  return activations;
}

/// The scales and zero points of 8-bit weights, by which the activations are quantized as they come.
struct IntegerWeights {
  Val scale, zero_point;
};

Val project(Val x, Val weights, const IntegerWeights& integers) {
  if (!integers.scale) return matmul(x, weights);
  return matmul_to_floats(quantize_dynamically(x), {weights, integers.scale, integers.zero_point});
}

/// One step of one direction. The values are those of the loop's body.
struct Step {
  const Call& call;
  std::span<const Activation> activations;
  Val input;       ///< [batch, gates * hidden], with the biases that can be added beforehand.
  Val recurrence;  ///< [hidden, gates * hidden]
  Val inner_bias;  ///< The recurrence's bias, if it is not part of `input`.
  Val peepholes;
  std::vector<Val> states;
  IntegerWeights integers;  ///< Of the recurrence, if it has a `scale`.

  Dim hidden() const { return recurrence.dim(0); }
  Val gates(Val all, int first, int count = 1) const {
    return slice(all, -1, first * hidden(), count * hidden());
  }
  Val activate(int which, Val x) const {
    return activations[which](call.has("clip") ? clamp(x, -call.real("clip"), call.real("clip")) : x);
  }
};

std::vector<Val> rnn_cell(const Step& s) {
  return {s.activate(0, s.input + matmul(s.states[0], s.recurrence))};
}

std::vector<Val> gru_cell(const Step& s) {
  const Val h = s.states[0];
  const bool resets_late = s.call.flag("linear_before_reset");
  Val inner = matmul(h, s.gates(s.recurrence, 0, resets_late ? 3 : 2));
  if (s.inner_bias) inner = inner + s.inner_bias;
  const Val update = s.activate(0, s.gates(s.input, 0) + s.gates(inner, 0));
  const Val reset = s.activate(0, s.gates(s.input, 1) + s.gates(inner, 1));
  const Val recalled = resets_late ? reset * s.gates(inner, 2) : matmul(reset * h, s.gates(s.recurrence, 2));
  return {(1 - update) * s.activate(1, s.gates(s.input, 2) + recalled) + update * h};
}

std::vector<Val> lstm_cell(const Step& s) {
  enum Gate : uint8_t { kInput, kOutput, kForget, kCandidate };
  const Val sums = s.input + project(s.states[0], s.recurrence, s.integers);
  const auto gate = [&](Gate which, Val cell) {
    return s.activate(
        0, s.peepholes ? s.gates(sums, which) + s.gates(s.peepholes, which) * cell : s.gates(sums, which));
  };
  const Val admit = gate(kInput, s.states[1]);
  const Val keep = s.call.flag("input_forget") ? 1 - admit : gate(kForget, s.states[1]);
  const Val cell = keep * s.states[1] + admit * s.activate(1, s.gates(sums, kCandidate));
  return {gate(kOutput, cell) * s.activations[2](cell), cell};
}

struct CellKind {
  int gates;
  int states;
  std::vector<std::string> activations;
  std::vector<Val> (*step)(const Step&);
  /// Whether the weights are of 8 bits, and transposed.
  bool is_quantized = false;
};

enum Input : uint8_t {
  kData,
  kWeights,
  kRecurrence,
  kBias,
  kLengths,
  kStates,
  kPeepholes = 7,
  kWeightsScale,
  kRecurrenceScale = 10
};

Recurrence run_direction(const Call& call, const CellKind& kind, int direction, int directions,
                         bool backwards) {
  const int batch_axis = call.flag("layout") ? 0 : 1;
  const Val x = swap_axes(call.tensor(kData, 3), 1, batch_axis);
  const Dim hidden = call.has("hidden_size") ? call.integer("hidden_size")
                                             : call[kRecurrence].dim(kind.is_quantized ? 1 : -1);
  const Dim width = kind.gates * hidden;
  const auto own = [&](Val all, const Shape& shape, std::string_view what) {
    return take(expect_shape(all, joined({{directions}, shape}), what), 0, direction);
  };
  const auto matrix = [&](int input, const Dim& depth, std::string_view what) {
    return kind.is_quantized ? own(call[input], {depth, width}, what)
                             : swap_axes(own(call[input], {width, depth}, what), 0, 1);
  };
  const auto integers = [&](int scale) {
    if (!kind.is_quantized) return IntegerWeights();
    return IntegerWeights{take(call[scale], 0, direction), take(call[scale + 1], 0, direction)};
  };
  // The input's share of every step is one GEMM, outside the loop.
  const Dim depth = call[kWeights].dim(kind.is_quantized ? 1 : -1);
  Val inputs = project(x, matrix(kWeights, depth, "W"), integers(kWeightsScale));
  const Val recurrence = matrix(kRecurrence, hidden, "R");
  const IntegerWeights of_recurrence = integers(kRecurrenceScale);
  Val inner_bias;
  if (call.has(kBias)) {
    const std::vector<Val> biases = split(own(call[kBias], {2 * width}, "B"), 0, {width, width});
    if (kind.step == gru_cell && call.flag("linear_before_reset")) inner_bias = biases[1];
    inputs = inputs + (inner_bias ? biases[0] : biases[0] + biases[1]);
  }
  const Val peepholes =
      kind.step == lstm_cell && call.has(kPeepholes) ? own(call[kPeepholes], {3 * hidden}, "P") : Val();
  std::vector<Val> states;
  for (int input = kStates; input < kStates + kind.states; ++input) {
    states.push_back(call.has(input)
                         ? own(swap_axes(call[input], 1, batch_axis), {x.dim(1), hidden}, "the initial state")
                         : full(call.builder(), {x.dim(1), hidden}, 0, x.dtype()));
  }
  const std::vector<Activation> all = read_activations(call, kind.activations);
  const std::span activations = std::span(all).subspan(direction * kind.activations.size() % all.size());
  return run_recurrence(inputs, states, call.optional(kLengths), backwards,
                        [&](Nested& body, Val input, const std::vector<Val>& last) {
                          const auto inside = [&](Val value) { return value ? body.capture(value) : Val(); };
                          return kind.step({call,
                                            activations,
                                            input,
                                            inside(recurrence),
                                            inside(inner_bias),
                                            inside(peepholes),
                                            last,
                                            {inside(of_recurrence.scale), inside(of_recurrence.zero_point)}});
                        });
}

Items recurrent(const Call& call, const CellKind& kind) {
  const int mode = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = mode == 2 ? 2 : 1;
  std::vector<std::vector<Val>> parts(1 + kind.states);
  for (int direction = 0; direction < directions; ++direction) {
    const Recurrence result = run_direction(call, kind, direction, directions, mode == 1 || direction == 1);
    parts[0].push_back(result.outputs);
    for (int i = 0; i < kind.states; ++i) parts[1 + i].push_back(result.states[i]);
  }
  const bool batch_first = call.flag("layout");
  Items results{move_axis(stack(parts[0], 1), 2, batch_first ? 0 : 2)};
  for (int i = 1; i < count_of(parts); ++i) results.emplace_back(stack(parts[i], batch_first ? 1 : 0));
  return results;
}

}  // namespace

Items import_lstm(const Call& call, bool is_quantized) {
  return recurrent(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_cell, is_quantized});
}

Operators recurrent_operators() {
  return {
      {"GRU", [](const Call& c) { return recurrent(c, {3, 1, {"Sigmoid", "Tanh"}, gru_cell}); }},
      {"LSTM", [](const Call& c) { return import_lstm(c, false); }},
      {"RNN", [](const Call& c) { return recurrent(c, {1, 1, {"Tanh"}, rnn_cell}); }},
  };
}

}  // namespace castiron::onnx
