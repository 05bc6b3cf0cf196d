#include "precision/sensitive.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "precision/layers.h"
#include "precision/value_flow.h"

namespace castiron {
namespace {

using enum ValueFlow::Direction;

bool is_any_map(const Node& node, std::initializer_list<Fn> functions) {
  return std::ranges::any_of(functions, [&](Fn fn) { return node.is_map(fn); });
}

// Whether its result holds elements of its operands, unchanged.
bool only_moves(const Node& node) {
  return node.is_view() ||
         node.is<op::Pad, op::Concat, op::Gather, op::Scatter, op::Input, op::If, op::Loop>();
}

class Marker {
 public:
  explicit Marker(Graph& graph) : flow_(graph) {}

  void run(bool has_fp16) const {
    const std::vector<bool> feeding = find_feeding_rounding();
    const std::vector<bool> fed = find_fed_by_counts();
    const std::vector<bool> chosen = find_chosen_by_model();
    const std::vector<bool> huge = has_fp16 ? find_huge_weights() : std::vector<bool>(flow_.size());
    for (int vertex = 0; vertex < flow_.size(); ++vertex)
      flow_[vertex].producer->keeps_fp32 = node(vertex).needs_fp32;
    for (int vertex = 0; vertex < flow_.size(); ++vertex) {
      if (feeding[vertex] || fed[vertex] || chosen[vertex] || (huge[vertex] && is_gemm(node(vertex))))
        flow_[vertex].producer->keeps_fp32 = true;
    }
  }

 private:
  const Node& node(int vertex) const { return *flow_[vertex].producer; }
  DType dtype(int vertex) const { return flow_[vertex].type->dtype; }
  bool is_real(int vertex) const { return is_float(dtype(vertex)); }
  bool is_half(int vertex) const { return is_real(vertex) && size_of(dtype(vertex)) == 2; }
  bool is_wide_integer(int vertex) const { return !is_real(vertex) && size_of(dtype(vertex)) > 1; }
  bool is_cast(int vertex) const { return node(vertex).is_map(Fn::kCast); }
  int operand(int vertex) const { return flow_[vertex].sources[0]; }

  // Attention's fourth operand is its bias, which is float32 in every precision.
  std::span<const int> matrices_of(int gemm) const {
    return std::span(flow_[gemm].sources).first(std::min<size_t>(flow_[gemm].sources.size(), 3));
  }

  // The floats that are on their way to becoming 8-bit integers, as an image's pixels or a quantized
  // activation are.
  std::vector<bool> find_becoming_8_bit() const {
    return flow_.reach(
        kToSources,
        [&](int vertex) {
          return is_8_bit_integer(dtype(vertex)) && is_any_map(node(vertex), {Fn::kCast, Fn::kSaturate});
        },
        [&](int from, int to) {
          return flow_[to].readers.size() == 1 &&
                 (node(from).is_view() ||
                  is_any_map(node(from), {Fn::kCast, Fn::kSaturate, Fn::kMin, Fn::kMax, Fn::kAdd}));
        });
  }

  std::vector<bool> find_feeding_rounding() const {
    const std::vector<bool> becomes_8_bit = find_becoming_8_bit();
    const auto needs_exact_operand = [&](int vertex) {
      const Node& reader = node(vertex);
      if (!reader.is<op::Map>() || !is_real(operand(vertex))) return false;
      if (is_any_map(reader, {Fn::kSin, Fn::kCos, Fn::kTan, Fn::kRem})) return true;
      const bool rounds = is_any_map(reader, {Fn::kFloor, Fn::kCeil, Fn::kRound}) ||
                          (is_cast(vertex) && is_wide_integer(vertex));
      return rounds && !becomes_8_bit[vertex] && !is_quantization(reader);
    };
    // What the model itself has rounded to 16 bits gains nothing from more.
    return flow_.reach(kToSources, needs_exact_operand,
                       [&](int from, int to) { return !is_gemm(node(from)) && is_real(to) && !is_half(to); });
  }

  // Integers that may be large and must be exact, unlike the accumulators of an INT8 GEMM.
  std::vector<bool> find_counts() const {
    const auto among_integers = [&](int /*from*/, int to) { return is_wide_integer(to); };
    const std::vector<bool> is_accumulator = flow_.reach(
        kToReaders, [&](int vertex) { return is_wide_integer(vertex) && is_gemm(node(vertex)); },
        among_integers);
    std::vector<bool> is_count = flow_.reach(
        kToReaders,
        [&](int vertex) {
          return is_wide_integer(vertex) &&
                 (flow_[vertex].is_model_input || (is_cast(vertex) && is_real(operand(vertex))) ||
                  node(vertex).is<op::Iota, op::DimValue, op::Scan, op::Reduce, op::TopK, op::Custom>());
        },
        among_integers);
    for (int vertex = 0; vertex < flow_.size(); ++vertex)
      is_count[vertex] = is_count[vertex] && !is_accumulator[vertex];
    return is_count;
  }

  // The floats that depend on the model's real-valued inputs or on its layers.
  std::vector<bool> find_activations() const {
    return flow_.reach(
        kToReaders,
        [&](int vertex) {
          const bool is_input =
              flow_[vertex].is_model_input && (is_real(vertex) || is_8_bit_integer(dtype(vertex)));
          return is_input || is_gemm(node(vertex)) || (node(vertex).is<op::Gather>() && is_real(vertex));
        },
        [&](int /*from*/, int to) { return dtype(to) != DType::kBool; });
  }

  // A count stays one when it is moved, scaled or shifted, but not once an activation is mixed in, as when a
  // mask multiplies one.
  std::vector<bool> find_fed_by_counts() const {
    const std::vector<bool> is_count = find_counts();
    const std::vector<bool> is_activation = find_activations();
    const std::vector<bool> holds_count = flow_.reach(
        kToReaders,
        [&](int vertex) {
          return is_cast(vertex) && is_real(vertex) && !is_half(vertex) && is_count[operand(vertex)] &&
                 !is_quantization(node(vertex));
        },
        [&](int /*from*/, int to) {
          const bool is_affine = is_any_map(node(to), {Fn::kCast, Fn::kAdd, Fn::kSub, Fn::kMul, Fn::kDiv,
                                                       Fn::kNeg, Fn::kMin, Fn::kMax, Fn::kSelect}) ||
                                 node(to).is<op::Scan>();
          return is_real(to) && !is_half(to) && (only_moves(node(to)) || (is_affine && !is_activation[to]));
        });
    return flow_.reach(
        kToSources,
        [&](int vertex) {
          return is_gemm(node(vertex)) &&
                 std::ranges::any_of(matrices_of(vertex), [&](int matrix) { return holds_count[matrix]; });
        },
        [&](int /*from*/, int to) { return holds_count[to]; });
  }

  // A GEMM whose operands were merely widened from 16 bits is as exact on tensor cores, which sum in FP32.
  std::vector<bool> find_chosen_by_model() const {
    std::vector<bool> chosen(flow_.size());
    const std::vector<bool> fits_half = flow_.reach(
        kToReaders, [&](int vertex) { return is_half(vertex) && !node(vertex).is<op::Constant>(); },
        [&](int /*from*/, int to) { return is_real(to) && (node(to).is_view() || is_cast(to)); });
    bool has_half_gemm = false;
    for (int vertex = 0; vertex < flow_.size(); ++vertex) {
      const bool is_half_gemm = is_gemm(node(vertex)) && is_real(vertex) &&
                                (is_half(vertex) || std::ranges::all_of(matrices_of(vertex), [&](int matrix) {
                                   return fits_half[matrix];
                                 }));
      has_half_gemm = has_half_gemm || is_half_gemm;
      const bool is_fp8_gemm = is_gemm(node(vertex)) && dtype(operand(vertex)) == DType::kF8;
      chosen[vertex] = dtype(vertex) == DType::kF32 && !is_half_gemm && !is_fp8_gemm;
    }
    return has_half_gemm ? chosen : std::vector<bool>(flow_.size());
  }

  // The constants that FP16 cannot hold, their views, and the GEMMs that multiply those.
  std::vector<bool> find_huge_weights() const {
    return flow_.reach(
        kToReaders,
        [&](int vertex) {
          const auto* constant = node(vertex).as<op::Constant>();
          return constant != nullptr && !constant->weight.is_encoded() && dtype(vertex) == DType::kF32 &&
                 constant->weight.element_dtype() == DType::kF32 &&
                 first_beyond(constant->weight.current_elements(), DType::kF16);
        },
        [&](int from, int to) {
          return !is_gemm(node(from)) && (is_gemm(node(to)) ? contains(matrices_of(to), from)
                                                            : node(to).is_view() || node(to).is<op::Input>());
        });
  }

  ValueFlow flow_;
};

}  // namespace

Graph mark_sensitive_nodes(Graph graph, bool has_fp16) {
  Marker(graph).run(has_fp16);
  return graph;
}

}  // namespace castiron
