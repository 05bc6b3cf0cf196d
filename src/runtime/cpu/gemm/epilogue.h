#pragma once

#include <optional>
#include <vector>

#include "runtime/cpu/gemm/requantize.h"
#include "runtime/cpu/loops/interpreter.h"

namespace castiron::cpu {

/// The first element of a piece of a GEMM's result.
struct Place {
  int64_t batch = 0;
  int64_t row = 0;
  int64_t column = 0;
};

/// What happens to the accumulators of a GEMM. A micro-kernel does the start of it, which often is all.
class Epilogue {
 public:
  /// The int32 accumulators of an 8-bit GEMM.
  struct IntegerSums {
    int64_t columns;
    /// What was added to the activations: 0, 128 or -128.
    int shift;
  };

  Epilogue(const format::Epilogue& epilogue, const Signature& signature,
           std::optional<IntegerSums> integers = std::nullopt);

  bool takes_integers() const { return requantizer_ != nullptr; }

  /// For one Writer.
  size_t scratch_bytes() const;

  /// Takes one thread's results. It gathers bands into tiles for the part that must be interpreted.
  class Writer {
   public:
    Writer(const Epilogue& epilogue, const Call& call, Scratch& scratch, Failure& failure);
    Writer(const Writer&) = delete;
    Writer& operator=(const Writer&) = delete;
    ~Writer() { flush(); }

    /// How to finish the accumulators of a piece, of at most kTileCapacity elements. The caller does so at
    /// once.
    const Finish& next(const Place& place, Extent extent);
    /// Pulls the addend and the result of a piece into the cache, while its sums are computed.
    void prefetch(const Place& place, Extent extent) const;
    /// Finishes such a piece of int32 accumulators.
    void requantize(const Matrix& accumulators, const Place& place, Extent extent);

   private:
    // A format::Rows with the values of this call.
    struct Located {
      std::byte* data = nullptr;
      int64_t width = 0;
      int64_t batch_stride = 0;
      int64_t row_stride = 0;

      Located() = default;
      Located(const format::Rows& rows, DType dtype, const Call& call);
      float* at(const Place& place) const {
        return reinterpret_cast<float*>(
            data + (place.batch * batch_stride + place.row * row_stride + place.column) * width);
      }
    };

    void apply_run_time_columns(const Call& call, Scratch& scratch);
    void gather(const Place& place, Extent extent);
    void flush();

    const Epilogue& epilogue_;
    std::array<Located, 2> addends_;
    Located result_;
    Finish finish_;
    Requantization requantization_;
    std::optional<Interpreter> interpreter_;
    float* gathered_ = nullptr;
    // What has yet to go through the activation or the interpreter.
    Place place_;
    Extent extent_{0, 0};
  };

 private:
  void load_requantizer(const format::Requantize& stored, const Signature& signature, IntegerSums integers);

  std::vector<format::Rows> addends_;
  float low_, high_;
  format::Rows result_;
  TileMap activation_ = nullptr;
  /// The second operand of an activation that has one.
  std::optional<float> slope_;
  std::optional<TileProgram> rest_;
  Requantizer requantizer_ = nullptr;
  Requantization requantization_;
  int64_t columns_ = 0;
  std::optional<format::Columns> corrections_, factors_;
  /// Holds the table's offsets, if they are not the plan's own.
  Tensor offsets_;
  DType addend_dtype_ = DType::kF32;
  DType dtype_ = DType::kF32;
};

}  // namespace castiron::cpu
