#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/block_matrix.h"
#include "base/recipe.h"
#include "castiron/tensor.h"

namespace castiron {

/// An embedding table of this many elements that a GEMM reads too is stored once for both. A smaller one is
/// not worth what the GEMM loses by doing without a layout of its own.
constexpr int64_t kLeastTiedElements = 1 << 16;

/// Elements of a type that has no DType, such as int4 or float8.
struct Codes {
  std::string type_name;
  /// 2, 4 or 8. Codes fill each byte from its lowest bits, in row-major order.
  int bits = 8;
  /// The number that each code stands for.
  Tensor table;
};

/// Linear quantization: a value is (element - zero point) * scale, computed in float32.
struct Scales {
  /// Both are float32, of one shape, and have the weight's rank. On each axis there is one for each block of
  /// `block[axis]` elements.
  Tensor scales, zero_points;
  std::vector<int64_t> block;
};

/// A constant tensor, with the model's name for it and in the encoding that the model gave it. It is decoded
/// only where its values are needed, one weight at a time, so a build never holds a widened model.
///
/// In a refittable build it may have a recipe. Reading its values, elements or storage then fixes the model's
/// weights in that recipe, since a refit could not repeat what the reader does.
class Weight {
 public:
  explicit Weight(Tensor values, std::string name = "");
  /// Evaluates the recipe, and keeps it if it varies.
  explicit Weight(const Recipe& recipe, std::string name = "");
  /// `bytes` holds the codes.
  Weight(Tensor bytes, Codes codes, std::vector<int64_t> shape);
  /// Floats of the shape [N, K], which kernels read as they are stored.
  Weight(BlockMatrix matrix, DType dtype, std::string name);

  /// Empty if the compiler made it up. A weight that is folded from others has the name of the largest, and
  /// one that joins several has all of theirs.
  const std::string& name() const { return name_; }
  void set_name(std::string name) { name_ = std::move(name); }

  /// Its type in the graph.
  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const;
  Tensor values() const;

  /// The narrowest type that is known to hold the values exactly: dtype(), or a 16-bit float for float32.
  DType element_dtype() const { return element_dtype_; }
  /// The values in that type. It makes no copy unless the weight is_encoded().
  Tensor elements() const;

  /// Whether a refit can change it.
  bool is_refittable() const { return recipe_ && recipe_->varies(); }
  /// Of its elements(). Unless it is_refittable(), that is a literal.
  Recipe recipe() const;
  /// elements(), but it fixes nothing. A kernel may only convert and rearrange them, and any other use must
  /// stay right when they change.
  Tensor current_elements() const;

  bool is_encoded() const { return codes_ || scales_ || blocks_; }
  const Tensor& stored() const;
  const std::optional<Codes>& codes() const { return codes_; }
  const std::optional<Scales>& scales() const { return scales_; }
  const std::optional<BlockMatrix>& blocks() const { return blocks_; }
  /// "float16", "int4 with scales", ...
  std::string encoding_name() const;
  /// Whether it is neither encoded nor refittable, has elements, and all of them have the same bits.
  bool is_uniform() const;

  /// A weight of 16-bit floats as float32, with the same storage.
  Weight widened() const;
  /// This weight's elements times their scales and rounded to `dtype`, with the same storage.
  Weight dequantized(Scales scales, DType dtype) const;

 private:
  std::string name_;
  DType dtype_, element_dtype_;
  std::vector<int64_t> shape_;
  Tensor stored_;
  std::optional<Codes> codes_;
  std::optional<Scales> scales_;
  std::optional<BlockMatrix> blocks_;
  std::optional<Recipe> recipe_;
};

}  // namespace castiron
