// The forms of regions that offers look for.
#pragma once

#include <optional>
#include <vector>

#include "fusion/indexing.h"
#include "fusion/region.h"

namespace castiron {

/// Whether the view is all of its operand, in row-major order.
bool is_dense(const Region& region, const View& view);

/// Null unless the region is a MatMulRegion or a ConvRegion.
const LoopProgram* epilogue_of(const Region& region);
LoopProgram* epilogue_of(Region& region);

/// Whether it is one GEMM or convolution of floats, with weights of its own, no check and no moments.
bool is_layer(const Region& region);
/// The same, or one of 8 bits.
bool is_any_layer(const Region& region);
/// Whether it is a layer of either kind, with no pairs, sums or norm.
bool is_plain_layer(const Region& region);

/// Null unless the region is a layer of one convolution, with none summed into it.
const ConvRegion* as_single_conv(const Region& region);

/// A layer as a GEMM whose `a` is all of its buffer, in row-major order. A pointwise convolution is one too.
std::optional<MatMulRegion> as_dense_matmul(const Region& region);

/// The buffer of floats that a program fills in the order of its points, with its only store.
std::optional<int> dense_result(const Region& region, const LoopProgram& program);
std::optional<int> dense_result_of_any_type(const Region& region, const LoopProgram& program);

/// Null unless the region is a loop without reductions or checks.
const LoopProgram* as_elementwise(const Region& region);

/// Whether the instruction loads from that buffer.
bool loads_from(const Region& region, const loop::Instruction& instruction, int buffer);

/// An instruction of a loop program, seen through any casts between floats.
class LoopValue {
 public:
  LoopValue(const LoopProgram& program, loop::Ref ref);

  const loop::Instruction& instruction() const { return program_->code[ref_]; }
  bool is(Fn fn) const;
  /// An argument of an Apply.
  LoopValue operator[](size_t argument) const;
  /// Its value, if that is the same number everywhere.
  std::optional<double> literal() const;
  /// The value of which this is the sum, or the mean, over the inner axes.
  std::optional<LoopValue> summed() const;
  std::optional<LoopValue> averaged() const;

  bool operator==(const LoopValue&) const = default;

 private:
  const LoopProgram* program_;
  loop::Ref ref_;
};

}  // namespace castiron
