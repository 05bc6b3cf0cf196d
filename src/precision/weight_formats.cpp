#include "precision/weight_formats.h"

#include <algorithm>

#include "base/hash.h"
#include "base/parallel.h"
#include "base/tensor_ops.h"
#include "ir/math.h"
#include "ir/rewrite.h"
#include "passes/match.h"
#include "precision/layers.h"
#include "precision/weight_rounding.h"

namespace castiron {
namespace {

// Whether the value, wherever its elements are moved, multiplies one that is not constant.
bool is_factor(const Graph& graph, const std::vector<std::vector<NodeId>>& users, ValueId value,
               int steps = kMostSteps) {
  return steps > 0 && std::ranges::any_of(users[value], [&](NodeId id) {
           const Node& node = graph.nodes[id];
           if (node.is_map(Fn::kMul))
             return !graph.producer(graph.under_views(node.inputs[node.inputs[0] == value ? 1 : 0]))
                         .is<op::Constant>();
           return (node.is_view() || node.is<op::Concat>() || node.is_map(Fn::kCast)) &&
                  is_factor(graph, users, node.outputs[0], steps - 1);
         });
}

void add_layers(const Graph& graph, bool is_main, std::vector<WeightLayer>& layers) {
  // Smaller ones save little, and such tables mostly hold positions.
  constexpr int64_t kSmallestMatrix = 1 << 12;
  constexpr int64_t kSmallestTable = 1 << 20;
  const std::vector<std::vector<NodeId>> users = graph.users();
  std::vector<WeightLayer> found;
  std::map<WeightMatrix, size_t> places;
  for (const Node& node : graph.nodes) {
    for (const Graph* inner : subgraphs(node.op)) add_layers(*inner, false, layers);
    const std::optional<WeightMatrix> matrix = weight_matrix_of(graph, node);
    if (!matrix || matrix->weight->blocks()) continue;
    const auto [place, is_new] = places.try_emplace(*matrix, found.size());
    if (is_new) found.push_back({*matrix, {}, is_main});
    found[place->second].readers.push_back(&node);
    if (node.is<op::Gather>()) found[place->second].can_observe = false;
  }
  std::ranges::copy_if(found, std::back_inserter(layers), [&](const WeightLayer& layer) {
    const bool has_gemm = std::ranges::any_of(layer.readers, &Node::is<op::MatMul>);
    const auto is_sensitive = [&](const Node* node) {
      return node->needs_fp32 || (!has_gemm && is_factor(graph, users, node->outputs[0]));
    };
    return layer.matrix.size_k >= BlockLayout::kPaddedK &&
           layer.matrix.size_k * layer.matrix.columns >= (has_gemm ? kSmallestMatrix : kSmallestTable) &&
           std::ranges::none_of(layer.readers, is_sensitive);
  });
}

uint64_t hash_of(const WeightMatrix& matrix) {
  uint64_t hash = hash_bytes(bytes_of(matrix.weight->elements()));
  for (const int64_t number :
       {matrix.size_k, matrix.columns, matrix.offset, matrix.k_stride, matrix.column_stride})
    hash = hash_combine(hash, number);
  return hash;
}

// The graph with XᵀX of each layer's inputs as its outputs, which are named by the layers' numbers.
Graph with_moments(const Graph& graph, std::span<const WeightLayer> layers) {
  Builder builder(graph.symbols);
  Rewriter rewriter(graph, builder);
  for (const Node& node : graph.nodes) {
    builder.set_sources(node.sources);
    rewriter.copy(node);
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    Val sum;
    for (const Node* reader : layers[i].readers) {
      const Val x = cast(rewriter[reader->inputs[0]], DType::kF32);
      const Shape shape = x.shape();
      const Val rows = reshape(x, {product(std::span(shape).first(shape.size() - 1)), shape.back()});
      const Val own = matmul(swap_axes(rows, 0, 1), rows);
      sum = sum ? sum + own : own;
    }
    builder.add_output(std::to_string(i), sum);
  }
  for (const Output& output : graph.outputs) {
    if (output.is_state) builder.add_output(output.name, rewriter[output.value], {}, true);
  }
  return builder.finish();
}

std::vector<Tensor> measure_moments(Context context, std::span<const WeightLayer> layers,
                                    const CompileOptions& options, const FeedOptions& feeding) {
  std::vector<Tensor> sums;
  for (const WeightLayer& layer : layers)
    sums.push_back({DType::kF32, {layer.matrix.size_k, layer.matrix.size_k}});
  for_each_feed(options, feeding.offered, feeding, [&](const Feed& feed) {
    context.reset_state();
    for (const TensorInfo& input : feeding.offered) context.unset_input(input.name);
    for (const auto& [name, tensor] : feed.inputs)
      context.set_input(name, {tensor.dtype(), tensor.shape(), tensor.data()});
    context.enqueue();
    context.synchronize();
    for (size_t i = 0; i < sums.size(); ++i) {
      const auto* moment = static_cast<const float*>(context.output(std::to_string(i)).data);
      for (float& sum : sums[i].values<float>()) sum += static_cast<float>(feed.weight) * *moment++;
    }
    return true;
  });
  return sums;
}

}  // namespace

std::string WeightLayer::name() const {
  const auto gemm = std::ranges::find_if(readers, &Node::is<op::MatMul>);
  const Sources& sources = (gemm != readers.end() ? *gemm : readers[0])->sources;
  return sources.empty() ? "" : sources[0]->name;
}

std::vector<WeightLayer> find_weight_layers(const Graph& graph) {
  std::vector<WeightLayer> layers;
  add_layers(graph, true, layers);
  return layers;
}

const LayerWeights* WeightFormats::override_of(const WeightLayer& layer) const {
  const auto found = std::find_if(overrides.rbegin(), overrides.rend(), [&](const LayerWeights& each) {
    return std::ranges::any_of(layer.readers,
                               [&](const Node* node) { return has_source(*node, each.pattern); });
  });
  return found != overrides.rend() ? &*found : nullptr;
}

WeightFormat WeightFormats::of(const WeightLayer& layer) const {
  const LayerWeights* own = override_of(layer);
  return own != nullptr ? own->format : base;
}

bool WeightFormats::rounds_any() const {
  return base != WeightFormat::kFloat || std::ranges::any_of(overrides, [](const LayerWeights& each) {
           return each.format != WeightFormat::kFloat;
         });
}

void WeightRounder::calibrate(const Graph& graph, const WeightFormats& formats, const CompileOptions& options,
                              const FeedOptions& feeding, const std::function<Engine(Graph)>& load) {
  // Each pass over the samples takes as many layers as have this much of XᵀX.
  constexpr int64_t kMostElements = 1 << 28;
  std::vector<WeightLayer> layers = find_weight_layers(graph);
  std::erase_if(layers, [&](const WeightLayer& layer) {
    return !layer.can_observe || formats.of(layer) == WeightFormat::kFloat;
  });
  for (std::span<const WeightLayer> rest = layers; !rest.empty();) {
    size_t count = 0;
    for (int64_t elements = 0; count < rest.size() && elements < kMostElements; ++count)
      elements += rest[count].matrix.size_k * rest[count].matrix.size_k;
    const std::span<const WeightLayer> part = rest.first(count);
    std::vector<Tensor> moments =
        measure_moments(Context(load(with_moments(graph, part))), part, options, feeding);
    std::vector<std::optional<ErrorFeedback>> feedback(count);
    run_in_parallel(count, [&](size_t i) { feedback[i] = find_error_feedback(std::move(moments[i])); });
    for (size_t i = 0; i < count; ++i) {
      const WeightFormat format = formats.of(part[i]);
      rounded_[{hash_of(part[i].matrix), format}] =
          round_weights(part[i].matrix, format, feedback[i] ? &*feedback[i] : nullptr);
      if (options.on_progress)
        options.on_progress({"rounding weights", layers.size() - rest.size() + i + 1, layers.size()});
    }
    rest = rest.subspan(count);
  }
}

Graph WeightRounder::round(Graph graph, const WeightFormats& formats) {
  return transform_nested(std::move(graph), [&](const Graph& source) {
    std::map<WeightMatrix, WeightFormat> wanted;
    for (const WeightLayer& layer : find_weight_layers(source)) wanted[layer.matrix] = formats.of(layer);
    const auto pack = [&](const WeightMatrix& matrix) -> std::optional<BlockMatrix> {
      const WeightFormat format = wanted[matrix];
      if (format == WeightFormat::kFloat) return std::nullopt;
      const auto [entry, is_new] = rounded_.try_emplace({hash_of(matrix), format});
      if (is_new) entry->second = round_weights(matrix, format);
      return entry->second;
    };
    return with_block_matrices(source, pack).value_or(source);
  });
}

}  // namespace castiron
