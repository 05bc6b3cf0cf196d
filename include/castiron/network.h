#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "castiron/compiler.h"

namespace castiron {

/// A network that is defined by calls, for compilers and programs that have no model file.
///
/// Each layer takes a name first. Errors, profiles and `pin_to_cpu` use it; it need not be unique. A layer is
/// checked as it is added: a wrong one throws Error and leaves the network as it was. What depends on dynamic
/// extents is checked by build() or by the run. Negative axes count from the end. Operands broadcast as in
/// NumPy, but their types are never promoted. One thread at a time may use a network.
///
/// Later releases only add to this class: layers, enumerators, and fields at the end of its structs.
class CASTIRON_API Network {
 public:
  /// A tensor of the network that returned it. It is a small handle, to be copied freely.
  class Value {
    friend class Network;
    uint64_t network_ = 0;
    size_t index_ = 0;
  };

  /// A number, the name of an input's dynamic axis, or `{value, axis}` for an extent of any tensor.
  class Extent {
   public:
    // NOLINTBEGIN(google-explicit-constructor)
    template <std::integral Integer>
    Extent(Integer number) : number_(static_cast<int64_t>(number)) {}
    Extent(const char* name) : name_(name) {}
    Extent(std::string name) : name_(std::move(name)) {}
    Extent(Value value, int axis) : number_(axis), of_{value} {}
    // NOLINTEND(google-explicit-constructor)

   private:
    friend class Network;
    int64_t number_ = -1;
    std::string name_;
    std::vector<Value> of_;
  };

  enum class Unary : uint8_t {
    kAbs,
    kNegate,
    kSign,
    kFloor,
    kCeil,
    kRound,  ///< Halves go to the even neighbour.
    kExp,
    kLog,
    kSqrt,
    kRsqrt,
    kSin,
    kCos,
    kAtan,
    kTanh,
    kErf,
    kRelu,
    kSigmoid,
    kSilu,
    kSoftplus,
    kGelu,
    kGeluTanh,  ///< GELU's approximation by tanh.
    kNot,       ///< Logical on bools, bitwise on integers, as are kAnd, kOr and kXor.
  };

  enum class Binary : uint8_t {
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,  ///< Integers are truncated.
    kPower,
    kMinimum,
    kMaximum,
    kEqual,  ///< Gives bools, as do kLess and kLessEqual.
    kLess,
    kLessEqual,
    kAnd,
    kOr,
    kXor,
  };

  enum class Reduction : uint8_t { kSum, kProduct, kMinimum, kMaximum, kMean };
  enum class Pooling : uint8_t { kMaximum, kAverage, kAverageCountingPadding };
  enum class Interpolation : uint8_t { kNearest, kLinear, kCubic };

  /// How a window slides. Each list has a value for each spatial axis, or is empty for the default.
  struct Window {
    std::vector<int64_t> strides = {};     ///< By default 1.
    std::vector<int64_t> pad_before = {};  ///< By default 0.
    std::vector<int64_t> pad_after = {};   ///< By default the same as `pad_before`.
    std::vector<int64_t> dilations = {};   ///< By default 1.
  };

  Network();
  /// A network that has been moved from may only be assigned to or destroyed. Its values move with it.
  Network(Network&& other) noexcept;
  Network& operator=(Network&& other) noexcept;
  ~Network();

  /// An extent is a number or a name. A name makes the axis dynamic, and axes of one name are equal; -1 is a
  /// dynamic axis of its own. `CompileOptions::shapes` gives them ranges.
  Value input(std::string_view name, DType dtype, const std::vector<Extent>& shape);
  /// Copies the elements.
  Value constant(const Tensor& tensor);
  Value scalar(double number, DType dtype);
  /// Any value may be an output, under one name or several.
  void mark_output(std::string_view name, Value value);

  DType dtype(Value value) const;
  /// -1 stands for a dynamic extent.
  std::vector<int64_t> shape(Value value) const;

  /// Compiles the network as compile() does a model; the options that select part of a model file do not
  /// apply. The network stays usable, and the plan does not depend on it.
  Plan build(const CompileOptions& options = {}) const;

  // Elementwise layers.

  Value unary(std::string_view name, Unary function, Value x);
  Value binary(std::string_view name, Binary function, Value a, Value b);
  Value select(std::string_view name, Value condition, Value if_true, Value if_false);
  Value cast(std::string_view name, Value x, DType dtype);

  // GEMMs and windows. Images are [batch, channels, spatial...]. Add a bias with binary(); it is fused.

  /// NumPy's matmul.
  Value matmul(std::string_view name, Value a, Value b);
  /// The weights are [outputs, channels / groups, kernel...].
  Value convolution(std::string_view name, Value x, Value weights, const Window& window, int64_t groups = 1);
  /// The weights are [channels, outputs / groups, kernel...]. The padding is cut from the result, so a
  /// smaller or negative `pad_after` is what other libraries call output padding.
  Value transposed_convolution(std::string_view name, Value x, Value weights, const Window& window,
                               int64_t groups = 1);
  Value pool(std::string_view name, Pooling pooling, Value x, const std::vector<int64_t>& size,
             const Window& window);
  /// Resizes the last axes to `size`, as PyTorch's interpolate() does. `align_corners` has no effect on
  /// kNearest.
  Value resize(std::string_view name, Interpolation interpolation, Value x, const std::vector<Extent>& size,
               bool align_corners = false);

  // Layers over whole axes.

  /// The axes stay with extent 1 if `keep_axes`. With no axes, nothing is reduced.
  Value reduce(std::string_view name, Reduction reduction, Value x, const std::vector<int64_t>& axes,
               bool keep_axes = false);
  Value softmax(std::string_view name, Value x, int64_t axis = -1);
  /// `x`, less its mean over `axes` if `centered`, over the root of its mean square plus `epsilon`.
  Value normalize(std::string_view name, Value x, const std::vector<int64_t>& axes, double epsilon,
                  bool centered = true);
  /// The `k` largest or smallest values in order, and their int64 positions. Of equal ones the earlier is
  /// first.
  std::pair<Value, Value> top_k(std::string_view name, Value x, int64_t axis, const Extent& k,
                                bool largest = true);

  // Layers that move elements.

  /// One extent may be -1, for whatever is left.
  Value reshape(std::string_view name, Value x, const std::vector<Extent>& shape);
  /// Axis i of the result is axis `permutation[i]` of `x`.
  Value transpose(std::string_view name, Value x, const std::vector<int64_t>& permutation);
  Value broadcast(std::string_view name, Value x, const std::vector<Extent>& shape);
  /// Python's x[start:end:step] on one axis.
  Value slice(std::string_view name, Value x, int64_t axis, const Extent& start, const Extent& end,
              int64_t step = 1);
  /// `before` and `after` have an amount for each axis. A negative one crops.
  Value pad(std::string_view name, Value x, const std::vector<int64_t>& before,
            const std::vector<int64_t>& after, double fill = 0);
  Value concatenate(std::string_view name, const std::vector<Value>& parts, int64_t axis);
  /// NumPy's take(). An index out of range fails the run.
  Value gather(std::string_view name, Value x, Value indices, int64_t axis = 0);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace castiron
