// The primitives. Nothing broadcasts or promotes implicitly; Builder inserts both.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/dim.h"
#include "base/scalar.h"
#include "castiron/tensor.h"
#include "ir/special_members.h"
#include "ir/weight.h"

namespace castiron {

class Graph;

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const TensorType&) const = default;
};

namespace op {

struct Input {
  std::string name;
  TensorType type;
  /// Its value in a run that does not feed it.
  std::optional<Tensor> fallback;
  /// Whether a run may leave it out, with no value. `type` then has a first axis more than the caller sees,
  /// of extent 1 if it is fed and else 0.
  bool is_optional = false;
  /// Whether a run reads what the one before gave, and not what the caller feeds; see compiler/state/. The
  /// `fallback` is then its first value.
  bool is_state = false;
};

struct Constant {
  Weight weight;
};

/// The int64 vector 0, 1, ..., extent - 1.
struct Iota {
  Dim extent;
};

/// The uint64 [2] counters from which random numbers are hashed. Both differ between runs and between
/// contexts; the first also depends on the engine's seed. They are 0 in the first run with seed 0, and that
/// is the run which the reference evaluator computes.
struct RandomState {};

/// A small bool or integer tensor whose elements are known as formulas.
struct DimValue {
  DType dtype = DType::kI64;
  std::vector<int64_t> shape;
  std::vector<Dim> elements;
};

/// A scalar function of operands of one shape. `dtype` is the result's.
struct Map {
  Fn fn = Fn::kAdd;
  DType dtype = DType::kF32;
};

struct Reshape {
  Shape shape;
};

/// Axis i of the result is axis `permutation[i]` of the operand.
struct Transpose {
  std::vector<int> permutation;
};

/// Keeps the rank. Each extent of the operand is 1 or the result's, which may be known only at run time.
struct Broadcast {
  Shape shape;
};

/// Element i of each axis is the operand's `starts + i * steps`, which lies inside it.
struct Slice {
  Shape starts;
  std::vector<int64_t> steps;
  Shape shape;
};

/// (x, rank-0 fill). A negative amount crops.
struct Pad {
  Shape before, after;
};

struct Concat {
  int axis = 0;
};

/// Sliding windows. Each listed axis becomes the count of whole windows, and one axis of `size` for each is
/// appended: result[.., i, .., k] = x[.., i * stride + k * dilation, ..].
struct Window {
  struct Axis {
    int axis = 0;
    Dim size;
    int64_t stride = 1;
    int64_t dilation = 1;
  };
  std::vector<Axis> axes;
};

/// (data, indices...) is NumPy's data[:, ..., i, j, ...]: k int64 indices of one shape replace the k axes
/// from `axis` on. With `wraps`, negative indices count from the end. An index out of range is the caller's
/// error.
struct Gather {
  int axis = 0;
  bool wraps = true;
};

/// (data, updates, indices...) is `data` with the elements that Gather would read replaced by `updates`, or
/// combined with them in row-major order by kAdd, kMul, kMin or kMax. Of equal indices, any one may replace.
struct Scatter {
  int axis = 0;
  std::optional<Fn> combine;
};

/// By kAdd, kMul, kMin or kMax over the ascending `axes`, which stay with extent 1.
struct Reduce {
  Fn fn = Fn::kAdd;
  std::vector<int> axes;
};

/// The inclusive running kAdd, kMul, kMin or kMax along `axis`.
struct Scan {
  Fn fn = Fn::kAdd;
  int axis = 0;
};

/// Gives the first k values in sorted order, and their int64 indices. Of equal values the earlier comes
/// first. NaN is the largest value.
struct TopK {
  int axis = 0;
  Dim k;
  bool largest = true;
};

/// [batch..., m, k] times [batch..., k, n]. Here and in Conv, operands of 8 bits may differ in sign, and give
/// int32. Operands of float8 give float32.
struct MatMul {};

/// (x [n, c, spatial...], w [o, c / groups, kernel...]): cross-correlation with zero padding and no bias.
/// The channel counts and the kernel's extents are constant, and the padding is not negative.
struct Conv {
  std::vector<int64_t> strides, dilations;
  Shape before, after;
  int64_t groups = 1;
  /// Marks the elements of a filter [c / groups, kernel...] that were added to enlarge it; empty if none
  /// were. Their weights are zero, and the inputs that they meet have no effect even if they are NaN.
  std::vector<bool> ignored;
};

/// Greedy non-maximum suppression. (boxes [g, n, 4] float32 as two opposite corners in either order,
/// order [g, c, n] int64, eligible [g, c, n] bool, threshold rank-0 float32) gives a bool [g, c, n].
/// Position p stands for box order[g, c, p]; it is kept if it is eligible and its intersection over union
/// with every kept earlier position is at most the threshold. Sorting, limits and packing are other
/// primitives.
struct Nms {};

/// Reads an int64 vector on the host, and gives each element's value to a fresh symbol. It has no result.
/// A value beyond ±kUnbounded saturates; one that is then outside its symbol's bounds is the caller's error.
struct ReadSizes {
  std::vector<Dim> symbols;
};

/// Fails the run unless `condition` is 1. The message's `{}` are filled with `shown`. It has no result.
struct Require {
  Dim condition;
  std::string message;
  std::vector<Dim> shown;
};

/// (rank-0 bool, operands...). Both branches take all the operands as their inputs. Where their results
/// differ in extent, or use a symbol of their own, `results` has one of the fresh `symbols`.
struct If {
  std::shared_ptr<const Graph> then_branch, else_branch;
  std::vector<TensorType> results;
  std::vector<Dim> symbols;
};

/// (rank-0 bool, carried..., invariants...) gives the last carried values. While the condition holds, the
/// body maps (carried..., invariants...) to (condition, carried...). A condition that is a formula of index()
/// makes a counted loop, which never waits for the device.
struct Loop {
  std::shared_ptr<const Graph> body;
  /// index(), and then a fresh symbol for each extent that may change. The body's input and the loop's result
  /// have that symbol in their type, which is the same.
  std::vector<Dim> symbols;

  /// How many iterations have finished: in the body those before this one, and after the loop all.
  const Dim& index() const { return symbols.at(0); }
};

/// (q [b, h, m, d], k [b, h, n, d], v [b, h, n, e], optional bias [b, h, m, n], optional spans [b, h, m, 1]):
/// softmax(scale * q kᵀ + bias) v. The spans tell a kernel which keys the bias hides; see base/key_span.h.
/// A row whose scores are all -inf gives zeros if `zero_if_masked`, else NaN.
struct Attention {
  double scale = 1;
  bool zero_if_masked = false;
  /// Where the bias is at most this, it replaces the score instead of being added to it, as the fill of a
  /// mask does. So it hides a score that is NaN or infinite.
  std::optional<double> fill_limit;
  /// With a soft cap, a score is soft_cap * tanh(scale * q kᵀ) + bias.
  std::optional<double> soft_cap;
  /// Multiplies the result. It undoes the scale of values in float8, whose result is float32.
  double value_scale = 1;
  /// Whether every span is plain, so that a kernel needs no bias.
  bool spans_suffice = false;
};

/// (x): x, less its mean if `centered`, over the root of its mean square plus epsilon. No scale or shift.
struct Normalize {
  std::vector<int> axes;
  double epsilon = 0;
  bool centered = true;
};

/// (x [n, s, c]) gives float32 [2, n, 1, c]: for each channel the mean of its group, and then the reciprocal
/// of the root of that group's variance plus epsilon. A group is all s of c / groups neighbouring channels.
struct Moments {
  int64_t groups = 1;
  double epsilon = 0;
};

/// (x, scale, optional zero point): x / scale + zero point, rounded to the nearest step and saturated. The
/// body has the range of the steps. The scale and the zero point are as for Dequantize.
struct Quantize {
  int axis = 0;
  int64_t block = 1;
};

/// (steps, scale, optional zero point): (steps - zero point) * scale, computed in float32. The scale and the
/// zero point broadcast against the steps, after each of their elements has been repeated `block` times along
/// `axis`.
struct Dequantize {
  int axis = 0;
  int64_t block = 1;
};

/// A known function with its definition in primitives. A target claims it, or the body is inlined.
struct Composite {
  std::variant<Attention, Normalize, Moments, Quantize, Dequantize> kind;
  std::shared_ptr<const Graph> body;
};

/// An operator from a plugin. Extents that are not known until it runs are the fresh `symbols`.
struct Custom {
  std::string name;
  /// Numbers as int64 or float32 tensors, text as uint8.
  std::vector<std::pair<std::string, Tensor>> attributes;
  std::vector<TensorType> results;
  std::vector<Dim> symbols;
  bool runs_on_cuda = false;
};

}  // namespace op

struct Op : std::variant<op::Input, op::Constant, op::Iota, op::DimValue, op::Map, op::Reshape, op::Transpose,
                         op::Broadcast, op::Slice, op::Pad, op::Concat, op::Window, op::Gather, op::Scatter,
                         op::Reduce, op::Scan, op::TopK, op::MatMul, op::Conv, op::Nms, op::ReadSizes,
                         op::Require, op::If, op::Loop, op::Composite, op::Custom, op::RandomState> {
  using variant::variant;
  CASTIRON_DECLARE_SPECIAL_MEMBERS(Op);
};

/// For std::visit with one lambda for each alternative.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace castiron
