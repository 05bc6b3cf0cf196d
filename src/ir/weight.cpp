#include "ir/weight.h"

#include <cstring>

#include "base/dtype.h"
#include "base/error.h"
#include "base/tensor_ops.h"

namespace castiron {
namespace {

Tensor decode(const Tensor& bytes, const Codes& codes, const std::vector<int64_t>& shape) {
  Tensor result(codes.table.dtype(), shape);
  const size_t width = size_of(result.dtype());
  const unsigned mask = (1U << codes.bits) - 1;
  const std::span<const uint8_t> source = bytes.values<uint8_t>();
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t bit = i * codes.bits;
    const size_t code = (source[bit / 8] >> bit % 8) & mask;
    std::memcpy(result.data() + i * width, codes.table.data() + code * width, width);
  }
  return result;
}

// Works a row at a time, so that nothing but the result is as large as the weight.
Tensor apply_scales(const Tensor& steps, const Scales& scales, DType dtype) {
  const std::vector<int64_t>& shape = steps.shape();
  const std::vector<int64_t> strides = dense_strides(scales.scales.shape());
  const int64_t length = shape.back();
  Tensor result(dtype, shape);
  std::vector<float> row(length);
  for (int64_t start = 0; start < steps.size(); start += length) {
    int64_t first_scale = 0;
    int64_t rest = start / length;
    for (size_t axis = shape.size() - 1; axis-- > 0; rest /= shape[axis])
      first_scale += rest % shape[axis] / scales.block[axis] * strides[axis];
    convert_elements(steps.data() + start * size_of(steps.dtype()), steps.dtype(), row.data(), DType::kF32,
                     length);
    for (int64_t i = 0; i < length; ++i) {
      const int64_t at = first_scale + i / scales.block.back();
      row[i] = (row[i] - scales.zero_points.values<float>()[at]) * scales.scales.values<float>()[at];
    }
    convert_elements(row.data(), DType::kF32, result.data() + start * size_of(dtype), dtype, length);
  }
  return result;
}

}  // namespace

Weight::Weight(Tensor values, std::string name)
    : name_(std::move(name)),
      dtype_(values.dtype()),
      element_dtype_(dtype_),
      shape_(values.shape()),
      stored_(std::move(values)) {}

Weight::Weight(const Recipe& recipe, std::string name) : Weight(recipe.evaluate(), std::move(name)) {
  if (recipe.varies()) recipe_ = recipe;
}

Weight::Weight(Tensor bytes, Codes codes, std::vector<int64_t> shape)
    : dtype_(codes.table.dtype()),
      element_dtype_(dtype_),
      shape_(std::move(shape)),
      stored_(std::move(bytes)),
      codes_(std::move(codes)) {}

Weight::Weight(BlockMatrix matrix, DType dtype, std::string name)
    : name_(std::move(name)),
      dtype_(dtype),
      element_dtype_(dtype),
      shape_{matrix.layout().columns, matrix.layout().size_k},
      stored_(matrix.words()),
      blocks_(std::move(matrix)) {}

int64_t Weight::size() const { return element_count(shape_); }

Tensor Weight::values() const { return converted(elements(), dtype_); }

Tensor Weight::elements() const {
  if (recipe_) recipe_->fix();
  return current_elements();
}

const Tensor& Weight::stored() const {
  if (recipe_) recipe_->fix();
  return stored_;
}

Recipe Weight::recipe() const { return is_refittable() ? *recipe_ : Recipe(current_elements()); }

Tensor Weight::current_elements() const {
  if (blocks_) return blocks_->decoded(element_dtype_);
  const Tensor steps = codes_ ? decode(stored_, *codes_, shape_) : stored_;
  return scales_ ? apply_scales(steps, *scales_, element_dtype_) : steps;
}

std::string Weight::encoding_name() const {
  if (blocks_) return blocks_->layout().to_string();
  return (codes_ ? codes_->type_name : std::string(name_of(stored_.dtype()))) +
         (scales_ ? " with scales" : "");
}

bool Weight::is_uniform() const { return !is_encoded() && !is_refittable() && castiron::is_uniform(stored_); }

Weight Weight::widened() const {
  ensure(is_float(dtype_) && register_type(dtype_) == DType::kF32, "only floats are widened to float32");
  Weight result = *this;
  result.dtype_ = DType::kF32;
  return result;
}

Weight Weight::dequantized(Scales scales, DType dtype) const {
  if (scales_ || blocks_ || recipe_) return Weight(elements(), name_).dequantized(std::move(scales), dtype);
  Weight result = *this;
  result.dtype_ = result.element_dtype_ = dtype;
  result.scales_ = std::move(scales);
  return result;
}

}  // namespace castiron
