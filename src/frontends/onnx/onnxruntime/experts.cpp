// Mixtures of experts: a router picks a few feed-forward layers for each token, and their results are mixed.
#include "frontends/lowerings/experts.h"

#include <cmath>

#include "base/error.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/packing.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/onnxruntime/blocks.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

/// The projections of an expert, in the order of the inputs.
enum Projection : uint8_t { kUp, kDown, kGated };

/// An expert's projection of some rows, or nothing if the node has no such one.
using Project = std::function<Val(const Expert&, Projection, Val rows)>;

// The gate and the linear part of a gated activation: two projections, or the alternate columns or the halves
// of one.
std::pair<Val, Val> gate_and_linear(const Call& call, Val up, Val gated) {
  if (gated) return {up, gated};
  const Dim half = floor_div(up.dim(1), 2);
  if (call.integer("swiglu_fusion", 0) == 2) return {slice(up, 1, 0, half), slice(up, 1, half, half)};
  return {slice(up, 1, 0, half, 2), slice(up, 1, 1, half, 2)};
}

Val expert_activation(const Call& call, Val up, Val gated) {
  enum Kind : uint8_t { kRelu, kSquaredRelu, kGelu, kSilu, kIdentity, kGeglu, kSwiglu };
  const auto times_gated = [&](Val x) { return gated ? x * gated : x; };
  switch (call.choice("activation_type", {"relu", "relu2", "gelu", "silu", "identity", "geglu", "swiglu"})) {
    case kRelu: return times_gated(maximum(up, 0));
    case kSquaredRelu: return times_gated(maximum(up, 0) * maximum(up, 0));
    case kGelu: return times_gated(map(Fn::kGeluTanh, up));
    case kSilu: return times_gated(up * map(Fn::kSigmoid, up));
    case kIdentity: return times_gated(up);
    case kGeglu: {
      const auto [gate, linear] = gate_and_linear(call, up, gated);
      return map(Fn::kGeluTanh, gate) * linear;
    }
    default: {
      const auto [gate, linear] = gate_and_linear(call, up, gated);
      const double limit = call.real("swiglu_limit", INFINITY);
      const auto swish = [&](Val x) { return x * map(Fn::kSigmoid, x * call.real("activation_alpha", 1)); };
      const Val opened = call.flag("swiglu_limit_after_activation") ? minimum(swish(gate), limit)
                                                                    : swish(minimum(gate, limit));
      return opened * (clamp(linear, -limit, limit) + call.real("activation_beta", 0));
    }
  }
}

// `shares` gives the weights of the chosen experts' results, from their positions [tokens, k].
Val mix_experts(const Call& call, const Project& project, const std::function<Val(Val chosen)>& shares) {
  call.expect("use_sparse_mixer", 0);
  const Val x = merge_axes(call[0], 0, call[0].rank() - 1);
  const Val router = call.tensor(1, 2);
  const Val chosen = top_k(router, 1, call.integer("k", 1), true).second;
  const Val results = apply_experts(x, chosen, router.dim(1), x.dim(1), [&](const Expert& expert, Val rows) {
    const Val up = project(expert, kUp, rows);
    return project(expert, kDown, expert_activation(call, up, project(expert, kGated, rows)));
  });
  Val weights = shares(chosen);
  if (call.flag("normalize_routing_weights")) weights = weights / reduce(Fn::kAdd, weights, {1});
  return reshape(cast(reduce(Fn::kAdd, widened(results) * unsqueeze(weights, 2), {1}), x.dtype()),
                 call[0].shape());
}

Val softmax_shares(const Call& call, Val chosen) {
  return gather_elements(softmax(widened(call[1]), {1}), chosen, 1);
}

Val linear_layer(Val rows, Val weights, Val bias) {
  const Val y = matmul(rows, swap_axes(weights, 0, 1));
  return bias ? y + bias : y;
}

// Each projection has its weights and a bias.
Val float_experts(const Call& call) {
  const auto project = [&](const Expert& expert, Projection which, Val rows) {
    const int weights = 2 + 2 * which;
    if (which == kGated && !call.has(weights)) return Val();
    return linear_layer(rows, expert.own(call.tensor(weights, 3)), expert.own(call.optional(weights + 1)));
  };
  return mix_experts(call, project, [&](Val chosen) { return softmax_shares(call, chosen); });
}

// Each projection has its weights, their scales and a bias. The zero points of all three follow. The weights
// stay packed in the plan, and those of the experts in use are widened in each run.
Val quantized_experts(const Call& call) {
  constexpr int kZeroPoints = 11;
  constexpr int kShares = 14;
  if (call.text("quant_type", "int") != "int") fail_unsupported("only its quant_type 'int' is supported");
  // By default the layout is that of the provider, and only CUDA's, which needs 16-bit floats, is shuffled.
  const int64_t prepacked = call.integer("weights_prepacked", -1);
  if (prepacked == 1 || (prepacked == -1 && call[0].dtype() != DType::kF32)) {
    fail_unsupported(
        "its weights may be shuffled for ONNX Runtime's CUDA kernels; build the model for the CPU, or "
        "with weights_prepacked=0");
  }
  const auto project = [&](const Expert& expert, Projection which, Val rows) {
    const int weights = 2 + 3 * which;
    if (which == kGated && !call.has(weights)) return Val();
    if (!rows.dim(1).is_constant()) fail_unsupported("the hidden size is dynamic; fix it with --shape");
    const Val bytes = expert.own(call.tensor(weights, 3));
    const int64_t bits = call.integer(fmt::format("fc{}_expert_weight_bits", which + 1),
                                      call.integer("expert_weight_bits", 4));
    const int64_t block = call.integer("block_size", 0);
    PackedRows packed{bytes, cast(expert.own(call[weights + 1]), rows.dtype()),
                      expert.own(call.optional(kZeroPoints + which)), bits,
                      block > 0 ? block : std::max<int64_t>(rows.dim(1).value(), 1)};
    // With one zero point for each row, those are packed across the rows.
    if (packed.zero_points && packed.zero_points.rank() == 1) {
      packed.zero_points =
          cast(regroup_bits(packed.zero_points, 8, static_cast<int>(std::clamp<int64_t>(bits, 2, 8)),
                            bytes.dim(0), DType::kU8),
               rows.dtype());
    }
    return linear_layer(rows, dequantize_rows(packed, bytes.dim(0), rows.dim(1)),
                        expert.own(call.optional(weights + 2)));
  };
  return mix_experts(call, project, [&](Val chosen) {
    return call.has(kShares) ? gather_elements(widened(call[kShares]), chosen, 1)
                             : softmax_shares(call, chosen);
  });
}

}  // namespace

Operators ort_expert_operators() {
  return {
      {"MoE", float_experts, "As GroupedMatMul. Without `use_sparse_mixer`."},
      {"QMoE", quantized_experts, "As MoE. Integer weights that are not prepacked for CUDA."},
  };
}

}  // namespace castiron::onnx
