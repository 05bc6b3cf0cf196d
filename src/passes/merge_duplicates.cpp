#include <string>
#include <unordered_map>

#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace castiron {
namespace {

// Larger constants are equal only if they share their memory.
constexpr int64_t kMostCompared = 1 << 12;

// Bytes that are equal only for nodes that compute the same.
class Key {
 public:
  Key(const Graph& graph, const Node& node, const std::vector<ValueId>& first) {
    std::vector<ValueId> operands;
    for (const ValueId input : node.inputs) operands.push_back(first[input]);
    const auto commuting = {Fn::kAdd, Fn::kMul, Fn::kAnd, Fn::kOr, Fn::kXor, Fn::kEqual};
    if (node.is<op::Map>() && contains(commuting, node.as<op::Map>()->fn)) std::ranges::sort(operands);
    const TensorType& type = graph.type(node.outputs[0]);
    add(node.op.index(), type.dtype, type.shape, operands);
    std::visit([&](const auto& op) { add_attributes(op); }, node.op);
  }

  std::string take() { return std::move(bytes_); }

 private:
  template <class... Parts>
  void add(const Parts&... parts) {
    (add_part(parts), ...);
  }

  template <class T>
    requires std::is_scalar_v<T>
  void add_part(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }
  template <class T>
  void add_part(const std::vector<T>& items) {
    add(count_of(items));
    for (const T& item : items) add(item);
  }
  void add_part(const Dim& dim) { add(dim.is_constant(), dim.is_constant() ? dim.value() : dim.hash()); }
  void add_part(const op::Window::Axis& each) { add(each.axis, each.size, each.stride, each.dilation); }

  void add_attributes(const op::Constant& op) {
    if (op.weight.is_refittable()) return add(op.weight.recipe().key());
    const Tensor& stored = op.weight.stored();
    if (op.weight.is_encoded()) return add(reinterpret_cast<uintptr_t>(&op));
    add(stored.dtype());
    if (stored.size() > kMostCompared) return add(reinterpret_cast<uintptr_t>(stored.data()));
    bytes_.append(reinterpret_cast<const char*>(stored.data()), stored.byte_size());
  }
  void add_attributes(const op::DimValue& op) { add(op.elements); }
  void add_attributes(const op::Map& op) { add(op.fn); }
  void add_attributes(const op::Transpose& op) { add(op.permutation); }
  void add_attributes(const op::Slice& op) { add(op.starts, op.steps); }
  void add_attributes(const op::Pad& op) { add(op.before); }
  void add_attributes(const op::Concat& op) { add(op.axis); }
  void add_attributes(const op::Window& op) { add(op.axes); }
  void add_attributes(const op::Gather& op) { add(op.axis, op.wraps); }
  void add_attributes(const op::Scatter& op) { add(op.axis, op.combine.value_or(Fn::kSelect)); }
  void add_attributes(const op::Reduce& op) { add(op.fn, op.axes); }
  void add_attributes(const op::Scan& op) { add(op.fn, op.axis); }
  void add_attributes(const op::TopK& op) { add(op.axis, op.largest); }
  void add_attributes(const op::Conv& op) { add(op.strides, op.dilations, op.before, op.groups, op.ignored); }
  void add_attributes(const op::Attention& op) {
    add(op.scale, op.value_scale, op.zero_if_masked, op.fill_limit.value_or(0), op.soft_cap.value_or(0));
  }
  void add_attributes(const op::Moments& op) { add(op.groups, op.epsilon); }
  void add_attributes(const op::Normalize& op) { add(op.axes, op.epsilon, op.centered); }
  void add_attributes(const op::Composite& op) {
    add(op.kind.index());
    std::visit([&](const auto& kind) { add_attributes(kind); }, op.kind);
  }
  // The type says all there is to say of some; of any other, no two are taken to be equal.
  template <class T>
  void add_attributes(const T& op) {
    if constexpr (!std::is_same_v<T, op::Iota> && !std::is_same_v<T, op::Reshape> &&
                  !std::is_same_v<T, op::Broadcast> && !std::is_empty_v<T>) {
      add(reinterpret_cast<uintptr_t>(&op));
    }
  }

  std::string bytes_;
};

}  // namespace

std::optional<Graph> merge_duplicates(const Graph& graph) {
  std::vector<ValueId> first(graph.values.size());
  std::unordered_map<std::string, const Node*> seen;
  bool merges = false;
  for (const Node& node : graph.nodes) {
    if (node.outputs.empty()) continue;
    const Node* original = seen.try_emplace(Key(graph, node, first).take(), &node).first->second;
    for (size_t i = 0; i < node.outputs.size(); ++i) first[node.outputs[i]] = original->outputs[i];
    merges = merges || original != &node;
  }
  if (!merges) return std::nullopt;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    for (const ValueId output : node.outputs) {
      if (first[output] != output) rewriter.set(output, rewriter[first[output]]);
    }
    return Val();
  });
}

}  // namespace castiron
