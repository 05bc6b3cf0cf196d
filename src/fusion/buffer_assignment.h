#pragma once

#include <optional>
#include <vector>

#include "fusion/analysis.h"

namespace castiron {

/// Where a stored value lies: element `index` is at `offset + index · strides` of a buffer.
struct BufferSlice {
  int buffer = 0;
  Dim offset;
  Shape strides;

  bool operator==(const BufferSlice&) const = default;
};

/// The values of one graph that are stored. Kernels are formed from the last to the first, so a value that a
/// kernel asks a location for is computed by a kernel that is formed later.
class BufferAssignment {
 public:
  BufferAssignment(const Analysis& analysis, std::vector<Buffer>& buffers)
      : analysis_(analysis), buffers_(buffers), locations_(analysis.graph.values.size()) {}

  const Analysis& analysis() const { return analysis_; }
  const Buffer& buffer(int number) const { return buffers_[number]; }

  bool has(ValueId value) const { return locations_[value].has_value(); }
  void set(ValueId value, BufferSlice location) { locations_[value] = std::move(location); }
  /// The value's location, which is made if it has none.
  const BufferSlice& of(ValueId value);

  int add_buffer(Buffer buffer);
  void set_prefix(int buffer, int prefix) { buffers_[buffer].prefix = prefix; }
  /// A new buffer for a tensor, which is no value's location yet.
  BufferSlice allocate(const Shape& shape, DType dtype, const Order& order);

  /// How the elements of `value` at `index` lie in the stored value under its views, if they do so at fixed
  /// steps along each of `axes`. It has no buffer, and makes no location.
  struct AffineAccess {
    ValueId base = 0;
    DType dtype = DType::kF32;
    bool is_constant = false;
    Dim offset;
    Shape shape, strides;
    std::vector<int> broadcast_axes;  ///< As in View.
  };
  std::optional<AffineAccess> affine_access(ValueId value, Index index,
                                            const std::vector<loop::Axis>& axes) const;

 private:
  const Analysis& analysis_;
  std::vector<Buffer>& buffers_;
  std::vector<std::optional<BufferSlice>> locations_;
};

/// A fresh axis for each extent.
std::vector<loop::Axis> make_axes(const Graph& graph, const Shape& extents);
Index variables_of(const std::vector<loop::Axis>& axes);

/// A weight as a Buffer holds it.
std::shared_ptr<const Weight> stored_as(const Weight& weight, DType dtype);

/// The number of the region's operand for a buffer, which is added if it is new.
int operand_for(Region& region, const BufferAssignment& assignment, int buffer, bool written = false);

}  // namespace castiron
