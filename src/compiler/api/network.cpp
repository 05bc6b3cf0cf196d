// The public face of the builder and the lowerings that the importers use.
#include "castiron/network.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "compiler/build_files.h"
#include "compiler/compile_graph.h"
#include "frontends/in_node.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/resize.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/lowerings/transposed_convolution.h"
#include "frontends/lowerings/windows.h"
#include "frontends/network/recording.h"

namespace castiron {
namespace {

using Integers = std::vector<int64_t>;

std::atomic<uint64_t> network_count = 0;

/// What a layer reads.
struct Operands {
  std::vector<Val> tensors;
  Shape extents;

  Val operator[](size_t index) const { return tensors[index]; }
};

[[noreturn]] void fail_enumerator() { fail_invalid("its function is none that network.h lists"); }

Val apply(Network::Unary function, Val x) {
  using enum Network::Unary;
  switch (function) {
    case kAbs: return map(Fn::kAbs, x);
    case kNegate: return -x;
    case kSign: return map(Fn::kSign, x);
    case kFloor: return map(Fn::kFloor, x);
    case kCeil: return map(Fn::kCeil, x);
    case kRound: return map(Fn::kRound, x);
    case kExp: return map(Fn::kExp, x);
    case kLog: return map(Fn::kLog, x);
    case kSqrt: return map(Fn::kSqrt, x);
    case kRsqrt: return map(Fn::kRsqrt, x);
    case kSin: return map(Fn::kSin, x);
    case kCos: return map(Fn::kCos, x);
    case kAtan: return map(Fn::kAtan, x);
    case kTanh: return map(Fn::kTanh, x);
    case kErf: return map(Fn::kErf, x);
    case kRelu: return maximum(x, 0);
    case kSigmoid: return map(Fn::kSigmoid, x);
    case kSilu: return x * map(Fn::kSigmoid, x);
    case kSoftplus: return softplus(x);
    case kGelu: return map(Fn::kGelu, x);
    case kGeluTanh: return map(Fn::kGeluTanh, x);
    case kNot: return ~x;
  }
  fail_enumerator();
}

Val apply(Network::Binary function, Val a, Val b) {
  using enum Network::Binary;
  switch (function) {
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return a / b;
    case kPower: return map(Fn::kPow, a, b);
    case kMinimum: return minimum(a, b);
    case kMaximum: return maximum(a, b);
    case kEqual: return equal(a, b);
    case kLess: return less(a, b);
    case kLessEqual: return less_equal(a, b);
    case kAnd: return a & b;
    case kOr: return a | b;
    case kXor: return a ^ b;
  }
  fail_enumerator();
}

Val apply(Network::Reduction reduction, Val x, const std::vector<int>& axes) {
  using enum Network::Reduction;
  switch (reduction) {
    case kSum: return reduce(Fn::kAdd, x, axes);
    case kProduct: return reduce(Fn::kMul, x, axes);
    case kMinimum: return reduce(Fn::kMin, x, axes);
    case kMaximum: return reduce(Fn::kMax, x, axes);
    case kMean: return mean(x, axes);
  }
  fail_enumerator();
}

Integers one_for_each(const Integers& given, const Integers& fallback, std::string_view what) {
  if (!given.empty() && given.size() != fallback.size())
    fail_invalid("{} has {} values where {} are needed", what, given.size(), fallback.size());
  return given.empty() ? fallback : given;
}

Windows windows_of(const Network::Window& window, const Integers& sizes) {
  const Integers ones(sizes.size(), 1);
  const Integers strides = one_for_each(window.strides, ones, "strides");
  const Integers dilations = one_for_each(window.dilations, ones, "dilations");
  const Integers before = one_for_each(window.pad_before, Integers(sizes.size()), "pad_before");
  const Integers after = one_for_each(window.pad_after, before, "pad_after");
  Windows windows;
  for (size_t i = 0; i < sizes.size(); ++i)
    windows.axes.push_back({sizes[i], strides[i], dilations[i], before[i], after[i]});
  return windows;
}

ResizeOptions resize_options(Network::Interpolation interpolation, bool align_corners) {
  using enum ResizeOptions::Filter;
  using enum ResizeOptions::Mapping;
  if (interpolation == Network::Interpolation::kNearest)
    return {kNearest, kAsymmetric, ResizeOptions::Rounding::kFloor};
  return {interpolation == Network::Interpolation::kLinear ? kLinear : kCubic,
          align_corners ? kAlignCorners : kHalfPixel};
}

Shape at_least(int64_t least, Shape shape) {
  for (const Dim& extent : shape) {
    if (extent.range().max < least)
      fail_invalid("the shape {} has an extent below {}", to_string(shape), least);
  }
  return shape;
}

}  // namespace

class Network::State {
 public:
  Recording recording;

  Value handle(size_t index) const {
    Value value;
    value.network_ = serial_;
    value.index_ = index;
    return value;
  }

  size_t index_of(Value value) const {
    if (value.network_ != serial_) fail_invalid("a value is empty, or belongs to another network");
    return value.index_;
  }

  /// Gives the first result of `lower`, which is kept for the build and so must own what it uses.
  Value add_multi(const char* kind, std::string_view name, const std::vector<Value>& tensors,
                  const std::vector<Extent>& extents,
                  std::function<std::vector<Val>(const Operands&)> lower) {
    const Source source{kind, std::string(name)};
    std::vector<size_t> indices;
    std::vector<Length> lengths;
    in_node(source, [&] {
      for (const Value tensor : tensors) indices.push_back(index_of(tensor));
      for (const Extent& extent : extents) lengths.push_back(length_of(extent));
    });
    return handle(recording.add_layer(
        source, [indices, lengths, lower = std::move(lower)](const std::vector<Val>& values) {
          Operands operands;
          for (const size_t index : indices) operands.tensors.push_back(values[index]);
          for (const auto& [value, number] : lengths)
            operands.extents.push_back(value ? values[*value].dim(number) : number);
          return lower(operands);
        }));
  }

  Value add(const char* kind, std::string_view name, const std::vector<Value>& tensors,
            std::function<Val(const Operands&)> lower, const std::vector<Extent>& extents = {}) {
    return add_multi(kind, name, tensors, extents,
                     [lower = std::move(lower)](const Operands& in) { return std::vector{lower(in)}; });
  }

 private:
  /// A number, or that axis of a value.
  struct Length {
    std::optional<size_t> value;
    int64_t number = 0;
  };

  Length length_of(const Extent& extent) const {
    if (!extent.of_.empty()) return {index_of(extent.of_[0]), extent.number_};
    if (extent.name_.empty()) return {std::nullopt, extent.number_};
    const auto [value, axis] = recording.find_axis(extent.name_);
    return {value, axis};
  }

  uint64_t serial_ = ++network_count;
};

Network::Network() : state_(std::make_unique<State>()) {}
Network::Network(Network&& other) noexcept = default;
Network& Network::operator=(Network&& other) noexcept = default;
Network::~Network() = default;

Network::Value Network::input(std::string_view name, DType dtype, const std::vector<Extent>& shape) {
  std::vector<DeclaredAxis> axes;
  for (const Extent& extent : shape) {
    if (!extent.of_.empty() || extent.number_ < -1 || extent.number_ > kUnbounded)
      fail_invalid("input '{}': axis {} must be a count, a name or -1", name, axes.size());
    axes.push_back({extent.number_, extent.name_});
  }
  return state_->handle(state_->recording.add_input({std::string(name), dtype, std::move(axes)}));
}

Network::Value Network::constant(const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.shape());
  std::copy_n(tensor.data(), tensor.byte_size(), copy.data());
  return state_->handle(state_->recording.add_constant(copy));
}

Network::Value Network::scalar(double number, DType dtype) { return constant(scalar_tensor(number, dtype)); }

void Network::mark_output(std::string_view name, Value value) {
  const size_t index = in_node({"output", std::string(name)}, [&] { return state_->index_of(value); });
  state_->recording.add_output(std::string(name), index);
}

DType Network::dtype(Value value) const { return state_->recording.type_of(state_->index_of(value)).dtype; }

Integers Network::shape(Value value) const {
  const TensorType type = state_->recording.type_of(state_->index_of(value));
  Integers numbers;
  for (const Dim& extent : type.shape) numbers.push_back(extent.is_constant() ? extent.value() : -1);
  return numbers;
}

Plan Network::build(const CompileOptions& options) const {
  const auto importer = [&](const ImportOptions& import, Aliases&) {
    return state_->recording.import(import);
  };
  check_build_files({}, options);
  return compile_ranges(importer, options);
}

Network::Value Network::unary(std::string_view name, Unary function, Value x) {
  return state_->add("unary", name, {x}, [=](const Operands& in) { return apply(function, in[0]); });
}

Network::Value Network::binary(std::string_view name, Binary function, Value a, Value b) {
  return state_->add("binary", name, {a, b},
                     [=](const Operands& in) { return apply(function, in[0], in[1]); });
}

Network::Value Network::select(std::string_view name, Value condition, Value if_true, Value if_false) {
  return state_->add("select", name, {condition, if_true, if_false},
                     [](const Operands& in) { return map(Fn::kSelect, in.tensors); });
}

Network::Value Network::cast(std::string_view name, Value x, DType dtype) {
  return state_->add("cast", name, {x}, [=](const Operands& in) { return castiron::cast(in[0], dtype); });
}

Network::Value Network::matmul(std::string_view name, Value a, Value b) {
  return state_->add("matmul", name, {a, b},
                     [](const Operands& in) { return castiron::matmul(in[0], in[1]); });
}

Network::Value Network::convolution(std::string_view name, Value x, Value weights, const Window& window,
                                    int64_t groups) {
  return state_->add("convolution", name, {x, weights}, [=](const Operands& in) {
    return convolve(in[0], in[1], windows_of(window, kernel_extents(in[1])), groups);
  });
}

Network::Value Network::transposed_convolution(std::string_view name, Value x, Value weights,
                                               const Window& window, int64_t groups) {
  return state_->add("transposed_convolution", name, {x, weights}, [=](const Operands& in) {
    const std::vector<Sliding> axes = windows_of(window, kernel_extents(in[1])).axes;
    return convolve_transposed(in[0], in[1], axes, transposed_extents(in[0], axes, Integers(axes.size())),
                               groups);
  });
}

Network::Value Network::pool(std::string_view name, Pooling pooling, Value x, const Integers& size,
                             const Window& window) {
  return state_->add("pool", name, {x}, [=](const Operands& in) {
    const Windows windows = windows_of(window, size);
    if (pooling == Pooling::kMaximum) return max_pool(in[0], windows);
    return average_pool(in[0], windows, pooling == Pooling::kAverageCountingPadding);
  });
}

Network::Value Network::resize(std::string_view name, Interpolation interpolation, Value x,
                               const std::vector<Extent>& size, bool align_corners) {
  const auto lower = [=](const Operands& in) {
    std::vector<ResizedAxis> axes;
    for (const Dim& extent : at_least(1, in.extents))
      axes.push_back({normalize_axis(count_of(axes) - count_of(in.extents), in[0].rank()), extent});
    return castiron::resize(in[0], axes, resize_options(interpolation, align_corners));
  };
  return state_->add("resize", name, {x}, lower, size);
}

Network::Value Network::reduce(std::string_view name, Reduction reduction, Value x, const Integers& axes,
                               bool keep_axes) {
  return state_->add("reduce", name, {x}, [=](const Operands& in) {
    const std::vector<int> reduced = normalize_axes(axes, in[0].rank());
    const Val y = apply(reduction, in[0], reduced);
    return keep_axes ? y : drop_axes(y, reduced);
  });
}

Network::Value Network::softmax(std::string_view name, Value x, int64_t axis) {
  return state_->add("softmax", name, {x}, [=](const Operands& in) {
    return castiron::softmax(in[0], {normalize_axis(axis, in[0].rank())});
  });
}

Network::Value Network::normalize(std::string_view name, Value x, const Integers& axes, double epsilon,
                                  bool centered) {
  return state_->add("normalize", name, {x}, [=](const Operands& in) {
    return castiron::normalize(in[0], {normalize_axes(axes, in[0].rank()), epsilon, centered});
  });
}

std::pair<Network::Value, Network::Value> Network::top_k(std::string_view name, Value x, int64_t axis,
                                                         const Extent& k, bool largest) {
  const Value first = state_->add_multi("top_k", name, {x}, {k}, [=](const Operands& in) {
    const auto [values, positions] = castiron::top_k(in[0], axis, in.extents[0], largest);
    return std::vector{values, positions};
  });
  return {first, state_->handle(first.index_ + 1)};
}

Network::Value Network::reshape(std::string_view name, Value x, const std::vector<Extent>& shape) {
  const auto lower = [](const Operands& in) {
    return reshape_with_markers(in[0], at_least(-1, in.extents), false);
  };
  return state_->add("reshape", name, {x}, lower, shape);
}

Network::Value Network::transpose(std::string_view name, Value x, const Integers& permutation) {
  return state_->add("transpose", name, {x}, [=](const Operands& in) {
    std::vector<int> axes;
    for (const int64_t axis : permutation) axes.push_back(normalize_axis(axis, in[0].rank()));
    return castiron::transpose(in[0], std::move(axes));
  });
}

Network::Value Network::broadcast(std::string_view name, Value x, const std::vector<Extent>& shape) {
  const auto lower = [](const Operands& in) { return broadcast_to(in[0], at_least(0, in.extents)); };
  return state_->add("broadcast", name, {x}, lower, shape);
}

Network::Value Network::slice(std::string_view name, Value x, int64_t axis, const Extent& start,
                              const Extent& end, int64_t step) {
  const auto lower = [=](const Operands& in) {
    return python_slice(in[0], normalize_axis(axis, in[0].rank()), in.extents[0], in.extents[1], step);
  };
  return state_->add("slice", name, {x}, lower, std::vector{start, end});
}

Network::Value Network::pad(std::string_view name, Value x, const Integers& before, const Integers& after,
                            double fill) {
  return state_->add("pad", name, {x}, [=](const Operands& in) {
    const Integers zeros(in[0].rank());
    return castiron::pad(in[0], to_shape(one_for_each(before, zeros, "before")),
                         to_shape(one_for_each(after, zeros, "after")), scalar_like(in[0], fill));
  });
}

Network::Value Network::concatenate(std::string_view name, const std::vector<Value>& parts, int64_t axis) {
  return state_->add("concatenate", name, parts,
                     [=](const Operands& in) { return concat(in.tensors, axis); });
}

Network::Value Network::gather(std::string_view name, Value x, Value indices, int64_t axis) {
  return state_->add("gather", name, {x, indices}, [=](const Operands& in) {
    return gather_axis(in[0], in[1], normalize_axis(axis, in[0].rank()));
  });
}

}  // namespace castiron
