#include "fusion/overflow.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/numeric.h"
#include "base/options/spelling.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

// Whether the node's result is large wherever an operand is, unlike that of a norm or a sigmoid.
bool passes_size_on(const Analysis& analysis, const Node& node) {
  const auto is_statistic = [&](ValueId input) {
    return analysis.is_statistic[analysis.graph.under_views(input)];
  };
  if (const auto* reduce = node.as<op::Reduce>()) return reduce->fn == Fn::kMax;
  if (node.is_map(Fn::kMul) || node.is_map(Fn::kDiv)) return std::ranges::none_of(node.inputs, is_statistic);
  return Analysis::is_loop_node(node) && !node.is_map(Fn::kSigmoid) && !node.is_map(Fn::kTanh) &&
         analysis.graph.type(node.outputs[0]).dtype == DType::kF32;
}

// A GEMM in FP16 rounds its operands, whichever type they are stored in.
void add_gemms_that_read(const Analysis& analysis, ValueId value, Sources& layers) {
  constexpr size_t kMostVisited = 32;
  std::set<NodeId> pending(analysis.users[value].begin(), analysis.users[value].end());
  for (size_t visited = 0; !pending.empty() && visited < kMostVisited; ++visited) {
    const Node& node = analysis.graph.nodes[pending.extract(pending.begin()).value()];
    if (is_gemm(node) && !node.sources.empty()) merge_sources(layers, {node.sources[0]});
    if (!passes_size_on(analysis, node)) continue;
    pending.insert(analysis.users[node.outputs[0]].begin(), analysis.users[node.outputs[0]].end());
  }
}

std::string message_for(const std::string& origin, const Sources& layers) {
  std::vector<std::pair<std::string, std::string_view>> overrides;
  for (const auto& layer : layers) overrides.emplace_back(layer->name, "fp32");
  return fmt::format("{}: a value is beyond 65504, the largest in FP16; build with {}{}", origin,
                     spelled("--precision=bf16"),
                     layers.empty() ? "" : ", or add\n" + as_options("--layer-precision", overrides));
}

// Of finite values.
struct Range {
  double lower = -HUGE_VAL, upper = HUGE_VAL;

  double magnitude() const { return std::max(-lower, upper); }
};

Range range_of(DType dtype) {
  if (dtype == DType::kF16) return {-kLargestHalf, kLargestHalf};
  return size_of(dtype) == 1 ? Range{-512, 512} : Range();
}

Range range_of(const loop::Apply& apply, const std::vector<Range>& known) {
  const Range a = known[apply.arguments.end()[apply.arguments.size() > 1 ? -2 : -1]];
  const Range b = known[apply.arguments.back()];
  const double product = a.magnitude() * b.magnitude();
  switch (apply.fn) {
    case Fn::kAdd: return {a.lower + b.lower, a.upper + b.upper};
    case Fn::kSub: return {a.lower - b.upper, a.upper - b.lower};
    case Fn::kMul: return std::isnan(product) ? Range() : Range{-product, product};
    case Fn::kMin: return {std::min(a.lower, b.lower), std::min(a.upper, b.upper)};
    case Fn::kMax: return {std::max(a.lower, b.lower), std::max(a.upper, b.upper)};
    case Fn::kSelect: return {std::min(a.lower, b.lower), std::max(a.upper, b.upper)};
    case Fn::kCast: return range_of(apply.to).magnitude() < a.magnitude() ? range_of(apply.to) : a;
    case Fn::kSaturate: return range_of(apply.to);
    case Fn::kSigmoid:
    case Fn::kTanh:
    case Fn::kSin:
    case Fn::kCos: return {-1, 1};
    case Fn::kNeg:
    case Fn::kAbs:
    case Fn::kGelu:
    case Fn::kGeluTanh: return {-a.magnitude(), a.magnitude()};
    default: return {};
  }
}

// Of a select between a value and an infinity, as in the padding of a pooling, that value.
std::optional<loop::Ref> finite_choice(const LoopProgram& program, const loop::Apply& apply) {
  for (int side = 1; apply.fn == Fn::kSelect && side <= 2; ++side) {
    const auto* literal = program.code[apply.arguments[side]].as<loop::Literal>();
    if (literal != nullptr && std::isinf(to_doubles(literal->value)[0])) return apply.arguments[3 - side];
  }
  return std::nullopt;
}

Range range_of(const Region& region, const LoopProgram& program, loop::Ref ref) {
  const auto* gated = std::get_if<SqueezeExciteRegion>(&region.work);
  std::vector<Range> known;
  for (const loop::Instruction& instruction : std::span(program.code).first(ref + 1)) {
    Range range;
    if (const auto* literal = instruction.as<loop::Literal>()) {
      if (const double value = to_doubles(literal->value)[0]; std::isfinite(value)) range = {value, value};
    } else if (const auto* load = instruction.as<loop::Load>()) {
      range = range_of(region.operands[load->operand].dtype);
    } else if (const auto* apply = instruction.as<loop::Apply>()) {
      const std::optional<loop::Ref> chosen = finite_choice(program, *apply);
      range = chosen ? known[*chosen] : range_of(*apply, known);
    } else if (const auto* reduce = instruction.as<loop::Reduce>()) {
      if (reduce->fn == Fn::kMin || reduce->fn == Fn::kMax) range = known[reduce->value];
    } else if (instruction.as<loop::Accumulator>() != nullptr && gated != nullptr &&
               &program == &gated->scale) {
      // This accumulator is the gate, which a sigmoid usually bounds.
      const LoopProgram& gate = gated->expand.epilogue;
      range = range_of(region, gate, count_of(gate.code) - 1);
    }
    known.push_back(range);
  }
  return known.back();
}

}  // namespace

std::string overflow_message(const Analysis& analysis, ValueId value) {
  const Graph& graph = analysis.graph;
  const Node& node = graph.producer(graph.under_views(value));
  const bool was_half = node.is_map(Fn::kCast) && graph.type(node.inputs[0]).dtype == DType::kF16;
  if (graph.type(value).dtype != DType::kF32 || was_half) return "";
  const auto* input = node.as<op::Input>();
  Sources layers;
  if (!node.inputs.empty() && !node.sources.empty()) layers.push_back(node.sources.back());
  add_gemms_that_read(analysis, value, layers);
  return message_for(input != nullptr && !input->name.empty() ? fmt::format("input '{}'", input->name)
                     : layers.empty()                         ? node.describe()
                                                              : layers[0]->to_string(),
                     layers);
}

std::string overflow_message(const Node& node) {
  return message_for(node.describe(), {node.sources.begin(), node.sources.begin() + !node.sources.empty()});
}

bool keeps_values_finite(const LoopProgram& program) {
  constexpr std::array kTame{Fn::kAdd,    Fn::kSub,  Fn::kMul,      Fn::kMin,     Fn::kMax,
                             Fn::kNeg,    Fn::kAbs,  Fn::kErf,      Fn::kSigmoid, Fn::kTanh,
                             Fn::kSelect, Fn::kGelu, Fn::kGeluTanh, Fn::kSaturate};
  return std::ranges::all_of(program.code, [&](const loop::Instruction& instruction) {
    if (const auto* literal = instruction.as<loop::Literal>())
      return std::isfinite(to_doubles(literal->value)[0]);
    const auto* apply = instruction.as<loop::Apply>();
    if (apply == nullptr || gives_bool(apply->fn) || contains(kTame, apply->fn)) return true;
    const auto* last = program.code[apply->arguments.back()].as<loop::Literal>();
    return (apply->fn == Fn::kCast && apply->to != DType::kF16) ||
           (apply->fn == Fn::kDiv && last != nullptr && to_doubles(last->value)[0] != 0);
  });
}

bool may_overflow(const Region& region, const LoopProgram& program, loop::Ref ref) {
  // Halfway to the first value that rounds to infinity, so that the bounds' own rounding does not count.
  constexpr double kSafe = kLargestHalf + 8;
  return range_of(region, program, ref).magnitude() > kSafe;
}

}  // namespace castiron
