#include "passes/pipeline.h"

#include <array>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"
#include "ir/infer.h"
#include "passes/passes.h"

namespace castiron {
namespace {

struct Pass {
  std::string_view name;
  std::optional<Graph> (*run)(const Graph&);
};

constexpr Pass kRecognizeQuantized{"recognize_quantized", recognize_quantized};
constexpr Pass kLowerQuantization{"lower_quantization", lower_quantization};
constexpr Pass kPackWeights{"pack_weights", pack_weights};
constexpr Pass kSimplifyLoops{"simplify_loops", simplify_loops};
constexpr Pass kSimplify{"simplify", simplify};
constexpr Pass kFoldConstants{"fold_constants", fold_constants};
constexpr Pass kMergeDuplicates{"merge_duplicates", merge_duplicates};
constexpr Pass kTieWeights{"tie_weights", tie_weights};
constexpr Pass kHoistProjections{"hoist_projections", hoist_projections};
constexpr Pass kShareDistances{"share_distances", share_distances};
constexpr Pass kFoldPads{"fold_pads", fold_pads};
constexpr Pass kRecognizeActivations{"recognize_activations", recognize_activations};
constexpr Pass kRecognizeNorms{"recognize_norms", recognize_norms};
constexpr Pass kRecognizeAttention{"recognize_attention", recognize_attention};
constexpr Pass kFoldAffine{"fold_affine", fold_affine};
constexpr Pass kMergeMatmuls{"merge_matmuls", merge_matmuls};
constexpr Pass kOrderRows{"order_rows", order_rows};
constexpr Pass kNarrowRows{"narrow_rows", narrow_rows};

constexpr std::array kPasses{kRecognizeQuantized, kLowerQuantization,  kPackWeights,
                             kSimplifyLoops,      kSimplify,           kFoldConstants,
                             kMergeDuplicates,    kTieWeights,         kHoistProjections,
                             kShareDistances,     kFoldPads,           kRecognizeActivations,
                             kRecognizeNorms,     kRecognizeAttention, kFoldAffine,
                             kMergeMatmuls,       kOrderRows,          kNarrowRows};

// Whether anything was replaced.
bool run_nested(const Pass& pass, Graph& graph) {
  bool changed = false;
  for (Node& node : graph.nodes) {
    for (std::shared_ptr<const Graph>* inner : subgraphs(node.op)) {
      Graph copy = **inner;
      if (!run_nested(pass, copy)) continue;
      *inner = std::make_shared<const Graph>(std::move(copy));
      changed = true;
    }
  }
  std::optional<Graph> result = pass.run(graph);
  if (!result) return changed;
  graph = *std::move(result);
  return true;
}

bool run_unless_disabled(const Pass& pass, Graph& graph, std::span<const std::string> disabled,
                         const PassObserver& observe) {
  if (contains(disabled, pass.name) || contains(disabled, "all") || !run_nested(pass, graph)) return false;
  verify(graph, pass.name);
  if (observe) observe(pass.name, graph);
  return true;
}

}  // namespace

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names;
  for (const Pass& pass : kPasses) names.push_back(pass.name);
  return names;
}

Graph optimize(Graph graph, std::span<const std::string> disabled, const PassObserver& observe) {
  for (const std::string& name : disabled) {
    if (name != "all" && !contains(pass_names(), name)) {
      fail_invalid("there is no pass '{}'; the passes are {}", name,
                   join(kPasses, ", ", [](const Pass& pass) { return pass.name; }));
    }
  }
  int changes = 0;
  const auto run = [&](const Pass& pass) {
    if (run_unless_disabled(pass, graph, disabled, observe)) ++changes;
  };

  // It needs the Quantize and Dequantize composites, which the next pass takes apart.
  run(kRecognizeQuantized);
  run(kLowerQuantization);
  run(kPackWeights);
  // A Gather by a loop's counter can then become a view.
  run(kSimplifyLoops);

  // Broadcasts sink before anything is folded, and folded constants show more identities.
  run(kSimplify);
  run(kFoldConstants);
  run(kSimplify);
  run(kFoldConstants);
  // Recognition takes equal values to be one value.
  run(kMergeDuplicates);
  run(kTieWeights);
  const int changes_when_tidy = changes;

  run(kHoistProjections);
  run(kShareDistances);
  run(kFoldPads);

  // These look for scales that fold_affine would move.
  run(kRecognizeActivations);
  run(kRecognizeNorms);
  run(kRecognizeAttention);

  // Each GEMM then has at most one bias, which the other two expect.
  run(kFoldAffine);
  run(kMergeMatmuls);
  run(kOrderRows);

  if (changes == changes_when_tidy) return graph;
  run(kSimplify);
  run(kFoldConstants);
  run(kMergeDuplicates);
  return graph;
}

Graph trim(Graph graph, std::span<const std::string> disabled, const PassObserver& observe) {
  if (run_unless_disabled(kNarrowRows, graph, disabled, observe))
    run_unless_disabled(kSimplify, graph, disabled, observe);
  return graph;
}

}  // namespace castiron
