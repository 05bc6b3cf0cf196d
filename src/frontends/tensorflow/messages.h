// Reading TensorFlow's messages: attributes, types, shapes and constants.
#pragma once

#include <optional>
#include <string_view>

#include "castiron_tensorflow.pb.h"
#include "ir/builder.h"

namespace castiron::tensorflow {

using Nodes = google::protobuf::RepeatedPtrField<pb::Node>;

inline Source source_of(const pb::Node& node) { return {node.op(), node.name()}; }

/// Null if the node lacks it.
const pb::Value* find_attribute(const pb::Node& node, std::string_view name);
/// An empty message if the node lacks it.
const pb::Value& attribute_or_empty(const pb::Node& node, std::string_view name);

/// None for strings, complex numbers, quantized types and handles.
std::optional<DType> find_dtype(int type);
/// Refuses those types.
DType dtype_of(int type);

/// An extent is negative if it is unknown.
std::vector<int64_t> extents_of(const pb::Shape& shape);

/// The elements are not copied where that can be helped, so `owner` must keep the message alive.
Val add_constant(Builder& builder, const pb::Tensor& message, const std::shared_ptr<const void>& owner);

/// Refuses `bytes` that are not those of a tensor of this type and shape.
void check_byte_count(int64_t bytes, DType dtype, const std::vector<int64_t>& shape);

/// The type of the parts, if it is a complex type.
std::optional<DType> find_part_dtype(int type);
/// With a first axis for the real and the imaginary part.
Val add_complex_constant(Builder& builder, const pb::Tensor& message);

/// The tensors that a function gives, as its nodes name them.
std::vector<std::string> results_of(const pb::Function& function);

/// Whether the node gives a lookup table its entries.
bool initializes_table(const pb::Node& node);

}  // namespace castiron::tensorflow
