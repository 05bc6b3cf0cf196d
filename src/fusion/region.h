// What fusion hands to a target: the work of one kernel, over buffers that have a type and a memory order.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/options/words.h"
#include "castiron/compiler.h"
#include "fusion/loop_program.h"
#include "ir/graph.h"

namespace castiron {

/// A buffer that a region reads or writes. Buffers start on a 16-byte boundary on a GPU; on the CPU the
/// caller's buffers are aligned only to their elements. Nothing may be read or written beyond `size`.
struct Operand {
  /// The schedule's number for it. A GEMM's weights have -1, unless they are tied, since its kernel packs
  /// them as it likes.
  int buffer = 0;
  DType dtype = DType::kF32;
  Dim size;  ///< In elements.
  /// Null unless it is constant. Its elements() have the operand's type.
  std::shared_ptr<const Weight> constant;
  bool written = false;
  /// If not empty, a finite value that overflows as it is stored here fails the run so; see overflow.h.
  std::string if_overflows;
};

/// Element `index` is element `offset + index · strides` of an operand. A stride may be 0 or negative.
struct View {
  int operand = 0;
  Dim offset;
  Shape shape, strides;
  /// The axes whose stride is 0, or is 0 at those shapes at which the operand's extent turns out to be 1.
  std::vector<int> broadcast_axes;
};

/// The numbers of the Accumulators that a MatMulRegion's epilogue may have beyond the product.
enum MatMulValue : uint8_t { kPairedProduct = 1, kRowMean, kRowScale };

/// A float32 operand [rows, parts(), 2], whose parts add up to the sum and the sum of squares of each row of
/// a matrix. A tile of at least `part_columns` columns puts its sums in one part, and zeros in its others.
struct RowSums {
  int operand = 0;
  int64_t columns = 0, part_columns = 0;

  int64_t parts() const { return (columns + part_columns - 1) / part_columns; }
};

/// A norm that a GEMM has taken over. kRowScale is the reciprocal of the row's standard deviation, or, unless
/// it `is_centred`, of its root mean square.
struct RowNorm {
  RowSums sums;
  bool is_centred = false;
  double epsilon = 0;
  /// If the region streams: the dense operand whose rows these are, which such kernels sum themselves.
  std::optional<int> x;
};

/// a [g, h, m, k] times b [g, h, k, n], through the epilogue, whose outer axes are {g * h, m, n}.
/// a's k has stride 1. Unless b is constant, so has its k or its n. Any extent may be 0 at run time.
struct MatMulRegion {
  View a, b;
  LoopProgram epilogue;
  /// Whether b is one constant matrix, with no negative stride, in a buffer that other kernels read too.
  bool is_tied = false;

  // The rest is set by the offers of spans/, for one GEMM with constant weights.

  /// If not 0, the columns come in blocks of twice this, and the epilogue runs over the first half of each.
  /// Its kPairedProduct is the product this many columns further on.
  int64_t pair_distance = 0;
  /// Takes the sums of what the epilogue's last instruction stores.
  std::optional<RowSums> result_sums;
  std::optional<RowNorm> norm;
  /// Float32 factors for the k rows of b, which apply before the weights are rounded.
  std::optional<Tensor> row_factors;
};

/// The column of b that gives Accumulator `number` of the epilogue's `column`.
Dim product_column(const MatMulRegion& work, const Dim& column, int number);

/// The axis that a convolution of volumes has beyond one of images. The defaults describe a single plane.
struct ConvDepth {
  Dim extent = 1, x_stride = 0, output_extent = 1;
  int64_t taps = 1, stride = 1, dilation = 1;
  Dim before, after;
};

/// op::Moments of each image that a convolution stores, in a dense operand.
struct ResultMoments {
  int operand = 0;
  op::Moments attributes;
};

/// x [n, h, w, c] with constant weights [o, kernel h, kernel w, c / groups], through the epilogue, whose
/// outer axes are {n * output h * output w, o}. x's c has stride 1.
struct ConvRegion {
  View x, weights;
  op::Conv attributes;
  Dim output_height, output_width;
  LoopProgram epilogue;
  /// Set for volumes. The weights' second axis then runs over the kernel's planes and rows, and the
  /// epilogue's first over the output's planes too.
  std::optional<ConvDepth> depth;
  /// Set by an offer of spans/.
  std::optional<ResultMoments> result_moments;
};

/// See op::Attention. The last axis of q, k, v and result has stride 1.
struct AttentionRegion {
  View q, k, v, result;
  /// How many neighbouring heads of q share one of k, and one of v.
  int64_t k_sharers = 1, v_sharers = 1;
  /// Its outer axes are batch, head, query and key, and its last instruction gives the float32 bias there. It
  /// has no gathered load and stores nothing.
  std::optional<LoopProgram> bias;
  std::optional<View> spans;
  op::Attention attributes;
  /// Set by an offer of spans/, if the result has 8 bits: its zero point, which is added before it is
  /// rounded.
  double result_zero = 0;
};

/// See op::Moments. x's c has stride 1, and operand `result` is dense.
struct MomentsRegion {
  View x;
  int result = 0;
  op::Moments attributes;
};

/// A float32 [batch, units] value that a recurrence carries from step to step.
struct RecurrentState {
  View initial;
  /// The cell's instruction that gives its next value.
  loop::Ref next = 0;
  /// The dense operand that takes its last value.
  int result = 0;
};

/// All steps of a recurrent layer. Each multiplies the first state by the constant weights
/// [1, 1, units, gates * units], and then runs the cell, whose outer axes are step, batch and unit. The
/// cell's Accumulators are the unit's column of each gate, followed by the states. It has no gathered load.
struct RecurrenceRegion {
  View weights;
  int64_t gates = 1;
  LoopProgram cell;
  std::vector<RecurrentState> states;
};

/// Sums the dense x [images, pixels, channels] over its pixels, and puts those sums through two
/// GEMMs, whose `a` is not used. Their epilogues store nothing, and give the value of their last instruction.
/// `scale` has x's axes, and its Accumulator is the second GEMM's result for the image and the channel.
struct SqueezeExciteRegion {
  View x;
  /// The sums are multiplied by `factor`, and if `is_mean`, divided by the count of pixels.
  double factor = 1;
  bool is_mean = false;
  MatMulRegion reduce, expand;
  LoopProgram scale;
};

/// Dense [outer, extent, inner] arrays: operand 0 to operand 1.
struct ScanRegion {
  Fn fn = Fn::kAdd;
  Dim outer, extent, inner;
};

/// Dense [rows, extent] in operand 0 to [rows, k] values in operand 1 and indices in operand 2.
struct TopKRegion {
  Dim rows, extent, k;
  bool largest = true;
};

/// Updates operand 0, dense [outer, extents..., inner], in place. Operand 1 holds the updates
/// [outer, count, inner], and `indices` names an int64 [count] operand for each of `extents`. An index out of
/// range skips its update and fails the run with message 0.
struct ScatterRegion {
  Dim outer, count, inner;
  Shape extents;
  std::vector<int> indices;
  std::optional<Fn> combine;

  /// Set if operand 0 is a state. The kernel then saves what it overwrites, before it writes anything.
  struct Undo {
    /// The extents that the indexed axes have in memory.
    Shape pitches;
    /// Two operands: for each of the [outer, count] updates, the int64 row of `inner` elements that it goes
    /// to, or -1; and what that row held.
    int places = 0, rows = 0;
  };
  std::optional<Undo> undo;
};

/// See op::Nms: its four dense operands, and then its result.
struct NmsRegion {
  Dim groups, classes, count;
};

/// The type in which GEMMs of floats read activations.
constexpr DType matrix_dtype_of(Precision precision) {
  return precision == Precision::kFp16   ? DType::kF16
         : precision == Precision::kBf16 ? DType::kBF16
                                         : DType::kF32;
}

/// That of a GEMM whose operands have this type, where floats have the precision `of_floats`.
constexpr Precision precision_of(DType operands, Precision of_floats) {
  return operands == DType::kF8 ? Precision::kFp8 : is_8_bit(operands) ? Precision::kInt8 : of_floats;
}

/// The types in which a GEMM reads its operands, and adds their products.
struct GemmTypes {
  DType a = DType::kF32;
  /// int8 if `a` is an 8-bit integer. In kFp32, 16-bit weights keep their type, and are widened in registers.
  /// Otherwise it is a's type, to which weights are rounded as they are packed.
  DType b = DType::kF32;
  DType accumulator = DType::kF32;
};

/// Whether the heads of an attention suit the kernels for FP8.
bool fits_fp8_attention(const Graph& graph, const Node& node);

/// The layouts that a region's weights have been packed in. All of its tactics share them, at all shapes.
class PackedForms {
 public:
  /// Calls `pack` the first time for each key. Any thread may call it.
  Tensor get(const std::string& key, const std::function<Tensor()>& pack);
  void clear();

 private:
  std::mutex mutex_;
  std::map<std::string, Tensor> forms_;
};

struct RegionWork
    : std::variant<LoopProgram, MatMulRegion, ConvRegion, AttentionRegion, ScanRegion, TopKRegion,
                   ScatterRegion, NmsRegion, MomentsRegion, RecurrenceRegion, SqueezeExciteRegion> {
  using variant::variant;
  CASTIRON_DECLARE_SPECIAL_MEMBERS(RegionWork);
};

struct Region {
  RegionWork work;
  std::vector<Operand> operands;
  /// What a failed check tells the user.
  std::vector<std::string> messages;
  /// As Operand::if_overflows, for the values that a chained GEMM or a recurrence multiplies.
  std::string if_operand_overflows;
  Sources sources;
  /// Of the multiplications in a GEMM or attention. It may be lower than `types` show, as TF32 is.
  Precision precision = Precision::kFp32;
  GemmTypes types;
  /// In kFp8, whether sums must be as exact as float32's. Tensor cores keep only about 14 bits of them.
  bool has_exact_sums = false;
  /// Whether the weights of `work` have the 2:4 pattern, and kernels may rely on it; see
  /// compiler/tuning/sparsity.h.
  bool is_sparse = false;
  /// Weight::name() of its GEMM's weights.
  std::string weights_name;
  /// Their size, if they are blocks. It outlasts them.
  int64_t block_bytes = 0;
  std::shared_ptr<PackedForms> packed = std::make_shared<PackedForms>();
  /// Node::keeps_fp32 of its GEMM.
  bool keeps_fp32 = false;
  /// A convolution whose products are added to those of the one in `work`. Its epilogue has only the axes.
  std::optional<ConvRegion> summed;
  /// A GEMM that follows that of `work`. Its `a` is not used: it multiplies the values that the first
  /// epilogue's last instruction gives or stores.
  std::optional<MatMulRegion> chained;
  /// The type in which it reads those. It may differ from `types.a` in its sign.
  DType chained_dtype = DType::kF32;
  /// Whether kernels that stream take it wherever streamed_rows() is at most kMostStreamedRows; see
  /// compiler/tuning/streaming.h. Those neither write nor read RowSums.
  bool streams = false;
};

/// All that its kernel may report: `messages`, then `if_operand_overflows`, then each operand's
/// `if_overflows`.
std::vector<std::string> all_messages(const Region& region);

constexpr int64_t kMostStreamedRows = 16;

/// The rows of a GEMM's result, or the queries of an attention.
Dim streamed_rows(const Region& region);

/// Null unless the region is a GEMM by all of a weight's blocks().
const BlockMatrix* block_weights_of(const Region& region);

/// Everything but buffer numbers, names and the values of constants, so that equal layers print equally.
std::string to_string(const Region& region);

/// "loop", "matmul", "conv", ...
std::string_view kind_of(const Region& region);

}  // namespace castiron
