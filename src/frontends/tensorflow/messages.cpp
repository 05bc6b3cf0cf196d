#include "frontends/tensorflow/messages.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "frontends/lowerings/shapes.h"

namespace castiron::tensorflow {
namespace {

template <class T>
Tensor listed(const google::protobuf::RepeatedField<T>& values, DType stored, DType dtype) {
  Tensor tensor(dtype, {values.size()});
  convert_elements(values.data(), stored, tensor.data(), dtype, values.size());
  return tensor;
}

Tensor listed_values(const pb::Tensor& message, DType dtype) {
  switch (dtype) {
    case DType::kBool: return listed(message.bool_val(), dtype, dtype);
    case DType::kF32: return listed(message.float_val(), dtype, dtype);
    case DType::kF64: return listed(message.double_val(), dtype, dtype);
    case DType::kI64: return listed(message.int64_val(), dtype, dtype);
    case DType::kU32: return listed(message.uint32_val(), dtype, dtype);
    case DType::kU64: return listed(message.uint64_val(), dtype, dtype);
    case DType::kF16:
    case DType::kBF16: {
      const auto bits = std::make_shared<Tensor>(listed(message.half_val(), DType::kI32, DType::kU16));
      return {dtype, bits->shape(), bits->data(), bits};
    }
    default: return listed(message.int_val(), DType::kI32, dtype);
  }
}

}  // namespace

const pb::Value* find_attribute(const pb::Node& node, std::string_view name) {
  const auto found = std::ranges::find(node.attr(), name, &pb::Node::Attribute::key);
  return found == node.attr().end() ? nullptr : &found->value();
}

const pb::Value& attribute_or_empty(const pb::Node& node, std::string_view name) {
  const pb::Value* found = find_attribute(node, name);
  return found != nullptr ? *found : pb::Value::default_instance();
}

std::optional<DType> find_dtype(int type) {
  constexpr int kReferenceOffset = 100;
  switch (type % kReferenceOffset) {
    case pb::DT_BOOL: return DType::kBool;
    case pb::DT_INT8: return DType::kI8;
    case pb::DT_UINT8: return DType::kU8;
    case pb::DT_INT16: return DType::kI16;
    case pb::DT_UINT16: return DType::kU16;
    case pb::DT_INT32: return DType::kI32;
    case pb::DT_UINT32: return DType::kU32;
    case pb::DT_INT64: return DType::kI64;
    case pb::DT_UINT64: return DType::kU64;
    case pb::DT_HALF: return DType::kF16;
    case pb::DT_BFLOAT16: return DType::kBF16;
    case pb::DT_FLOAT: return DType::kF32;
    case pb::DT_DOUBLE: return DType::kF64;
    default: return std::nullopt;
  }
}

DType dtype_of(int type) {
  if (const std::optional<DType> dtype = find_dtype(type)) return *dtype;
  fail_unsupported("the type {} is not supported; cut it off with --input or --output",
                   pb::Type_IsValid(type) ? pb::Type_Name(type) : std::to_string(type));
}

std::vector<int64_t> extents_of(const pb::Shape& shape) {
  std::vector<int64_t> extents;
  for (const pb::Shape::Extent& extent : shape.dim()) extents.push_back(extent.size());
  return extents;
}

void check_byte_count(int64_t bytes, DType dtype, const std::vector<int64_t>& shape) {
  const int64_t needed = element_count(shape) * static_cast<int64_t>(size_of(dtype));
  if (bytes == needed) return;
  fail_invalid("it holds {} bytes, but {} of shape {} needs {}; the file is damaged, so export it again",
               bytes, name_of(dtype), shape_text(shape), needed);
}

Val add_constant(Builder& builder, const pb::Tensor& message, const std::shared_ptr<const void>& owner) {
  const DType dtype = dtype_of(message.dtype());
  const std::vector<int64_t> shape = extents_of(message.tensor_shape());
  const int64_t count = element_count(shape);
  if (const std::string& content = message.tensor_content(); !content.empty()) {
    check_byte_count(std::ssize(content), dtype, shape);
    char* const data = const_cast<char*>(content.data());
    if (dtype == DType::kBool) return builder.constant(converted({DType::kU8, shape, data}, dtype));
    return builder.constant({dtype, shape, data, owner});
  }
  const Tensor values = listed_values(message, dtype);
  if (count == 0) return builder.constant({dtype, shape});
  if (values.size() == count) return builder.constant(values.reshaped(shape));
  if (values.size() > count) check_byte_count(std::ssize(bytes_of(values)), dtype, shape);
  // A short list goes on with its last value, and an empty one is zeros.
  if (values.size() == 0) return full(builder, to_shape(shape), 0, dtype);
  const Val last = builder.constant(element_at(values, values.size() - 1));
  if (values.size() == 1) return broadcast_to(last, to_shape(shape));
  return reshape(pad_axis(builder.constant(values), 0, 0, count - values.size(), last), to_shape(shape));
}

std::optional<DType> find_part_dtype(int type) {
  if (type == pb::DT_COMPLEX64) return DType::kF32;
  return type == pb::DT_COMPLEX128 ? std::optional(DType::kF64) : std::nullopt;
}

Val add_complex_constant(Builder& builder, const pb::Tensor& message) {
  const auto parts = std::make_shared<pb::Tensor>();
  parts->set_dtype(message.dtype() == pb::DT_COMPLEX64 ? pb::DT_FLOAT : pb::DT_DOUBLE);
  parts->set_tensor_content(message.tensor_content());
  *parts->mutable_float_val() = message.scomplex_val();
  *parts->mutable_double_val() = message.dcomplex_val();
  // As for real numbers, one value fills the tensor.
  const bool is_uniform = message.scomplex_val_size() + message.dcomplex_val_size() == 2;
  if (!is_uniform) *parts->mutable_tensor_shape() = message.tensor_shape();
  parts->mutable_tensor_shape()->add_dim()->set_size(2);
  const Shape shape = joined({to_shape(extents_of(message.tensor_shape())), {2}});
  const int listed_count = message.scomplex_val_size() + message.dcomplex_val_size();
  if (listed_count > 2 && product(shape) != listed_count)
    fail_unsupported("its complex values are fewer than its elements");
  return move_axis(broadcast_to(add_constant(builder, *parts, parts), shape), -1, 0);
}

std::vector<std::string> results_of(const pb::Function& function) {
  std::vector<std::string> results;
  for (const pb::Function::Argument& each : function.signature().output_arg()) {
    const auto found = std::ranges::find(function.ret(), each.name(), &pb::Function::Result::key);
    if (found == function.ret().end())
      fail_invalid("the function '{}' does not give its result '{}'", function.signature().name(),
                   each.name());
    results.push_back(found->value());
  }
  return results;
}

bool initializes_table(const pb::Node& node) {
  return (node.op().starts_with("LookupTableImport") || node.op() == "InitializeTable" ||
          node.op() == "InitializeTableV2") &&
         node.input_size() >= 3;
}

}  // namespace castiron::tensorflow
