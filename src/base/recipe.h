// How a tensor is computed from a model's weights. The compiler folds weights by recipes, and a refittable
// plan stores them, so that the runtime can fold and pack new weights as the compiler did.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/scalar.h"
#include "castiron/tensor.h"

namespace castiron {

/// A weight of the model that a refit may replace.
struct NamedWeight {
  std::string name;
  Tensor values;
  /// Set once something that no recipe records has used its values.
  mutable std::atomic<bool> is_fixed = false;
};

/// Immutable. Copies share their steps.
class Recipe {
 public:
  using Extents = std::vector<int64_t>;

  /// Plans store these numbers: append only.
  enum class Kind : uint8_t {
    kValues,  ///< A literal, or a named weight.
    kView,    ///< `numbers` are a stride for each axis, and then the offset.
    kMap,     ///< `fn` of operands of one shape.
    kConcat,  ///< Along the axis `numbers[0]`.
    kReduce,  ///< Of floats by `fn`, in float64, along the axis `numbers[0]`, which stays with extent 1.
    /// (data, int32 patterns [p, b], int64 blocks [n, 2]). The result is made of blocks of b elements, each
    /// with a start in the data and a pattern. A pattern holds offsets from that start, or -1 for a zero.
    kRearrange,
    kWithin,  ///< Its operand, of which no finite element may exceed `limit` in magnitude.
  };

  struct Step {
    Kind kind = Kind::kValues;
    DType dtype = DType::kF32;
    Extents shape;
    std::vector<Recipe> operands;
    Extents numbers;
    Fn fn = Fn::kAdd;
    double limit = 0;
    Tensor values;
    /// Null for a literal.
    std::shared_ptr<const NamedWeight> named;
  };

  static constexpr int kDeepest = 256;

  explicit Recipe(Tensor literal);
  explicit Recipe(std::shared_ptr<const NamedWeight> weight);
  /// Refuses a step that does not fit its operands.
  explicit Recipe(Step step);

  const Step& step() const { return node_->step; }
  DType dtype() const { return step().dtype; }
  const Extents& shape() const { return step().shape; }
  int64_t size() const;
  int depth() const { return node_->depth; }
  /// Equal for recipes that do the same to weights of the same names.
  uint64_t key() const { return node_->key; }

  /// The named weights that it reads.
  std::span<const NamedWeight* const> weights() const { return node_->weights; }
  /// Whether a refit can change it: some of those are not fixed.
  bool varies() const;
  void fix() const;

  /// Its value for the weights as they are. Refuses one that fails a kWithin, in the weights' names.
  Tensor evaluate() const;

 private:
  struct Node {
    Step step;
    std::vector<const NamedWeight*> weights;
    uint64_t key = 0;
    int depth = 0;
  };

  std::shared_ptr<const Node> node_;
};

}  // namespace castiron
