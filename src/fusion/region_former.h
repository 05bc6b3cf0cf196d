#pragma once

#include <functional>
#include <map>
#include <tuple>
#include <vector>

#include "fusion/buffer_assignment.h"

namespace castiron {

/// Forms the kernels that compute stored values. It appends steps in reverse order of execution.
///
/// A loop program can load at any index, but GEMM, convolution and attention kernels need a base pointer and
/// strides, in the type that their MMAs take. Where an operand does not lie so, a copy kernel comes first.
class RegionFormer {
 public:
  RegionFormer(BufferAssignment& assignment, const SiteOf& site_of, std::vector<Step>& steps)
      : assignment_(assignment),
        analysis_(assignment.analysis()),
        graph_(analysis_.graph),
        site_of_(site_of),
        steps_(steps) {}

  /// Starts the work of a node. What is added until the next call runs on that node's device.
  void begin(NodeId node);
  /// Adds the kernel or kernels that write the node's results to their locations.
  void compute();
  /// Adds a step, after the copies that were asked for since the last one.
  void add(Step step);

  /// Gives an assembled Concat a location, and its parts their places in that, where they can be computed.
  void place_parts(NodeId concat);
  /// Adds a Loop as one kernel, if it is a recurrent layer that the device takes so.
  bool form_recurrence(const Node& node);

  /// A buffer that holds exactly `value`, in `order` and by default in the model's type: its location, or
  /// else a copy.
  int dense_buffer(ValueId value, const Order& order, std::optional<DType> dtype = std::nullopt);
  Dense dense(ValueId value);
  /// Asks for a copy of `value` at `target`, which runs before the next step that is added.
  void copy(ValueId value, BufferSlice target);
  void flush_copies();

  /// Whether the kernel that computes `value` can write it with any strides and type.
  bool writes_anywhere(ValueId value) const;

 private:
  /// How a kernel wants to see an operand: the extents that it walks, and the operand's index at a point.
  struct AccessPattern {
    Shape extents;
    std::function<Index(const Index&)> index;
  };
  using Acceptable = std::function<bool(const BufferAssignment::AffineAccess&)>;

  AccessPattern as_it_is(ValueId value) const;
  AccessPattern in_order(ValueId value, const Order& order) const;
  std::optional<BufferAssignment::AffineAccess> affine_access(ValueId value,
                                                              const AccessPattern& pattern) const;
  /// Asks for a dense copy of the value, and gives its place.
  BufferSlice converted_copy(ValueId value, DType dtype, const Order& order);
  /// A view of the value's location if that is `acceptable` and of `dtype`; otherwise of a copy in `order`.
  View view(Region& region, ValueId value, const AccessPattern& pattern, const Acceptable& acceptable,
            std::optional<DType> dtype, const Order& order);
  View matrix_view(Region& region, ValueId value, const AccessPattern& pattern, const Order& order);
  /// A view of constant weights. Unless they are tied they get no buffer, so that they can be freed once a
  /// target has packed them.
  View weights_view(Region& region, const BufferAssignment::AffineAccess& access, bool may_tie);
  Region gemm_region(const Node& node) const;

  void add_region(Region region);
  void form_loop(ValueId root, const BufferSlice& target, bool owns_root);
  LoopProgram form_epilogue(Region& region, ValueId root, const Shape& extents,
                            const std::function<Index(const Index&)>& anchor_index);
  void form_matmul(ValueId root, const Node& node);
  void form_conv(ValueId root, const Node& node);
  std::pair<View, int64_t> shared_heads(Region& region, ValueId value);
  void form_attention(const Node& node);
  void form_moments(const Node& node);

  void form_concat(const Node& node);
  void form_scatter(const Node& node);
  void form_slice_update(const Node& node, const Index& position);
  void form_dense(const Node& node);

  BufferAssignment& assignment_;
  const Analysis& analysis_;
  const Graph& graph_;
  const SiteOf& site_of_;
  std::vector<Step>& steps_;
  NodeId node_ = 0;
  std::vector<std::pair<ValueId, BufferSlice>> copies_;
  /// By the input, the copy's type and order, and the device of its readers.
  std::map<std::tuple<ValueId, DType, Order, int>, BufferSlice> input_copies_;
};

}  // namespace castiron
